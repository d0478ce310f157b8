"""Read a table's time column, or the columns that hold its times' parts."""

import calendar
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.arrays import distinct
from tomrt.cells.columns import to_codes, to_days, to_numbers, try_numbers
from tomrt.cells.dates import CLOCK, WEEKS, compact_day, week_number
from tomrt.cells.label_counts import Column
from tomrt.cells.labels import LabelCodes
from tomrt.cells.values import is_missing, text_of
from tomrt.forecast.time_parts import PARTS, WHOLE, time_of
from tomrt.forecast.time_templates import AS_NUMBER, spelling_of
from tomrt.kernels.formulas import value
from tomrt.kernels.transform import computed
from tomrt.schema.fields import Category, Field, Number
from tomrt.training.data.column_kinds import encode_column
from tomrt.training.data.date_fields import date_order, holds_times_of_day, zone_of

Float64s = NDArray[np.float64]

# How many times are sampled to find the template that writes them.
_SPELLED_TIMES = 60
_NAMES = [
    ("month name", tuple(calendar.month_abbr[1:])),
    ("month name", tuple(calendar.month_name[1:])),
    ("quarter name", ("Q1", "Q2", "Q3", "Q4")),
]
# What a column's name says of its part. Where it says nothing, its greatest cell does.
_HINTS = {"quarter": "^q|quart", "month": "^mo|^mm?$|mth|month", "week": "^w|week|kw", "hour": "^h"}
_HINTS |= {"minute": "^mi"}
# The parts that may follow each one, from the fewest values to the most.
_FINER = {
    "year": ("quarter", "month", "week", "day of the year"),
    "month": ("day",),
    "month name": ("day",),
    **dict.fromkeys((WHOLE, "day", "day of the year"), ("hour",)),
    "hour": ("minute",),
}


class Times(NamedTuple):
    """Each row's time: as days since 1970, or else as the user's number."""

    fields: tuple[Field, ...]
    parts: tuple[str, ...]
    values: Float64s
    has_dates: bool
    periods_in_year: int = 0
    # How the column that holds the date writes it. See tomrt/forecast/time_templates.py.
    spelling: str = ""

    @property
    def name(self) -> str:
        return ",".join(field.name for field in self.fields)

    @property
    def numbers_weeks(self) -> bool:
        return "week" in self.parts or getattr(self.fields[0], "order", "") == WEEKS


def read_times(columns: Sequence[Column], stated_order: str | None) -> Times:
    """Each row's time, from one column or from several parts. It is NaN where a cell is missing."""
    if len(columns) == 1:
        field = _whole_time(columns[0], stated_order)
        days = _cells(columns[0], field)
        return Times(
            (field,), (WHOLE,), days, bool(field.source), 0, _spelling(columns[0], field, days)
        )
    parts, fields = zip(*(_known_part(column, stated_order) for column in columns), strict=True)
    cells = np.column_stack(list(map(_cells, columns, fields)))
    parts = _with_numbered_parts(parts, [column.name for column in columns], cells)
    in_year = int(np.nanmax(cells[:, parts.index("period")])) if "period" in parts else 0
    times = computed([time_of(parts, list(map(value, range(len(parts)))), in_year)], cells)[:, 0]
    at = parts.index(WHOLE) if WHOLE in parts else 0
    return Times(
        fields, parts, times, not in_year, in_year, _spelling(columns[at], fields[at], cells[:, at])
    )


def _spelling(column: Column, field: Field, days: Float64s) -> str:
    """The template that a column of text writes its dates by, or "" for real dates or numbers."""
    kind = column.array.type
    if not (isinstance(field, Number) and field.source) or pa.types.is_temporal(kind):
        return ""
    known, rows = np.unique(days, return_index=True)
    if not len(rows := rows[~np.isnan(known)]):
        return ""
    rows = np.unique(np.random.default_rng(0).choice(rows, _SPELLED_TIMES))
    texts = [text_of(cell).strip() for cell in column.array.take(rows).to_pylist()]
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return AS_NUMBER * bool(is_number) + spelling_of(
        texts, days[rows], field.zone, field.order == WEEKS
    )


