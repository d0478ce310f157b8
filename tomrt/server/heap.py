"""Give an old model's memory back after a swap."""

import ctypes
import gc
from contextlib import suppress


def release() -> None:
    gc.collect()  # A model and its tasks refer to each other.
    # glibc keeps what is freed between blocks that live on, which grows with each swap.
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
