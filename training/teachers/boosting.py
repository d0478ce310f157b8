"""Boosted trees in folds, so that rows have answers from trees that never saw them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tomrt.base.extras import require
from tomrt.editing.rows import Members, Rows
from tomrt.kernels.folded import Float32s
from tomrt.schema import Category
from tomrt.training.budget import Budget
from tomrt.training.teachers.teacher import Constant, Problem, Rng

_FOLDS, _PATIENCE = 4, 20
_MOST_ROWS = 200_000
# A cell of a fit costs about this many multiply-adds in each round.
_WORK_PER_CELL = 200

# Each row's fold. A row of none, which is -1, is never held out.
Folds = Callable[[Rows, Rng], np.ndarray]


def random_folds(rows: Rows, rng: Rng) -> np.ndarray:
    return rng.permutation(len(rows)) % _FOLDS


def member_folds(rows: Rows, rng: Rng) -> np.ndarray:
    members, places = np.unique(rows.members, return_inverse=True)
    folds = rng.permutation(len(members))[places] % _FOLDS
    return folds if len(members) > 1 else random_folds(rows, rng)


class Boosting:
    """The first fold finds the number of rounds."""

    def __init__(
        self,
        problem: Problem,
        folds: Folds = random_folds,
        sees_members: bool = False,
    ) -> None:
        self._problem, self._folds, self._sees_members = problem, folds, sees_members
        self._rounds = 0
        self._booster: Any = None

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> Float32s:
        folds, left_out = self._folds(rows, rng), np.full_like(rows.targets, np.nan)
        is_used = rng.random(len(rows)) * len(rows) < _MOST_ROWS
        self._constant, self._booster = Constant(), None
        guessed, settings = self._constant.fit(rows, rng, budget), self._settings(len(rows), rng)
        if not np.ptp(rows.targets, axis=0).any() or len(rows) < 4 * _FOLDS:
            return guessed
        each = np.unique(folds[folds >= 0]).tolist()
        with budget.threads(_WORK_PER_CELL * rows.cells[is_used].size) as settings["num_threads"]:
            for fold, own in budget.take(1 - 1 / (len(each) + 1)).each(each):
                kept, held = rows.part(is_used & (folds != fold)), rows.part(folds == fold)
                self._booster = self._boosted(settings, kept, held, own)
                left_out[folds == fold] = self.predict(held.cells, held.members)
            if not budget.is_spent():
                self._booster = self._boosted(settings, rows.part(is_used), held, budget)
        return left_out

    def predict(self, cells: Float32s, members: Members) -> Float32s:
        if self._booster is None or not len(cells):
            return self._constant.predict(cells, members)
        threads = self._booster.params["num_threads"]
        found = self._booster.predict(self._cells(cells, members), num_threads=threads)
        found, is_binary = found.reshape(len(cells), -1), self._problem.likelihood.size == 2
        return np.asarray(np.hstack([1 - found, found]) if is_binary else found, dtype=np.float32)

    def _settings(self, rows: int, rng: Rng) -> dict[str, Any]:
        likelihood, objective = self._problem.likelihood, dict[str, Any](objective="regression")
        if likelihood.size > 1:
            objective = {"objective": "multiclass", "num_class": likelihood.size}
            objective = {"objective": "binary"} if likelihood.size == 2 else objective
        elif likelihood.power:
            power = min(likelihood.power, 1.9)
            objective = {"objective": "tweedie", "tweedie_variance_power": power}
            objective["max_delta_step"] = 1  # A leaf of small means and one large count overshoots.
            objective["metric"] = "poisson" if power == 1 else "tweedie"  # Which is NaN at 1.
        return objective | {
            "learning_rate": 0.1,
            "num_leaves": int(np.clip(rows**0.5 / 4, 4, 63)),
            "min_data_in_leaf": int(np.clip(rows // 100, 4, 20)),
            "feature_fraction_bynode": 0.4,
            "lambda_l2": 3,
            "max_bin": 63 if rows < 4_000 else 255,
            "min_data_per_group": 10,
            "feature_pre_filter": False,
            "force_col_wise": True,
            "deterministic": True,
            "seed": int(rng.integers(2**31)),
            "verbose": -1,
        }

    def _boosted(self, settings: dict[str, Any], kept: Rows, held: Rows, budget: Budget) -> Any:
        lightgbm, columns = require("lightgbm", "train"), self._problem.columns
        labels = [place for place, column in enumerate(columns) if isinstance(column, Category)]

        def dataset(rows: Rows, **options: Any) -> Any:
            y = rows.targets.argmax(axis=1) if rows.targets.shape[1] > 1 else rows.targets[:, 0]
            # Under a log link it refuses rows that are all zero.
            y = y + 1e-9 * bool(self._problem.likelihood.power)
            options["categorical_feature"] = labels + [len(columns)] * self._sees_members
            x = self._cells(rows.cells, rows.members)
            return lightgbm.Dataset(x, y, weight=rows.weights, params=settings, **options)

        booster = lightgbm.Booster(settings, training := dataset(kept))
        if not (rounds := self._rounds):
            booster.add_valid(dataset(held, reference=training), "held")
        most, least = rounds or int(np.clip(len(kept) // 20, 200, 600)), np.inf
        for done in range(1, most + 1):
            booster.update()
            if not rounds and (error := booster.eval_valid()[0][2]) < least:
                least, self._rounds = error, done
            has_peaked = not rounds and done > self._rounds + _PATIENCE
            if has_peaked or (done % 10 == 0 and budget.is_spent(done / most)):
                break
        booster.best_iteration = self._rounds = max(self._rounds, 1)
        return booster.free_dataset()

    def _cells(self, cells: Float32s, members: Members) -> Float32s:
        return np.column_stack([cells, members.astype("f4")]) if self._sees_members else cells
