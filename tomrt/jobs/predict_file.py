"""Predict a file of any size, a part at a time."""

import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from tomrt.base.errors import TomrtError, about, listed
from tomrt.base.paths import PathLike
from tomrt.cells.names import columns_in, has_column, positions
from tomrt.cells.notation import Notation
from tomrt.cells.rows import RowCounts, notations_of
from tomrt.formats.dialect import Dialect
from tomrt.formats.file_cells import cells_reader
from tomrt.formats.margins import filled_rows
from tomrt.formats.reading import open_table
from tomrt.formats.source import Source, numbered
from tomrt.formats.writing import write_table
from tomrt.inference.decisions import Decisions
from tomrt.inference.output_tables import (
    completed,
    filled_table,
    predicted_table,
    with_kept_columns,
)
from tomrt.inference.predictor import Predictor

T = TypeVar("T")


@dataclass(frozen=True)
class OutputOptions:
    """The flags of `tomrt predict` that decide the output's rows and columns."""

    proba: bool = False
    fill: bool = False
    keep: Sequence[str] = ()
    skip_empty_rows: bool = False
    allow_missing: bool = False
    explain: bool = False
    reasons: int | None = None
    decisions: Decisions = field(default_factory=Decisions)


def predict_file(
    predictor: Predictor,
    path: PathLike,
    output: Path | None,
    options: OutputOptions,
    dialect: Dialect,
    report: Callable[[float, str], None] = lambda done, text: None,
) -> RowCounts:
    """Write the predictions for a file's rows, in order, and return the counts of what was read.

    Memory does not grow with the file.
    """
    counts, empty = RowCounts(), Counter[str]()

    def predicted_parts(source: Source) -> Generator[pa.Table]:
        with about(path):
            keep = [part for name in options.keep for part in _names(name, source.header)]
            # The output's folders hold a partition's columns, and readers refuse them twice.
            outside = {name for name, _ in dialect.partition}
            kept = [p for p in positions(keep, source.header) if source.header[p] not in outside]
            places: Sequence[int] = range(len(source.header))
            needed = _needed(predictor, source, options.allow_missing)
            # A row is empty only if all of its cells are, and text is read whole anyway.
            if not (options.fill or options.skip_empty_rows or source.delimiter):
                places = sorted({*needed, *kept, *_naming(predictor, source.header)})
            copies = np.searchsorted(places, kept).tolist()
            for table, as_written, mark in _cleaned(
                predictor, source, places, dialect, options.fill
            ):
                predictor.check_own(table, counts)
                filled = filled_rows(as_written.columns)
                if not filled.all():
                    empty.setdefault("first", counts.rows + int(filled.argmin()) + 1)
                    empty["rows"] += int((~filled).sum())
                if options.allow_missing:
                    table = completed(predictor, table)
                if options.fill:
                    found = filled_table(predictor, table, as_written, counts, mark)
                    found = found.drop_columns(list(outside))
                else:
                    copied = as_written.select(copies)
                    found = with_kept_columns(
                        copied,
                        predicted_table(
                            predictor,
                            table,
                            options.proba,
                            counts,
                            options.decisions,
                            options.explain,
                            options.reasons or 0,
                        ),
                    )
                yield found.filter(filled) if options.skip_empty_rows else found
                report(source.done(), f"{counts.rows:,} rows")

    with (
        _open_for(predictor, path, dialect, options.allow_missing, keep_totals=True) as source,
        closing(_ahead(predicted_parts(source))) as parts,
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
    """The whole file, with its numbers and dates read."""
    with _open_for(predictor, path, dialect, allow_missing) as source, about(path):
        parts = _cleaned(predictor, source, range(len(source.header)), dialect, True, weight_column)
        whole = pa.concat_tables([table for table, _, _ in parts])
        predictor.check_own(whole)
        return completed(predictor, whole) if allow_missing else whole


def read_present(predictor: Predictor, path: PathLike, dialect: Dialect) -> pa.Table:
    """Like `read_for`, for a file that has only some of the task's columns."""
    with _open_for(predictor, path, dialect, True) as source, about(path):
        parts = _cleaned(predictor, source, range(len(source.header)), dialect, False)
        return pa.concat_tables([table for table, _, _ in parts])


@contextmanager
def _open_for(
    predictor: Predictor,
    path: PathLike,
    dialect: Dialect,
    allow_missing: bool,
    keep_totals: bool = False,
) -> Iterator[Source]:
    with open_table(path, [*predictor.columns, *predictor.targets], dialect, keep_totals) as source:
        unnamed = source.header == numbered(len(source.header)) and dialect.header is False
        if unnamed and not set(predictor.columns) <= set(source.header):
            if len(source.header) != len(predictor.columns):
                raise TomrtError(
                    f"{path}: with no header, it needs just these {len(predictor.columns)} "
                    f"columns, in order: {listed(predictor.columns)}. Or add a header."
                )
            source = replace(source, header=list(predictor.columns))
        if predictor.schema.members and not allow_missing:
            with about(path):
                cure = "Name the column that holds each row's task in --task-column, or pass --task"
                positions(predictor.schema.task_columns, source.header, cure)
        yield source


def _names(typed: str, header: Sequence[str]) -> list[str]:
    return [typed] if has_column(typed, header) else typed.split(",")


def _naming(predictor: Predictor, header: Sequence[str]) -> list[int]:
    """The places of a member's task columns, which must not name another."""
    return positions(columns_in(list(predictor.schema.own_labels), header), header)


def _needed(predictor: Predictor, source: Source, allow_missing: bool) -> list[int]:
    """The places in the header of the columns that the task reads.

    It refuses a file that lacks one.
    """
    present = columns_in(predictor.columns, source.header)
    required = [name for name in predictor.columns if name not in predictor.schema.optional_columns]
    if not {*required} <= {*present} and not (present and allow_missing):
        cure = "or pass --allow-missing" if present else "or pass --no-header if the file has none"
        positions(required, source.header, f"Check the spelling, add the column, {cure}")
    return positions(present, source.header)


def _cleaned(
    predictor: Predictor,
    source: Source,
    places: Sequence[int],
    dialect: Dialect,
    with_targets: bool,
    weight_column: str | None = None,
) -> Generator[tuple[pa.Table, pa.Table, str]]:
    """Each part with its numbers and dates read, then as written, and the file's decimal mark."""
    schema, names = predictor.schema, [source.header[place] for place in places]
    notations = notations_of(schema) | ({weight_column: Notation()} if weight_column else {})
    notations = {n: x for n, x in notations.items() if with_targets or n not in predictor.targets}
    dialect = replace(dialect, na=(*dialect.na, *schema.na))
    read = cells_reader(predictor.reader, notations, names, dialect, source.delimiter)
    tables = (part.rename_columns(names) for part in source.parts(places))
    return _ahead((read(table), table, read.decimal_mark) for table in tables)


def _ahead(parts: Generator[T]) -> Generator[T]:
    """The same parts, each made ahead in a thread, so that reading, predicting and writing
    overlap.
    """
    with closing(parts), ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, parts, None)
        while (part := coming.result()) is not None:
            coming = thread.submit(next, parts, None)
            yield part
