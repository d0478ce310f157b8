"""Frequencies, which number a series' periods, and seasons, which give each period a phase."""

import datetime
from collections.abc import Callable
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from tomrt.base.entries import Entry, UnknownFeatureError
from tomrt.forecast.calendars import CALENDARS, Calendar, calendar, day_of_month, is_rule_of
from tomrt.kernels.formulas import NONE, Formula, Program, value
from tomrt.kernels.transform import MOST_WHOLE, Transform, computed

Float64s = NDArray[np.float64]

DAYS_IN_YEAR, SECONDS_IN_DAY = 365.2425, 86_400
# The two calendars that need no table: the user's own numbers, and dates.
NUMBERS, DAYS = "numbers", "days"
# In place of a number of days: a period is written as its last day.
LAST_DAY = -1.0
# In periods. A time that is a hair before a period's start belongs to it.
_ROUNDING = 1e-6

_NAMED_STEPS: dict[str, dict[str, float]] = {
    DAYS: {"week": 7, "day": 1, "hour": 1 / 24, "minute": 1 / 1_440, "second": 1 / SECONDS_IN_DAY},
    "months": {"year": 12, "quarter": 3, "month": 1},
}


class Frequency(Entry, frozen=True):
    """How times fall into periods.

    Period 0 starts at the `calendar`'s unit `origin`, and each lasts `step` units.
    """

    calendar: str
    origin: Annotated[float, Meta(gt=-1e18, lt=1e18)]
    step: Annotated[float, Meta(gt=1e-12, lt=1e18)]
    # The calendar's arguments.
    rule: tuple[int, ...] = ()
    # How long after its start the user's data dates a period, or LAST_DAY.
    label: Annotated[float, Meta(ge=LAST_DAY, lt=1e18)] = 0.0

    def __post_init__(self) -> None:
        if self.calendar not in (NUMBERS, DAYS, *CALENDARS):
            raise UnknownFeatureError(f"the calendar {self.calendar[:40]!r}")
        if self.calendar in CALENDARS and not is_rule_of(self.calendar, self.rule):
            raise ValueError("no such rule")

    @property
    def has_dates(self) -> bool:
        return self.calendar != NUMBERS

    @property
    def _table(self) -> Calendar | None:
        return calendar(self.calendar, self.rule) if self.calendar in CALENDARS else None

    @property
    def mean_length(self) -> float:
        """The mean length of a period: in days, or in the user's numbers."""
        return self.step * (self._table.mean_days if self._table else 1)

    def period_of(self, time: Formula) -> Formula:
        """A formula for the period that a time lies in."""
        units = self._table.unit_of(time) if self._table else time
        return ((units - self.origin) / self.step + _ROUNDING).clip(-MOST_WHOLE, MOST_WHOLE).floor()

    @cached_property
    def _to_periods(self) -> Transform:
        return Transform(Program([self.period_of(value(0))]), member=NONE)

    def periods(self, times: Float64s) -> Float64s:
        return self._to_periods.apply(times[:, None], times[:, None])[:, 0]

    def starts(self, periods: NDArray[np.number]) -> Float64s:
        """The time at which each period starts."""
        units = self.origin + self.step * periods.astype(np.float64)
        if not self._table:
            return units
        return computed([self._table.start_of(value(0))], units[:, None])[:, 0]

    def times(self, periods: NDArray[np.number]) -> Float64s:
        """The time that the user's data would give each period."""
        if self.label == LAST_DAY:
            return self.starts(periods + 1) - 1
        return self.starts(periods) + self.label

    def labels(self, periods: NDArray[np.number]) -> NDArray[np.generic]:
        """The periods' `times` as NumPy's dates, or as the user's numbers."""
        times = self.times(periods)
        return np.round(SECONDS_IN_DAY * times).astype("M8[s]") if self.has_dates else times

    def shown(self, period: float) -> str:
        """A period's time as text for a message."""
        label = self.labels(np.array([period]))[0].item()
        if isinstance(label, datetime.date):
            return label.isoformat().removesuffix("T00:00:00")
        return f"{label:.12g}"

    def are_days_off(self, times: Float64s, periods: Float64s) -> NDArray[np.bool_]:
        """Whether each time lies after its business day's end, as a weekend does."""
        if self.calendar != "business days":
            return np.zeros(len(times), dtype=bool)
        return np.asarray(np.floor(times) != self.starts(periods))

    @property
    def name(self) -> str:
        """A period's length, such as "3 hours"."""
        if not self.has_dates:
            return f"{self.step:g}"
        steps = _NAMED_STEPS.get(self.calendar, {self.calendar.removesuffix("s"): 1})
        for name, size in steps.items():
            if (count := round(self.step / size, 6)).is_integer():
                return f"{count:g} {name}{'s' * (count != 1)}"
        return f"{self.step:g} {self.calendar}"


# The periods that `--period` may name. Day 0 is a Thursday, so a week from Monday starts at -3.
NAMED_PERIODS = {
    "hour": Frequency(DAYS, 0.0, 1 / 24),
    "day": Frequency(DAYS, 0.0, 1.0),
    "week": Frequency(DAYS, -3.0, 7.0),
    "month": Frequency("months", 0.0, 1.0),
}


def _day_of_year(days: Float64s) -> NDArray[np.int64]:
    dates = np.floor(days).astype("M8[D]")
    return np.asarray((dates - dates.astype("M8[Y]")).astype(np.int64))


def _date_phases(days: Float64s) -> NDArray[np.int64]:
    """Each day's place in a year from 1 March, so that a leap day moves no other."""
    dates = np.floor(days).astype("M8[D]")
    march = (dates.astype("M8[M]") - 2).astype("M8[Y]").astype("M8[M]") + 2
    return np.asarray((dates - march).astype(np.int64))


def _month_phases(days: Float64s) -> NDArray[np.int64]:
    """Each day's place in its month. Every month's last day has the last phase."""
    return np.where(day_of_month(days + 1) == 1, 30, day_of_month(days) - 1)


# Seasons that follow the calendar: their number of phases, and the phase of a period's first day.
# An ISO week belongs to the year of its Thursday.
CALENDAR_SEASONS: dict[str, tuple[int, Callable[[Float64s], NDArray[np.int64]]]] = {
    "week of the year": (53, lambda mondays: _day_of_year(mondays + 3) // 7),
    "day of the month": (31, _month_phases),
    "day of the year": (366, _date_phases),
}
CYCLE = "cycle"


class Season(Entry, frozen=True):
    """A pattern that repeats after about `length` periods. A CYCLE does so exactly."""

    length: Annotated[int, Meta(ge=2, le=1 << 14)]
    kind: str = CYCLE

    def __post_init__(self) -> None:
        if self.kind not in (CYCLE, *CALENDAR_SEASONS):
            raise UnknownFeatureError(f"the season {self.kind[:40]!r}")

    @property
    def phase_count(self) -> int:
        return self.length if self.kind == CYCLE else CALENDAR_SEASONS[self.kind][0]

    def phases(self, frequency: Frequency, periods: NDArray[np.int64]) -> NDArray[np.int64]:
        if self.kind == CYCLE:
            return periods % self.length
        days = frequency.starts(periods).clip(-MOST_WHOLE, MOST_WHOLE)
        return CALENDAR_SEASONS[self.kind][1](days)
