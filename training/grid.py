"""Rows as weights on a few points of the encoder.

The encoder is a function of one number per variable. So a step runs it on a small grid, and each
row interpolates: its cost does not grow with the batch. The grid changes from step to step, so
that the true encoder, which is the one exported, is trained everywhere.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tomrt.schema import Number, Schema, starts

Singles = NDArray[np.float32]

# Points come in groups that share a variable, so that FiLM's terms are computed once per group.
GROUP = 4
_GRIDS = 16
_SAMPLE_ROWS = 4_096


@dataclass(frozen=True)
class Batch:
    variables: NDArray[np.int64]  # [groups]
    points: Singles  # [groups, GROUP]
    weights: Singles  # [rows, groups * GROUP]


class Grid:
    def __init__(
        self, schema: Schema, cells: Singles, knots: int, rng: np.random.Generator
    ) -> None:
        """`knots` is a multiple of GROUP."""
        self._rng = rng
        self._is_number = np.array([isinstance(column, Number) for column in schema.columns])
        first = schema.first_variable + np.array(starts(schema.columns)[:-1])
        self._category_first = first[~self._is_number]

        sample = cells[rng.permutation(len(cells))[:_SAMPLE_ROWS]]
        grids = [
            _grids(values, column, knots, rng)
            for values, column in zip(sample.T, schema.columns, strict=True)
            if isinstance(column, Number)
        ]
        self._counts = np.array([grid.shape[1] for grid in grids], dtype=np.intp)
        self._knots = np.zeros((_GRIDS, len(grids), knots), dtype=np.float32)
        for index, grid in enumerate(grids):
            self._knots[:, index] = np.pad(grid, [(0, 0), (0, knots - grid.shape[1])], "edge")
        groups = -(-self._counts // GROUP)
        self._used = np.arange(knots) < GROUP * groups[:, None]
        self._offsets = GROUP * (np.cumsum(groups) - groups)
        self._number_variables = np.repeat(first[self._is_number], groups)

    def interpolate(self, cells: Singles) -> Batch:
        knots = self._knots[self._rng.integers(_GRIDS)]
        numbers, codes = cells[:, self._is_number], cells[:, ~self._is_number]
        category_rows, category_columns = np.nonzero(~np.isnan(codes))
        categories, slots = np.unique(
            self._category_first[category_columns]
            + codes[category_rows, category_columns].astype(np.int64),
            return_inverse=True,
        )
        points = np.concatenate([knots[self._used], np.ones(GROUP * len(categories), np.float32)])
        weights = np.zeros((len(cells), len(points)), dtype=np.float32)
        weights[category_rows, GROUP * (len(self._number_variables) + slots)] = 1

        left = np.minimum((numbers[:, :, None] >= knots[:, 1:]).sum(axis=2), self._counts - 2)
        column, row = np.arange(len(knots)), np.arange(len(cells))[:, None]
        low, high = knots[column, left], knots[column, left + 1]
        share = np.clip((numbers - low) / np.maximum(high - low, 1e-12), 0, 1)
        # fmax takes a missing cell's NaN to 0.
        weights[row, self._offsets + left] = np.fmax(1 - share, 0)
        weights[row, self._offsets + left + 1] = np.fmax(share, 0)
        variables = np.concatenate([self._number_variables, categories])
        return Batch(variables, points.reshape(-1, GROUP), weights)


def _grids(cells: Singles, column: Number, knots: int, rng: np.random.Generator) -> Singles:
    """[grids, knots]: a column's own values if it has few, else jittered knots across its range."""
    values = np.unique(np.concatenate([cells[~np.isnan(cells)], [column.low, column.high]]))
    if len(values) <= knots:
        return np.tile(np.resize(values, max(2, len(values))), (_GRIDS, 1)).astype("f4")
    inner = knots - 2
    shares = (np.arange(inner) + rng.uniform(0.02, 0.98, (_GRIDS, 1))) / inner
    shares = np.pad(shares, [(0, 0), (1, 1)], constant_values=(0, 1))
    # Halfway between quantiles and even steps: dense where the rows are, with no long gaps.
    ranks = (np.linspace(0, 1, len(values)) + (values - values[0]) / np.ptp(values)) / 2
    return np.asarray(np.interp(shares, ranks, values), dtype=np.float32)
