"""Dates in their usual spellings, as days since 1970, and the cycles that a network sees."""

import datetime
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.base.zones import fixed_zone, is_named, on_clock
from tomrt.cells.values import MISSING_NUMBER_WORDS, is_missing, text_of

ORDERS = ("dmy", "mdy")
# In place of an order: the column has times of day, which are shares of a day.
CLOCK = "clock"
# In place of an order: the column numbers its weeks, so that 202412 is no month.
WEEKS = "weeks"
# Each cycle's length in days.
CYCLES = {"time of year": 365.2425, "weekday": 7.0, "time of day": 1.0}

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, 9)
}
_TIME = (
    r"(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:\.[0-9]+)?))?"
    r" ?(?P<half>[ap])?(?(half)\.?m\.?) ?"
    r"(?P<offset>z|utc|gmt|(?P<zone>[-+][0-9]{2})(?::?(?P<zone_minutes>[0-9]{2}))?)?"
)
_TIME_ALONE = re.compile(_TIME)
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>[0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/.]|\.? )"
    r"(?P<b>[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/.]|[.,]? )(?P<c>[0-9]{1,4})"
    f"(?:(?:t|,? ){_TIME})?"
)
_YEAR = "(?P<year>(?:1[89]|2[01])[0-9]{2})"
_STRETCHES = [
    re.compile(form)
    for form in (
        _YEAR + "(?:[-/]|-?m)(?P<month>[0-9]{2})",
        _YEAR + "(?:m|[-/ ](?=[a-z]))(?P<month>[0-9]|[a-z]{3,9})",
        "(?P<month>[0-9]{1,2})[-/]" + _YEAR,
        r"(?P<month>[a-z]{3,9})(?:[-/]|[.,]? )" + _YEAR,
        r"(?P<month>[a-z]{3})(?:-| ')(?P<year>[0-9]{2})",
        _YEAR + "[-/ ]?q(?P<quarter>[1-4])",
        "q(?P<quarter>[1-4])[-/ ]?" + _YEAR,
        _YEAR + "[- ]?w(?P<week>[0-9]{1,2})(?:-(?P<day>[1-7]))?",
    )
]
_COMPACT = re.compile(r"((?:1[89]|2[01])[0-9]{2})([0-9]{2})([0-9]{2})?(?:\.0)?")
_NUMBERED_WEEK = re.compile(
    r"^((?:1[89]|2[01])[0-9]{2})(?:[-/ ]?w|[-/]|(?=..(?:\.0)?$))([0-9]{1,2})(?:\.0)?$"
)
_MILLISECONDS = re.compile(r"-?(?:[1-9][0-9]{11}|[1-6][0-9]{12})(?:\.0)?")
# With dots the day comes first, unless something says otherwise.
_DOTTED = re.compile(r"[0-9]\.[0-9]{1,2}\.[0-9]")
_EPOCH = datetime.datetime(1970, 1, 1)
_DAY = datetime.timedelta(days=1)


def to_day(cell: object, order: str, zone: str = "") -> float | None:
    """A cell as days since 1970: NaN if it is missing, and None if it is no date or needs an
    `order`.

    A cell that says its offset is taken to the `zone`'s clock, which is UTC's if that is "".
    """
    day = _as_written(cell, order)
    if day is None or not zone or math.isnan(day):
        return day
    if (offset := offset_of(cell)) is None:
        # Nothing says whether such milliseconds are of an instant or of a local time.
        return None if is_named(zone) and _from_milliseconds(text_of(cell)) is not None else day
    local = float(on_clock(zone, np.array([day]), fixed_zone(offset))[0])
    return None if math.isinf(local) else local


def offset_of(cell: object) -> datetime.timedelta | None:
    """A cell's offset from UTC, or None if it gives none."""
    if isinstance(cell, datetime.datetime):
        return cell.utcoffset()
    match = _DATE.fullmatch(" ".join(text_of(cell).lower().split()))
    return _offset_in(match) if match and match["offset"] else None


def time_of_day(text: str) -> float | None:
    """A time such as 13:08 as a share of a day, or None."""
    match = _TIME_ALONE.fullmatch(" ".join(text.lower().split()))
    with suppress(ValueError):
        if match and not match["offset"] and (share := _time_of(match) / _DAY) <= 1:
            return share
    return None


def _from_milliseconds(text: str) -> float | None:
    """The day of milliseconds since 1970, as pandas writes JSON.

    Before 1973 they could be seconds.
    """
    return float(text) / 86_400_000 if _MILLISECONDS.fullmatch(text) else None


def _as_written(cell: object, order: str) -> float | None:
    if is_missing(cell):
        return math.nan
    if isinstance(cell, datetime.timedelta) and order == CLOCK:
        return cell / _DAY
    cell = getattr(cell, "start_time", cell)  # Of a pandas period.
    if isinstance(cell, datetime.datetime):
        offset = cell.utcoffset() or datetime.timedelta()
        return float((cell.replace(tzinfo=None) - _EPOCH - offset) / _DAY)
    if isinstance(cell, np.datetime64):
        return float((cell - np.datetime64(0, "D")) / np.timedelta64(1, "D"))
    text = " ".join(text_of(cell).lower().split())
    if text in MISSING_NUMBER_WORDS or text == "nat":
        return math.nan
    if order == CLOCK:
        return time_of_day(text)
    if order == WEEKS:
        text, order = _NUMBERED_WEEK.sub(r"\1-w\2", text), ""
    for read in (compact_day, _from_milliseconds):
        if (day := read(text)) is not None:
            return day
    days = readings(text)
    if order or ("dmy" in days and _DOTTED.search(text)):
        return days.get(order or "dmy")
    return next(iter(days.values())) if len(set(days.values())) == 1 else None


