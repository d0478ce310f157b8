"""A time that is spread over several columns, such as a year and a month."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tomrt.forecast.calendars import calendar, weekday_of
from tomrt.kernels.formulas import Formula, constant

# The part of a column that holds the whole time, or the date that an hour is added to.
WHOLE = "time"
# Each part's least and greatest cell. A name's cell is its label's code, which starts at 0.
PARTS = {
    WHOLE: (-float("inf"), float("inf")),
    "year": (1, 9_999),
    "quarter": (1, 4),
    "quarter name": (0, 3),
    "month": (1, 12),
    "month name": (0, 11),
    "week": (1, 53),
    "day": (1, 31),
    "day of the year": (1, 366),
    "hour": (0, 24),
    "minute": (0, 59),
    "time of day": (0, 1),
    # One of a year's `periods_in_year`, which follow no calendar.
    "period": (1, 1_000),
}
_MONTHS_IN = {"quarter": 3, "quarter name": 3, "month": 1, "month name": 1}
_DAYS_IN = {"week": 7, "day": 1, "day of the year": 1, "hour": 1 / 24, "minute": 1 / 1_440}
_DAYS_IN["time of day"] = 1


def time_of(parts: Sequence[str], cells: Sequence[Formula], periods_in_year: int = 0) -> Formula:
    """A formula for a time from its parts: in days since 1970, or as a number.

    It is missing if any part is, or is out of its range.
    """
    passed = {}
    for part, cell in zip(parts, cells, strict=True):
        least, most = PARTS[part]
        most = periods_in_year if part == "period" else most
        is_inside = None if part == WHOLE else cell.clip(least, most).equals(cell)
        passed[part] = cell if is_inside is None else (cell - least).only_if(is_inside)
    time = passed.get(WHOLE, constant(0))
    if "year" in passed:
        if "period" in passed:
            return passed["year"] * periods_in_year + passed["period"]
        months = (passed["year"] - 1_969) * 12
        for part in (part for part in parts if part in _MONTHS_IN):
            months += passed[part] * _MONTHS_IN[part]
        time = calendar("months").start_of(months)
    if "week" in passed:  # The first ISO week is that of 4 January.
        time = time + 3 - (time + 6).remainder(7)
    return sum((passed[part] * _DAYS_IN[part] for part in parts if part in _DAYS_IN), time)


def parts_of(
    parts: Sequence[str], times: NDArray[np.float64], periods_in_year: int = 0
) -> NDArray[np.float64]:
    """The cells from which `time_of` makes these times, as [times, parts]."""
    if len(parts) == 1:
        return times[:, None]
    if "period" in parts:
        years, periods = np.divmod(times, periods_in_year)
        return np.column_stack([(years if part == "year" else periods) + 1 for part in parts])
    days, seconds = np.divmod(np.round(times * 86_400), 86_400)
    # An ISO week is of its Thursday's year.
    dates = (days + (3 - weekday_of(days)) * ("week" in parts)).astype("M8[D]")
    in_year, in_month = ((dates - dates.astype(f"M8[{unit}]")).astype(int) for unit in "YM")
    year, month = np.divmod(dates.astype("M8[M]").astype(int), 12)
    passed = {
        "year": year + 1_969,
        "week": in_year // 7,
        "day": in_month,
        "day of the year": in_year,
        "hour": seconds // 3_600,
        "minute": seconds // 60 % 60,
        "time of day": seconds / 86_400,
    } | {part: month // months for part, months in _MONTHS_IN.items()}
    return np.column_stack([days if p == WHOLE else passed[p] + PARTS[p][0] for p in parts])
