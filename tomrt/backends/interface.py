"""What every backend provides. Backends see folded arrays, and no files, tables or labels."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_THREADS
from tomrt.kernels.folded import Floats, Folded
from tomrt.kernels.walks import Walk


@dataclass(frozen=True, slots=True)
class Runner:
    """One task, compiled by a backend."""

    # [rows, columns] of float32 or float64 to [rows, outputs] of probabilities and numbers.
    # An infinite cell raises FloatingPointError, and such a prediction OverflowError.
    predictions: Callable[[Floats], NDArray[np.float64]]
    nbytes: int
    # The same from a device's memory to its memory.
    on_device: Callable[[Any], Any] | None = None
    # Is told the rows of a whole call, and gives the fewest cells that it wants in each chunk.
    expect: Callable[[int], int] = lambda rows: 0
    # `kernels.walks.walk` on `predictions`, if the backend has a faster way.
    walk: Walk | None = None


@dataclass
class Backend:
    """A way to run tasks, whose `compile` makes a `Runner` of each."""

    # `auto` changes its name when it opens the GPU.
    name: str
    detail: str
    compile: Callable[[Folded], Runner]


@dataclass(frozen=True)
class Options:
    """The threads and the precision that a backend is asked to use."""

    threads: int
    precision: str = "float32"

    @classmethod
    def checked(cls, threads: int | None = None, precision: str = "float32") -> "Options":
        if threads is None:
            allowed = getattr(os, "sched_getaffinity", None)
            threads = min(len(allowed(0)) if allowed else os.cpu_count() or 1, MAX_THREADS)
        if not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
            raise TomrtError(f"threads must be from 1 to {MAX_THREADS}, not {threads!r}.")
        return cls(int(threads), precision)

    def require_precision(self, *offered: str) -> None:
        if self.precision not in offered:
            raise TomrtError(f"it has no precision {self.precision!r}. Use {' or '.join(offered)}.")


def refuse_infinity(cells: Floats) -> None:
    if np.isinf(cells).any():
        raise FloatingPointError("a cell is infinite")


def refuse_overflow(predictions: NDArray[np.float64]) -> NDArray[np.float64]:
    if not np.isfinite(predictions).all():
        raise OverflowError("a prediction is not finite")
    return predictions
