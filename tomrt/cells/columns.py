"""Read whole columns as numbers, dates or label codes, through Arrow.

These are the vectorised twins of the readers of one cell in notation.py, dates.py and labels.py.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.base.zones import on_clock
from tomrt.cells.arrays import FEW_CELLS, distinct, is_date, is_numeric, is_text, matching
from tomrt.cells.dates import not_a_date, to_day
from tomrt.cells.labels import LabelCodes
from tomrt.cells.notation import (
    MARKS,
    PERCENT,
    TWO_WAY_DIGITS,
    Notation,
    digits_pattern,
)
from tomrt.cells.values import (
    MISSING_NUMBER_WORDS,
    NUMBER_PATTERN,
    SHORT_DECIMAL_COMMA,
    MissingWords,
    to_number,
)

_MISSING = pa.array(sorted(MISSING_NUMBER_WORDS))
_SECONDS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def try_numbers(array: pa.Array, notation: Notation | None = None) -> NDArray[np.float64]:
    """Numbers, with NaN for missing cells and infinity for cells that are not finite numbers.

    Without a `notation`, text must be a plain number.
    """
    if notation is not None and pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    numbers = plain_numbers(array)
    if notation is None:
        return _each(array, _plainly) if numbers is None else numbers
    if numbers is None:
        is_long = is_text(array) and len(array) > FEW_CELLS
        numbers = _with_marks(array, notation) if is_long else np.full(len(array), np.inf)
        unsure = np.isinf(numbers)
    elif is_text(array) and notation.least_with_point > 1:
        unsure = (abs(numbers) >= 1) & (abs(numbers) < notation.least_with_point)
    elif notation.unit != PERCENT:
        return numbers
    else:
        unsure = np.zeros(len(numbers), dtype=bool)
    if (unsure := unsure | (abs(numbers) > notation.most_without_sign)).any():
        numbers = numbers.copy()
        numbers[unsure] = _each(array.filter(unsure), notation.attempt)
    return numbers


def plain_numbers(array: pa.Array) -> NDArray[np.float64] | None:
    """The cells as numbers, or None unless Arrow can cast every one."""
    kind = array.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return np.asarray(array.to_numpy(zero_copy_only=False), dtype=np.float64)
    if pa.types.is_duration(kind):
        return try_numbers(array.cast(pa.int64())) / _SECONDS[kind.unit]
    if pa.types.is_decimal(kind):  # Arrow's own cast is not always the nearest float.
        return plain_numbers(array.cast(pa.string()))
    if pa.types.is_boolean(kind):
        return plain_numbers(array.cast(pa.float64()))
    if is_text(array):
        # A failing cast is slow, so the first cells go first.
        with suppress(pa.ArrowInvalid):
            if len(array) > FEW_CELLS:
                array[:16].cast(pa.float64())
            return plain_numbers(array.cast(pa.float64()))
        with suppress(pa.ArrowInvalid):
            if len(array) > FEW_CELLS:
                trimmed(array[:16]).cast(pa.float64())
            return plain_numbers(trimmed(array).cast(pa.float64()))
    return None


def trimmed(array: pa.Array) -> pa.Array:
    """Text without stray spaces, and with null for each word that means no number."""
    text = pc.utf8_trim_whitespace(array)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), _MISSING), None, text)


def _with_marks(array: pa.Array, notation: Notation) -> NDArray[np.float64]:
    """The numbers of the cells that have one reading and no foreign currency, and infinity
    elsewhere.
    """
    text, numbers = trimmed(array), np.full(len(array), np.inf)
    if notation.unit not in ("", PERCENT):
        sign = re.escape(notation.unit)
        text = pc.replace_substring_regex(text, f"^{sign} ?([0-9].*)|^(.*[0-9]) ?{sign}$", r"\1\2")
    numbers[text.is_null().to_numpy(zero_copy_only=False)] = np.nan
    if not notation.stated:
        text = pc.if_else(pc.match_substring_regex(text, f"^-?{TWO_WAY_DIGITS}$"), None, text)
    for mark in notation.decimal if notation.stated else MARKS:
        fits = matching(text, f"^-?{digits_pattern(mark)}$")
        digits = pc.replace_substring_regex(text.filter(fits), f"[^-+0-9eE{mark}]", "")
        found = pc.replace_substring(digits, ",", ".").cast(pa.float64())
        numbers[fits] = found.to_numpy()
    return numbers


def _plainly(cell: object) -> float:
    return np.inf if (number := to_number(cell)) is None else number


def _each(array: pa.Array, read: Callable[[object], float]) -> NDArray[np.float64]:
    cells, index = distinct(array)
    return np.array([read(cell) for cell in cells])[index]


def to_numbers(
    array: pa.Array,
    name: str,
    rows: Sequence[int] | NDArray[np.intp],
    notation: Notation | None = None,
) -> NDArray[Any]:
    """Like `try_numbers`, but refuse a bad cell. `rows` gives each cell's place in its table."""
    numbers = try_numbers(array, notation)
    if (bad := np.isinf(numbers)).any():
        first = int(bad.argmax())
        raise (notation or Notation()).refusal(array[first].as_py(), name, int(rows[first]))
    return numbers


