"""Read a time column, and find its period and seasons."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.columns import to_days, to_numbers, try_numbers
from tomrt.cells.dates import compact_day
from tomrt.cells.label_counts import Column
from tomrt.kernels.transform import MOST_PERIODS, months_of
from tomrt.memory import Clock
from tomrt.training.data.date_fields import date_order, zone_of

Float64s = NDArray[np.float64]

_LEAST_PERIODS = 6
_SECONDS = 86_400
_UNITS = np.array([1, 60, 3_600, _SECONDS, 7 * _SECONDS])
_LONGEST_SEASON = 96


class Times(NamedTuple):
    """A time column, before there is a memory: as days, or as numbers if it has no `order`."""

    name: str
    cells: Float64s
    order: str | None = None
    zone: str = ""


def read_times(column: Column, stated_order: str | None) -> Times:
    numbers, order = try_numbers(column.array), date_order(column, stated_order)
    seen = np.unique(numbers[np.isfinite(numbers)])
    if order is None and len(seen) and all(compact_day(f"{x:.12g}") is not None for x in seen):
        order = ""
    if order is not None:
        days = to_days(column.array, order, column.name, column.rows, zone := zone_of(column))
        return Times(column.name, days, order, zone)
    try:
        return Times(column.name, to_numbers(column.array, column.name, column.rows))
    except TomrtError as error:
        raise TomrtError(f"{error} A time column holds dates or the periods' numbers.") from None


def clock_of(times: Float64s, members: NDArray[np.intp], order: str | None, name: str) -> Clock:
    is_date = order is not None
    ticks = np.round(times * (_SECONDS if is_date else 1e6))
    by_member = np.lexsort((ticks, members))
    steps = np.diff(ticks[by_member])[np.diff(members[by_member]) == 0]
    steps = steps[steps > 0] if steps.any() else np.append(np.diff(np.unique(ticks)), 1)
    months = np.unique(months_of(times)).astype(np.int64)
    if is_date and np.median(steps) >= 28 * _SECONDS and (steps % (7 * _SECONDS)).any():
        step = int(np.gcd.reduce(np.diff(months))) or 1
        clock = Clock(True, order or "", float(months[0]), float(step), True, _turn(12 / step))
    else:
        size, origin = _grid(ticks, steps, is_date)
        size, origin = (each / (_SECONDS if is_date else 1e6) for each in (size, origin))
        season = _turn(1 / size if size < 1 else 7 if size == 1 else 364 / size) if is_date else 0
        clock = Clock(is_date, order or "", origin, size, False, season)
    periods = clock.periods(times)
    if (count := len(np.unique(periods))) < _LEAST_PERIODS or periods.max() >= MOST_PERIODS / 2:
        raise TomrtError(
            f"{name!r} has {count:,} periods of {clock.period_name}, from {clock.shown(0)}. A time "
            f"column needs {_LEAST_PERIODS} or more, within {int(MOST_PERIODS / 2):,} of each "
            "other. Check its cells, or leave out --time-column."
        )
    return clock


def _grid(ticks: Float64s, steps: Float64s, is_date: bool) -> tuple[float, float]:
    """A period's length, and the start of the first one."""
    lengths, counts = np.unique(steps, return_counts=True)
    size, usual = lengths[counts.argmax()], np.median(steps)
    if np.mean(steps % size == 0) < 0.9:
        size = np.gcd.reduce(lengths.clip(max=2**62).astype(np.int64))
    if size < usual / 20:  # They lie on no grid, as the times of sales do.
        size = _UNITS.take(_UNITS.searchsorted(0.7 * usual), mode="clip") if is_date else usual
        return float(size), float(
            ticks.min() - ticks.min() % (min(size, _SECONDS) if is_date else size)
        )
    phases, counts = np.unique(ticks % size, return_counts=True)
    # A few times that are off the grid, by a holiday or summer time, go to their nearest period.
    phase = phases[counts.argmax()] - size / 2 * (len(phases) > 1 and counts.max() > len(ticks) / 2)
    return float(size), float(ticks.min() - (ticks.min() - phase) % size)


def _turn(periods: float) -> int:
    is_whole = abs(periods - round(periods)) < 1e-6
    return round(periods) if is_whole and 2 <= round(periods) <= _LONGEST_SEASON else 0


def season_of(periods: Float64s, members: NDArray[np.intp], y: Float64s) -> int:
    """For periods that are only numbers: the lag at which members' changes repeat, or 0."""
    span = int(periods.max()) + 1
    keys, first = np.unique((members * 2 * span + periods)[~np.isnan(y)], return_index=True)
    keys, y = keys[-200_000:], y[~np.isnan(y)][first][-200_000:]
    follows = np.flatnonzero(np.diff(keys) == 1)
    keys, changes = keys[follows], np.diff(y)[follows]
    owners = np.unique(keys // (2 * span), return_inverse=True)[1]
    sizes = np.bincount(owners, abs(changes)) / np.bincount(owners)
    changes, likeness = (
        (changes / (sizes[owners] + 1e-300)).clip(-4, 4),
        np.zeros(_LONGEST_SEASON + 1),
    )
    for lag in range(2, min(_LONGEST_SEASON, span // 2) + 1):
        _, now, before = np.intersect1d(keys, keys + lag, assume_unique=True, return_indices=True)
        if len(now) > 20 and changes.any():
            alike = np.mean(changes[now] * changes[before]) / np.mean(changes**2)
            likeness[lag] = alike if alike > 0.1 + 4 / len(now) ** 0.5 else 0
    # Twice a season repeats as well as the season does.
    return int(np.argmax(likeness > 0.8 * likeness.max()))
