"""The one reader of table files. It knows a format by its contents, and reads in parts."""

import gzip
import os
import re
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, cast

import pyarrow as pa
import pyarrow.parquet

from tomrt.base.errors import TomrtError, about, first_line
from tomrt.base.paths import PathLike, os_errors
from tomrt.cells.columns import is_text
from tomrt.formats.delimited import open_delimited
from tomrt.formats.dialect import Dialect
from tomrt.formats.json_lines import open_json_lines
from tomrt.formats.source import Source, from_rows
from tomrt.formats.text_encoding import utf8_blocks

_PARQUET_CELLS = 1 << 20
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|average|mean):?")


@contextmanager
def open_table(path: PathLike, expected: Collection[str], dialect: Dialect) -> Iterator[Source]:
    """The header names some of `expected`. `parts` may be called once, and gives at least one."""
    with ExitStack() as stack:
        with os_errors(path, "read"):
            file: IO[bytes] = stack.enter_context(Path(path).open("rb"))
            if not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
        with about(path), _read_errors():
            source = _open(file, expected, dialect)

        def parts(places: Sequence[int]) -> Iterator[pa.Table]:
            with _read_errors():
                found = source.parts(places)
                part = next(found, from_rows([], source.header, places))
                yield part
                for part in found:
                    yield part
            if _ends_in_a_total(part):
                message = (
                    f"{path}: its last row looks like a total, and was read as data. Remove it."
                )
                warnings.warn(message, stacklevel=2)

        yield replace(source, parts=parts)


def _ends_in_a_total(table: pa.Table) -> bool:
    for column in filter(is_text, table.columns[:2] if table.num_rows > 1 else ()):
        last = column[-1].as_py() or ""
        if _TOTAL.fullmatch(last.strip()) and column.index(last).as_py() == len(column) - 1:
            return True
    return False


@contextmanager
def _read_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, EOFError, zlib.error, UnicodeError) as error:
        raise TomrtError(f"cannot be read ({first_line(error)}). Save it again as CSV.") from None


def _open(file: IO[bytes], expected: Collection[str], dialect: Dialect) -> Source:
    size = max(1, file.seek(0, os.SEEK_END))
    file.seek(0)
    magic = file.read(4)
    if magic == b"PAR1":
        return _open_parquet(file)
    if magic == b"PK\x03\x04":
        from tomrt.formats.workbooks import open_workbook  # openpyxl takes a while to import.

        return open_workbook(file, expected, dialect)

    def blocks() -> Iterator[bytes]:
        file.seek(0)
        zipped = magic.startswith(b"\x1f\x8b")
        text = cast(IO[bytes], gzip.GzipFile(fileobj=file, mode="rb")) if zipped else file
        return utf8_blocks(text, dialect.encoding)

    if b"".join(next(blocks(), b"")[:256].split()).startswith((b'{"', b'[{"')):
        return open_json_lines(blocks, lambda: file.tell() / size)
    return open_delimited(blocks(), expected, dialect, lambda: file.tell() / size)


def _open_parquet(file: IO[bytes]) -> Source:
    parquet = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
    names, read = parquet.schema_arrow.names, 0
    # pandas stores a frame's unnamed index under such a name.
    header = ["" if name.startswith("__index_level_") else name.strip() for name in names]

    def parts(places: Sequence[int]) -> Iterator[pa.Table]:
        nonlocal read
        wanted = [names[place] for place in places]
        # A column is asked for by name, and a dot in one would mean a nested field.
        by_name = len(set(names)) == len(names) and not any("." in name for name in wanted)
        rows = max(256, _PARQUET_CELLS // len(places if by_name else names))
        batches = parquet.iter_batches(rows, columns=wanted if by_name else None)
        if not parquet.metadata.num_rows:
            batches = [pa.RecordBatch.from_pylist([], parquet.schema_arrow)]
        for batch in batches:
            read += batch.num_rows
            columns = batch.select(wanted if by_name else places).columns
            yield pa.table(columns, names=[header[place] for place in places])

    return Source(header, parts, lambda: read / max(1, parquet.metadata.num_rows), typed=True)
