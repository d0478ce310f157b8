"""A task's answers as an Arrow table."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tomrt.cells.columns import is_text, to_array
from tomrt.cells.names import columns_in, has_column, positions
from tomrt.cells.rows import RowCounts
from tomrt.inference.filling import fill
from tomrt.schema import Category, number_from, spans
from tomrt.task import Task


def completed(task: Task, table: pa.Table) -> pa.Table:
    """With each of the task's columns that it lacks as missing cells, at its end."""
    present = set(columns_in(task.columns, table.column_names))
    for name in task.columns if present else ():
        if name not in present:
            table = table.append_column(name, pa.nulls(table.num_rows))
    return table


def predicted_table(
    task: Task, rows: Any, proba: bool, counts: RowCounts | None = None
) -> pa.Table:
    """A column per target and, with `proba`, one named TARGET_CLASS per class."""
    answers = task._in_chunks(rows, lambda found: found, counts)
    targets, classes = [], []
    for target, span in zip(task._schema.targets, spans(task._schema.targets), strict=True):
        if isinstance(target, Category):
            best = answers[:, span].argmax(axis=1).astype(np.int32)
            targets.append((target.name, pa.DictionaryArray.from_arrays(best, list(target.labels))))
            pairs = zip(target.labels, answers[:, span].T, strict=True)
            classes += [(f"{target.name}_{label}", values) for label, values in pairs if proba]
        else:
            targets.append((target.name, number_from(target, answers[:, span.start])))
    return _table(targets + classes)


def joined(kept: pa.Table, predicted: pa.Table) -> pa.Table:
    """A kept column that has a prediction's name, such as the true target, gains `_input`."""
    taken = set(predicted.column_names)
    names = [f"{name}_input" if name in taken else name for name in kept.column_names]
    columns = [*kept.columns, *predicted.columns]
    return _table(zip(names + predicted.column_names, columns, strict=True))


def _table(columns: Iterable[tuple[str, Any]]) -> pa.Table:
    named: dict[str, Any] = {}
    for name, values in columns:
        while name in named:
            name += "_"
        named[name] = values
    return pa.table(named)


def filled_table(task: Task, table: pa.Table, as_written: pa.Table, counts: RowCounts) -> pa.Table:
    """The table's own columns, then any target that it lacks. Only missing cells change."""
    filled, missing = fill(task._autoencoder, len(task.columns), table, counts)
    names = as_written.column_names
    for field, gaps in zip(task._autoencoder._schema.columns, missing.T, strict=True):
        name, values = field.name, filled[field.name]
        if not has_column(name, names):
            added = to_array(values)
            added = added.dictionary_encode() if isinstance(field, Category) else added
            as_written = as_written.append_column(name, added)
            continue
        (place,) = positions([name], names)
        column = to_array(as_written.column(place))
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        found = values[gaps]
        if is_text(column):
            found = [str(value) for value in found.tolist()]
        elif pa.types.is_integer(column.type) and found.dtype.kind == "f":
            found = found.round()
        kind = to_array(values).type if pa.types.is_null(column.type) else column.type
        column = pc.replace_with_mask(column.cast(kind), gaps, to_array(found).cast(kind))
        as_written = as_written.set_column(place, names[place], column)
    return as_written
