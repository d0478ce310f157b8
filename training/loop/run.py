"""What `fit` and `add` share: the seed, the device, the clock, checkpoints and Ctrl-C."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from tomrt.base.display import progress_bar
from tomrt.base.errors import TomrtError, listed
from tomrt.training.loop.checkpoint import Checkpoint
from tomrt.training.loop.distributed import ProcessGroup, join
from tomrt.training.loop.optimise import Criterion, optimise
from tomrt.training.loop.optimiser import Optimiser
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.schedule import Cosine, Schedule
from tomrt.training.summary import FamilyScore, TargetScore
from tomrt.training.teachers.estimator import Teaching

CHECKPOINT_SECONDS = 5.0


@dataclass
class Run:
    seed: int
    device: torch.device
    steps: int | None
    time_limit: float | None
    progress: bool
    processes: ProcessGroup
    checkpoint: Checkpoint | None = None
    notes: list[str] = field(default_factory=list)
    schedules: list[Schedule] = field(default_factory=list)
    # Each task's scores, if they were taken before its validation rows were trained on.
    scores: dict[str, Sequence[TargetScore]] = field(default_factory=dict)
    families: list[FamilyScore] = field(default_factory=list)
    teaching: Teaching = field(default_factory=Teaching)
    # The user's teacher's scores, by task or family and target.
    teacher_scores: dict[tuple[str, str], TargetScore] = field(default_factory=dict)
    quantiles: tuple[float, ...] = ()
    # For each task with spreads, its scaled answers for the validation rows, taken with its scores.
    validated: dict[str, np.ndarray] = field(default_factory=dict)
    cut_short: bool = False
    _asked_to_stop: bool = False

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.seed)
        self.started = self.processes.clock()

    def deadline(self, share: float = 1.0) -> float | None:
        """When a stage that gets this share of the remaining time must end."""
        if self.time_limit is None:
            return None
        now = self.processes.clock()
        return now + share * (self.started + self.time_limit - now)

    def cosine(self, planned: int, share: float = 1.0) -> Schedule:
        return Cosine(self.steps or planned, self.deadline(share), self.processes.clock)

    def interrupted(self) -> bool:
        return bool(self.processes.all_max(self._asked_to_stop))

    def random_key(self, *parts: int, shared: bool = False) -> list[int]:
        """A seed for one use in the next stage, whatever was drawn or skipped before it.

        Each process has its own, unless it is `shared`.
        """
        return [self.seed, len(self.schedules), 0 if shared else self.processes.rank, *parts]

    def saved_progress(self) -> float | None:
        """How far an earlier run took the next stage."""
        return self.checkpoint.progress(len(self.schedules)) if self.checkpoint else None

    def train(
        self,
        title: str,
        model: nn.Module,
        criterion: Criterion,
        recipe: Recipe,
        schedule: Schedule,
        frozen: Tensor | None = None,
    ) -> None:
        """One stage. With no title, it shows no progress."""
        stage, saved = len(self.schedules), self.saved_progress()
        writer = None if self.processes.rank else self.checkpoint
        next_save = time.monotonic() + CHECKPOINT_SECONDS

        def before_step(optimiser: Optimiser, loss: float) -> bool:
            nonlocal next_save
            if self.checkpoint and saved is not None and math.isnan(loss):
                self.checkpoint.restore(stage, optimiser.tensors(), schedule)
            go_on = not self.interrupted()
            if writer and (time.monotonic() >= next_save or not go_on):
                writer.save(stage, optimiser.tensors(), schedule)
                next_save = time.monotonic() + CHECKPOINT_SECONDS
            report(schedule.progress, f"step {schedule.step:,}, loss {loss:.3f}")
            self._reseed(1, schedule.step)
            return go_on

        if self.checkpoint and saved is not None and not stage:
            self.notes.append("resumed from the checkpoint")
        if self.checkpoint and saved == 1:
            self.checkpoint.restore(stage, model.state_dict(), schedule)
        else:
            with progress_bar(title, self.progress and bool(title)) as report:
                optimise(
                    model, criterion, recipe, schedule, frozen, before_step, self.processes.all_max
                )
            if writer and schedule.progress >= 1:
                writer.save(stage, model.state_dict(), schedule)
        self.schedules.append(schedule)
        self._reseed(0, 0)

    def _reseed(self, *parts: int) -> None:
        """Each step has its own random numbers, so a resumed run equals an unbroken one."""
        self.rng.bit_generator.state = np.random.PCG64(self.random_key(*parts)).state
        seed = int(self.rng.integers(2**62))
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed_all(seed)

    @contextmanager
    def stopping_on_ctrl_c(self) -> Iterator[None]:
        """The first Ctrl-C ends training at the next step. A second one is not caught."""
        ours = threading.current_thread() is threading.main_thread()
        if not ours or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return

        def ask_to_stop(*_: object) -> None:
            self._asked_to_stop = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, ask_to_stop)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def start(
    seed: int,
    steps: int | None,
    time_limit: float | None,
    device: str | None,
    progress: bool,
    alone: bool = True,
) -> Iterator[Run]:
    """Seeds PyTorch, and gives the caller's own random state and settings back afterwards."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise TomrtError(f"the seed must be a whole number from 0 to 2**63 - 1, not {seed!r}.")
    if time_limit is not None and not time_limit > 0:
        raise TomrtError(f"the time limit must be above 0 seconds, not {time_limit!r}.")
    if steps is not None and not steps >= 1:
        raise TomrtError(f"steps must be at least 1, not {steps!r}.")
    # glibc hands large blocks back to the system, so that every step would fault them in again.
    # Freeing one just under its limit makes it keep them.
    np.empty(31 << 20, dtype=np.uint8)
    processes, place = (ProcessGroup(), _device(device)) if alone else join(_device(device))
    run = Run(
        int(seed),
        place,
        steps and int(steps),
        time_limit,
        progress and not processes.rank,
        processes,
    )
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
