"""One case: check that every contender gives the right prediction, then time them in turns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, first_line
from tomrt.bench import timing
from tomrt.bench.timing import Call, Clock
from tomrt.bench.workloads import Workload
from tomrt.compiler.probes import TOLERANCES, difference, probe_cells
from tomrt.kernels import reference
from tomrt.kernels.folded import Floats, Folded

_CHECKED_ROWS = 16
_POOL_CELLS = 1 << 16
# Past this many operations in a call, a CPU contender that works in chunks runs a leading part.
_MOST_FLOPS = 1.5e10


@dataclass(frozen=True)
class Prepared:
    """A contender, prepared for one batch size."""

    call: Call
    convert: Callable[[Floats], Any]
    # The predictions for converted rows, as the arena's `expected` gives them.
    predictions: Callable[[Any], NDArray[Any]]


@dataclass(frozen=True)
class Contender:
    """One of tomrt's backends, or a peer, before it is prepared."""

    name: str
    is_peer: bool
    flops_per_row: int
    prepare: Callable[[int], Prepared]
    may_run_part: bool = False
    # It runs the true encoder on every cell, even if the task has fixed knots.
    as_published: bool = False


@dataclass(frozen=True)
class Arena:
    """A device, a precision and a way of timing. Only contenders in one arena are compared."""

    name: str
    precision: str
    peak_flops: float
    clock: Clock = timing.wall_clock
    peak_bytes: Callable[[Callable[[], Any]], int | None] = timing.peak_host_bytes
    # Whether the contenders stop at the sum over variables.
    sums_only: bool = False


def run_case(
    workload: Workload, rows: int, arena: Arena, contenders: Sequence[Contender], seconds: float
) -> dict[str, Any]:
    """Check and time the contenders on so many rows. Returns the case as `--json` shows it."""
    columns = len(workload.schema.columns)
    batches = max(1, min(256, _POOL_CELLS // (rows * columns)))
    pool = np.split(probe_cells(workload.folded, rows * batches, missing=0), batches)
    calls, entries, skipped = {}, {}, {}
    for contender in contenders:
        timed = rows
        while (
            contender.may_run_part
            and timed > 1_024
            and timed * contender.flops_per_row > _MOST_FLOPS
        ):
            timed //= 2
        try:
            entry = contender.prepare(timed)
            inputs = [entry.convert(cells[:timed]) for cells in pool]
            memory = arena.peak_bytes(lambda: entry.call(inputs[0]))  # noqa: B023
            task = workload.expected_of(contender.as_published)
            error = _error(task, arena, entry.predictions(inputs[0]), pool[0][:timed])
        except Exception as failure:  # A peer's compiler may be missing, or a GPU out of memory.
            if not contender.is_peer and not isinstance(failure, TomrtError):
                raise
            skipped[contender.name] = first_line(failure)
            continue
        if error > TOLERANCES[arena.precision]:
            if not contender.is_peer:
                raise TomrtError(f"{contender.name} is wrong by {error:.2g}. Do not use it here.")
            skipped[contender.name] = f"its predictions differ by {error:.2g}"
            continue
        calls[contender.name] = (entry.call, inputs)
        entries[contender.name] = (contender, timed, memory, error)

    results: list[dict[str, Any]] = []
    for name, times in timing.interleave(calls, seconds, arena.clock).items():
        contender, timed, memory, error = entries[name]
        p50, p99 = np.percentile(times, [50, 99]) * rows / timed
        results.append(
            {
                "name": name,
                "peer": contender.is_peer,
                "as_published": contender.as_published,
                "p50_us": _rounded(1e6 * p50),
                "p99_us": _rounded(1e6 * p99),
                "rows_per_second": _rounded(rows / p50),
                "peak_memory_bytes": memory,
                "share_of_peak": _rounded(contender.flops_per_row * rows / p50 / arena.peak_flops),
                "error": _rounded(error),
                "calls": len(times),
                "rows_timed": timed,
            }
        )
    peers = [result for result in results if result["peer"]]
    kinds = {"vs_best_peer": peers, "vs_published": [p for p in peers if p["as_published"]]}
    for key, kind in kinds.items():
        best = min((peer["p50_us"] for peer in kind), default=None)
        for result in results:
            result[key] = best and _rounded(best / result["p50_us"])
    where = {"rows": rows, "arena": arena.name, "precision": arena.precision}
    return {**workload.describe(), **where, "results": results, "skipped": skipped}


def _error(task: Folded, arena: Arena, found: NDArray[Any], cells: Floats) -> float:
    picked = np.unique(np.linspace(0, len(cells) - 1, _CHECKED_ROWS).astype(np.intp))
    if not arena.sums_only:
        return difference(task, found[picked], reference.predictions(task, cells[picked]))
    expected = reference.film_sum(task, cells[picked])
    return float(
        np.nan_to_num(np.abs(found[picked] - expected).max() / np.abs(expected).max(), nan=np.inf)
    )


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
