"""From a file to a task's input, and from its answers to the columns of a file."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tomrt.cells import loose_name
from tomrt.errors import about
from tomrt.files.number_formats import plain_numbers
from tomrt.files.paths import PathLike
from tomrt.files.reading import read_table
from tomrt.names import is_among, positions
from tomrt.schema import Category, Number, spans
from tomrt.task import Task


def read_for(task: Task, path: PathLike, decimal: str | None) -> tuple[pa.Table, pa.Table]:
    """The table with plain numbers, and as it was written."""
    fields = task._schema.columns + task._schema.targets
    table = read_table(path, [field.name for field in fields])
    numbers = {loose_name(field.name) for field in fields if isinstance(field, Number)}
    places = [i for i, name in enumerate(table.column_names) if loose_name(name) in numbers]
    _warn_of_empty_rows(table, path)
    with about(path):
        return plain_numbers(table, places, decimal), table


def _warn_of_empty_rows(table: pa.Table, path: PathLike) -> None:
    """They may be spacers or rows of unknowns, and dropping them would shift the rest."""
    rows = np.arange(table.num_rows)
    for column in table.columns:
        if not len(rows) or not pa.types.is_string(column.type):
            return
        rows = rows[
            pc.equal(pc.utf8_trim_whitespace(column.take(rows)), "").fill_null(True).to_numpy()
        ]
    if len(rows):
        warnings.warn(
            f"{path} has {len(rows):,} empty rows, first row {rows[0] + 1}. Each counts as a row "
            "with nothing observed; remove them if they are only spacers.",
            stacklevel=2,
        )


def predicted_columns(task: Task, table: pa.Table, proba: bool) -> list[tuple[str, NDArray[Any]]]:
    """A column per target and, with `proba`, one named TARGET_CLASS per class."""
    targets = task._schema.targets

    def finish(answers: NDArray[Any]) -> dict[str, NDArray[Any]]:
        decided = task._decide(answers)
        columns = decided if isinstance(decided, dict) else {targets[0].name: decided}
        for target, span in zip(targets, spans(targets), strict=True):
            if proba and isinstance(target, Category):
                for label, values in zip(target.labels, answers[:, span].T, strict=True):
                    name = f"{target.name}_{label}"
                    while name in columns:
                        name += "_"
                    columns[name] = values
        return columns

    return list(task._in_chunks(table, finish).items())


def filled_columns(
    task: Task, table: pa.Table, as_written: pa.Table
) -> list[tuple[str, NDArray[Any]]]:
    """The file's own columns, then any target that it lacks. Only missing cells change."""
    filled, missing = task._filled(table)
    names = table.column_names
    columns = [
        (name, np.array(c.to_pylist(), dtype=object))
        for name, c in zip(names, as_written.columns, strict=True)
    ]
    for (name, values), gaps in zip(filled.items(), missing.T, strict=True):
        if not is_among(name, names):
            columns.append((name, values))
            continue
        (place,) = positions([name], names)
        kind = as_written.column(place).type
        if pa.types.is_integer(kind) and values.dtype.kind == "f":
            values = values.round().astype(np.int64)
        found = values[gaps].tolist()
        columns[place][1][gaps] = [str(v) for v in found] if pa.types.is_string(kind) else found
    return columns
