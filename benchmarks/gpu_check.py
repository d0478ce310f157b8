"""The GPU's tests, a sweep of tile settings, and its benchmark. `make gpu-check` runs this.

It has two rounds, so that a run that is cut short has saved what matters most: the tests, the
default width against PyTorch, and a forecaster. The other widths and precisions follow.

Compiling takes most of the time, so each job has a process, and all prepare at once, beside the
tests. Then they take turns to be timed. Whatever is late is killed, and what came before is saved.
A peer that crashes its job's process or hangs is left out, and the job starts again.
"""

import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.common import parser, save
from benchmarks.gpu_jobs import Job, cases, forecaster, sweep, tiles_of, winners
from tomrt.backends.gpu.driver import has_gpu
from tomrt.base.paths import atomic_write
from tomrt.bench import report
from tomrt.bench.cases import run_cases
from tomrt.kernels.gpu import config

TESTS = [
    ["tests/kernels/test_film_sum.py"],
    ["tests/backends/test_gpu.py", "-k", "ramps"],
    ["tests/backends/test_gpu.py", "-k", "not ramps"],
    ["tests/backends/test_backends.py", "-k", "awkward and triton"],
    ["tests/backends/test_backends.py", "-k", "not awkward"],
    ["tests/backends/test_auto.py"],
    # Those that train need LightGBM, and no GPU.
    ["tests/test_released_files.py", "-k", "triton"],
    ["tests/training/run/test_run.py", "-m", "gpu"],
]
# Variables, outputs, rows, width and precision. The default width's come first.
FIRST_CASES = [(30, 2, rows, 32, "float32") for rows in (1 << 20, 65_536, 1)]
LATER_CASES = [
    *((30, 2, 65_536, width, "float32") for width in (16, 128)),
    *((30, 2, 65_536, 32, "float16"), (256, 10, 65_536, 128, "float32")),
]
FIRST_SWEEP = "ramps", "float32", 32
SWEEPS = [*(("ramps", width) for width in (16, 32, 64, 128)), ("direct", 128)]
# The first round's share of the time.
FIRST_SHARE = 0.6
# By a key that only such records have.
_KINDS = {"tile": "tiles", "p50_ms": "forecasters"}
SOURCE_TUNED_FILE = Path(__file__).parents[1] / "kernels" / "gpu" / config.TUNED_FILE.name
# Of the time: no peer starts to compile after the first, and all are ready by the second.
COMPILING_SHARE, PREPARING_SHARE = 0.55, 0.7
# A peer that takes longer than this share of the time to prepare has hung.
PEER_SHARE = 0.3


def work(job: Job, pipe: Connection) -> None:
    records = job()
    for peer in iter(partial(next, records), None):
        pipe.send(peer)
    pipe.send(None)
    config.TUNED.update(pipe.recv())
    for record in records:
        pipe.send(record)


class Worker:
    def __init__(self, job: Job) -> None:
        self.name, self._is_stopped = f"{job.func.__name__}{job.args[:5]}", False
        self._start(job)

    def _start(self, job: Job) -> None:
        context = multiprocessing.get_context("spawn")
        self._job, (self._pipe, far_end) = job, context.Pipe()
        self._process = context.Process(target=work, args=(job, far_end))
        self._process.start()
        far_end.close()

    def is_ready_by(self, deadline: float, peer_seconds: float) -> bool:
        peer = None
        with suppress(EOFError):
            while self._pipe.poll(min(seconds_to(deadline), peer_seconds if peer else math.inf)):
                if (peer := self._pipe.recv()) is None:
                    return True
        self._process.kill()
        if not peer or self._is_stopped or not seconds_to(deadline):
            return False
        self._start(partial(self._job, without=(*self._job.keywords.get("without", ()), peer)))
        return self.is_ready_by(deadline, peer_seconds)

    def records(self, tuned: dict, deadline: float) -> Iterator[dict]:
        with suppress(EOFError, OSError):
            self._pipe.send(tuned)
            while self._pipe.poll(seconds_to(deadline)):
                yield self._pipe.recv()
        self._process.join(seconds_to(deadline))

    def stop(self) -> bool:
        """Whether it had finished its job."""
        self._is_stopped = True
        self._process.kill()
        self._process.join()
        return self._process.exitcode == 0


