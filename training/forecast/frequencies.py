"""Find the frequency and the seasons of a table's times."""

import itertools
from collections.abc import Iterator

import msgspec
import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.forecast.calendars import (
    FISCAL_LEADS,
    FISCAL_PATTERNS,
    calendar,
    day_of_month,
    weekday_of,
)
from tomrt.forecast.forecaster import Places
from tomrt.forecast.frequency import (
    CYCLE,
    DAYS,
    DAYS_IN_YEAR,
    LAST_DAY,
    NAMED_PERIODS,
    NUMBERS,
    SECONDS_IN_DAY,
    Float64s,
    Frequency,
    Season,
)
from tomrt.kernels.window_features import MOST_SEASONS
from tomrt.training.data.times import Times

_MONTH = DAYS_IN_YEAR / 12
# In seconds: the periods of times that lie on no grid.
_ROUND_PERIODS = np.array([1, 60, 3_600, SECONDS_IN_DAY, 7 * SECONDS_IN_DAY])
# The longest season from a calendar, and the longest that is sought in numbered periods. A window
# must hold it.
_LONGEST_SEASON, _LONGEST_FOUND_SEASON = 1_500, 96
# A season is kept if the table spans this many of its turns.
_LEAST_TURNS = 1.15
# The series that are searched for a monthly pattern, and how many times chance that must be.
_JUDGED_SERIES, _LEAST_PATTERN = 40, 2.5


def frequency_of(times: Float64s, members: Places, has_dates: bool) -> Frequency:
    """The frequency that best fits these times. Its period 0 is the first time's."""
    per_unit = SECONDS_IN_DAY if has_dates else 1e6
    ticks = np.round(times * per_unit)
    by_member = np.lexsort((ticks, members))
    steps = np.diff(ticks[by_member])[np.diff(members[by_member]) == 0]
    steps = steps[steps > 0] if steps.any() else np.append(np.diff(np.unique(ticks)), 1)
    size, origin = (each / per_unit for each in _grid(ticks, steps, has_dates))
    grid = Frequency(DAYS if has_dates else NUMBERS, origin, size)
    found = (
        _calendars(np.unique(np.floor(times)), steps / per_unit, grid) if has_dates else iter(())
    )
    return _with_label(next(found, grid), np.unique(times))


def stated_frequency(period: str, times: Float64s, has_dates: bool) -> Frequency:
    """The frequency that `--period` names. Its period 0 is the first time's."""
    if not has_dates:
        raise TomrtError("--period needs a time column of dates. Give one, or leave it out.")
    grid = NAMED_PERIODS[period]
    first = float(grid.periods(times.min(keepdims=True))[0])
    return msgspec.structs.replace(grid, origin=grid.origin + first * grid.step)


def _grid(ticks: Float64s, steps: Float64s, is_date: bool) -> tuple[float, float]:
    """A period's length, and the start of the first one."""
    lengths, counts = np.unique(steps, return_counts=True)
    size, usual = lengths[counts.argmax()], np.median(steps)
    if np.mean(steps % size == 0) < 0.9:
        size = np.gcd.reduce(lengths.clip(max=2**62).astype(np.int64))
    if size < usual / 20:  # They lie on no grid, as the times of sales do.
        size = (
            _ROUND_PERIODS.take(_ROUND_PERIODS.searchsorted(0.7 * usual), mode="clip")
            if is_date
            else usual
        )
        return float(size), float(
            ticks.min() - ticks.min() % (min(size, SECONDS_IN_DAY) if is_date else size)
        )
    phases, counts = np.unique(ticks % size, return_counts=True)
    # A few times that are off the grid, by a holiday or summer time, go to their nearest period.
    phase = phases[counts.argmax()] - size / 2 * (len(phases) > 1 and counts.max() > len(ticks) / 2)
    return float(size), float(ticks.min() - (ticks.min() - phase) % size)