def to_weights(array: pa.Array, name: str, rows: Sequence[int] | NDArray[np.intp]) -> NDArray[Any]:
    weights = to_numbers(array, name, rows)
    if (bad := ~(weights >= 0)).any():
        raise TomrtError(
            f"column {name!r}, row {rows[int(bad.argmax())] + 1}: a weight is 0 or more, and this "
            "one is negative or missing. Correct it."
        )
    if not weights.any():
        raise TomrtError(f"every weight in {name!r} is zero. Give some rows a positive one.")
    return weights


def without(na: MissingWords, array: pa.Array) -> pa.Array:
    """The array with a missing cell wherever it has one of these words or numbers."""
    if not na:
        return array
    if pa.types.is_dictionary(array.type):
        return without(na, array.dictionary_decode()).dictionary_encode()
    missing, numbers = np.zeros(len(array), dtype=bool), array
    if is_text(array):
        text = pc.utf8_lower(pc.utf8_trim_whitespace(array))
        missing = pc.is_in(text, pa.array(sorted(na.words))).to_numpy(zero_copy_only=False)
        if na.numbers:
            text = pc.replace_substring_regex(text, SHORT_DECIMAL_COMMA, r".\1")
            numbers = pc.if_else(pc.match_substring_regex(text, f"^{NUMBER_PATTERN}$"), text, None)
    elif not is_numeric(array):
        return array
    if na.numbers:
        missing = missing | np.isin(try_numbers(numbers), na.numbers)
    return pc.if_else(missing, None, array) if missing.any() else array


def to_days(
    array: pa.Array, order: str, name: str, rows: Sequence[int] | NDArray[np.intp], zone: str = ""
) -> NDArray[np.float64]:
    """Days since 1970, with NaN for missing cells. A cell that is no date is refused."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if is_text(array):
        with suppress(pa.ArrowInvalid):
            array = array.cast(pa.timestamp("us"))
    if is_date(array):
        microseconds = array.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        days = try_numbers(microseconds) / 86_400e6
        if zone and (own := getattr(array.type, "tz", None)):
            days = on_clock(zone, days, own)
    else:
        cells, index = distinct(array)
        days = np.array([np.inf if (x := to_day(c, order, zone)) is None else x for c in cells])
        days = days[index]
    if (bad := np.isinf(days)).any():
        first = int(bad.argmax())
        raise not_a_date(array[first].as_py(), name, int(rows[first]), order)
    return days


_LOOKUPS: WeakKeyDictionary[LabelCodes, pc.SetLookupOptions] = WeakKeyDictionary()


def _lookup(labels: LabelCodes) -> pc.SetLookupOptions:
    if (found := _LOOKUPS.get(labels)) is None:
        found = _LOOKUPS[labels] = pc.SetLookupOptions(pa.array(labels.written, pa.large_string()))
    return found


def to_codes(array: pa.Array, labels: LabelCodes) -> NDArray[np.float64]:
    """Each cell's place among the labels, with NaN for a missing cell and UNSEEN for
    another label.
    """
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    writable = is_text(array) or pa.types.is_integer(array.type) or pa.types.is_float64(array.type)
    # A lookup hashes every label anew, which a few cells of a large category would feel.
    if not writable or len(labels.written) > 4 * (len(array) + 64):
        return _cell_by_cell(array, labels)
    # Usually every cell is written exactly as its label is, and one lookup does it.
    text = array if is_text(array) else array.cast(pa.string())
    found = pc.call_function("index_in", [text], _lookup(labels))
    codes = try_numbers(found)
    if found.null_count > array.null_count:
        others = np.flatnonzero(np.isnan(codes))
        codes[others] = _cell_by_cell(array.take(others), labels)
    return codes


def _cell_by_cell(array: pa.Array, labels: LabelCodes) -> NDArray[np.float64]:
    cells, index = distinct(array)
    codes = np.array(list(map(labels.as_written.get, cells)), dtype=np.float64)
    for place in np.flatnonzero(np.isnan(codes)).tolist():
        codes[place] = labels.code(cells[place])
    return codes[index]
