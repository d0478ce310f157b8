"""The Open Inference Protocol's tensors, as JSON or in its binary extension."""

import math
import struct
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
_LENGTH = struct.Struct("<I")


def shape_of(tensor: Any) -> tuple[int, int]:
    """Rows and columns, after checking all but the tensor's data."""
    if type(tensor) is not dict or type(tensor.get("name")) is not str:
        raise TomrtError("each input needs a name, a shape, a datatype and data.")
    name, shape, datatype = tensor["name"], tensor.get("shape"), tensor.get("datatype")
    if type(datatype) is not str or datatype not in _TYPES:
        raise TomrtError(f"input {name!r} has no known datatype. Choose from {listed(_TYPES, 13)}.")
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


def read(tensor: dict[str, Any], binary: memoryview) -> tuple[NDArray[Any] | list[Any], memoryview]:
    """Its cells in one dimension, and the binary data that is left."""
    name, dtype, count = tensor["name"], _TYPES[tensor["datatype"]], math.prod(tensor["shape"])
    size = parameters(tensor).get("binary_data_size")
    cells: NDArray[Any] | list[Any] | None = None
    if size is None and type(data := tensor.get("data")) is list:
        nested = data and all(type(row) is list and len(row) == len(data[0]) for row in data)
        cells = [cell for row in data for cell in row] if nested else data
    elif type(size) is int and 0 <= size <= len(binary):
        data, binary = binary[:size], binary[size:]
        if dtype.hasobject:
            cells = _strings(data, count)
        elif size == count * dtype.itemsize:
            cells = np.frombuffer(data, dtype)
    if cells is None or len(cells) != count:
        raise TomrtError(f"input {name!r} does not hold the {count:,} values that its shape says.")
    return cells, binary


def _strings(data: memoryview, most: int) -> list[str] | None:
    found: list[str] = []
    start = 0
    while start + _LENGTH.size <= len(data) and len(found) < most:
        end = start + _LENGTH.size + _LENGTH.unpack_from(data, start)[0]
        found.append(str(data[start + _LENGTH.size : end], "utf-8", "replace"))
        start = end
    return found if start == len(data) else None


def describe(name: str, values: NDArray[Any]) -> dict[str, Any]:
    return {"name": name, "datatype": _NAMES[values.dtype], "shape": list(values.shape)}


def as_bytes(values: NDArray[Any]) -> bytes:
    if not values.dtype.hasobject:
        return values.tobytes()
    return b"".join(_LENGTH.pack(len(text)) + text for text in map(str.encode, values))
