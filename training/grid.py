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
    weights: Singles  # [groups * GROUP, rows]


class Grid:
    def __init__(
        self, schema: Schema, cells: Singles, knots: int, rng: np.random.Generator
    ) -> None:
        """`knots` is a multiple of GROUP."""
        self._rng = rng
        self._is_number = np.array([isinstance(column, Number) for column in schema.columns])
        first = schema.first_variable + np.array(starts(schema.columns)[:-1])
        self._category_first = first[~self._is_number]

        sample = cells[rng.choice(len(cells), min(len(cells), _SAMPLE_ROWS), replace=False)]
        groups = [
            _hats(_grids(values, column, knots, rng))
            for values, column in zip(sample.T, schema.columns, strict=True)
            if isinstance(column, Number)
        ]
        self._hats = np.concatenate([np.empty((_GRIDS, 3, 0, GROUP, 1), "f4"), *groups], axis=2)
        self._columns = np.repeat(np.flatnonzero(self._is_number), [g.shape[2] for g in groups])
        self._variables = first[self._columns]

    def interpolate(self, cells: Singles) -> Batch:
        knots, rising, falling = self._hats[self._rng.integers(_GRIDS)]
        offsets = knots - cells.T[self._columns, None]
        gaps = np.maximum(offsets * rising, offsets * falling)
        # fmax takes the NaN of a missing cell, or of a group's spare point, to 0.
        weights = np.fmax(np.subtract(1, gaps, out=gaps), 0, out=gaps).reshape(-1, len(cells))
        points = np.where(knots == knots, knots, 0)[:, :, 0]
        if self._is_number.all():
            return Batch(self._variables, points, weights)

        codes = cells[:, ~self._is_number]
        rows, columns = np.nonzero(~np.isnan(codes))
        categories, slots = np.unique(
            self._category_first[columns] + codes[rows, columns].astype(np.int64),
            return_inverse=True,
        )
        observed = np.zeros((GROUP * len(categories), len(cells)), dtype=np.float32)
        observed[GROUP * slots, rows] = 1
        return Batch(
            np.concatenate([self._variables, categories]),
            np.concatenate([points, np.ones((len(categories), GROUP), np.float32)]),
            np.concatenate([weights, observed]),
        )


def _hats(knots: Singles) -> Singles:
    """[grids, 3, groups, GROUP, 1]: each knot, and its weight's slopes to the left and right."""
    steepness = 1 / np.maximum(np.diff(knots), 1e-30)
    hats = np.stack(
        [knots, np.pad(steepness, [(0, 0), (1, 0)]), -np.pad(steepness, [(0, 0), (0, 1)])], axis=1
    )
    padded = np.pad(hats, [(0, 0), (0, 0), (0, -knots.shape[1] % GROUP)], constant_values=np.nan)
    return padded.reshape(_GRIDS, 3, -1, GROUP, 1)


def _grids(cells: Singles, column: Number, knots: int, rng: np.random.Generator) -> Singles:
    """[grids, knots]: a column's own values if it has few, else jittered knots across its range."""
    ends = np.array([column.low, column.high], dtype=np.float32)
    values = np.unique(np.concatenate([cells[~np.isnan(cells)], ends]))
    if len(values) <= knots:
        return np.tile(values, (_GRIDS, 1))
    inner = knots - 2
    shares = (np.arange(inner) + rng.uniform(0.02, 0.98, (_GRIDS, 1))) / inner
    shares = np.pad(shares, [(0, 0), (1, 1)], constant_values=(0, 1))
    # Halfway between quantiles and even steps: dense where the rows are, with no long gaps.
    ranks = (np.linspace(0, 1, len(values)) + (values - values[0]) / np.ptp(values)) / 2
    return np.asarray(np.interp(shares, ranks, values), dtype=np.float32)
