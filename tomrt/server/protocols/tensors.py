"""The Open Inference Protocol's tensors, as JSON or in its binary extension."""

import json
import math
import struct
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, listed

_TYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "BYTES": np.dtype(object),
}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}
# It is the upper half of a float32.
_TYPES["BF16"] = np.dtype("<u2")
# The last day of the year 9999. A number such as 20240305 is past it.
_MOST_DAYS = 2_932_897
_LENGTH = struct.Struct("<I")


def shape_of(tensor: Any) -> tuple[int, int]:
    """A tensor's rows and columns, after checking all but its data."""
    if type(tensor) is not dict or type(tensor.get("name")) is not str:
        raise TomrtError("each input needs a name, a shape, a datatype and data.")
    name, shape, datatype = tensor["name"], tensor.get("shape"), tensor.get("datatype")
    if type(datatype) is not str or datatype not in _TYPES:
        raise TomrtError(f"input {name!r} has no known datatype. Choose from {listed(_TYPES, 14)}.")
    if type(shape) is not list or len(shape) not in (1, 2) or not all(map(_is_size, shape)):
        raise TomrtError(f"input {name!r} needs the shape [rows] or [rows, columns].")
    return shape[0], shape[1] if len(shape) == 2 else 1


def _is_size(size: object) -> bool:
    return type(size) is int and 0 <= size < 2**64


def parameters(owner: dict[str, Any]) -> dict[str, Any]:
    found = owner.get("parameters") or {}
    if type(found) is not dict:
        raise TomrtError("parameters must be a JSON object.")
    return found


Cells = NDArray[Any] | list[Any]


def from_list(tensor: dict[str, Any], data: object) -> Cells:
    """A JSON tensor's cells, in one dimension."""
    shape = tensor["shape"]
    if type(data) is list and list in set(map(type, data)):
        fits = len(shape) == 2 and all(type(row) is list and len(row) == shape[1] for row in data)
        if not fits or len(data) != shape[0]:
            raise TomrtError(
                f"input {tensor['name']!r} is nested unlike its shape, {shape}. Make them agree."
            )
        data = [cell for row in data for cell in row]
    return _counted(tensor, data if type(data) is list else None)


def from_bytes(tensor: dict[str, Any], data: bytes | memoryview | None) -> Cells:
    """A binary tensor's cells, in one dimension."""
    dtype, count = _TYPES[tensor["datatype"]], math.prod(tensor["shape"])
    if data is not None and dtype.hasobject:
        return _counted(tensor, _strings(memoryview(data), count))
    if data is None or len(data) != count * dtype.itemsize:
        return _counted(tensor, None)
    cells = np.frombuffer(data, dtype)
    return (
        (cells.astype(np.uint32) << 16).view(np.float32) if tensor["datatype"] == "BF16" else cells
    )


def _counted(tensor: dict[str, Any], cells: Cells | None) -> Cells:
    if cells is None or len(cells) != math.prod(tensor["shape"]):
        raise TomrtError(
            f"input {tensor['name']!r} does not hold the {math.prod(tensor['shape']):,} values "
            "that its shape says."
        )
    return cells


def from_json_texts(name: str, cells: Cells) -> Cells:
    """Decode cells that are each JSON, as MLServer's codec writes a column of mixed objects."""
    try:
        return [cell if cell is None else json.loads(cell) for cell in cells]
    except (ValueError, TypeError, RecursionError):
        raise TomrtError(f"input {name!r} says that its cells are JSON, and one is not.") from None


def as_dates(name: str, cells: Cells) -> Cells:
    """Numeric cells as dates, counted in days since 1970 as in the one-task export.

    Text is kept.
    """
    if isinstance(cells, list) and not set(map(type, cells)) <= {int, float, type(None)}:
        return cells
    with suppress(OverflowError):
        days = np.array(cells, dtype=np.float64)
        if not (abs(days) > _MOST_DAYS).any():
            return np.asarray(np.round(days * 86_400e6).astype("m8[us]").view("M8[us]"))
    raise TomrtError(f"input {name!r} holds dates. Send days since 1970, or text like 2024-12-31.")


def _strings(data: memoryview, most: int) -> list[str] | None:
    found: list[str] = []
    start = 0
    while start + _LENGTH.size <= len(data) and len(found) < most:
        end = start + _LENGTH.size + _LENGTH.unpack_from(data, start)[0]
        found.append(str(data[start + _LENGTH.size : end], "utf-8", "replace"))
        start = end
    return found if start == len(data) else None


def tensor_metadata(name: str, values: NDArray[Any]) -> dict[str, Any]:
    return {"name": name, "datatype": _NAMES[values.dtype], "shape": list(values.shape)}


def as_bytes(values: NDArray[Any]) -> bytes:
    if not values.dtype.hasobject:
        return values.tobytes()
    return b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, values))