def _unscaled(name: str, **described: str) -> Number:
    return Number(name, 0.0, 1.0, -1e6, 1e6, **described)  # type: ignore[arg-type]


def _whole_time(column: Column, stated_order: str | None) -> Number:
    """The field of a column that holds the whole time: as dates, numbered weeks or plain
    numbers.
    """
    texts = [
        text_of(cell)
        for cell in distinct(column.array[:: 1 + len(column.array) // 20_000])[0]
        if not is_missing(cell)
    ]
    weeks = [week_number(text) or 0 for text in texts]
    is_weekly = max(weeks, default=0) > 12 or any("w" in text.lower() for text in texts)
    if texts and all(weeks) and is_weekly and not _counts_up(column):
        return _unscaled(column.name, source=column.name, order=WEEKS)
    order = date_order(column, stated_order)
    if order is None and texts and all(compact_day(text) is not None for text in texts):
        order = ""
    if order is None:
        return _unscaled(column.name)
    return _unscaled(column.name, source=column.name, order=order, zone=zone_of(column))


def _counts_up(column: Column) -> bool:
    """Whether some of its numbers could be no week, though those that were sampled could."""
    numbers = try_numbers(column.array)
    return bool(((numbers[np.isfinite(numbers)] - 1) % 100 > 52).any())


def _cells(column: Column, field: Field) -> Float64s:
    if isinstance(field, Category):
        return encode_column(column, field)
    if field.source:
        return to_days(column.array, field.order, column.name, column.rows, field.zone)
    try:
        return to_numbers(column.array, column.name, column.rows)
    except TomrtError as error:
        raise TomrtError(f"{error} A time column holds dates or the periods' numbers.") from None


def _known_part(column: Column, stated_order: str | None) -> tuple[str, Field]:
    """Which part of a time a column holds, and its field.

    Small numbers could be any, and give "".
    """
    if holds_times_of_day(column.array):
        return "time of day", _unscaled(column.name, source=column.name, order=CLOCK)
    if (field := _whole_time(column, stated_order)).source:
        return WHOLE, field
    numbers = try_numbers(column.array)
    for part, labels in _NAMES if np.isinf(numbers).any() else ():
        if not (to_codes(column.array, LabelCodes(labels)) < 0).any():
            return part, Category(column.name, labels)
    return "year" if np.nanmin(numbers, initial=9_999) >= 1_000 else "", field


def _with_numbered_parts(
    known: Sequence[str], names: list[str], cells: Float64s
) -> tuple[str, ...]:
    """The parts, with each column of small numbers as the next finer one, by name or else
    in order.
    """
    parts, greatest = list(known), np.nanmax(cells, axis=0, initial=0)

    def is_hinted(place: int, part: str) -> bool:
        return bool(re.search(_HINTS.get(part, "^d"), names[place].lower()))

    part = next((each for each in ("month name", "year", WHOLE) if each in parts), "")
    while unknown := [place for place, own in enumerate(parts) if not own]:
        pairs = [
            (i, p) for p in _FINER.get(part, ()) for i in unknown if greatest[i] <= PARTS[p][1]
        ]
        if not pairs:
            break
        place, part = next((pair for pair in pairs if is_hinted(*pair)), pairs[0])
        is_own_count = (
            len(parts) == 2 and "year" in parts and greatest[place] not in (4, 12, 52, 53, 365, 366)
        )
        parts[place] = part if is_hinted(place, part) or not is_own_count else "period"
    if "" in parts or len(set(parts)) < len(parts) or ("year" in parts) == (WHOLE in parts):
        raise TomrtError(
            f"{listed(names)} do not make a time. Name a year in four digits with its quarter, "
            "week, month, or month and day, or a date with its hour. Or join them into one column."
        )
    return tuple(parts)