def _calendars(days: Float64s, steps: Float64s, grid: Frequency) -> Iterator[Frequency]:
    """The calendars that fit these distinct days better than the grid does, best first."""
    usual, is_even = float(np.median(steps)), not (steps % steps.min()).any()
    if 13 <= usual <= 17 and not is_even:
        each = (_starting(days, "half months", (day,)) for day in (16, 15, *range(8, 26)))
        yield from (own for own in each if _are_apart(own, days))
    if usual >= 28 and not (is_even and steps.min() % 7 == 0 and steps.min() >= 28):
        yield from _fiscal(days) if usual <= 35 and not (steps % 7).any() else ()
        yield _months(days, round(usual / _MONTH), is_weekly=not (steps % 7).any())
    is_open = np.bincount(weekday_of(days), minlength=7) > 0
    if grid.step == 1 and 2 <= is_open.sum() < 7 and len(days) >= 4 * is_open.sum():
        yield _starting(days, "business days", tuple(map(int, is_open)))


def _starting(days: Float64s, name: str, rule: tuple[int, ...] = ()) -> Frequency:
    """A frequency of one unit of this calendar, whose period 0 is the first day's."""
    first = Frequency(name, 0.0, 1.0, rule).periods(days[:1])[0]
    return Frequency(name, float(first), 1.0, rule)


def _are_apart(frequency: Frequency, days: Float64s) -> bool:
    """Whether nearly every day has a period to itself."""
    return len(np.unique(frequency.periods(days))) >= 0.97 * len(days)


def _fiscal(days: Float64s) -> Iterator[Frequency]:
    """The fiscal frequencies whose periods start on these days, or end on them."""
    for firsts in (days, days + 1):
        weekday, patterns = int(weekday_of(firsts[:1])[0]), range(len(FISCAL_PATTERNS))
        for pattern, month, lead in itertools.product(patterns, range(1, 13), FISCAL_LEADS):
            table = calendar("fiscal periods", rule := (month, lead, weekday, pattern))
            in_turn = (firsts - table.starts[0]) % table.length + table.starts[0]
            if (
                table.starts.take(table.starts.searchsorted(in_turn), mode="clip") == in_turn
            ).all():
                yield _starting(days, "fiscal periods", rule)


def _months(days: Float64s, usual: int, is_weekly: bool) -> Frequency:
    """A frequency of whole months for these days. `usual` is the months between a series' rows."""
    monthly = Frequency("months", 0.0, 1.0)
    months = np.unique(monthly.periods(days)).astype(np.int64)
    if usual == 1 and is_weekly and not _are_apart(monthly, days):
        # They wander around the months' ends, so each period is centred on one of them.
        return Frequency(DAYS, float(days[0] - _MONTH / 2), _MONTH)
    step, first = int(np.gcd.reduce(np.diff(months))) or 1, int(months[0])
    if is_weekly and step < usual:
        step, first = usual, first - usual // 2
    elif (day_of_month(days + 1) == 1).all():
        first -= step - 1
    elif (day_of_month(days) > 1).any() and not 12 % step:
        first -= first % step
    return Frequency("months", float(first), float(step))


def _with_label(frequency: Frequency, times: Float64s) -> Frequency:
    """The frequency with the place in a period at which these times mostly stand."""
    periods = frequency.periods(times)
    offsets, counts = np.unique((times - frequency.starts(periods)).round(6), return_counts=True)
    is_last = np.mean(times == frequency.starts(periods + 1) - 1) > 0.5
    if frequency.calendar not in (NUMBERS, DAYS, "business days") and is_last:
        return msgspec.structs.replace(frequency, label=LAST_DAY)
    return msgspec.structs.replace(frequency, label=max(float(offsets[counts.argmax()]), 0.0))


def seasons_of(
    frequency: Frequency, times: Times, periods: Float64s, members: Places, y: Float64s
) -> tuple[Season, ...]:
    """The seasons to model, from the shortest.

    `y` is a target, which shows those of no calendar.
    """
    if frequency.has_dates:
        found = _calendar_seasons(frequency, times.numbers_weeks)
        monthly = next((each for each in found if each.kind == "day of the month"), None)
        if monthly and not _has_pattern(
            monthly.phases(frequency, periods.astype(int)), periods, members, y
        ):
            found.remove(monthly)
    else:
        length = times.periods_in_year or _repeating_lag(periods, members, y)
        found = [Season(n) for n in (length, 7 * length * (length in (24, 48, 96))) if n > 1]
    kept = [each for each in found if np.ptp(periods) >= _LEAST_TURNS * each.length]
    return (*kept[: MOST_SEASONS - 1], *kept[MOST_SEASONS - 1 :][-1:])


