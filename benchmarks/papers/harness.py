"""What the reproductions share: tasks from arrays, runs in parallel, and the report."""

import argparse
import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from benchmarks import common
from tomrt.backends.interface import Options
from tomrt.base.display import text_table
from tomrt.schema.fields import Category, Number
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.training_rows import Rows


@dataclass(frozen=True)
class SplitTask:
    """A task with its training, validation and test rows."""

    data: Dataset
    test: Rows
    # The share of test rows that are in `test`. The rest have a class that training never saw.
    answerable: float = 1.0

    @property
    def schema(self) -> Schema:
        return self.data.schema


def make_tasks(splits: Sequence[Sequence[tuple]], classes: Sequence[int]) -> list[SplitTask]:
    """From each task's (x, y) for train, validation and test, with the values left unscaled."""
    tasks, first = [], 0
    for parts, count in zip(splits, classes, strict=True):
        train, validation, test = (
            Rows(x.astype("f4"), y.reshape(len(y), -1).astype("f4")) for x, y in parts
        )
        reach = 1.1 * float(np.abs(train.cells).max())
        columns = tuple(Number(f"x{i}", 0, 1, -reach, reach) for i in range(train.cells.shape[1]))
        numbers = tuple(Number(f"y{i}", 0, 1, -reach, reach) for i in range(train.targets.shape[1]))
        targets = (Category("y", tuple(range(count))),) if count else numbers
        schema = Schema(str(len(tasks)), columns, targets, first_variable=first)
        tasks.append(SplitTask(Dataset(schema, train.joined(validation), len(train)), test))
        first = schema.outputs.stop
    return tasks


def arguments(description: str | None, runs: int, data: str | None = None) -> argparse.Namespace:
    parser = common.parser(description, data)
    parser.add_argument("--runs", type=int, default=runs)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every method's steps")
    parser.add_argument("--workers", type=int, default=Options.checked().threads)
    return parser.parse_args()


def _on_one_thread(function: Callable, job: tuple) -> object:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    return function(*job)


def in_parallel(function: Callable, jobs: Sequence[tuple], workers: int) -> list:
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        return list(pool.map(_on_one_thread, [function] * len(jobs), jobs))


def compare(args: argparse.Namespace, run: Callable, steps: dict[str, int], *extra: object) -> dict:
    """Calls run(method, seed, steps, *extra), which gives a dict with a "score", for every pair."""
    started = time.monotonic()
    steps = {method: max(1, round(count * args.scale)) for method, count in steps.items()}
    jobs = [
        (method, seed, count, *extra)
        for method, count in steps.items()
        for seed in range(args.runs)
    ]
    found = in_parallel(run, jobs, args.workers)
    print(f"{len(jobs)} runs took {time.monotonic() - started:.0f} s on {args.workers} cores.")
    return {
        method: {"steps": count, "runs": found[i * args.runs : (i + 1) * args.runs]}
        for i, (method, count) in enumerate(steps.items())
    }


def mean_and_error(values: Sequence[float], digits: int) -> str:
    if len(values) == 1:
        return f"{values[0]:.{digits}f}"
    return (
        f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.{digits}f}"
    )


def report(
    args: argparse.Namespace, name: str, metric: str, results: dict, paper: dict, digits: int
) -> None:
    """Print ours beside the paper's, with the standard error over runs, and save the scores."""
    rows, kept = [], {}
    for method, result in results.items():
        scores = [run["score"] for run in result["runs"]]
        rows.append(
            [
                method,
                mean_and_error(scores, digits),
                paper.get(method, "-"),
                str(len(scores)),
                f"{result['steps']:,}",
            ]
        )
        kept[method] = {"steps": result["steps"], "scores": scores}
    print(text_table([name, metric, "paper", "runs", "steps"], rows))
    common.save(args.results / f"{name}.json", {"metric": metric, "methods": kept})
