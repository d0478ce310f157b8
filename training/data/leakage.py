"""Find columns that would not hold at prediction time: row IDs, and copies of a target."""

import re

import numpy as np
from numpy.typing import NDArray

from tomrt.schema.fields import Category, Field
from tomrt.schema.tasks import Schema

# Fewer rows cannot show a leak, and more than the second number only take longer.
_LEAST_ROWS = 20
_JUDGED_ROWS = 5_000
# A column leaks if the target varies by under this share of what chance would give.
_LEAK_ERROR = 0.01
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|uid|no|nr)\.?$|^id[\W_])|[a-z](Id|ID)$")
_TIME_NAME = re.compile(r"(?i)time|date|day|week|month|year|hour|step|period|age|^[tx]$")


def is_row_id(name: str, numbers: NDArray[np.float64], rows: NDArray[np.intp]) -> bool:
    """Whether numbers count the rows, or never repeat under a name like `customer_id`."""
    if len(numbers) < _LEAST_ROWS or not (numbers == numbers.round()).all():
        return False
    if _ID_NAME.search(name):
        return len(np.unique(numbers)) == len(numbers)
    # Test rows are not among these, and the file may have empty rows that it did not count.
    steps = np.diff(numbers)
    counts = 0 <= numbers[0] <= rows[0] + 1 and bool(
        ((steps >= 1) & (steps <= np.diff(rows))).all()
    )
    return bool(counts) and not _TIME_NAME.search(name)


def leaks(schema: Schema, cells: NDArray[np.float32], truth: NDArray[np.float32]) -> list[str]:
    """A note for each column that alone tells a target: rows that agree in it agree in that."""
    # Shuffled, since a file that is sorted by its target would make any tie look like a leak.
    rows = np.random.default_rng(0).choice(len(cells), min(len(cells), _JUDGED_ROWS), replace=False)
    cells, truth = cells[rows], truth[rows]
    notes = []
    for column, values in zip(schema.primary, cells.T, strict=False):
        in_order = truth[np.argsort(values, kind="stable")]
        notes += [
            f"{column.name!r} gives {target.name!r} away. "
            "If it is not known when you predict, name it in --drop"
            for target, y in zip(schema.targets[:_LEAST_ROWS], in_order.T, strict=False)
            if _follows(column, target, y[~np.isnan(y)])
        ]
    return notes


def _follows(column: Field, target: Field, y: NDArray[np.float32]) -> bool:
    """Whether the target, in the column's order, changes far less than it would by chance."""
    if len(y) < _LEAST_ROWS:
        return False
    if not isinstance(target, Category):
        ranks = np.searchsorted(np.sort(y), y)  # Else a long tail would decide alone.
        return bool(np.square(np.diff(ranks)).mean() < 2 * _LEAK_ERROR * ranks.var())
    counts = np.bincount(y.astype(np.intp))
    by_chance = len(y) - float(np.square(counts).sum()) / len(y)
    # Even a perfect column changes class between its values.
    borders = max(int(np.count_nonzero(counts)), column.size) - 1
    changes = np.count_nonzero(np.diff(y))
    return bool(by_chance >= 5 * borders + 10 and changes - borders <= _LEAK_ERROR * by_chance)
