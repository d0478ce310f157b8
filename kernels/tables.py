"""The encoder as piecewise linear tables, stacked for a binary search with a fixed number
of steps.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels import reference
from tomrt.kernels._native import tabulate
from tomrt.kernels.folded import Float32s, Folded


@dataclass(frozen=True)
class Tables:
    """Every numeric column's knots, and the encoder's values at them."""

    # Each row is padded with infinity, past a power of two of segments.
    knots: Float32s  # [numbers, 2 ** steps + 1]
    values: Float32s  # [all columns' knots, width]
    starts: NDArray[np.int64]  # [numbers]: each column's first row in `values`

    @property
    def steps(self) -> int:
        return int(self.knots.shape[1] - 1).bit_length() - 1


def stack_tables(task: Folded, budget: int) -> Tables | None:
    """The task's tables, or None if it has no numeric column or they would pass `budget` bytes.

    A cell x lies in the segment that starts at the last knot below x, or in the first segment.
    """
    tables = tabulate(task, budget) if task.knots is None else _at_fixed_knots(task, task.knots)
    if not tables:
        return None
    sizes = np.array([len(knots) for knots, _ in tables], dtype=np.int64)
    segments = 1 << int(sizes.max() - 2).bit_length()
    padded = np.full((len(tables), segments + 1), np.inf, dtype=np.float32)
    for row, (knots, _) in zip(padded, tables, strict=True):
        row[: len(knots)] = knots
    return Tables(
        padded, np.concatenate([values for _, values in tables]), np.cumsum(sizes) - sizes
    )


def _at_fixed_knots(task: Folded, knots: Float32s) -> list[tuple[Float32s, Float32s]]:
    """Each column's knots and values, as `tabulate` gives them.

    There are at least two knots, which rise and cover the column's range.
    """
    tables = []
    for number, ends in enumerate(task.column_scaling[2:, task.column_sizes == 0].T):
        x = np.unique(np.append(knots[number], ends.astype(np.float32)))
        x = x if len(x) > 1 else np.append(x, x + 1)
        tables.append((x, reference.encode(task, number, x.astype(np.float64)).astype(np.float32)))
    return tables
