"""Tell other libraries' objects apart without importing any of them."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from tomrt.cells.values import loose_name

_DLPACK_CUDA = 2


def library_of(value: object) -> str:
    """ "pandas", "polars" or "torch" if a value is one of that library's, and else ""."""
    kind: type = type(value)
    return _library(kind)


@cache
def _library(kind: type) -> str:
    found = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((name for name in found if name in ("pandas", "polars", "torch")), "")


def is_column(value: object) -> bool:
    sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) != 0
    return sized and not isinstance(value, str | bytes)


def is_on_gpu(value: Any) -> bool:
    if getattr(type(value), "is_cuda", None) is not None:  # PyTorch's own is far quicker.
        return bool(value.is_cuda)
    return hasattr(type(value), "__dlpack_device__") and (
        value.__dlpack_device__()[0] == _DLPACK_CUDA
    )


def on_host(tensor: Any) -> Any:
    """A PyTorch tensor as a NumPy array, which has no bfloat16 or 8-bit floats."""
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    tensor = tensor.to_dense() if tensor.is_sparse else tensor
    return (tensor.float() if narrow else tensor).numpy(force=True)


def index_names(frame: Any) -> list[str]:
    """The names of a pandas frame's index levels that mean something. Unnamed dates give ""."""
    if library_of(frame) != "pandas" or getattr(frame, "ndim", 0) != 2:
        return []
    if (index := frame.index).nlevels == 1 and index.name is None:
        return [""] * (type(index).__name__ in ("DatetimeIndex", "PeriodIndex"))
    return [str(name) for name in index.names if name is not None]


def with_index(frame: Any, wanted: Sequence[str], dates: Sequence[str] = ()) -> Any:
    """The frame with any `wanted` column that only its index has.

    An unnamed index of dates stands for the one of the `dates` that the frame lacks.
    """
    if not (levels := index_names(frame)):
        return frame
    present = set(map(loose_name, frame.columns))
    if levels == [""]:
        absent = [name for name in dates if loose_name(name) not in present]
        return frame.rename_axis(absent[0]).reset_index() if len(absent) == 1 else frame
    lacking = set(map(loose_name, wanted)) - present
    taken = [name for name in frame.index.names if name is not None and loose_name(name) in lacking]
    return frame.reset_index(taken) if taken else frame
