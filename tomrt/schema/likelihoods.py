"""One class for each likelihood: its link, loss, gradient and valid targets.

Training, new members, intervals and scores all ask it. `outputs` are the network's. `targets` are
scaled numbers or class probabilities, and a true class is one-hot. Both are [..., the target's
size].
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.schema.fields import Category, Field, Number, spans

Array = NDArray[Any]

# They keep a log link's mean above zero, and its exponential finite.
_LEAST_MEAN, _MOST_LOG = 1e-9, 20


class Likelihood:
    """The Gaussian, with an identity link and squared error. Every other likelihood extends it."""

    # The variance follows this power of the mean. Teachers and constraints go by it.
    power = 0.0
    # What a target must be, for an error's text.
    valid = "numbers"

    def __init__(self, size: int = 1) -> None:
        self.size = size

    def is_invalid(self, values: Array) -> NDArray[np.bool_]:
        """For each of a target's values, whether this likelihood cannot have given it."""
        return np.zeros(len(values), dtype=bool)

    def encode(self, values: Array) -> Array:
        """Turn a column of numbers or label codes into `targets`. A missing one gives NaN."""
        return values[:, None]

    def mean(self, outputs: Array) -> Array:
        """The expected targets for these outputs, by the inverse link."""
        return outputs

    def loss(self, outputs: Array, targets: Array) -> Array:
        return self.error(self.mean(outputs), targets)

    def gradient(self, outputs: Array, targets: Array) -> Array:
        """The derivative of `loss` by the outputs."""
        return np.asarray(2 * (outputs - targets))

    def whitened(self, outputs: Array, slopes: Array) -> Array:
        """Multiply the outputs' slopes, [..., size, n], by the root of the loss's expected
        Hessian.
        """
        return slopes * np.float32(2**0.5)

    def error(self, found: Array, targets: Array) -> Array:
        """Each row's squared error, or under a log link its unit deviance. It is 0 at the truth."""
        return np.asarray(np.square(found - targets).sum(axis=-1))

    def precision(self, error: float) -> float:
        """The factor that makes the loss a negative log-likelihood, given the mean `error`."""
        return 1 / (2 * error)

    def deviation(self, mean: Array) -> Array:
        """The standard deviation at each mean, up to a constant factor."""
        return np.ones_like(mean)

    def link(self, means: Array) -> Array:
        """Take means to the scale on which a least-squares teacher regresses."""
        return means

    def working(self, means: Array, targets: Array) -> tuple[Array, Array]:
        """The responses and weights of a least-squares problem that matches the loss near
        `means`.
        """
        return targets, np.ones(len(targets), np.float32)

    def calibration_terms(self, regressed: Array) -> Array | None:
        """The terms, [..., size, terms], from which a teacher's regressed values become outputs.

        A linear model of them is fitted. None means that the values need no calibration.
        """
        return None


