"""`fit`: from users' tables to a trained model."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from tomrt.display import progress_bar
from tomrt.errors import TomrtError, about, listed
from tomrt.limits import MAX_TASKS
from tomrt.modelfile import Contents
from tomrt.network import Architecture
from tomrt.training import recipe, reference
from tomrt.training.dataset import Dataset, prepare
from tomrt.training.loop import optimise
from tomrt.training.schedule import Schedule
from tomrt.training.summary import Summary, validation_scores
from tomrt.training.table import Table
from tomrt.training.tom import TOM
from tomrt.training.trained import TrainedModel


def fit(
    tables: Iterable[Table],
    seed: int = 0,
    *,
    time_limit: float | None = None,
    steps: int | None = None,
    width: int = Architecture.width,
    depth: int = Architecture.depth,
    embedding_size: int = Architecture.embedding_size,
    device: str | None = None,
    progress: bool = True,
) -> TrainedModel:
    """Train one model on all the tables.

    The number of steps follows from the tables' sizes unless `steps` gives it. A run repeats
    exactly for a seed on one machine, unless `time_limit`, in seconds, cuts it short. `device` is
    "cpu" or "cuda", and None takes a GPU if there is one. Progress goes to standard error.
    """
    started = time.monotonic()
    architecture = Architecture(width, depth, embedding_size)
    _check_settings(seed, time_limit, steps)
    chosen = _device(device)
    rng = np.random.default_rng(seed)
    datasets = _prepare_all([tables] if isinstance(tables, Table) else list(tables), rng)

    with _repeatable(seed, chosen), progress_bar("training", progress) as report:
        model = TOM(architecture, datasets[-1].schema.outputs.stop).to(chosen)
        schedule = Schedule(
            steps or recipe.planned_steps([len(dataset.train) for dataset in datasets]),
            None if time_limit is None else started + time_limit,
        )
        optimise(model, datasets, schedule, rng, report)
        scores = validation_scores(model, datasets)
    notes = tuple(f"{d.schema.name}: {note}" for d in datasets for note in d.notes)
    seconds = time.monotonic() - started
    return TrainedModel(
        Contents((reference.to_network(model),), tuple(dataset.schema for dataset in datasets)),
        Summary(scores, notes, schedule.step, seconds, str(chosen), schedule.cut_short),
    )


def _check_settings(seed: int, time_limit: float | None, steps: int | None) -> None:
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise TomrtError(f"the seed must be a whole number from 0 to 2**63 - 1, not {seed!r}.")
    if time_limit is not None and not time_limit > 0:
        raise TomrtError(f"the time limit must be above 0 seconds, not {time_limit!r}.")
    if steps is not None and not steps >= 1:
        raise TomrtError(f"steps must be at least 1, not {steps!r}.")


def _device(name: str | None) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    offered = ["cpu", "cuda", *gpus] if torch.cuda.is_available() else ["cpu"]
    if name is not None and str(name) not in offered:
        raise TomrtError(f"PyTorch has no device {name!r} here. Choose from {listed(offered)}.")
    return torch.device(name or offered[:2][-1])


def _prepare_all(tables: list[Table], rng: np.random.Generator) -> list[Dataset]:
    if not 1 <= len(tables) <= MAX_TASKS or not all(isinstance(t, Table) for t in tables):
        raise TomrtError(f"fit takes from 1 to {MAX_TASKS:,} of Table(name, frame, target).")
    if not all(isinstance(table.name, str) and table.name for table in tables):
        raise TomrtError("a table has no name. Give each a name, as text.")
    if doubled := [name for name, n in Counter(table.name for table in tables).items() if n > 1]:
        raise TomrtError(
            f"more than one task is named {listed(doubled)}. Name each, as in NAME=FILE:TARGET."
        )
    datasets: list[Dataset] = []
    for table in tables:
        with about(table.name):
            datasets.append(
                prepare(table, datasets[-1].schema.outputs.stop if datasets else 0, rng)
            )
    return datasets


@contextmanager
def _repeatable(seed: int, device: torch.device) -> Iterator[None]:
    """Seed PyTorch, and give the caller's own random state and settings back afterwards."""
    on_gpu = device.type == "cuda"
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    with torch.random.fork_rng(devices=[device] if on_gpu else []), torch.enable_grad():
        torch.manual_seed(seed)
        if not on_gpu:
            yield
            return
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            torch.use_deterministic_algorithms(was_deterministic)
