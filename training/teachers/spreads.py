"""How far a number's errors spread, row by row. The network learns that as one more target."""

import warnings
from dataclasses import replace

import numpy as np

from tomrt.base.extras import require
from tomrt.kernels.folded import Float32s
from tomrt.schema import Number, spread_field
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.family import Members
from tomrt.training.data.weights import Weights, of_rows
from tomrt.training.teachers.boosting import fit_boosting

_LEAST_ROWS, _MOST_ROWS = 40, 50_000
# A member's own errors count beside this many rows of the family's.
_PRIOR_ROWS = 10
# No row's spread is below this share of the usual one.
_FLOOR = 0.05


def with_spreads(dataset: Dataset, seed: int, members: Members | None = None) -> Dataset:
    """With a target for each numeric one: the logarithm of its expected error, about zero."""
    assert dataset.whole is not None
    schema, whole, rng = dataset.schema, dataset.whole, np.random.default_rng(seed)
    numbers = [
        (t, y)
        for t, y in zip(schema.targets, whole.targets.T, strict=True)
        if isinstance(t, Number)
    ]
    if not numbers:
        return dataset
    labels, ratios = np.full((2, len(whole), len(numbers)), np.nan, dtype=np.float32)
    for place, (_, y) in enumerate(numbers):
        rows = rng.permutation(np.flatnonzero(~np.isnan(y)))
        if members is not None:  # Whole members, so that each one's level can be told.
            rows = rows[
                np.argsort(rng.permutation(members.max() + 1)[members[rows]], kind="stable")
            ]
        rows = rows[:_MOST_ROWS]
        own = None if members is None else members[rows]
        errors, spreads = _errors_and_spreads(
            whole.cells[rows], y[rows], own, of_rows(whole.weights, rows), rng
        )
        labels[rows, place] = np.log(spreads) - np.log(spreads).mean()
        ratios[rows, place] = errors / np.exp(labels[rows, place])
    whole, count = replace(whole, targets=np.hstack([whole.targets, labels])), len(dataset.train)
    return replace(
        dataset,
        schema=replace(schema, targets=(*schema.targets, *(spread_field(t) for t, _ in numbers))),
        train=whole.part(slice(count)),
        validation=whole.part(slice(count, None)),
        whole=whole,
        error_ratios=ratios,
    )


def _errors_and_spreads(
    cells: Float32s,
    y: Float32s,
    members: Members | None,
    weights: Weights,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Both are from models that had not seen the row."""
    if len(y) < _LEAST_ROWS:
        return y - y.mean(), np.ones(len(y))
    level = _of_the_others(y - y.mean(), members, 1) + y.mean()
    guess = (
        level + fit_boosting(cells, (y - level)[:, None].astype(np.float32), rng, weights)[1][:, 0]
    )
    guess += _of_the_others(y - guess, members, _PRIOR_ROWS)
    sizes = np.abs(y - guess) + 1e-9
    forest = require("sklearn.ensemble", "train").RandomForestRegressor(
        64,
        min_samples_leaf=max(10, len(y) // 100),
        max_features=0.4,
        oob_score=True,
        max_samples=min(len(y), 10_000),
        random_state=int(rng.integers(2**31)),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About a row that every tree has seen.
        forest.fit(np.column_stack([np.nan_to_num(cells, nan=-99), guess]), sizes)
    spreads = np.maximum(forest.oob_prediction_, _FLOOR * sizes.mean())
    spreads *= np.maximum(1 + _of_the_others(sizes / spreads - 1, members, _PRIOR_ROWS), _FLOOR)
    return y - guess, spreads


def _of_the_others(values: np.ndarray, members: Members | None, prior_rows: float) -> np.ndarray:
    """The mean of each row's member's other rows, pulled towards zero."""
    if members is None:
        return np.zeros(len(values))
    sums, counts = np.bincount(members, values)[members], np.bincount(members)[members]
    return np.asarray((sums - values) / (counts - 1 + prior_rows))
