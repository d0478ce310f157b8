"""Read Parquet: one file, or a folder of them as Spark and Dask write it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet

from tomrt.base.errors import TomrtError, about
from tomrt.base.extras import require
from tomrt.formats.source import Source

PART_CELLS = 1 << 20
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"

Partition = Mapping[str, str | None]


def open_parquet(file: IO[bytes], partition: Partition) -> Source:
    """The file as a source. The `partition` holds more columns, each with one value."""
    parquet = _opened(file)
    names, read = parquet.schema_arrow.names, 0
    header = _header(names)
    added = [(name, value) for name, value in partition.items() if name not in header]
    header += [name for name, _ in added]

    def parts(places: Sequence[int]) -> Iterator[pa.Table]:
        nonlocal read
        own = [place for place in places if place < len(names)] or [0]
        wanted = [names[place] for place in own]
        # A column is asked for by name, and a dot in one would mean a nested field.
        by_name = len(set(names)) == len(names) and not any("." in name for name in wanted)
        rows = max(256, PART_CELLS // len(places if by_name else names))
        batches = parquet.iter_batches(rows, columns=wanted if by_name else None)
        if not parquet.metadata.num_rows:
            batches = [pa.RecordBatch.from_pylist([], parquet.schema_arrow)]
        for batch in batches:
            read += batch.num_rows
            found = dict(zip(own, batch.select(wanted if by_name else own).columns, strict=True))
            for place, (_, value) in enumerate(added, len(names)):
                found[place] = pa.repeat(pa.scalar(value, pa.string()), batch.num_rows)
            yield pa.table([found[p] for p in places], names=[header[p] for p in places])

    return Source(header, parts, lambda: read / max(1, parquet.metadata.num_rows))


def _header(names: Sequence[str]) -> list[str]:
    """The columns' names, with "" for the one that pandas stores an unnamed index under."""
    return ["" if name.startswith("__index_level_") else name.strip() for name in names]


def _opened(file: IO[bytes] | Path) -> pyarrow.parquet.ParquetFile:
    def opened() -> pyarrow.parquet.ParquetFile:
        # Spark's INT96 dates overflow Arrow's default, nanoseconds, after the year 2262.
        return pyarrow.parquet.ParquetFile(
            file, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )

    parquet = opened()
    types = ((field.metadata or {}).get(b"ARROW:extension:name") for field in parquet.schema_arrow)
    if any(name and name.startswith(b"pandas.") for name in types):
        # Periods are bare counts until pandas has taught Arrow its types, as it does on first use.
        pa.array(require("pandas", "train").period_range("2000", periods=1).array)
        return opened()
    return parquet


def files_in(folder: Path) -> list[Path]:
    """A folder's Parquet files, relative to it.

    Spark and Dask keep their own notes under . and _.
    """
    found = [file.relative_to(folder) for file in folder.rglob("*.parquet") if file.is_file()]
    files = sorted(
        file
        for file in found
        if not any(p.startswith(".") or (p.startswith("_") and "=" not in p) for p in file.parts)
    )
    if not files:
        raise TomrtError(f"{folder} is not a folder with .parquet files in it. Check the path.")
    return files


def partition_of(file: Path) -> dict[str, str | None]:
    """The cells that a path such as year=2024/part-0.parquet gives each row of its file."""
    pairs = (part.split("=", 1) for part in file.parts[:-1] if "=" in part)
    return {unquote(name): None if cell == _NO_VALUE else unquote(cell) for name, cell in pairs}


def open_folder(folder: Path, files: Sequence[Path]) -> Source:
    """The files as one source, with every column that any of them has."""
    schemas, done = [], 0
    for file in files:
        with _opened(folder / file) as parquet:
            own = parquet.schema_arrow
        types = dict(zip(_header(own.names), own.types, strict=True))
        schemas.append(pa.schema(types | dict.fromkeys(partition_of(file), pa.string()) | types))
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as error:
        raise TomrtError(f"its files disagree ({error}). Give a column one type in all.") from None

    def parts(places: Sequence[int]) -> Iterator[pa.Table]:
        nonlocal done
        wanted = pa.schema([schema.field(place) for place in places])
        for file in files:
            with about(file), (folder / file).open("rb") as opened:
                source = open_parquet(opened, partition_of(file))
                place_of = {name: place for place, name in enumerate(source.header)}
                for part in source.parts(
                    [place_of[n] for n in wanted.names if n in place_of] or [0]
                ):
                    columns = [
                        part[f.name].cast(f.type)
                        if f.name in place_of
                        else pa.nulls(len(part), f.type)
                        for f in wanted
                    ]
                    yield pa.table(columns, schema=wanted)
            done += 1

    return Source(schema.names, parts, lambda: done / len(files))
