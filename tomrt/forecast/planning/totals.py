"""Forecasts of sums over series and over periods.

Means add up. A sum's variance also counts how its terms' errors go together: within a series, among
the series that share a label, and among all. Its quantiles are a gamma's or a normal's of that mean
and variance, and a sum of one term keeps its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from tomrt.base.errors import TomrtError, listed
from tomrt.forecast.calendars import weekday_of
from tomrt.forecast.forecaster import Dependence, Places
from tomrt.forecast.frequency import Float64s, Frequency
from tomrt.schema.fields import Number

# The calendar's stretches that periods are summed over, with each one's months. A week has none.
_STRETCHES = {"week": 0, "month": 1, "quarter": 3, "year": 12}
WHOLE_HORIZON = "all"
# Below this a gamma is too skewed for the formula of its quantiles.
_LEAST_SHAPE = 0.25


@dataclass(frozen=True)
class PeriodGroups:
    """Runs of consecutive periods that are summed, such as months."""

    # Each one's first step, and then the number of steps.
    edges: Places
    # Whether each lacks some of its week, month, quarter or year.
    is_partial: np.ndarray


def period_groups(frequency: Frequency, periods: Float64s, over: str | None) -> PeriodGroups:
    """Group periods by the week, month, quarter or year of their dates.

    With no `over`, each alone.
    """
    if over in (None, WHOLE_HORIZON):
        edges = np.arange(0, len(periods) + 1, len(periods) if over else 1)
        return PeriodGroups(edges, np.zeros(len(edges) - 1, dtype=bool))
    if over not in _STRETCHES:
        raise TomrtError(f"totals are over {listed([*_STRETCHES, WHOLE_HORIZON])}, not {over!r}.")
    if not frequency.has_dates or frequency.mean_length > max(7, 31 * _STRETCHES[over]):
        raise TomrtError(
            f"periods of {frequency.name} do not add up to a {over}. Total them over a longer "
            f"time, or over {WHOLE_HORIZON!r}."
        )
    around = np.concatenate([periods[:1] - 1, periods, periods[-1:] + 1])
    # A fiscal period may start a few days before the month that it stands for.
    is_fiscal = frequency.calendar == "fiscal periods"
    days = np.floor(frequency.starts(around) + 14 if is_fiscal else frequency.times(around))
    if months := _STRETCHES[over]:
        labels = Frequency("months", 0.0, float(months)).periods(days)
    else:
        labels = days - weekday_of(days)
    edges = np.flatnonzero(np.diff(labels[1:-1], prepend=np.nan, append=np.nan))
    return PeriodGroups(
        edges,
        (labels[edges[:-1]] == labels[edges[:-1] + 1])
        | (labels[edges[1:]] == labels[edges[1:] + 1]),
    )


@dataclass(frozen=True)
class Totals:
    """Sums arrays of [series, steps] into [groups of series, groups of periods]."""

    # Each series' group, from 0, and its label in each of several task columns.
    groups: Places
    labels: Places
    # As those of `PeriodGroups`.
    edges: Places
    dependence: Dependence

    def sums(self, values: np.ndarray) -> Float64s:
        return np.add.reduceat(_sums_by(self.groups, values), self.edges[:-1], axis=1)

    def quantiles(
        self,
        target: Number,
        levels: Sequence[float],
        means: Float64s,
        deviations: Float64s,
        own: Float64s,
    ) -> Float64s:
        """The totals' quantiles, with one more axis for the `levels`.

        `own` are the terms' quantiles, and a missing term is 0.
        """
        mean, deviation = (
            self.sums(means)[..., None],
            np.sqrt(self._variances(deviations))[..., None],
        )
        scores = np.array(list(map(NormalDist().inv_cdf, levels)))
        found = mean + deviation * scores
        if target.non_negative:  # By Wilson and Hilferty's cube root.
            skew = np.minimum(deviation / (mean + 1e-300), _LEAST_SHAPE**-0.5) / 3
            found = mean * np.maximum(1 - skew**2 + skew * scores, 0) ** 3
        found = found.round() if target.counts else found
        if (is_single := self.sums(1.0 * (deviations > 0)) <= 1).any():
            found[is_single] = np.stack(
                [self.sums(q)[is_single] for q in own.transpose(2, 0, 1)], axis=1
            )
        return np.asarray(found)

    def _variances(self, deviations: Float64s) -> Float64s:
        series, dependence = np.arange(len(deviations)), self.dependence
        shared = [(series, dependence.own), (0 * series, dependence.everyone)]
        shared += zip(self.labels.T, dependence.by_key, strict=False)
        found = np.zeros((self.groups.max() + 1, len(self.edges) - 1))
        for labels, covariances in shared:
            # The series of a group that have one label share these errors.
            _, first, sets = np.unique(self.groups * (labels.max() + 1) + labels, True, True)
            summed, variances = _sums_by(sets, deviations), np.empty((len(first), found.shape[1]))
            for stretch, (start, stop) in enumerate(zip(self.edges, self.edges[1:], strict=False)):
                steps, own = np.arange(stop - start), summed[:, start:stop]
                matrix = np.interp(abs(steps - steps[:, None]), dependence.lags, covariances)
                variances[:, stretch] = np.einsum("ij,ij->i", own @ matrix, own)
            found += _sums_by(self.groups[first], variances)
        return found


def _sums_by(groups: Places, values: Float64s) -> Float64s:
    return np.column_stack([np.bincount(groups, column) for column in values.T]).astype(np.float64)
