"""Express rows as weights on a few points of the encoder, to make a training step cheap.

The encoder is a function of one number per variable. So a step runs it at each column's knots, and
a row is a weighted sum of two of them per column: the encoder's cost does not grow with the batch.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels._native import Interpolation
from tomrt.kernels.folded import KNOTS, Float32s, knot_counts
from tomrt.kernels.instruction_sets import instruction_set
from tomrt.schema.fields import Number, starts
from tomrt.schema.tasks import Schema

# Of a larger category, a batch has only the labels that are in its rows.
_FEW_LABELS = 64


@dataclass(frozen=True)
class Batch:
    """One table's rows. The encoder runs at the `points`, of which each variable has `counts`."""

    variables: NDArray[np.int64]
    counts: NDArray[np.int64]
    points: Float32s
    rows: Interpolation


class Grid:
    """One task's knots, on which its rows are interpolated."""

    def __init__(
        self, schema: Schema, knots: Float32s, scaled_sum: bool, factor: float = 1
    ) -> None:
        """`knots` is [grids, numbers, at most KNOTS]. `factor` multiplies every sum."""
        is_number = np.array([isinstance(column, Number) for column in schema.columns])
        self._firsts = schema.first_variable + np.array(starts(schema.columns)[:-1])
        self._labels = np.array([column.size for column in schema.columns]) * ~is_number
        self._options = scaled_sum, factor, instruction_set()
        self._knots = np.zeros((len(knots), len(is_number), KNOTS), np.float32)
        self._knots[:, is_number] = np.pad(
            knots, [(0, 0), (0, 0), (0, KNOTS - knots.shape[2])], "edge"
        )
        self._counts = is_number * knot_counts(self._knots).max(axis=0)
        self._large = np.flatnonzero(self._labels > _FEW_LABELS).tolist()

        # The numbers' points come first, then the small categories', and then a batch's others.
        small = np.flatnonzero(~is_number & (self._labels <= _FEW_LABELS))
        labels = [self._firsts[place] + np.arange(self._labels[place]) for place in small]
        self._variables = np.concatenate([self._firsts[is_number], *labels])
        order = np.concatenate([np.flatnonzero(is_number), small])
        sizes, self._starts = (self._counts + self._labels)[order], np.zeros_like(self._labels)
        self._starts[order] = np.cumsum(sizes) - sizes
        ones = (0, len(self._variables) - int(is_number.sum()))
        self._point_counts = np.pad(self._counts[is_number], ones, constant_values=1)
        points = self._knots[:, np.arange(KNOTS) < self._counts[:, None]]
        self._points = np.pad(points, [(0, 0), ones], constant_values=1)

    def interpolate(self, cells: Float32s, rng: np.random.Generator) -> Batch:
        """The rows as weights on one of the grids, which is chosen at random."""
        grid = rng.integers(len(self._points)) if len(self._points) > 1 else 0
        variables, counts, points = self._variables, self._point_counts, self._points[grid]
        firsts, sizes = self._starts, self._labels
        if self._large:
            cells, firsts, sizes = cells.copy(), firsts.copy(), sizes.copy()
        for place in self._large:
            codes = cells[:, place]
            labels = np.unique(np.nan_to_num(codes)).astype(np.int64)
            cells[:, place] = 0 * codes + labels.searchsorted(codes)
            firsts[place], sizes[place] = len(points), len(labels)
            variables = np.append(variables, self._firsts[place] + labels)
            counts = np.append(counts, np.ones_like(labels))
            points = np.append(points, np.ones(len(labels), np.float32))
        placed = self._knots[grid], firsts, self._counts, sizes, len(points)
        return Batch(variables, counts, points, Interpolation(cells, *placed, *self._options))
