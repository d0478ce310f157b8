"""Choose a numeric column's knots: the values at which its encoder is evaluated.

A column with few values gets those values. Any other gets points halfway between quantiles and
even steps, with both ends: dense where the rows are, and with no long gaps. In a large table they
move to any sharp thresholds.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.folded import KNOTS, Float32s
from tomrt.schema.fields import Number, starts
from tomrt.schema.likelihoods import Likelihoods
from tomrt.schema.network import EVEN_KNOTS
from tomrt.schema.tasks import Schema
from tomrt.training.data.column_kinds import CLIP
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.sharp_knots import sharp_knots
from tomrt.training.data.training_rows import Rows

# Enough to place 16 quantiles well.
_SAMPLE_ROWS = 4_096
# How many jittered sets of knots a step chooses among.
_MOVING_GRIDS = 16
# Thresholds are sought in tables from this size, on so many rows, and for at most so many outputs.
# A smaller table would show noise as thresholds.
_SHARP_FROM_ROWS, _SHARP_ROWS, _MOST_SHARP_OUTPUTS = 4_000, 50_000, 12


def fixed_knots(datasets: Sequence[Dataset]) -> Float32s:
    """The knots of the datasets' variables, [variables, KNOTS].

    The same rows give the same knots.
    """
    parts = []
    for dataset in datasets:
        fields = dataset.schema.columns + dataset.schema.targets
        rows = dataset.whole
        sample = _sample(len(rows), np.random.default_rng(0))
        knots = np.tile(EVEN_KNOTS, (len(dataset.schema.inputs) + len(dataset.schema.outputs), 1))
        columns = (*rows.cells[sample].T, *rows.targets[sample].T)
        for field, variable, cells in zip(fields, starts(fields), columns, strict=False):
            if isinstance(field, Number):
                knots[variable] = _placed(_values(cells, field), np.linspace(0, 1, KNOTS))
        if (
            len(dataset.train) > _SHARP_FROM_ROWS
            and len(dataset.schema.outputs) <= _MOST_SHARP_OUTPUTS
        ):
            _sharpen(knots, dataset)
        parts.append(knots)
    return np.concatenate(parts)


def _sharpen(knots: Float32s, dataset: Dataset) -> None:
    """Move knots to sharp thresholds, in place.

    It sees only training rows, to keep scores honest.
    """
    schema = dataset.schema
    rows = dataset.train.at_most(_SHARP_ROWS)
    y = Likelihoods(schema.targets).encode(rows.targets)
    labelled = ~np.isnan(rows.targets).any(axis=1)
    for column, variable, cells in zip(
        schema.columns, starts(schema.columns), rows.cells.T, strict=False
    ):
        if isinstance(column, Number) and (seen := labelled & ~np.isnan(cells)).any():
            knots[variable] = sharp_knots(cells[seen], y[seen], knots[variable])


def moving_knots(schema: Schema, rows: Rows, count: int, rng: np.random.Generator) -> Float32s:
    """Jittered knots, [grids, numbers, count], so that steps on them train the encoder
    everywhere.
    """
    sample, inner = rows.cells[_sample(len(rows), rng)], count - 2
    found = [np.empty((_MOVING_GRIDS, 0, count), dtype=np.float32)]
    for cells, column in zip(sample.T, schema.columns, strict=True):
        if isinstance(column, Number):
            shares = (np.arange(inner) + rng.uniform(0.02, 0.98, (_MOVING_GRIDS, 1, 1))) / inner
            shares = np.pad(shares, [(0, 0), (0, 0), (1, 1)], constant_values=(0, 1))
            found.append(_placed(_values(cells, column), shares))
    return np.concatenate(found, axis=1)


def _sample(rows: int, rng: np.random.Generator) -> NDArray[np.int64]:
    return rng.choice(rows, min(rows, _SAMPLE_ROWS), replace=False)


def _values(cells: Float32s, column: Number) -> Float32s:
    ends = np.array([column.low, column.high], dtype=np.float32)
    return np.unique(np.concatenate([cells[~np.isnan(cells)].clip(*ends), ends]))


def _placed(values: Float32s, shares: NDArray[np.floating]) -> Float32s:
    """A knot at each share of the way through the values. With few values, the last one repeats."""
    if (spare := shares.shape[-1] - len(values)) >= 0:
        return np.broadcast_to(np.pad(values, (0, spare), "edge"), shares.shape)
    near = values.clip(-CLIP, CLIP)
    near += np.arcsinh(values - near) / 4  # A long tail must not take half of the knots.
    ranks = (np.linspace(0, 1, len(values)) + (near - near[0]) / np.ptp(near)) / 2
    return np.asarray(np.interp(shares, ranks, values), dtype=np.float32)
