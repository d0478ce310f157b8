"""Whole columns at a time, through Arrow: the vectorised form of `values.py`."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.containers import is_column, library_of
from tomrt.cells.dates import not_a_date, to_day
from tomrt.cells.values import MISSING_NUMBER_WORDS, LabelCodes, is_missing, not_a_number, to_number


def to_array(values: Any) -> pa.Array:
    """A column of any library as one Arrow array. Cells of mixed types become text."""
    library = library_of(values)
    if library == "polars":
        values = values.to_arrow()
    elif library == "pandas":
        # Arrow converts the array inside a Series several times faster than the Series.
        inner = values.values
        values = inner.__arrow_array__() if hasattr(inner, "__arrow_array__") else inner
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            values = pa.array([None if is_missing(v) else str(v) for v in values], pa.string())
    if isinstance(values, pa.ChunkedArray):
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values


def named_columns(table: Any) -> tuple[Sequence[object], Any]:
    """A table's column names, and a function from a position to that column."""
    library = library_of(table)
    if library == "pandas" and hasattr(table, "columns"):
        names = table.columns.tolist()
        if table.columns.is_unique:
            return names, lambda position: table[names[position]]
        return names, lambda position: table.iloc[:, position]
    if library == "polars" and hasattr(table, "to_series"):
        return table.columns, table.to_series
    if hasattr(table, "column_names") and hasattr(table, "column"):  # As in Arrow.
        return table.column_names, table.column
    if isinstance(table, Mapping):
        columns = list(table.values())
        if len({len(column) if is_column(column) else None for column in columns}) > 1:
            raise TomrtError("the dict's columns differ in length. Give each one cell per row.")
        return list(table), columns.__getitem__
    if isinstance(table, np.ndarray) and table.dtype.names:
        return named_columns({name: table[name] for name in table.dtype.names})
    if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        names = list(dict.fromkeys(name for row in table for name in row))
        return names, lambda position: [row.get(names[position]) for row in table]
    raise TomrtError(
        f"cannot read a {type(table).__name__} as a table. "
        "Pass a pandas, Polars or Arrow table, or dicts."
    )


def is_numeric(array: pa.Array) -> bool:
    kind = array.type
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def is_text(array: pa.Array) -> bool:
    return bool(pa.types.is_string(array.type) or pa.types.is_large_string(array.type))


def is_date(array: pa.Array) -> bool:
    return bool(pa.types.is_timestamp(array.type) or pa.types.is_date(array.type))


def text_bytes(array: pa.Array) -> bytes:
    """All of a text array's cells end to end, for a search that is faster than one by cell."""
    _, offsets, data = array.buffers()
    if data is None or not len(array):
        return b""
    ends = np.frombuffer(offsets, np.int32 if pa.types.is_string(array.type) else np.int64)
    return bytes(data[ends[array.offset] : ends[array.offset + len(array)]].to_pybytes())


def distinct(array: pa.Array) -> tuple[list[Any], NDArray[np.intp]]:
    """The distinct cells, the last of them None, and each row's index among them."""
    if pa.types.is_nested(array.type) or pa.types.is_float16(array.type):
        array = to_array([None if cell is None else str(cell) for cell in array.to_pylist()])
    if pa.types.is_null(array.type):
        return [None], np.zeros(len(array), dtype=np.intp)
    encoded = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
    cells = [*encoded.dictionary.to_pylist(), None]
    return cells, encoded.indices.cast(pa.int64()).fill_null(len(cells) - 1).to_numpy()


def try_numbers(array: pa.Array) -> NDArray[np.float64]:
    """Numbers, with NaN for missing cells and infinity for cells that are not finite numbers."""
    numbers: NDArray[np.float64]
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        numbers = array.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
        return numbers
    if is_numeric(array) or pa.types.is_boolean(array.type):
        numbers = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return numbers
    if is_text(array):
        with suppress(pa.ArrowInvalid):
            return try_numbers(array.cast(pa.float64()))
        text = pc.utf8_trim_whitespace(array)
        missing = pc.is_in(pc.ascii_lower(text), pa.array(sorted(MISSING_NUMBER_WORDS)))
        try:
            return try_numbers(pc.if_else(missing, None, text).cast(pa.float64()))
        except pa.ArrowInvalid:
            pass  # Some cell is a word: the loop below finds which.
    cells, index = distinct(array)
    numbers = np.array([np.inf if (n := to_number(cell)) is None else n for cell in cells])
    return numbers[index]


def to_numbers(array: pa.Array, name: str, rows: Sequence[int] | NDArray[np.intp]) -> NDArray[Any]:
    """Like `try_numbers`, but refuse a bad cell. `rows` gives each cell's place in its table."""
    numbers = try_numbers(array)
    if (bad := np.isinf(numbers)).any():
        first = int(bad.argmax())
        raise not_a_number(array[first].as_py(), name, int(rows[first]))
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


def without(words: Collection[str], array: pa.Array) -> pa.Array:
    """With the cells that are one of these words or numbers made missing."""
    if pa.types.is_dictionary(array.type):
        return without(words, array.dictionary_decode()).dictionary_encode()
    if is_text(array):
        lowered = pc.utf8_lower(pc.utf8_trim_whitespace(array))
        missing = pc.is_in(lowered, pa.array([word.strip().lower() for word in words]))
        # So that -999 also matches -999.0.
        whole = pc.replace_substring_regex(lowered, r"[.,]0{1,2}$", "")
        missing = pc.or_(missing, pc.is_in(whole, pa.array([word.strip() for word in words])))
    elif is_numeric(array):
        numbers = [n for word in words if (n := to_number(word)) is not None]
        missing = pa.array(np.isin(array.cast(pa.float64(), safe=False), numbers))
    else:
        return array
    return pc.if_else(missing, None, array)


def to_days(
    array: pa.Array, order: str, name: str, rows: Sequence[int] | NDArray[np.intp]
) -> NDArray[np.float64]:
    """Days since 1970, with NaN for missing cells. A cell that is no date is refused."""
    if is_text(array):
        with suppress(pa.ArrowInvalid):
            array = array.cast(pa.timestamp("us"))
    if is_date(array):
        microseconds = array.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return try_numbers(microseconds) / 86_400e6
    cells, index = distinct(array)
    days: NDArray[np.float64]
    days = np.array([np.inf if (day := to_day(c, order)) is None else day for c in cells])[index]
    if (bad := np.isinf(days)).any():
        first = int(bad.argmax())
        raise not_a_date(array[first].as_py(), name, int(rows[first]))
    return days


_LOOKUPS: WeakKeyDictionary[LabelCodes, pc.SetLookupOptions] = WeakKeyDictionary()


def _lookup(labels: LabelCodes) -> pc.SetLookupOptions:
    if (found := _LOOKUPS.get(labels)) is None:
        found = _LOOKUPS[labels] = pc.SetLookupOptions(pa.array(labels.written, pa.large_string()))
    return found


def to_codes(array: pa.Array, labels: LabelCodes) -> NDArray[np.float64]:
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
