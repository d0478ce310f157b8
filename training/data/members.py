"""A long table's members: its task column's labels, their rows and their names as tasks."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, about
from tomrt.base.limits import MAX_MEMBERS
from tomrt.cells.arrays import named_columns, to_array
from tomrt.cells.columns import to_codes
from tomrt.cells.labels import LabelCodes
from tomrt.cells.names import positions
from tomrt.training.data.fields import Column, count_labels, merged_spellings
from tomrt.training.table import Table


def member_labels(column: Column, notes: list[str]) -> tuple[list[str], NDArray[np.intp]]:
    """The labels in the order that they first occur, and each row's place among them."""
    counts = count_labels(column.array)
    if len(counts) > MAX_MEMBERS:
        raise TomrtError(
            f"{column.name!r} names {len(counts):,} tasks, and the limit is {MAX_MEMBERS:,}. "
            "Train them in several models."
        )
    # pandas turns whole numbers into floats beside a gap.
    labels = [
        str(int(label) if isinstance(label, float) and label.is_integer() else label)
        for label in merged_spellings(column, counts, notes)
    ]
    codes = to_codes(column.array, LabelCodes(labels))
    if not (named := codes >= 0).all():
        raise TomrtError(
            f"column {column.name!r}, row {column.rows[named.argmin()] + 1}: it names no task. "
            "Fill the cell, or remove the row."
        )
    used, first, members = np.unique(codes, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return [labels[int(code)] for code in used[order]], np.argsort(order)[members]


def task_names(family: str, labels: Sequence[str], taken: Collection[str]) -> list[str]:
    """A member is named by its label, with FAMILY. before it if another task has that name."""
    prefix = f"{family}."
    names = [
        prefix + label if label in taken or label == family or label.startswith(prefix) else label
        for label in labels
    ]
    if doubled := next((name for name in names if name in taken), None):
        raise TomrtError(f"more than one task is named {doubled!r}. Rename one.")
    return names


def split_apart(table: Table) -> list[Table]:
    """A lone table for each label of the task column."""
    assert table.task_column is not None
    with about(table.name):
        header, column_at = named_columns(table.frame)
        (place,) = positions([table.task_column], header)
        columns = {str(name): to_array(column_at(at)) for at, name in enumerate(header)}
        filled = np.flatnonzero(np.any([column.is_valid() for column in columns.values()], axis=0))
        array = columns.pop(str(header[place])).take(filled)
        labels, members = member_labels(Column(table.task_column, array, filled), [])
    order = filled[np.argsort(members, kind="stable")]
    each = np.split(order, np.cumsum(np.bincount(members))[:-1])
    return [
        replace(
            table, name=label, frame={n: c.take(rows) for n, c in columns.items()}, task_column=None
        )
        for label, rows in zip(labels, each, strict=True)
    ]
