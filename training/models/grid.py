"""Rows as weights on a few points of the encoder.

The encoder is a function of one number per variable. So a step runs it at each column's knots, and
a row is a weighted sum of two of them per column: the encoder's cost does not grow with the batch.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.folded import Float32s, inverse_gaps
from tomrt.schema import Number, Schema, starts

# Points come in groups that share a variable, so that FiLM's terms are computed once per group.
GROUP = 4


@dataclass(frozen=True)
class Batch:
    variables: NDArray[np.int64]  # [groups]
    points: Float32s  # [groups, GROUP]
    # A row is the sum of the points at these places, times these weights. Both are [rows, terms].
    places: NDArray[np.int64]
    weights: Float32s


class Grid:
    def __init__(self, schema: Schema, knots: Float32s, rng: np.random.Generator) -> None:
        """`knots` is [grids, numbers, a multiple of GROUP]. Each batch is on one of the grids."""
        self._rng = rng
        self._is_number = np.array([isinstance(column, Number) for column in schema.columns])
        first = schema.first_variable + np.array(starts(schema.columns)[:-1])
        self._category_first = first[~self._is_number]

        # Groups that only repeat a column's last knot are left out.
        counts = 1 + (knots < knots[..., -1:]).sum(axis=2).max(axis=0)
        groups = -(-counts // GROUP)
        used = np.arange(knots.shape[2]) < GROUP * groups[:, None]
        self._inner = np.ascontiguousarray(knots[..., 1:-1].mT)
        self._points, self._inverse_gaps = knots[:, used], inverse_gaps(knots)[:, used]
        self._first_point = GROUP * (np.cumsum(groups) - groups)
        self._last_segment = self._first_point + np.maximum(counts - 2, 0)
        self._variables = np.repeat(first[self._is_number], groups)

    def interpolate(self, cells: Float32s) -> Batch:
        grid = self._rng.integers(len(self._points))
        inner, points = self._inner[grid], self._points[grid]
        x = cells[:, self._is_number]
        segment = np.zeros(x.shape, dtype=np.uint8)
        for knot in inner:
            segment += x > knot
        place = np.minimum(self._first_point + segment, self._last_segment)
        # fmax takes the NaN of a missing cell to 0.
        share = np.minimum(np.fmax((x - points[place]) * self._inverse_gaps[grid, place], 0), 1)

        codes = cells[:, ~self._is_number]
        seen, slots = ~np.isnan(codes), np.zeros(codes.shape, dtype=np.int64)
        categories, found = np.unique(
            (self._category_first + codes)[seen].astype(np.int64), return_inverse=True
        )
        slots[seen] = len(points) + GROUP * found
        return Batch(
            np.concatenate([self._variables, categories]),
            np.concatenate([points, np.ones(GROUP * len(categories), "f4")]).reshape(-1, GROUP),
            np.hstack([place, place + 1, slots]),
            np.hstack([~np.isnan(x) - share, share, seen], dtype=np.float32),
        )
