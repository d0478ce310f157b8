"""Calendars whose units differ in length, such as months or business days.

Each repeats in the end, so a table of one turn maps any day to its unit. NumPy does the dates.
Days count from 1970-01-01.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.formulas import Formula, lookup

Days = NDArray[np.int64]

# Dates and weekdays both repeat after 400 years.
_YEARS, _DAYS_IN_400_YEARS = 400, 146_097
# The weeks of each period of a fiscal year. A 53rd week joins the last.
FISCAL_PATTERNS = ((4, 4, 5) * 4, (4, 5, 4) * 4, (5, 4, 4) * 4, (4,) * 13)
# A fiscal year ends on a weekday that is nearest to a month's end, or is the last in that month.
# It then starts at most this many days before the next month does.
FISCAL_LEADS = 3, 6


@dataclass(frozen=True)
class Calendar:
    """One whole cycle of a calendar: the first day of each unit, and the cycle's `length`
    in days.
    """

    starts: Days
    length: int

    @property
    def mean_days(self) -> float:
        return self.length / len(self.starts)

    def unit_of(self, days: Formula) -> Formula:
        """A formula for the number of the unit that each day lies in.

        The cycle is cut into strips so short that at most one unit starts within each.
        """
        starts = np.append(self.starts - self.starts[0], self.length)
        shortest = int(np.diff(starts).min())
        firsts = starts.searchsorted(np.arange(0, self.length, shortest), "right") - 1
        day = days.floor() - int(self.starts[0])
        turns = (day / self.length).floor()
        day = day - turns * self.length
        strip = day / shortest
        is_next = lookup(starts[firsts + 1] - 0.5, strip).less(day)
        return turns * len(self.starts) + lookup(firsts, strip) + is_next

    def start_of(self, unit: Formula) -> Formula:
        """A formula for the first day of each numbered unit."""
        turns = (unit / len(self.starts)).floor()
        return turns * self.length + lookup(self.starts, unit - turns * len(self.starts))


def _first_days(months: NDArray[np.int64]) -> Days:
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


def _months() -> Calendar:
    return Calendar(_first_days(np.arange(12 * _YEARS)), _DAYS_IN_400_YEARS)


def _half_months(second_half_from: int) -> Calendar:
    firsts = _months().starts
    return Calendar(np.add.outer(firsts, [0, second_half_from - 1]).ravel(), _DAYS_IN_400_YEARS)


def _business_days(*is_open: int) -> Calendar:
    """A calendar of the weekdays that are open. `is_open` is 1 or 0 for each, from Monday."""
    return Calendar(np.flatnonzero(np.is_busday(np.arange(7).astype("M8[D]"), is_open)), 7)


def _fiscal_periods(month: int, lead: int, weekday: int, pattern: int) -> Calendar:
    """A fiscal calendar, whose year starts on a `weekday` from `lead` days before a `month`
    does.
    """
    earliest = _first_days(12 * np.arange(_YEARS) + month - 1) - lead
    firsts = np.busday_offset(earliest.astype("M8[D]"), 0, "forward", np.arange(7) == weekday)
    weeks = np.cumsum([0, *FISCAL_PATTERNS[pattern][:-1]])
    return Calendar(np.add.outer(firsts.astype(np.int64), 7 * weeks).ravel(), _DAYS_IN_400_YEARS)


# By the name that a model file gives it: its function, and the values that each argument may have.
CALENDARS: dict[str, tuple[Callable[..., Calendar], tuple[range, ...]]] = {
    "months": (_months, ()),
    "half months": (_half_months, (range(8, 26),)),
    "business days": (_business_days, (range(2),) * 7),
    "fiscal periods": (_fiscal_periods, (range(1, 13), range(7), range(7), range(4))),
}


def is_rule_of(name: str, rule: tuple[int, ...]) -> bool:
    """Whether these are proper arguments for the calendar of this name."""
    allowed = CALENDARS[name][1]
    fits = len(rule) == len(allowed) and all(x in own for x, own in zip(rule, allowed, strict=True))
    return fits and (any(rule) or not rule)


@lru_cache(maxsize=64)
def calendar(name: str, rule: tuple[int, ...] = ()) -> Calendar:
    return CALENDARS[name][0](*rule)


def weekday_of(days: NDArray[np.number]) -> Days:
    """Each day's weekday, with Monday as 0."""
    return np.asarray((np.floor(days).astype(np.int64) + 3) % 7)


def day_of_month(days: NDArray[np.number]) -> Days:
    """Each day's number in its month, from 1."""
    dates = np.floor(days).astype("M8[D]")
    return np.asarray((dates - dates.astype("M8[M]")).astype(np.int64) + 1)