class Squashed(Likelihood):
    """Binary cross-entropy, against a number's place in its range."""

    def __init__(self, low: float, high: float) -> None:
        super().__init__()
        self._low, self._span = low, max(high - low, 1e-12)

    def mean(self, outputs: Array) -> Array:
        return self._low + self._span * _sigmoid(outputs)

    def loss(self, outputs: Array, targets: Array) -> Array:
        return _binary_cross_entropy(outputs, self._share(targets))

    def gradient(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(_sigmoid(outputs) - self._share(targets))

    def whitened(self, outputs: Array, slopes: Array) -> Array:
        return np.asarray(slopes * (_sigmoid(outputs) * _sigmoid(-outputs))[..., None] ** 0.5)

    def precision(self, error: float) -> float:
        return self._span**2 / (4 * error)

    def _share(self, targets: Array) -> Array:
        return ((targets - self._low) / self._span).clip(0, 1)


class Tweedie(Likelihood):
    """A log link and the deviance. Power 1 is the Poisson, and 2 the gamma."""

    def __init__(self, power: float) -> None:
        super().__init__()
        self.power, self.valid = power, "numbers above 0" if power == 2 else "numbers of 0 or more"

    def is_invalid(self, values: Array) -> NDArray[np.bool_]:
        return values <= 0 if self.power == 2 else values < 0

    def mean(self, outputs: Array) -> Array:
        return np.asarray(np.exp(outputs.clip(-_MOST_LOG, _MOST_LOG)))

    def gradient(self, outputs: Array, targets: Array) -> Array:
        mean = self.mean(outputs)
        return np.asarray(2 * mean ** (1 - self.power) * (mean - targets))

    def whitened(self, outputs: Array, slopes: Array) -> Array:
        return np.asarray(slopes * (2 * self.mean(outputs) ** (2 - self.power))[..., None] ** 0.5)

    def error(self, found: Array, targets: Array) -> Array:
        mean, y, p = np.maximum(found, _LEAST_MEAN)[..., 0], targets[..., 0].clip(0), self.power
        logarithm = np.log(np.maximum(y, _LEAST_MEAN) / mean)
        if p == 1:
            return np.asarray(2 * (y * logarithm - y + mean))
        if p == 2:
            return np.asarray(2 * (y / mean - logarithm - 1))
        terms = y ** (2 - p) / (1 - p) - (2 - p) * y * mean ** (1 - p) / (1 - p) + mean ** (2 - p)
        return np.asarray(2 * terms / (2 - p))

    def deviation(self, mean: Array) -> Array:
        return np.asarray(np.maximum(mean, 1e-3) ** (self.power / 2))

    def link(self, means: Array) -> Array:
        return np.asarray(np.log(np.maximum(means, 1e-4)))

    def working(self, means: Array, targets: Array) -> tuple[Array, Array]:
        means = np.maximum(means, np.maximum(targets / 4, 1e-4))  # Else a step could overshoot.
        return np.log(means) + targets / means - 1, means[:, 0] ** (2 - self.power)

    def calibration_terms(self, regressed: Array) -> Array | None:
        return np.stack([regressed, np.tanh(regressed)], axis=-1)


class Categorical(Likelihood):
    """A softmax and cross-entropy."""

    valid = "classes"

    def encode(self, values: Array) -> Array:
        hot = values[:, None] == np.arange(self.size)
        return np.asarray(np.where(np.isnan(values)[:, None], np.nan, hot), np.float32)

    def mean(self, outputs: Array) -> Array:
        powers = np.exp(outputs - outputs.max(axis=-1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=-1, keepdims=True))

    def loss(self, outputs: Array, targets: Array) -> Array:
        shifted = outputs - outputs.max(axis=-1, keepdims=True)
        return np.asarray(np.log(np.exp(shifted).sum(axis=-1)) - (targets * shifted).sum(axis=-1))

    def gradient(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(self.mean(outputs) - targets)

    def whitened(self, outputs: Array, slopes: Array) -> Array:
        shares = self.mean(outputs)[..., None]
        return np.asarray((slopes - (shares * slopes).sum(axis=-2, keepdims=True)) * shares**0.5)

    def precision(self, error: float) -> float:
        return 1.0

    def calibration_terms(self, regressed: Array) -> Array | None:
        return np.stack([np.log(regressed.clip(0.02, 1)), regressed], axis=-1)


class OneAgainstRest(Categorical):
    """Binary cross-entropy for each class on its own."""

    def loss(self, outputs: Array, targets: Array) -> Array:
        return _binary_cross_entropy(outputs, targets)

    def gradient(self, outputs: Array, targets: Array) -> Array:
        return np.asarray(_sigmoid(outputs) - targets)

    def whitened(self, outputs: Array, slopes: Array) -> Array:
        return np.asarray(slopes * (_sigmoid(outputs) * _sigmoid(-outputs))[..., None] ** 0.5)


class SquaredHinge(Categorical):
    """Each class on its own, against 1 or -1."""

    def loss(self, outputs: Array, targets: Array) -> Array:
        short, over = np.maximum(1 - outputs, 0), np.maximum(1 + outputs, 0)
        return np.asarray((targets * short**2 + (1 - targets) * over**2).mean(axis=-1))

    def gradient(self, outputs: Array, targets: Array) -> Array:
        short, over = np.maximum(1 - outputs, 0), np.maximum(1 + outputs, 0)
        return np.asarray(2 / self.size * ((1 - targets) * over - targets * short))

    def whitened(self, outputs: Array, slopes: Array) -> Array:
        return slopes * np.float32((2 / self.size) ** 0.5)


# By the name that `--loss` and the model file give each. A new likelihood is an entry here.
CLASS_LOSSES: dict[str, type[Categorical]] = {
    "cross-entropy": Categorical,
    "squared-hinge": SquaredHinge,
    "binary-cross-entropy": OneAgainstRest,
}
LOG_LINK_LOSSES: dict[str, Likelihood] = {
    "poisson": Tweedie(1.0),
    "tweedie": Tweedie(1.5),
    "gamma": Tweedie(2.0),
}
LOSSES = (*CLASS_LOSSES, "squared-error", *LOG_LINK_LOSSES)


def likelihood_of(target: Field, class_loss: str | None = None) -> Likelihood:
    """A target's likelihood. A number's field records it, and for classes it is `class_loss`."""
    if isinstance(target, Category):
        return CLASS_LOSSES.get(class_loss or "", Categorical)(target.size)
    if target.loss:
        return LOG_LINK_LOSSES[target.loss]
    return Squashed(target.low, target.high) if target.squashed else Likelihood()


class Likelihoods:
    """The likelihoods of several targets, whose outputs lie side by side."""

    def __init__(self, fields: Sequence[Field], class_loss: str | None = None) -> None:
        self.each = [likelihood_of(target, class_loss) for target in fields]
        self.spans = spans(tuple(fields))
        self.pairs = list(zip(self.each, self.spans, strict=True))

    def encode(self, values: Array) -> Array:
        return np.hstack([each.encode(y) for each, y in zip(self.each, values.T, strict=True)])

    def mean(self, outputs: Array) -> Array:
        return np.concatenate([each.mean(outputs[..., span]) for each, span in self.pairs], axis=-1)

    def errors(self, found: Array, targets: Array) -> Array:
        """Each target's `error`, as [..., targets], with NaN where the truth is missing."""
        parts = [each.error(found[..., span], targets[..., span]) for each, span in self.pairs]
        return np.stack(parts, axis=-1)

    def losses(self, outputs: Array, targets: Array) -> Array:
        parts = [each.loss(outputs[..., span], targets[..., span]) for each, span in self.pairs]
        return np.stack(parts, axis=-1)

    def gradient(self, outputs: Array, targets: Array, weights: Array) -> Array:
        """The gradient of the losses times `weights`, [..., targets].

        A missing target adds none.
        """
        parts = [
            each.gradient(outputs[..., span], targets[..., span]) * weights[..., place, None]
            for place, (each, span) in enumerate(self.pairs)
        ]
        return np.asarray(np.where(np.isnan(targets), 0, np.concatenate(parts, axis=-1)))


def deviance(target: Number, found: Array, truth: Array) -> Array | None:
    """Each row's deviance in the target's own units, or None if a value is out of range.

    A target with no log link gets the Poisson's.
    """
    likelihood = LOG_LINK_LOSSES[target.loss or "poisson"]
    if likelihood.is_invalid(truth).any() or (found <= 0).any():
        return None
    return likelihood.error(found[:, None], truth[:, None])


def _sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(x / 2))


def _binary_cross_entropy(logits: Array, shares: Array) -> Array:
    return np.asarray((np.logaddexp(0, logits) - shares * logits).sum(axis=-1))
