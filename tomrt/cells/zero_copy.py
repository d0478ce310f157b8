"""Hand a table's columns to the C++ reader where they lie, with no copy."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from tomrt.cells._readers import Columns
from tomrt.cells.arrays import to_array
from tomrt.cells.containers import library_of

# Up to here, copying a frame's numbers at once is cheaper than asking pandas for each column.
_FEW_ROWS = 4_096


def columns_of(
    table: Any, places: list[int], column_at: Callable[[int], Any], are_numbers: Sequence[bool]
) -> tuple[int, Columns, Callable[[int], Any]]:
    """A table's number of rows, these columns for the C++ reader, and each for the plain one."""
    library, is_stream = library_of(table), isinstance(table, pa.Table | pa.RecordBatch)
    if library == "polars":
        types = table.dtypes
        # Polars would hand over Python objects as bare addresses.
        is_stream = not any(kind.is_object() for kind in types)
    if is_stream and hasattr(table, "__arrow_c_stream__"):
        return len(table), Columns(table, places), cache(lambda at: column_at(places[at]))
    taken = _numbers_of(table, places, are_numbers) if library == "pandas" else {}
    columns = [taken[place] if place in taken else _typed(column_at(place)) for place in places]
    return len(columns[0]), Columns(columns), columns.__getitem__


def _numbers_of(frame: Any, places: list[int], are_numbers: Sequence[bool]) -> dict[int, Any]:
    if len(frame) > _FEW_ROWS:
        return {}
    types = frame.dtypes.tolist()
    plain = [
        place
        for place, is_number in zip(places, are_numbers, strict=True)
        if is_number and isinstance(types[place], np.dtype) and types[place].kind in "iufb"
    ]
    part = frame if plain == list(range(len(types))) else frame.take(plain, axis=1)
    return dict(zip(plain, part.to_numpy("f8").T, strict=True))


def _typed(column: Any) -> Any:
    """A column as a NumPy or chunked Arrow array, where that takes no look at its cells."""
    if library_of(column) == "pandas":
        kind = column.dtype
        if isinstance(kind, np.dtype) and kind.kind in "iufb":
            return np.asarray(column.array)
        if getattr(kind, "storage", None) == "pyarrow":
            return column.array.__arrow_array__()
        if kind.kind == "M" or kind.name == "category":
            column = to_array(column)
    return pa.chunked_array([column]) if isinstance(column, pa.Array) else column