class Tests:
    def __init__(self, arguments: Sequence[str]) -> None:
        self.name, self._log = " ".join(arguments), tempfile.TemporaryFile("w+")  # noqa: SIM115
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
        self._process = subprocess.Popen(
            [*command, *arguments], stdout=self._log, stderr=subprocess.STDOUT
        )

    def outcome(self, deadline: float) -> dict:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds_to(deadline))
        late = self._process.poll() is None
        self._process.kill()
        with self._log as log:
            log.seek(0)
            output = log.read().strip() + "\nout of time" * late
        print(f"{self.name}\n{output}\n", flush=True)
        return {"passed": self._process.wait() == 0, "summary": output.splitlines()[-1]}


def seconds_to(deadline: float) -> float:
    return max(0, deadline - time.monotonic())


def check(
    tests: Sequence[Sequence[str]],
    jobs: Sequence[Job],
    seconds: float,
    path: Path,
    earlier: dict | None = None,
) -> dict:
    """One round. Its sweeps must be its first jobs, so that the rest are timed on their winners."""
    end = time.monotonic() + seconds
    prepared = end - (1 - PREPARING_SHARE) * seconds
    running, workers = [Tests(arguments) for arguments in tests], [Worker(job) for job in jobs]
    empty = {"tests": {}, "tiles": [], "tuned": {}, "forecasters": [], "unfinished": []}
    results = earlier or run_cases([], [], places=["GPU"]) | empty
    watchers = ThreadPoolExecutor(len(workers))
    ready = [watchers.submit(each.is_ready_by, prepared, PEER_SHARE * seconds) for each in workers]
    try:
        for part in running:
            results["tests"][part.name] = part.outcome(prepared)
            save(path, results)
        for worker in [worker for worker, is_ in zip(workers, ready, strict=True) if is_.result()]:
            for record in worker.records(results["tuned"], end):
                kind = next((k for key, k in _KINDS.items() if key in record), "cases")
                results[kind].append(record)
                results["tuned"] = winners(results["tiles"])
                save(path, results)
    finally:
        results["unfinished"] += [worker.name for worker in workers if not worker.stop()]
        save(path, results)
    return results


def jobs_of(sweeps: Sequence[tuple], shapes: Sequence[tuple], seconds: float) -> list[Job]:
    until = time.monotonic() + COMPILING_SHARE * seconds
    swept = [partial(sweep, *own, 65_536, tiles_of(own[0], own[2])) for own in sweeps]
    return [*swept, *(partial(cases, *shape, until) for shape in shapes)]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seconds", type=float, default=420, help="when to stop, at the latest")
    args = options.parse_args()
    if not has_gpu():
        sys.exit("No NVIDIA GPU was found. `make test` runs the same kernels in the interpreter.")
    # The processes fill the cores between them.
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    end, path = time.monotonic() + args.seconds, args.results / "gpu.json"
    sweeps = [(kernel, p, width) for kernel, width in SWEEPS for p in config.PRECISIONS]
    sweeps.remove(FIRST_SWEEP)
    seconds = FIRST_SHARE * args.seconds
    jobs = [*jobs_of([FIRST_SWEEP], FIRST_CASES, seconds), partial(forecaster, 1_000_000)]
    results = check(TESTS, jobs, seconds, path)
    results = check(
        [], jobs_of(sweeps, LATER_CASES, seconds_to(end)), seconds_to(end), path, results
    )
    print(*results["forecasters"], sep="\n")
    print(report.results_as_text(results))
    for path in (args.results / SOURCE_TUNED_FILE.name, SOURCE_TUNED_FILE):
        with atomic_write(path) as file:
            file.write(json.dumps(config.TUNED | results["tuned"], indent=1).encode() + b"\n")
    failed = [name for name, outcome in results["tests"].items() if not outcome["passed"]]
    if problems := failed + results["unfinished"]:
        sys.exit(f"Failed or ran out of time: {'; '.join(problems)}")


if __name__ == "__main__":
    main()
