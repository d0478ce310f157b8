"""Recognise a column of dates, and describe it as a trend and the cycles that its rows cover."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.base.zones import zone_with
from tomrt.cells.arrays import distinct, is_date, is_text
from tomrt.cells.columns import plain_numbers, to_days
from tomrt.cells.dates import CLOCK, CYCLES, offset_of, order_of, readings, time_of_day, to_day
from tomrt.cells.label_counts import Column
from tomrt.cells.values import to_number
from tomrt.kernels.formulas import in_cycle
from tomrt.schema.fields import Number
from tomrt.training.data.column_kinds import number_field

_JUDGED_CELLS = 5_000


def date_order(column: Column, stated: str | None) -> str | None:
    """The order of a column's dates, "dmy" or "mdy"; "" if nothing tells; or None for no dates."""
    if is_date(column.array):
        return stated or ""
    texts = _texts(column.array)
    if not texts or sum(bool(readings(text)) for text in texts) < 0.8 * len(texts):
        return None
    return stated or order_of(texts)


def zone_of(column: Column) -> str:
    """A column's time zone: its type's, or one that fits its text's offsets. See base/zones.py."""
    if zone := getattr(column.array.type, "tz", None):
        return "" if zone in ("UTC", "+00:00") else str(zone)
    offsets = ((text, offset_of(text)) for text in _texts(column.array))
    each = ((to_day(text, "dmy"), own) for text, own in offsets if own is not None)
    return zone_with([(day, own) for day, own in each if day is not None])


def holds_times_of_day(array: pa.Array) -> bool:
    """Whether every cell is a time of day. 13:08 among values such as 47:10 is a duration."""
    texts = _texts(array)
    return pa.types.is_time(array.type) or (bool(texts) and None not in map(time_of_day, texts))


def date_fields(column: Column, rows: NDArray[np.intp], stated_order: str | None) -> list[Number]:
    """A column's trend and cycles, or none if it holds no dates.

    A stray word in dates is an error.
    """
    order = CLOCK if holds_times_of_day(column.array) else date_order(column, stated_order)
    if order is None:
        return []
    zone = "" if order == CLOCK else zone_of(column)
    try:
        days = to_days(column.array, order, column.name, column.rows, zone)[rows]
    except TomrtError as error:
        raise TomrtError(f"{error} If the column holds labels, name it in --categorical.") from None
    seen = days[~np.isnan(days)]
    if not len(seen) or not np.ptp(seen):
        return []
    trend = replace(number_field(column.name, seen), source=column.name, order=order, zone=zone)
    if order == CLOCK:
        return [replace(trend, period=1.0)]
    cycles = [
        replace(
            number_field(f"{column.name} ({name})", values),
            source=column.name,
            order=order,
            period=period,
            zone=zone,
        )
        for name, period in CYCLES.items()
        # Within one turn, a cycle says no more than the trend does.
        if np.ptp(seen) > period and np.ptp(values := in_cycle(seen, period)) > 1e-6
    ]
    return [trend, *cycles]


def _texts(array: pa.Array) -> list[str]:
    """An even sample of the distinct cells that are not missing."""
    if not is_text(array) or plain_numbers(array) is not None:
        return []
    stride = max(1, len(array) // _JUDGED_CELLS)
    cells, _ = distinct(array.take(np.arange(0, len(array), stride)))
    return [cell for cell in cells if (number := to_number(cell)) is None or number == number]


def serial_date_notes(name: str, numbers: NDArray[np.float64]) -> list[str]:
    """A note if a column looks like a spreadsheet's dates that have lost their format.

    Those are counts of days, here from 1970 to 2050.
    """
    if not re.search("(?i)date|day|datum|time", name) or not len(
        seen := numbers[~np.isnan(numbers)]
    ):
        return []
    if seen.min() < 25_569 or seen.max() > 54_789:
        return []
    return [f"took {name!r} as numbers. If they are a spreadsheet's dates, format them as dates"]
