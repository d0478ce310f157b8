"""Several teachers as one. Least squares on their out-of-fold predictions gives each its share."""

import itertools
from collections.abc import Sequence

import numpy as np

from tomrt.base.extras import require
from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Category
from tomrt.training.data.training_rows import Members, Rows
from tomrt.training.data.weights import or_ones
from tomrt.training.loop.budget import Budget
from tomrt.training.teachers.teacher import Problem, Rng, Teacher

# Rounds of rescaling that make the blend keep the total, or each class's share.
_BALANCING_ROUNDS = 20
# A smaller share is not worth the time that its teacher takes to label rows.
_LEAST_SHARE = 0.04


class Blend:
    """A teacher that is a weighted mean of others."""

    def __init__(self, problem: Problem, teachers: Sequence[Teacher], prior: float = 8) -> None:
        """`prior` is how hard the shares are pulled towards equal ones, in rows' errors."""
        self._problem, self._teachers, self._prior = problem, teachers, prior
        self.shares: Float32s = np.empty(0, np.float32)

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> Float32s:
        """Fit the teachers and their shares, and return the blend's out-of-fold predictions.

        The first teacher is always fitted, and the others while there is time. One that got no
        share in an earlier fit is left out.
        """
        earlier = itertools.chain(self.shares[1:], itertools.repeat(1))
        first, *others = self._teachers
        self._teachers = [first, *itertools.compress(others, earlier)]
        predictions: list[Float32s] = []
        for teacher, own in budget.each(self._teachers):
            if not (predictions and budget.is_spent()):
                predictions.append(teacher.fit(rows, rng, own))
        left_out, weights = np.stack(predictions), or_ones(rows.weights, len(rows))
        given = ~np.isnan(left_out[..., :1])
        judged = rows.part(common := np.asarray(given.all(axis=(0, 2))))
        deviations = self._problem.likelihood.deviation(left_out[:, common].mean(axis=0))
        errors = (
            (left_out[:, common] - judged.targets) * np.sqrt(weights[common, None]) / deviations
        )
        shares = shares_of(errors, self._prior)
        shares *= shares >= min(_LEAST_SHARE, shares.max())
        self.shares = shares / shares.sum()
        portions = given * (self.shares[:, None, None] + np.float32(1e-6))
        with np.errstate(invalid="ignore"):
            blended = (portions * np.nan_to_num(left_out)).sum(axis=0) / portions.sum(axis=0)
        self._factors = np.ones(blended.shape[1], dtype=np.float32)
        # A leaf of one row cannot feel its weight, and least squares does not keep totals.
        if self._problem.likelihood.power or (self._is_class and rows.weights is not None):
            weights = weights * (known := ~np.isnan(blended[:, 0]))
            for _ in range(_BALANCING_ROUNDS):
                found = weights[known] @ self._balanced(blended[known])
                self._factors *= (weights @ rows.targets + 1) / (found + 1)
        return self._balanced(blended)

    def predict(self, cells: Float32s, members: Members) -> Float32s:
        pairs = zip(self.shares, self._teachers, strict=False)
        parts = [share * teacher.predict(cells, members) for share, teacher in pairs if share > 0]
        return self._balanced(np.sum(parts, axis=0))

    @property
    def _is_class(self) -> bool:
        return isinstance(self._problem.target, Category)

    def _balanced(self, predictions: Float32s) -> Float32s:
        if not self._is_class:
            return predictions * self._factors
        odds = (predictions + 1e-6) * self._factors
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))


def shares_of(errors: Float32s, prior: float) -> Float32s:
    """The teachers' shares, which add up to 1, from their errors as [teachers, rows, outputs]."""
    count, rows, _ = errors.shape
    columns = errors.reshape(count, -1).T.astype(np.float64)
    # The last equation holds the shares to a sum of 1. Errors are in units of a usual one.
    unit = min(1.0, 2 * np.sqrt(np.square(columns).sum(axis=0).min() / max(rows, 1)) + 1e-6)
    system = np.vstack([columns / unit, prior**0.5 * np.eye(count), np.full(count, 1e4)])
    wanted = np.concatenate([np.zeros(len(columns)), np.full(count, prior**0.5 / count), [1e4]])
    shares = require("scipy.optimize", "train").nnls(system, wanted)[0]
    return np.asarray(shares / shares.sum(), dtype=np.float32)