def _calendar_seasons(frequency: Frequency, numbers_weeks: bool) -> list[Season]:
    days = frequency.mean_length
    if frequency.calendar == "business days" or days == 1:
        # Some holidays keep their weekday, and others their date.
        turns = {"day of the month": _MONTH, CYCLE: 364, "day of the year": 364}
        return [Season(round(7 / days)), *(Season(round(n / days), k) for k, n in turns.items())]
    if numbers_weeks and days == 7:
        return [Season(52, "week of the year")]
    if days < 1:
        lengths = [1 / 24 / days * (days <= 1 / 288), 1 / days, 7 / days]
    else:
        lengths = [2 * (frequency.calendar == "half months"), 364 / days, DAYS_IN_YEAR / days]
    whole = {round(n) for n in lengths if abs(n - round(n)) < 1e-6 and 2 <= n <= _LONGEST_SEASON}
    return [Season(length) for length in sorted(whole)]


def _changes(periods: Float64s, members: Places, y: Float64s, lag: int) -> tuple[np.ndarray, ...]:
    """Rows, their keys, and their changes over `lag` periods in their series' usual change."""
    stride, known = 2 * (int(periods.max()) + 1), np.flatnonzero(~np.isnan(y))
    keys, first = np.unique((members * stride + periods)[known], return_index=True)
    keys, rows = keys[-200_000:], known[first][-200_000:]
    _, now, before = np.intersect1d(keys, keys + lag, assume_unique=True, return_indices=True)
    changes, owners = y[rows[now]] - y[rows[before]], np.unique(keys[now] // stride, False, True)[1]
    sizes = np.bincount(owners, abs(changes)) / np.bincount(owners)
    return rows[now], keys[now], (changes / (sizes[owners] + 1e-300)).clip(-4, 4)


def _repeating_lag(periods: Float64s, members: Places, y: Float64s) -> int:
    """The lag at which series' changes repeat, or 0. It is for periods that are only numbers."""
    _, keys, changes = _changes(periods, members, y, 1)
    likeness = np.zeros(_LONGEST_FOUND_SEASON + 2)
    for lag in range(1, min(len(likeness) - 1, int(periods.max() + 1) // 2 + 1) + 1):
        _, now, before = np.intersect1d(keys, keys + lag, assume_unique=True, return_indices=True)
        if len(now) > 20 and changes.any():
            alike = np.mean(changes[now] * changes[before]) / np.mean(changes**2)
            likeness[lag] = alike if alike > 0.1 + 4 / len(now) ** 0.5 else 0
    # Smooth changes are alike at every short lag, so only a peak is a season.
    is_peak = (likeness[1:-1] > likeness[:-2]) & (likeness[1:-1] >= likeness[2:])
    peaks = np.append([0, 0], (likeness[1:-1] * is_peak)[1:])
    # Twice a season repeats as well as the season does.
    return int(np.argmax(peaks > 0.8 * peaks.max()))


def _has_pattern(phases: np.ndarray, periods: Float64s, members: Places, y: Float64s) -> bool:
    """Whether the changes over a week follow the phases, in all the series together or in some.

    It goes by each phase's median, so that one holiday makes no pattern.
    """
    rows, _, changes = _changes(periods, members, y, 7)
    _, first, days = np.unique(periods[rows], return_index=True, return_inverse=True)
    together = phases[rows[first]], np.bincount(days, changes) / np.bincount(days)
    some = (members[rows] == member for member in np.unique(members[rows])[:_JUDGED_SERIES])
    each = [_pattern_strength(phases[rows[own]], changes[own]) for own in some]
    return bool(each) and max(_pattern_strength(*together), float(np.mean(each))) > _LEAST_PATTERN


def _pattern_strength(phases: np.ndarray, changes: Float64s) -> float:
    """The mean square of the phases' medians in their standard errors. By chance it is about 1."""
    groups = [changes[phases == phase] for phase in np.unique(phases)]
    noise = np.quantile(abs(changes), 0.68) + 1e-3
    return float(
        np.mean(
            [(len(own) > 2) * len(own) * (np.median(own) / 1.25 / noise) ** 2 for own in groups]
        )
    )
