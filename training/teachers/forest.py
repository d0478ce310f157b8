"""Extremely randomised trees as a teacher, which predict each row by those that never drew it."""

import warnings
from typing import Any

import numpy as np

from tomrt.base.extras import require
from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Category
from tomrt.training.data.training_rows import Members, Rows
from tomrt.training.loop.budget import Budget
from tomrt.training.teachers.features import FeatureEncoder
from tomrt.training.teachers.teacher import Problem, Rng

# More gain little in a blend, and label rows more slowly.
_TREES = 64
_MOST_BAGGED_WEIGHT = 2.0


class Forest:
    """scikit-learn's extra trees, with their out-of-bag predictions as the out-of-fold ones."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._is_class = problem, isinstance(problem.target, Category)

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> Float32s:
        self._features, y = FeatureEncoder(self._problem.columns, rows.cells), rows.targets
        ensemble, weights = require("sklearn.ensemble", "train"), rows.weights
        kind = ensemble.ExtraTreesClassifier if self._is_class else ensemble.ExtraTreesRegressor
        self._forest = forest = kind(
            bootstrap=True,
            warm_start=True,
            max_features=0.5 if self._is_class else 1.0,
            random_state=int(rng.integers(2**31)),
        )
        if weights is not None:  # A heavier row would be in every tree's sample.
            weights = weights.clip(
                max=_MOST_BAGGED_WEIGHT * weights.clip(max=_MOST_BAGGED_WEIGHT).mean()
            )
        x, labels = self._features(rows.cells), y.argmax(axis=1) if self._is_class else y[:, 0]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About tiny tables, which a blend copes with.
            forest.set_params(n_estimators=_TREES // 4).fit(x, labels, sample_weight=weights)
            trees = _TREES // 4 + 1 if budget.is_spent() else _TREES
            forest.set_params(n_estimators=trees, oob_score=True).fit(
                x, labels, sample_weight=weights
            )
        # Of each of the features.
        self.importances = np.maximum(np.nan_to_num(forest.feature_importances_), 0)
        return self._predictions(
            forest.oob_decision_function_ if self._is_class else forest.oob_prediction_
        )

    def predict(self, cells: Float32s, members: Members) -> Float32s:
        predict = self._forest.predict_proba if self._is_class else self._forest.predict
        return self._predictions(predict(self._features(cells)))

    def _predictions(self, found: Any) -> Float32s:
        predictions = np.zeros((len(found), self._problem.target.size), dtype=np.float32)
        own = self._forest.classes_ if self._is_class else [0]
        predictions[:, own] = np.nan_to_num(found).reshape(len(found), -1)
        return predictions
