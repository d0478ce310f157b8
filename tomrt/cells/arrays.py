"""Turn any library's column into an Arrow array of a few plain types."""

import re
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.containers import is_column, library_of, on_host
from tomrt.cells.notation import as_sure_text
from tomrt.cells.records import as_mapping
from tomrt.cells.values import is_missing, text_of

# Up to here, Python goes through cells faster than Arrow starts a kernel.
FEW_CELLS = 256
# Nearly every column has one of these types, which need no second look.
_USUAL = {kind.id for kind in (pa.float64(), pa.int64(), pa.string(), pa.large_string())}
_BYTES = {k.id for k in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1))}


def to_array(values: Any) -> pa.Array:
    """A column as one Arrow array.

    Mixed cells, intervals and UUIDs become text, a period its start.
    """
    library = library_of(values)
    if library == "polars":
        foreign = str(values.dtype) in ("Object", "Int128", "UInt128")
        values = values.to_list() if foreign else values.to_arrow()
    elif library == "torch":
        values = on_host(values)
    elif library == "pandas":
        # Arrow converts the array inside a Series several times faster than the Series.
        values = (
            np.asarray(values)
            if isinstance(values.dtype, np.dtype)
            else getattr(values, "array", values)
        )
        values = values.__arrow_array__() if hasattr(values, "__arrow_array__") else values
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        values = _from_objects(values)
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values if values.type.id in _USUAL else _plain(values)


def _from_objects(values: Any) -> pa.Array:
    try:
        array = pa.array(values, from_pandas=True)
        is_listed = pa.types.is_duration(array.type) and isinstance(values, list | tuple)
        if is_listed and all(is_missing(v) or library_of(v) for v in values):
            # Arrow 17 drops the fractions of some of pandas' own durations.
            return pa.array(
                [None if is_missing(v) else v.to_pytimedelta() for v in values], "duration[us]"
            )
        return array
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.array([None if is_missing(v) else _as_text(v) for v in values], pa.string())


def _as_text(cell: Any) -> str:
    if isinstance(cell, float | np.floating):
        return as_sure_text(float(cell))
    return text_of(getattr(cell, "start_time", cell))


def _plain(array: pa.Array) -> pa.Array:
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _from_extension(array)
    if pa.types.is_dictionary(kind):
        cells = to_array(array.dictionary)
        if cells.type == kind.value_type:
            return array
        found = cells.take(array.indices)
        return found.dictionary_encode() if is_text(cells) else found
    if pa.types.is_run_end_encoded(kind):
        ends = array.run_ends.to_numpy()
        runs = np.searchsorted(ends, array.offset + np.arange(len(array)), "right")
        return to_array(array.values).take(runs)
    if pa.types.is_float16(kind):
        return pa.array(array.to_numpy(zero_copy_only=False).astype(np.float32), from_pandas=True)
    if kind.id in _BYTES or pa.types.is_string_view(kind):
        try:
            return array.cast(pa.large_string())
        except pa.ArrowException:
            return pa.array([c and text_of(c) for c in array.to_pylist()], pa.large_string())
    return array


def _from_extension(array: pa.ExtensionArray) -> pa.Array:
    name = array.type.extension_name
    if name == "arrow.uuid":
        return pa.array([c and str(UUID(bytes=c)) for c in array.storage.to_pylist()], pa.string())
    if name not in ("pandas.period", "pandas.interval"):
        return to_array(array.storage)
    cells = array.type.to_pandas_dtype().__from_arrow__(array)
    return _from_objects(cells.to_timestamp() if name == "pandas.period" else list(cells))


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
    if isinstance(table, list | tuple):
        rows = [named for row in table if (named := as_mapping(row)) is not None]
        if len(rows) == len(table):
            names = list(dict.fromkeys(name for row in rows for name in row))
            return names, lambda position: [row.get(names[position]) for row in rows]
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
    if pa.types.is_nested(array.type):
        array = to_array([None if cell is None else str(cell) for cell in array.to_pylist()])
    if pa.types.is_null(array.type):
        return [None], np.zeros(len(array), dtype=np.intp)
    encoded = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
    cells = [*encoded.dictionary.to_pylist(), None]
    return cells, encoded.indices.cast(pa.int64()).fill_null(len(cells) - 1).to_numpy()


def matching(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Which cells hold the pattern. For a few, Arrow is slow: it compiles in each call."""
    if len(text) > FEW_CELLS:
        found = pc.match_substring_regex(text, pattern).fill_null(False)
        return np.asarray(found.to_numpy(zero_copy_only=False))
    search = re.compile(pattern).search
    return np.array([c is not None and bool(search(c)) for c in text.to_pylist()], dtype=bool)
