"""Boosted trees as a teacher, bagged over folds, so that each row is predicted out of fold."""

from functools import partial
from typing import Any

import numpy as np

from tomrt.base.extras import require
from tomrt.base.system import openmp_threads
from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Category
from tomrt.training.data.training_rows import Members, Rows
from tomrt.training.loop.budget import Budget
from tomrt.training.teachers.folds import FOLDS, Folds, random_folds
from tomrt.training.teachers.teacher import MeanTeacher, Problem, Rng

# All the folds grow together. They are judged after so many rounds, and stop after so many more
# without a gain.
_ROUNDS_AT_ONCE, _PATIENCE = 5, 25
# A gain is this share of the error.
_LEAST_GAIN, _MOST_ROUNDS = 0.001, 500
# The rate rises over these rounds. A noisy table stops while it is low, and a rich one hurries.
_RISING_ROUNDS, _RATES = (0, 150), (0.07, 0.18)
# A larger table is sampled down to this, for time.
_MOST_ROWS = 200_000
# A cell of a fit costs about this many multiply-adds in each round.
_WORK_PER_CELL = 200
# Where asking every fold's trees would walk more trees than this, each row asks fewer folds. A
# student that learns many such rows averages them itself.
_MOST_TREE_WALKS = 8_000_000
# LightGBM keeps its log level for each thread, so every call that may run in another one sets it.
_QUIET = {"verbose": -1}
# Smooth, varied trees: each is weaker, and their bag is a better teacher.
_REGULARISATION = {
    "max_depth": 7,
    "min_data_in_leaf": 3,
    "path_smooth": 5,
    "feature_fraction_bynode": 0.3,
    "lambda_l2": 1,
    "max_cat_to_onehot": 8,
    "cat_smooth": 20,
    "min_data_per_group": 10,
}


class Boosting:
    """A teacher of LightGBM models, one for each fold."""

    def __init__(
        self, problem: Problem, folds: Folds = random_folds, sees_members: bool = False
    ) -> None:
        self._problem, self._folds, self._sees_members = problem, folds, sees_members
        self._rounds = 0
        self._boosters: list[Any] = []

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> Float32s:
        folds, left_out = self._folds(rows, rng), np.full_like(rows.targets, np.nan)
        self._constant, self._boosters = MeanTeacher(), []
        guessed = self._constant.fit(rows, rng, budget)
        if not np.ptp(rows.targets, axis=0).any() or len(rows) < 4 * FOLDS:
            return guessed
        used = np.flatnonzero(rng.random(len(rows)) * len(rows) < _MOST_ROWS)
        each, settings = np.unique(folds[folds >= 0]).tolist(), self._settings(len(rows), rng)
        work = _WORK_PER_CELL * len(used) * rows.cells.shape[1]
        settings["num_threads"] = openmp_threads(max(1, budget.threads_for(work) // len(each)))
        whole = self._dataset(rows.part(used), settings)
        for fold in each:
            kept, held = (np.flatnonzero((folds[used] == fold) == side) for side in (False, True))
            seeded = settings | {"seed": int(rng.integers(2**31))}
            booster = require("lightgbm", "train").Booster(seeded, whole.subset(kept))
            self._boosters.append(booster.add_valid(whole.subset(held), "held"))
        self._boost(budget)
        asked = [rows.part(folds == fold) for fold in each]
        found = budget.in_parallel(self._predictions, self._boosters, asked)
        for fold, own in zip(each, found, strict=True):
            left_out[folds == fold] = own
        return left_out

    def predict(self, cells: Float32s, members: Members) -> Float32s:
        if not self._boosters or not len(cells):
            return self._constant.predict(cells, members)
        count, walks = len(self._boosters), len(cells) * self._boosters[0].num_trees()
        asked, turns = int(np.clip(_MOST_TREE_WALKS // walks, 1, count)), np.arange(len(cells))
        rows = Rows(cells, cells[:, :0], None, members)
        found = np.zeros((len(cells), self._problem.likelihood.size), np.float32)
        for place, booster in enumerate(self._boosters):
            own = (turns + place) % count < asked
            found[own] += self._predictions(booster, rows.part(own)) / asked
        return found

    def _boost(self, budget: Budget) -> None:
        def grown(booster: Any, rate: float) -> float:
            booster.reset_parameter({"learning_rate": rate, **_QUIET})
            for _ in range(_ROUNDS_AT_ONCE):
                booster.update()
            return float(booster.eval_valid()[0][2])

        least = np.inf
        for done in range(_ROUNDS_AT_ONCE, _MOST_ROUNDS + 1, _ROUNDS_AT_ONCE):
            rate = float(np.interp(done, _RISING_ROUNDS, _RATES))
            error = sum(budget.in_parallel(partial(grown, rate=rate), self._boosters))
            # Under a log link, LightGBM's error has an offset, of which a share means nothing.
            if error < least * (1 - _LEAST_GAIN * (not self._problem.likelihood.power)):
                least, self._rounds = error, done
            if done >= self._rounds + _PATIENCE or budget.is_spent(done / _MOST_ROUNDS):
                break
        for booster in self._boosters:
            booster.free_dataset()

    def _predictions(self, booster: Any, rows: Rows) -> Float32s:
        predict = partial(booster.predict, num_iteration=self._rounds, num_threads=1, **_QUIET)
        found = predict(self._cells(rows)) if len(rows) else np.empty(0)
        size = self._problem.likelihood.size
        found = np.column_stack([1 - found, found]) if size == 2 else found.reshape(-1, size)
        return np.asarray(found, dtype=np.float32)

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
        return (
            objective
            | _REGULARISATION
            | {
                "num_leaves": int(np.clip(rows**0.5 / 4, 4, 63)),
                "max_bin": 63 if rows < 4_000 else 255,
                "feature_pre_filter": False,
                "force_row_wise": True,
                "deterministic": True,
                "seed": int(rng.integers(2**31)),
            }
            | _QUIET
        )

    def _dataset(self, rows: Rows, settings: dict[str, Any]) -> Any:
        columns = self._problem.columns
        labels = [place for place, column in enumerate(columns) if isinstance(column, Category)]
        y = rows.targets.argmax(axis=1) if rows.targets.shape[1] > 1 else rows.targets[:, 0]
        return require("lightgbm", "train").Dataset(
            self._cells(rows),
            # Under a log link it refuses rows that are all zero.
            y + 1e-9 * bool(self._problem.likelihood.power),
            weight=rows.weights,
            params=settings,
            categorical_feature=labels + [len(columns)] * self._sees_members,
        )

    def _cells(self, rows: Rows) -> Float32s:
        if not self._sees_members:
            return rows.cells
        return np.column_stack([rows.cells, rows.members.astype("f4")])
