"""Ask the driver about the GPU, without the seconds that importing PyTorch takes."""

import ctypes
from functools import cache

_withheld = False


@cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def has_driver() -> bool:
    """It calls nothing in the driver, so it is safe before a fork."""
    return _driver() is not None


@cache
def has_gpu() -> bool:
    """It initialises the driver, after which no forked child can use CUDA."""
    driver, count = _driver(), ctypes.c_int(0)
    return bool(
        driver
        and driver.cuInit(0) == 0
        and driver.cuDeviceGetCount(ctypes.byref(count)) == 0
        and count.value
    )


def withhold() -> None:
    """From now on this process leaves the GPU to another, and its backends run on the CPU."""
    global _withheld
    _withheld = True


def is_withheld() -> bool:
    return _withheld
