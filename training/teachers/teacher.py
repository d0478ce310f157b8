"""What a teacher is: a slow, accurate predictor of one target, which a network learns to
imitate.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from tomrt.base.extras import require
from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Field, Number
from tomrt.schema.likelihoods import Likelihood, likelihood_of
from tomrt.training.data.training_rows import Members, Rows
from tomrt.training.data.weights import or_ones
from tomrt.training.loop.budget import Budget

Rng = np.random.Generator


@dataclass(frozen=True)
class Problem:
    """What a teacher is to learn: one target, from these columns."""

    columns: tuple[Field, ...]
    target: Field

    @property
    def likelihood(self) -> Likelihood:
        """The teacher's likelihood.

        It gives means and probabilities, whatever loss the network has.
        """
        target = self.target
        return likelihood_of(
            replace(target, squashed=False) if isinstance(target, Number) else target
        )

    def labelled(self, rows: Rows, place: int) -> Rows:
        """The rows that have the target at this place, with that target encoded as their
        `targets`.
        """
        rows = rows.part(~np.isnan(rows.targets[:, place]))
        return replace(rows, targets=self.likelihood.encode(rows.targets[:, place]))


class Teacher(Protocol):
    """A predictor that may be fitted again on more rows, and then keeps the settings that
    it found.
    """

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> Float32s:
        """Learn encoded `targets`, and return out-of-fold predictions, with NaN where it
        has none.
        """

    def predict(self, cells: Float32s, members: Members) -> Float32s:
        """Class probabilities or scaled numbers, as [rows, the target's size]."""


class MeanTeacher:
    """Predicts the targets' mean for every row."""

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> Float32s:
        self._mean = np.average(rows.targets, 0, rows.weights).astype(np.float32)
        return self.predict(rows.cells, rows.members)

    def predict(self, cells: Float32s, members: Members) -> Float32s:
        return np.tile(self._mean, (len(cells), 1))


class Linearised:
    """Targets as a least-squares teacher takes them, centred and of unit size, and the way back."""

    def __init__(self, likelihood: Likelihood, rows: Rows) -> None:
        self._likelihood, self._rows = likelihood, rows
        sums, counts = (np.bincount(rows.members, each) for each in (rows.targets[:, 0], None))
        usual = ((sums + rows.targets[:, 0].mean()) / (counts + 1))[rows.members, None]
        y, weights = likelihood.working((rows.targets + usual) / 2, rows.targets)
        self._mean, self._usual_weight = np.average(y, 0, rows.weights), weights.mean()
        self._scale = float(np.sqrt(y.var(axis=0).mean())) or 1.0
        self._take(y, weights)

    def _take(self, y: Float32s, weights: Float32s) -> None:
        self.y = np.asarray((y - self._mean) / self._scale, np.float32)
        weights = weights / self._usual_weight * or_ones(self._rows.weights, len(y))
        self.weights = weights.clip(min=1e-6).astype(np.float32)

    def move_to(self, fitted: Float32s) -> None:
        """Under a log link, take a step of iteratively reweighted least squares."""
        means = self._likelihood.mean(fitted * self._scale + self._mean)
        self._take(*self._likelihood.working(means, self._rows.targets))

    def of(self, means: Float32s) -> Float32s:
        return np.asarray((self._likelihood.link(means) - self._mean) / self._scale, np.float32)

    def calibrated(self, left_out: Float32s) -> Callable[[Float32s], Float32s]:
        """A function from regressed values to predictions, fitted to the `left_out` ones."""
        likelihood, rows = self._likelihood, self._rows
        if likelihood.calibration_terms(self.y[:1]) is None:
            return lambda regressed: (regressed * self._scale + self._mean).astype(np.float32)

        def terms(regressed: Float32s) -> np.ndarray:
            return np.asarray(
                likelihood.calibration_terms(regressed * self._scale + self._mean), "f8"
            )

        def outputs(weights: np.ndarray, given: np.ndarray) -> np.ndarray:
            return np.asarray(given[..., 0] + given @ weights[:2] + weights[2:])

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            found = outputs(weights, known)
            slopes = row_weights[:, None] * likelihood.gradient(found, truth)
            gradient = np.concatenate([np.tensordot(slopes, known, 2), slopes.sum(axis=0)])
            total = row_weights @ likelihood.loss(found, truth)
            return float(total + 0.1 * weights @ weights), gradient + 0.2 * weights

        judged = ~np.isnan(left_out[:, 0])
        known, truth = terms(left_out[judged]), rows.targets[judged]
        row_weights = or_ones(rows.weights, len(rows))[judged]
        start, minimize = np.zeros(2 + truth.shape[1]), require("scipy.optimize", "train").minimize
        fitted = minimize(loss, start, jac=True, method="L-BFGS-B").x
        # A new row is regressed as a left-out one is, but one that was learned lies further out.
        # Under a log link, the correction would take that to many times its target.
        most = likelihood.mean(outputs(fitted, known)).max() if likelihood.power else np.inf

        def predictions(regressed: Float32s) -> Float32s:
            means = likelihood.mean(outputs(fitted, terms(regressed)))
            return np.asarray(np.minimum(means, most), np.float32)

        return predictions
