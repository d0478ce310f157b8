"""Ridge regression in folds. On a short series it does what trees have too few rows for."""

import numpy as np

from tomrt.editing.rows import Members, Rows
from tomrt.kernels.folded import Float32s
from tomrt.training.budget import Budget
from tomrt.training.teachers.boosting import Folds
from tomrt.training.teachers.features import Features
from tomrt.training.teachers.teacher import Linearised, Problem, Rng

_PENALTIES = (3, 30, 300, 3_000)


class Ridge:
    def __init__(self, problem: Problem, folds: Folds) -> None:
        self._problem, self._folds = problem, folds

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> Float32s:
        self._features = Features(self._problem.columns, rows.cells, ramps=True)
        linearised, folds = Linearised(self._problem.likelihood, rows), self._folds(rows, rng)
        x, y, w = self._design(rows.cells), linearised.y, linearised.weights[:, None]
        parts = [folds == fold for fold in np.unique(folds)]
        grams = np.array([(x[own].T @ (w[own] * x[own])) for own in parts], np.float64)
        moments = np.array([x[own].T @ (w[own] * y[own]) for own in parts], np.float64)

        def solved(penalty: float, without: int | None = None) -> np.ndarray:
            kept = np.arange(len(parts)) != without
            gram = grams[kept].sum(axis=0) + penalty * np.eye(x.shape[1])
            return np.linalg.solve(gram, moments[kept].sum(axis=0)).astype(np.float32)

        left_out = np.empty((len(_PENALTIES), *y.shape), np.float32)
        for found, penalty in zip(left_out, _PENALTIES, strict=True):
            for fold, own in enumerate(parts):
                found[own] = x[own] @ solved(penalty, fold)
        best = int((w * np.square(left_out - y)).sum(axis=(1, 2)).argmin())
        self._weights, self._finished = (
            solved(_PENALTIES[best]),
            linearised.calibrated(left_out[best]),
        )
        return self._finished(left_out[best])

    def predict(self, cells: Float32s, members: Members) -> Float32s:
        return self._finished(self._design(cells) @ self._weights)

    def _design(self, cells: Float32s) -> Float32s:
        # Ratios to a level have long tails, along which a line under a log link would explode.
        return np.pad(np.arcsinh(self._features(cells)), [(0, 0), (0, 1)], constant_values=10)
