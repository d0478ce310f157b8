"""Estimate how large a number's errors are, row by row.

The network learns that as one more output.
"""

from dataclasses import replace

import numpy as np

from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Number
from tomrt.training.data.training_rows import Members, Rows
from tomrt.training.data.weights import resampled
from tomrt.training.loop.budget import Budget
from tomrt.training.teachers.boosting import Boosting
from tomrt.training.teachers.folds import Folds, member_folds
from tomrt.training.teachers.teacher import Problem, Rng

# A member's own errors count beside this many rows of the family's.
_PRIOR_ROWS = 10
# No row's scale is below this share of the usual one.
_FLOOR = 0.05
_POSITIVE = Number("", 0.0, 1.0, 0.0, 1.0, loss="tweedie")


class ErrorScales:
    """A model of a teacher's errors, scaled so that nine in ten out-of-fold ones are within 1."""

    ratios: np.ndarray

    def __init__(
        self,
        problem: Problem,
        rows: Rows,
        left_out: Float32s,
        folds: Folds,
        rng: Rng,
        budget: Budget,
        like: "ErrorScales | None" = None,
    ) -> None:
        """With `like`, they will be used with conformal factors that suit its errors."""
        rows, left_out = rows.part(known := ~np.isnan(left_out[:, 0])), left_out[known]
        self._deviation = problem.likelihood.deviation
        errors = (rows.targets - left_out) / self._deviation(left_out)
        self._usual = float(np.abs(errors).mean()) + 1e-6
        sizes = np.abs(errors) / self._usual
        self._trees = Boosting(Problem((*problem.columns, _POSITIVE), _POSITIVE), folds)
        given = replace(rows, cells=np.hstack([rows.cells, left_out]), targets=sizes)
        scales = np.maximum(self._trees.fit(given, rng, budget), _FLOOR)[:, 0]
        # A member that is held out whole stands for an unknown one, whose errors nobody has seen.
        excess, members = sizes[:, 0] / scales - 1, (rows.members + 1) * (folds is not member_folds)
        sums, counts = np.bincount(members, excess), np.bincount(members) + _PRIOR_ROWS
        # The first is an unknown member's, and the last that of any member with no rows here.
        self._factors = np.concatenate([[1], 1 + sums[1:] / counts[1:], [1]])
        scales *= 1 + (members > 0) * (sums[members] - excess) / (counts[members] - 1)
        ratios = resampled(errors[:, 0] / (self._usual * scales), rows.weights)
        low, high = np.quantile(like.ratios, [0.05, 0.95]) if like else (-1, 1)
        excesses = np.maximum(ratios / min(low, -0.1), ratios / max(high, 0.1))
        reach = float(np.quantile(excesses, 0.9)) + 1e-3
        # Each error over its scale, from models that had not seen its row.
        self.ratios, self._usual = ratios / reach, self._usual * reach

    def logarithms(self, cells: Float32s, members: Members, predictions: Float32s) -> Float32s:
        """The logarithm of each row's error scale."""
        scales = np.maximum(self._trees.predict(np.hstack([cells, predictions]), members), _FLOOR)
        factors = self._factors.take(members + 1, mode="clip")[:, None]
        return np.asarray(
            np.log(self._usual * scales * factors * self._deviation(predictions)), "f4"
        )
