"""Draw noisy batches from one table, as weights on a few points of the encoder.

The encoder is a function of one number per variable. So a step runs it on a small grid, and each
row interpolates: its cost does not grow with the batch. The grid changes from step to step, so
that the true encoder, which is the one exported, is trained everywhere.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tomrt.schema import Number, starts
from tomrt.training import recipe
from tomrt.training.dataset import Dataset, Rows

# Points come in groups that share a variable, so that FiLM's terms are computed once per group.
GROUP = 4
_GRID_SAMPLE_ROWS = 4_096


@dataclass(frozen=True)
class Batch:
    variables: NDArray[np.int64]  # [groups]
    points: NDArray[np.float32]  # [groups, GROUP]
    weights: NDArray[np.float32]  # [rows, groups * GROUP]
    targets: NDArray[np.float32]  # [rows, targets]


class Sampler:
    def __init__(self, dataset: Dataset, rng: np.random.Generator) -> None:
        self.schema, self._rows, self._rng = dataset.schema, dataset.train, rng
        columns = self.schema.columns
        self.noise = recipe.noise(len(self._rows))
        if any(isinstance(target, Number) for target in self.schema.targets):
            self.noise *= recipe.REGRESSION_NOISE
        self._is_number = np.array([isinstance(column, Number) for column in columns])
        first = self.schema.first_variable + np.array(starts(columns)[:-1])
        self._category_first = first[~self._is_number]

        sample = self._rows.cells[rng.permutation(len(self._rows))[:_GRID_SAMPLE_ROWS]]
        grids = [
            _grids(cells, column, rng)
            for cells, column in zip(sample.T, columns, strict=True)
            if isinstance(column, Number)
        ]
        self._counts = np.array([grid.shape[1] for grid in grids], dtype=np.intp)
        self._knots = np.zeros((recipe.GRIDS, len(grids), recipe.KNOTS), dtype=np.float32)
        for index, grid in enumerate(grids):
            self._knots[:, index] = np.pad(
                grid, [(0, 0), (0, recipe.KNOTS - grid.shape[1])], "edge"
            )
        groups = -(-self._counts // GROUP)
        self._used = np.arange(recipe.KNOTS) < GROUP * groups[:, None]
        self._offsets = GROUP * (np.cumsum(groups) - groups)
        self._number_variables = np.repeat(first[self._is_number], groups)

    def draw(self, size: int) -> Batch:
        rng, cells = self._rng, self._rows.cells
        rows = rng.integers(len(cells), size=size)
        luck = rng.random((size, cells.shape[1]), dtype=np.float32)
        swapped = luck < recipe.SWAPPED_CELLS * self.noise
        donors = np.where(swapped, rng.integers(len(cells), size=luck.shape), rows[:, None])
        noisy = np.take_along_axis(cells, donors, axis=0)
        noisy[luck > 1 - recipe.HIDDEN_CELLS * self.noise] = np.nan
        return self.interpolate(Rows(noisy, self._rows.targets[rows]))

    def interpolate(self, rows: Rows) -> Batch:
        knots = self._knots[self._rng.integers(recipe.GRIDS)]
        numbers, codes = rows.cells[:, self._is_number], rows.cells[:, ~self._is_number]
        category_rows, category_columns = np.nonzero(~np.isnan(codes))
        categories, slots = np.unique(
            self._category_first[category_columns]
            + codes[category_rows, category_columns].astype(np.int64),
            return_inverse=True,
        )
        points = np.concatenate([knots[self._used], np.ones(GROUP * len(categories), np.float32)])
        weights = np.zeros((len(rows), len(points)), dtype=np.float32)
        weights[category_rows, GROUP * (len(self._number_variables) + slots)] = 1

        left = np.minimum((numbers[:, :, None] >= knots[:, 1:]).sum(axis=2), self._counts - 2)
        column, row = np.arange(len(knots)), np.arange(len(rows))[:, None]
        low, high = knots[column, left], knots[column, left + 1]
        share = (numbers - low) / np.maximum(high - low, 1e-12)
        weights[row, self._offsets + left] = np.nan_to_num(1 - share)
        weights[row, self._offsets + left + 1] = np.nan_to_num(share)
        variables = np.concatenate([self._number_variables, categories])
        return Batch(variables, points.reshape(-1, GROUP), weights, rows.targets)


def _grids(
    cells: NDArray[np.float32], column: Number, rng: np.random.Generator
) -> NDArray[np.float32]:
    """[GRIDS, knots]: a column's own values if it has few, else jittered knots across its range."""
    values = np.unique(np.concatenate([cells[~np.isnan(cells)], [column.low, column.high]]))
    if len(values) <= recipe.KNOTS:
        return np.tile(np.resize(values, max(2, len(values))), (recipe.GRIDS, 1)).astype("f4")
    inner = recipe.KNOTS - 2
    shares = (np.arange(inner) + rng.uniform(0.02, 0.98, (recipe.GRIDS, 1))) / inner
    # Halfway between quantiles and even steps: dense where the rows are, with no long gaps.
    ranks = (np.linspace(0, 1, len(values)) + (values - values[0]) / np.ptp(values)) / 2
    return np.interp(
        np.pad(shares, [(0, 0), (1, 1)], constant_values=(0, 1)), ranks, values
    ).astype("f4")