@lru_cache(maxsize=1 << 14)
def readings(text: str) -> dict[str, float]:
    """The day under each order that makes the text a date. Most spellings read alike in both."""
    match = _DATE.fullmatch(text := " ".join(text.lower().split()))
    if not match:
        return {} if (first := _first_day(text)) is None else dict.fromkeys(ORDERS, first)
    a, b, c = match["a"], match["b"], match["c"]
    if len(a) == 4 and a.isdigit():
        parts = dict.fromkeys(ORDERS, (a, b, c))
    elif len(c) not in (2, 4) or (match["mark"] == "." and len(c) == 2 and len(a + b) < 4):
        return {}  # A version number, such as 1.2.10.
    elif a.isalpha():
        parts = dict.fromkeys(ORDERS, (c, a, b))
    elif b.isalpha():
        parts = dict.fromkeys(ORDERS, (c, b, a))
    else:
        parts = {"dmy": (c, b, a), "mdy": (c, a, b)}
    found = {}
    for order, (year, month, day) in parts.items():
        with suppress(ValueError):
            century = 0 if len(year) == 4 else 1900 if int(year) >= 69 else 2000
            date = datetime.datetime(
                century + int(year), _MONTH_NUMBERS.get(month) or int(month), int(day)
            )
            found[order] = (date - _EPOCH + _time_of(match)) / _DAY
    return found


def _first_day(text: str) -> float | None:
    """The first day of a month, a quarter or an ISO week, or None if the text is none of those."""
    if not (match := next(filter(None, (form.fullmatch(text) for form in _STRETCHES)), None)):
        return None
    parts = match.groupdict()
    year, month = int(parts["year"]), parts.get("month", "")
    year += 0 if year > 99 else 1900 if year >= 69 else 2000
    with suppress(ValueError):
        if "week" in parts:
            first = datetime.datetime.fromisocalendar(
                year, int(parts["week"]), int(parts["day"] or 1)
            )
        else:
            number = (
                3 * int(parts["quarter"]) - 2
                if not month
                else _MONTH_NUMBERS.get(month) or int(month)
            )
            first = datetime.datetime(year, number, 1)
        return (first - _EPOCH) / _DAY
    return None


def compact_day(text: str) -> float | None:
    """The day of 20240131 or 202401. Only a column known to hold times takes a number as a date."""
    if not (match := _COMPACT.fullmatch(text)):
        return None
    return readings(f"{match[1]}-{match[2]}-{match[3] or 1}").get("dmy")


def week_number(text: str) -> int | None:
    """The week of 2024-W52, 202452 or 2024-52, or None if the text can be no week."""
    match = _NUMBERED_WEEK.match(text.strip().lower())
    return int(match[2]) if match and 1 <= int(match[2]) <= 53 else None


def _time_of(match: re.Match[str]) -> datetime.timedelta:
    hour, minute, second = (float(match[part] or 0) for part in ("hour", "minute", "second"))
    if hour > (12 if match["half"] else 24) or minute > 59 or second >= 61:
        raise ValueError("not a time")
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "p")
    return datetime.timedelta(hours=hour, minutes=minute, seconds=second) - _offset_in(match)


def _offset_in(match: re.Match[str]) -> datetime.timedelta:
    hours = match["zone"] or "+0"
    return datetime.timedelta(
        hours=int(hours), minutes=int(hours[0] + (match["zone_minutes"] or "0"))
    )


def to_iso(day: float) -> str:
    return (_EPOCH + datetime.timedelta(day)).isoformat()


def order_of(cells: Iterable[object]) -> str:
    """The order that most of the telling cells show, or "" if none tells."""
    texts = (text for text in map(str, cells) if len(readings(text)) == 1)
    each = [(next(iter(readings(text))), _DOTTED.search(text)) for text in texts]
    telling = [order for order, _ in each]
    if all(order == "dmy" and dotted for order, dotted in each):
        return ""  # It says nothing of dates with slashes.
    return max(ORDERS, key=telling.count)


def check_order(order: str | None) -> None:
    if order not in (None, *ORDERS):
        raise TomrtError(f"dates are dmy or mdy, not {order!r}. Correct --dates.")


def not_a_date(cell: object, column: str, row: int, order: str = "") -> TomrtError:
    problem = "is not a date. Write it like 2024-12-31, or leave it empty"
    if order == CLOCK:
        problem = "is not a time of day. Write it like 13:08, or leave it empty"
    elif order == WEEKS:
        problem = "is not an ISO week. Write it like 2024-W52, or give a date in that week"
    elif offset_of(cell) is not None and _as_written(cell, order) is not None:
        problem = (
            "is not on training's clock, whose zone its offsets left open. Give the local time"
        )
    elif len(days := readings(str(cell))) == 2:
        problem = "may have the day or the month first. Pass --dates dmy or --dates mdy"
    elif days:
        order = next(iter(days))
        problem = f"has its day and month the other way round. Pass --dates {order}, or correct it"
    return TomrtError(f"column {column!r}, row {row + 1}: {str(cell)[:60]!r} {problem}.")


def stated_order(trained: str, stated: str | None) -> str:
    """The order that the user states, or else training's. A time of day or a week keeps its own."""
    return trained if trained in (CLOCK, WEEKS) else stated or trained
