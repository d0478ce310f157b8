"""Time several calls in turns, and measure the memory of one."""

import gc
import itertools
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tomrt.base.system import HAS_PROC, trim_heap

Call = Callable[[Any], Any]
Clock = Callable[[Call, Any], float]

ROUNDS = 7


def wall_clock(call: Call, rows: Any) -> float:
    started = time.perf_counter()
    call(rows)
    return time.perf_counter() - started


def interleave(
    calls: Mapping[str, tuple[Call, Sequence[Any]]], seconds: float, clock: Clock = wall_clock
) -> dict[str, list[float]]:
    """Every call's times. The calls take turns, so that a noisy moment falls on all alike.

    Each has about `seconds`, and goes round its inputs so that it cannot keep one in the cache.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    inputs: dict[str, Iterator[Any]] = {name: itertools.cycle(c[1]) for name, c in calls.items()}
    gc.collect()
    gc.disable()
    try:
        for _ in range(ROUNDS):
            for name, (call, _) in calls.items():
                end = time.perf_counter() + seconds / ROUNDS
                turn = [clock(call, next(inputs[name]))]
                while time.perf_counter() < end:
                    turn.append(clock(call, next(inputs[name])))
                # The first call of a turn refills the caches that the last contender emptied.
                times[name] += turn[1:] or turn
    finally:
        gc.enable()
    return times


def peak_host_bytes(work: Callable[[], Any]) -> int | None:
    """How far resident memory rises during the work. None where the system cannot tell."""

    def kilobytes(field: str) -> int:
        found = re.search(rf"{field}:\s*([0-9]+)", Path("/proc/self/status").read_text())
        return int(found[1]) if found else 0

    trim_heap()
    was_reset = False
    if HAS_PROC:
        with suppress(OSError):  # A container may forbid it.
            was_reset = bool(Path("/proc/self/clear_refs").write_text("5"))  # The high-water mark.
    if not was_reset:
        work()
        return None
    before = kilobytes("VmRSS")
    work()
    return 1_024 * max(0, kilobytes("VmHWM") - before)
