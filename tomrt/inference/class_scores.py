"""Scores for class probabilities: how well they rank rows, and how well they are calibrated."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tomrt.inference.decisions import Threshold
from tomrt.schema.fields import Category, Label

_CALIBRATION_BINS, _USUAL_THRESHOLD = 10, 0.5


class Bin(NamedTuple):
    """Rows of similar probability: its range and mean, and how often the event happened."""

    low: float
    high: float
    rows: int
    predicted: float
    observed: float


@dataclass(frozen=True)
class Event:
    """Something that happens in some rows, such as one class, with its predicted probabilities."""

    probabilities: NDArray[Any]
    happened: NDArray[np.bool_]
    weights: NDArray[np.float64]

    @property
    def brier(self) -> float:
        return self._mean(np.square(self.probabilities - self.happened), slice(None))

    def roc(self) -> tuple[NDArray[np.float64], NDArray[np.float64]] | None:
        """The false and true positive rates as the threshold falls. None if the rows all agree."""
        if self.happened.all() or not self.happened.any():
            return None
        ranks = np.unique(-self.probabilities, return_inverse=True)[1]
        false, true = (
            np.append(0, np.bincount(ranks, self.weights * side).cumsum())
            for side in (~self.happened, self.happened)
        )
        return false / false[-1], true / true[-1]

    @property
    def auc(self) -> float:
        return float(np.trapezoid(*rates[::-1])) if (rates := self.roc()) else np.nan

    @property
    def ks(self) -> float:
        """The Kolmogorov-Smirnov distance between the probabilities of the two kinds of row."""
        return float(np.abs(np.subtract(*rates)).max()) if (rates := self.roc()) else np.nan

    def precision_and_recall(self, threshold: float) -> tuple[float, float]:
        is_chosen = self.probabilities >= threshold
        return self._mean(self.happened, is_chosen), self._mean(is_chosen, self.happened)

    def calibration(self) -> list[Bin]:
        """The bins of a reliability diagram, by tenths of the weight.

        Equal probabilities share a bin.
        """
        ranks = np.unique(self.probabilities, return_inverse=True)[1]
        shares = np.bincount(ranks, self.weights) / self.weights.sum()
        bins = (_CALIBRATION_BINS * (shares.cumsum() - shares / 2)).astype(int)[ranks]
        found = []
        for rows in (bins == each for each in np.unique(bins)):
            own = self.probabilities[rows]
            means = (self._mean(each, rows) for each in (self.probabilities, self.happened))
            found.append(Bin(float(own.min()), float(own.max()), len(own), *means))
        return found

    def _mean(self, values: NDArray[Any], rows: NDArray[np.bool_] | slice) -> float:
        weights = self.weights[rows]
        return float(np.average(values[rows], weights=weights)) if len(weights) else np.nan


def events_of(
    found: NDArray[Any], truth: NDArray[Any], weights: NDArray[np.float64]
) -> list[Event]:
    """Each class as an event. `found` is [rows, classes], and `truth` holds label codes."""
    return [Event(own, truth == code, weights) for code, own in enumerate(found.T)]


@dataclass(frozen=True)
class ClassScores:
    """A class target's scores as a risk model, beside its accuracy and log-loss."""

    # None for many classes of which none was named. The event is then that the likeliest is right.
    positive: Label | None
    event: Event
    # brier, and with a positive class ks, threshold, precision and recall. Some may be left out.
    metrics: dict[str, float]


def class_scores(
    target: Category,
    found: NDArray[Any],
    truth: NDArray[Any],
    weights: NDArray[np.float64],
    threshold: Threshold | None,
) -> ClassScores:
    """The scores of the threshold's class, or else of the positive one."""
    events, code = (
        events_of(found, truth, weights),
        threshold.code if threshold else target.positive_code,
    )
    if code is None:
        is_right = Event(found.max(axis=1), found.argmax(axis=1) == truth, weights)
        return ClassScores(None, is_right, {"brier": sum(event.brier for event in events)})
    event, least = events[code], threshold.probability if threshold else _USUAL_THRESHOLD
    metrics = {"brier": event.brier, "ks": event.ks, "threshold": least}
    metrics |= zip(("precision", "recall"), event.precision_and_recall(least), strict=True)
    known = {name: value for name, value in metrics.items() if not np.isnan(value)}
    return ClassScores(target.labels[code], event, known)
