"""A long table's members: its task column's labels, and their names as tasks."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_MEMBERS
from tomrt.cells.columns import to_codes
from tomrt.cells.label_counts import Column, count_labels, merged_spellings
from tomrt.cells.labels import LabelCodes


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
