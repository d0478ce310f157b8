"""Predict a file of any size, a part at a time."""

import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tomrt.base.errors import TomrtError, about, listed
from tomrt.base.paths import PathLike
from tomrt.cells.columns import is_text
from tomrt.cells.names import columns_in, has_column, positions
from tomrt.cells.rows import RowCounts
from tomrt.cells.values import loose_name
from tomrt.family import Mixed
from tomrt.formats.date_orders import DateOrders
from tomrt.formats.dialect import Dialect
from tomrt.formats.number_formats import NumberNormaliser
from tomrt.formats.reading import open_table
from tomrt.formats.source import Source, numbered
from tomrt.formats.writing import write_table
from tomrt.inference.frames import completed, filled_table, joined, predicted_table
from tomrt.inference.predictor import Predictor
from tomrt.schema import Number, source_of

T = TypeVar("T")


@dataclass(frozen=True)
class OutputOptions:
    proba: bool = False
    fill: bool = False
    keep: Sequence[str] = ()
    skip_empty_rows: bool = False
    allow_missing: bool = False
    threshold: float | None = None
    explain: bool = False


def predict_file(
    predictor: Predictor,
    path: PathLike,
    output: Path | None,
    options: OutputOptions,
    dialect: Dialect,
    report: Callable[[float, str], None] = lambda done, text: None,
) -> RowCounts:
    """Memory stays flat, and rows keep their order."""
    counts, empty = RowCounts(), Counter[str]()

    def answered(source: Source) -> Generator[pa.Table]:
        with about(path):
            keep = [part for name in options.keep for part in _names(name, source.header)]
            kept = positions(keep, source.header)
            everything = range(len(source.header))
            places = (
                everything
                if options.fill
                else _places(predictor, source, kept, options.allow_missing)
            )
            for table, as_written in _cleaned(predictor, source, places, dialect):
                filled = _filled_rows(as_written)
                if not filled.all():
                    empty.setdefault("first", counts.rows + int(filled.argmin()) + 1)
                    empty["rows"] += int((~filled).sum())
                if options.allow_missing:
                    table = completed(predictor, table)
                if options.fill:
                    found = filled_table(predictor, table, as_written, counts)
                else:
                    copied = as_written.select([places.index(place) for place in kept])
                    found = joined(
                        copied,
                        predicted_table(
                            predictor,
                            table,
                            options.proba,
                            counts,
                            options.threshold,
                            options.explain,
                        ),
                    )
                yield found.filter(filled) if options.skip_empty_rows else found
                report(source.done(), f"{counts.rows:,} rows")

    with (
        _open_for(predictor, path, dialect, options.allow_missing) as source,
        closing(_ahead(answered(source))) as parts,
    ):
        write_table(parts, output)
    if empty and not options.skip_empty_rows:
        warnings.warn(
            f"{path} has {empty['rows']:,} empty rows, first row {empty['first']}. Each got a "
            "prediction from nothing observed. If they are only spacers, pass --skip-empty-rows.",
            stacklevel=2,
        )
    return counts


def read_for(
    predictor: Predictor,
    path: PathLike,
    dialect: Dialect,
    allow_missing: bool,
    weight_column: str | None = None,
) -> pa.Table:
    """The whole file, with normalised numbers."""
    with _open_for(predictor, path, dialect, allow_missing) as source, about(path):
        parts = _cleaned(predictor, source, range(len(source.header)), dialect, weight_column)
        whole = pa.concat_tables([table for table, _ in parts])
        return completed(predictor, whole) if allow_missing else whole


@contextmanager
def _open_for(
    predictor: Predictor, path: PathLike, dialect: Dialect, allow_missing: bool
) -> Iterator[Source]:
    with open_table(path, [*predictor.columns, *predictor.targets], dialect) as source:
        unnamed = source.header == numbered(len(source.header)) and dialect.header is False
        if unnamed and not set(predictor.columns) <= set(source.header):
            if len(source.header) != len(predictor.columns):
                raise TomrtError(
                    f"{path}: with no header, it needs just these {len(predictor.columns)} "
                    f"columns, in order: {listed(predictor.columns)}. Or add a header."
                )
            source = replace(source, header=list(predictor.columns))
        if isinstance(predictor.schema, Mixed) and not allow_missing:
            with about(path):
                cure = "Name the column that holds each row's task in --task-column, or pass --task"
                positions(predictor.columns[-1:], source.header, cure)
        yield source


def _names(typed: str, header: Sequence[str]) -> list[str]:
    return [typed] if has_column(typed, header) else typed.split(",")


def _places(
    predictor: Predictor, source: Source, kept: Sequence[int], allow_missing: bool
) -> Sequence[int]:
    """Only the columns that are needed. Text is read whole, to tell which rows are empty."""
    present = columns_in(predictor.columns, source.header)
    if len(present) < len(predictor.columns) and not (present and allow_missing):
        cure = "or pass --allow-missing" if present else "or pass --no-header if the file has none"
        positions(predictor.columns, source.header, f"Check the spelling, add the column, {cure}")
    needed = positions(present, source.header)
    return sorted({*needed, *kept}) if source.typed else range(len(source.header))


def _cleaned(
    predictor: Predictor,
    source: Source,
    places: Sequence[int],
    dialect: Dialect,
    weight_column: str | None = None,
) -> Generator[tuple[pa.Table, pa.Table]]:
    """Each part with normalised numbers, and as it was written."""
    fields = predictor.schema.columns + predictor.schema.targets
    fields += (Number(weight_column, 0, 1, 0, 0),) if weight_column else ()
    numbers = {loose_name(source_of(field)): field for field in fields if isinstance(field, Number)}
    names = [source.header[place] for place in places]
    found = {
        place: numbers[key] for place, key in enumerate(map(loose_name, names)) if key in numbers
    }
    dialect = replace(dialect, na=(*dialect.na, *predictor.schema.na))
    clean = NumberNormaliser(
        [place for place, field in found.items() if not field.source], dialect, source.typed
    )
    settle = DateOrders([place for place, field in found.items() if field.source], dialect.dates)
    tables = (part.rename_columns(names) for part in source.parts(places))
    return _ahead((settle(clean(table)), table) for table in tables)


def _ahead(parts: Generator[T]) -> Generator[T]:
    """Makes each next part in a thread, so that reading, predicting and writing overlap."""
    with closing(parts), ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, parts, None)
        while (part := coming.result()) is not None:
            coming = thread.submit(next, parts, None)
            yield part


def _filled_rows(table: pa.Table) -> np.ndarray:
    """False for a row of text with nothing in it but dashes, which may be only a spacer."""
    filled = np.zeros(table.num_rows, dtype=bool)
    for column in table.columns:
        if filled.all() or not is_text(column):
            return np.ones_like(filled)
        filled |= pc.not_equal(pc.utf8_trim(column, " \t-"), "").fill_null(False).to_numpy()
    return filled
