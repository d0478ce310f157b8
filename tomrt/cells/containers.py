"""Tell other libraries' objects apart without importing any of them."""

from functools import cache
from typing import Any

_DLPACK_CUDA = 2


def library_of(value: object) -> str:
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
