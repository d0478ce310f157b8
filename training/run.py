"""What `fit` and `add` share: the seed, the device, the clock and the summary."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from tomrt.display import progress_bar
from tomrt.errors import TomrtError, listed
from tomrt.modelfile import Contents
from tomrt.training.dataset import Dataset
from tomrt.training.loop import Goal, optimise
from tomrt.training.recipe import Recipe
from tomrt.training.schedule import Cosine, Schedule
from tomrt.training.summary import Summary, validation_scores
from tomrt.training.trained import TrainedModel


@dataclass
class Run:
    rng: np.random.Generator
    device: torch.device
    steps: int | None
    time_limit: float | None
    progress: bool
    started: float = field(default_factory=time.monotonic)
    notes: list[str] = field(default_factory=list)
    schedules: list[Schedule] = field(default_factory=list)

    def deadline(self, share: float = 1.0) -> float | None:
        """When a phase that gets this share of the remaining time must end."""
        if self.time_limit is None:
            return None
        now = time.monotonic()
        return now + share * (self.started + self.time_limit - now)

    def cosine(self, planned: int, share: float = 1.0) -> Schedule:
        return Cosine(self.steps or planned, self.deadline(share))

    def train(
        self,
        title: str,
        model: nn.Module,
        goal: Goal,
        recipe: Recipe,
        schedule: Schedule,
        fixed: Tensor | None = None,
    ) -> None:
        """A phase with no title shows no progress."""
        self.schedules.append(schedule)
        with progress_bar(title, self.progress and bool(title)) as report:
            optimise(model, goal, recipe, schedule, report, fixed)

    def finish(self, contents: Contents, datasets: Sequence[Dataset]) -> TrainedModel:
        summary = Summary(
            validation_scores(contents, datasets),
            (*(f"{d.schema.name}: {note}" for d in datasets for note in d.notes), *self.notes),
            sum(schedule.step for schedule in self.schedules),
            time.monotonic() - self.started,
            str(self.device),
            any(schedule.cut_short for schedule in self.schedules),
        )
        return TrainedModel(contents, summary)


@contextmanager
def start(
    seed: int, steps: int | None, time_limit: float | None, device: str | None, progress: bool
) -> Iterator[Run]:
    """Seeds PyTorch, and gives the caller's own random state and settings back afterwards."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise TomrtError(f"the seed must be a whole number from 0 to 2**63 - 1, not {seed!r}.")
    if time_limit is not None and not time_limit > 0:
        raise TomrtError(f"the time limit must be above 0 seconds, not {time_limit!r}.")
    if steps is not None and not steps >= 1:
        raise TomrtError(f"steps must be at least 1, not {steps!r}.")
    run = Run(np.random.default_rng(seed), _device(device), steps, time_limit, progress)
    on_gpu = run.device.type == "cuda"
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    with torch.random.fork_rng(devices=[run.device] if on_gpu else []), torch.enable_grad():
        torch.manual_seed(seed)
        if not on_gpu:
            yield run
            return
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield run
        finally:
            torch.use_deterministic_algorithms(was_deterministic)


def _device(name: str | None) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    offered = ["cpu", "cuda", *gpus] if torch.cuda.is_available() else ["cpu"]
    if name is not None and str(name) not in offered:
        raise TomrtError(f"PyTorch has no device {name!r} here. Choose from {listed(offered)}.")
    return torch.device(name or offered[:2][-1])
