"""Holidays as a model stores them: their dates, and how the days around each differ from usual."""

from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta

from tomrt.base.entries import Entry
from tomrt.forecast.calendars import weekday_of
from tomrt.forecast.forecaster import CellAt, Index, Scaled
from tomrt.forecast.frequency import DAYS, Float64s, Frequency
from tomrt.kernels.formulas import Formula, lookup

# The largest effect, as the deviation that a regressor's slope multiplies.
_LARGEST_EFFECT = 4.0
_MOST_ENTRIES = 1 << 24

Period = Annotated[int, Meta(ge=-(1 << 24), le=1 << 24)]


def holiday_frequency(frequency: Frequency) -> Frequency:
    """The frequency that holidays are dated in: the task's own, or days if that is shorter."""
    return frequency if frequency.mean_length >= 1 else Frequency(DAYS, 0.0, 1.0)


def are_weekends(frequency: Frequency, periods: np.ndarray) -> np.ndarray:
    """For each period, whether it is a Saturday or a Sunday of daily data."""
    return (weekday_of(frequency.starts(periods)) >= 5) & (frequency.mean_length == 1)


class Region(Entry, frozen=True):
    """One country's or region's holidays."""

    name: str
    # Each holiday's period, and which of the `names` it has.
    periods: tuple[Period, ...]
    names: tuple[Index, ...]


class Holidays(Entry, frozen=True):
    """The holidays of some regions, and the patterns in which series respond to them."""

    # In the order of the `column`'s labels. With a column of -1 there is one.
    regions: Annotated[tuple[Region, ...], Meta(min_length=1)]
    column: Annotated[int, Meta(ge=-1)]
    names: tuple[str, ...]
    # The periods that it knows the holidays of.
    first: Period
    last: Period
    # A holiday is felt from so many periods before it to so many after.
    before: Annotated[int, Meta(ge=0, le=31)]
    after: Annotated[int, Meta(ge=0, le=31)]
    # Series respond in a few patterns. Each has an effect by name, weekday or weekend, and offset.
    patterns: tuple[tuple[Scaled, ...], ...]

    def __post_init__(self) -> None:
        size = len(self.names) * 2 * (self.before + 1 + self.after)
        is_sound = 0 < (self.last - self.first + 1) * len(self.regions) <= _MOST_ENTRIES
        is_sound &= all(len(pattern) == size for pattern in self.patterns)
        for region in self.regions:
            is_sound &= len(region.periods) == len(region.names)
            is_sound &= max(region.names, default=-1) < len(self.names)
        if not is_sound:
            raise ValueError("its holidays do not agree")

    @cached_property
    def occurrences(self) -> tuple[np.ndarray, ...]:
        """For each period that a holiday is felt in: the region, period, name and offset."""
        offsets = np.arange(self.before + 1 + self.after)
        rows = [
            (i, *pair)
            for i, r in enumerate(self.regions)
            for pair in zip(r.periods, r.names, strict=True)
        ]
        regions, periods, names = np.array(rows, np.intp).reshape(-1, 3).repeat(len(offsets), 0).T
        offsets = np.resize(offsets, len(periods))
        periods = periods + offsets - self.before
        is_inside = (periods > self.first) & (periods < self.last)
        return tuple(each[is_inside] for each in (regions, periods, names, offsets))

    def by_period(self, pattern: int, frequency: Frequency) -> Float64s:
        """The sum of a pattern's effects in each region and period, as [regions, periods]."""
        regions, periods, names, offsets = self.occurrences
        effects = np.reshape(self.patterns[pattern], (-1, 2, self.before + 1 + self.after))
        found = np.zeros((len(self.regions), self.last - self.first + 1))
        own = effects[names, are_weekends(frequency, periods).astype(np.intp), offsets]
        np.add.at(found, (regions, periods - self.first), own)
        return found

    def regressor(
        self, pattern: int, frequency: Frequency, time: Formula, cell_at: CellAt
    ) -> Formula:
        """A formula for a pattern's effect at a time.

        It is 0 on an ordinary day, for an unknown region, and past the stored years.
        """
        frequency = holiday_frequency(frequency)
        effects = self.by_period(pattern, frequency)
        effects *= _LARGEST_EFFECT / (abs(effects).max() or 1)
        # A regressor's deviation is squashed, which this undoes.
        effects = effects * (abs(effects) / 8 + np.sqrt(1 + effects**2 / 64))
        place = (frequency.period_of(time) - self.first).clip(0, self.last - self.first)
        place += cell_at(self.column) * effects.shape[1] if self.column >= 0 else 0
        return lookup(effects.ravel(), place)

    def has_ended_by(self, frequency: Frequency, time: Formula) -> Formula:
        """A formula for whether a time is past the stored years."""
        return (self.last - holiday_frequency(frequency).period_of(time)).less(0)
