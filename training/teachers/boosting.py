"""Boosted trees in folds, so that every row has an answer from trees that never saw it."""

from collections.abc import Callable

import numpy as np

from tomrt.base.extras import require
from tomrt.kernels.folded import Float32s
from tomrt.training.data.weights import Weights, of_rows

_FOLDS = 4
_MANY_ROWS = 10_000


def fit_boosting(
    x: Float32s, y: Float32s, rng: np.random.Generator, weights: Weights = None
) -> tuple[Callable[[Float32s], Float32s], Float32s]:
    """`y` is a centred number, or centred one-hot classes. It also gives the left-out answers."""
    kind = require("sklearn.ensemble", "train").HistGradientBoostingRegressor
    size = {"max_depth": 4} if len(x) < _MANY_ROWS else {"max_depth": 6, "max_iter": 200}
    settings = {"min_samples_leaf": 8, "max_features": 0.4, "max_bins": 63, "l2_regularization": 10}
    folds, seed = rng.permutation(len(x)) % _FOLDS, int(rng.integers(2**31))
    # Classes add up to zero, so the last one follows from the others.
    outputs = y.T[: max(1, y.shape[1] - 1)]
    models = [
        [
            kind(early_stopping=False, random_state=seed, **size, **settings).fit(
                x[kept], each[kept], sample_weight=of_rows(weights, kept)
            )
            for each in outputs
        ]
        for kept in folds != np.arange(_FOLDS)[:, None]
    ]

    def of_fold(fold: int, rows: Float32s) -> Float32s:
        found = np.column_stack([model.predict(rows) for model in models[fold]])
        return np.hstack([found, -found.sum(1, keepdims=True)], dtype=np.float32)[:, : y.shape[1]]

    left_out = np.empty_like(y)
    for fold in range(_FOLDS):
        left_out[folds == fold] = of_fold(fold, x[folds == fold])
    return lambda rows: np.mean([of_fold(f, rows) for f in range(_FOLDS)], axis=0), left_out
