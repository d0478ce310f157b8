"""Ask the driver about the GPU, without the seconds that importing PyTorch takes."""

import ctypes
import os
import sys
from functools import cache

from tomrt.base.system import CUDA_DRIVER

_withheld = False
# The process that initialised the driver.
_started_in: int | None = None


@cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(CUDA_DRIVER)
    except OSError:
        return None


def has_driver() -> bool:
    """Whether NVIDIA's driver is installed. It calls nothing in it, so it is safe before a fork."""
    return _driver() is not None


@cache
def has_gpu() -> bool:
    """Whether there is a GPU.

    It initialises the driver, after which no forked child can use CUDA.
    """
    driver, count = _driver(), ctypes.c_int(0)
    if driver:
        note_start()
    return bool(
        driver
        and driver.cuInit(0) == 0
        and driver.cuDeviceGetCount(ctypes.byref(count)) == 0
        and count.value
    )


def note_start() -> None:
    """Note that this process is about to start CUDA."""
    global _started_in
    _started_in = _started_in or os.getpid()


def is_forked() -> bool:
    """Whether a parent process had started CUDA. Its child can neither use that nor start anew."""
    is_bad_fork = getattr(getattr(sys.modules.get("torch"), "cuda", None), "_is_in_bad_fork", bool)
    return _started_in not in (None, os.getpid()) or is_bad_fork()


def withhold() -> None:
    """Leave the GPU to another process from now on, so that this one's backends run on the CPU."""
    global _withheld
    _withheld = True


def is_withheld() -> bool:
    return _withheld
