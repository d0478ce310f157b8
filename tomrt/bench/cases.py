"""Run the cases of `tomrt bench`, within a time budget if there is one."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from tomrt.backends import native, onnx_runtime
from tomrt.backends.gpu import backend as gpu_backend
from tomrt.backends.gpu.driver import has_gpu
from tomrt.backends.interface import Options
from tomrt.base.display import progress_bar
from tomrt.base.errors import TomrtError
from tomrt.base.extras import require
from tomrt.bench import ours
from tomrt.bench.contest import Arena, Contender, run_case
from tomrt.bench.machine import describe_machine
from tomrt.bench.workloads import DEFAULT_ROWS, FULL_ROWS, Workload, of_grid, of_model
from tomrt.kernels import _native
from tomrt.kernels.instruction_sets import instruction_set
from tomrt.modelfile.reader import read_model

# Compilations start within this share of the budget, spread over the tasks. No case starts after
# that one.
_COMPILE_UNTIL, _START_UNTIL = 0.7, 0.85
_DEFAULT_SECONDS = 110


def benchmark(model: Path | None, full: bool = False, threads: int = 1) -> dict[str, Any]:
    """The results of `tomrt bench`, for a model file's tasks or else for random networks."""
    tasks = of_grid(full) if model is None else of_model(read_model(model))
    rows, budget = (FULL_ROWS, math.inf) if full else (DEFAULT_ROWS, _DEFAULT_SECONDS)
    with progress_bar("timing") as progress:
        return run_cases(list(tasks), rows, threads, budget, report=progress)


def run_cases(
    workloads: Sequence[Workload],
    row_counts: Sequence[int],
    threads: int = 1,
    budget: float = math.inf,
    seconds: float = 0.35,
    places: Sequence[str] = ("CPU", "GPU"),
    report: Callable[[float, str], None] = lambda done, text: None,
) -> dict[str, Any]:
    """Time each workload at each number of rows. A contender gets `seconds` in each case."""
    started = time.monotonic()
    options = Options.checked(threads)
    notes: dict[str, None] = {}

    def may_compile(share: float) -> None:
        if time.monotonic() - started > share * _COMPILE_UNTIL * budget:
            raise TomrtError("no time was left to compile it; --full has no time limit")

    def unavailable(what: str, error: TomrtError) -> None:
        notes[f"{what} not timed: {error}"] = None

    machine = describe_machine()
    peak = threads * max(_native.fma_peak(instruction_set()) for _ in range(9))
    machine |= {"threads": threads, "peak_gflops": round(peak / 1e9, 1)}
    context: AbstractContextManager[Any] = nullcontext()
    try:
        torch = require("torch", "train")
        torch.set_num_threads(threads)
        context, has_peers = torch.no_grad(), True
    except TomrtError as error:
        unavailable("Peers were", error)
        has_peers = False
    if "GPU" in places:
        try:
            if gpu_backend.interpreting() and not has_gpu():
                raise TomrtError("Triton's interpreter says nothing about speed.")
            machine["gpu"] = gpu_backend.find_device()[1]
        except TomrtError as error:
            unavailable("The GPU backends were", error)

    def arenas(
        workload: Workload, may_compile: Callable[[], None]
    ) -> Iterator[tuple[Arena, list[Contender]]]:
        peers = []
        if has_peers:
            from tomrt.bench.peers import peers_of

            peers = peers_of(workload, threads)
        if "CPU" in places:
            field = [ours.contender(workload, "native", native.open_backend(options), True)]
            try:
                backend = onnx_runtime.open_backend(options, allow_gpu=False)
                field.append(ours.contender(workload, "onnxruntime", backend, True))
            except TomrtError as error:
                unavailable("The onnxruntime backend was", error)
            field += [contender for kind in peers for contender in kind.on_cpu(may_compile)]
            yield Arena("CPU", "float32", peak), field
        if "gpu" in machine:
            from tomrt.bench.gpu_contenders import arenas as gpu_arenas

            try:
                yield from gpu_arenas(workload, peers, may_compile)
            except ValueError as error:
                unavailable("The GPU backends were", TomrtError(error))

    def cases() -> Iterator[dict[str, Any]]:
        for index, workload in enumerate(workloads):
            for arena, contenders in arenas(
                workload, partial(may_compile, (index + 1) / len(workloads))
            ):
                for rows in row_counts:
                    if time.monotonic() - started > _START_UNTIL * budget:
                        left = len(workloads) - index
                        notes[
                            f"Time ran out with {left} tasks unfinished. --full times them all."
                        ] = None
                        return
                    yield run_case(workload, rows, arena, contenders, seconds)
            report((index + 1) / len(workloads), f"task {workload.schema.name}")

    with context:
        found = list(cases())
    return {"machine": machine, "cases": found, "notes": list(notes)}
