"""What `fit` and `add` share: the seed, the device, the clock, checkpoints and Ctrl-C."""

import os
import signal
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from tomrt.base.display import progress_bar
from tomrt.base.errors import TomrtError, listed
from tomrt.base.extras import require
from tomrt.modelfile.migrations.older_checkpoints import Resumption
from tomrt.modelfile.record import Record
from tomrt.training.loop.budget import Budget, RunStatus
from tomrt.training.loop.distributed import ProcessGroup, join
from tomrt.training.loop.optimise import Criterion, optimise
from tomrt.training.loop.optimiser import Optimiser, Projection
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.schedule import Cosine, Schedule
from tomrt.training.run.checkpoint import FORMAT_VERSION, Checkpoint
from tomrt.training.teachers.estimator import TeacherOptions

# The most work that a killed run loses. Saving more often would slow it.
CHECKPOINT_SECONDS = 5.0
_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG"
# On an H100, steps of this many multiply-adds took as long as on a CPU.
_LEAST_GPU_WORK = 1e9


@dataclass
class Run:
    """The state of one call of `fit` or `add`."""

    seed: int
    device: torch.device
    steps: int | None
    time_limit: float | None
    processes: ProcessGroup
    checkpoint: Checkpoint | None = None
    resumption: Resumption = field(default_factory=Resumption)
    teaching: TeacherOptions = field(default_factory=TeacherOptions)
    quantiles: tuple[float, ...] = ()
    horizon: int | None = None
    # The user's own embeddings, and whether they stay as they are.
    known: Mapping[str, np.ndarray] = field(default_factory=dict)
    keeps_known: bool = True
    # Of the model that is added to, and then the rows of the members that are fitted now.
    record: Record = field(default_factory=Record)
    member_rows: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    schedules: list[Schedule] = field(default_factory=list)
    devices: set[str] = field(default_factory=set)
    _asked_to_stop: bool = False

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.seed)
        self.started = self.processes.clock()
        deadline = None if self.time_limit is None else self.started + self.time_limit
        self.budget = Budget(RunStatus(self.processes.clock, self.interrupted), deadline)

    def device_for(self, multiply_adds: float) -> torch.device:
        """The device for steps of this size: the GPU only if they would keep it busy."""
        device = self.device if multiply_adds > _LEAST_GPU_WORK else torch.device("cpu")
        self.devices.add(str(device))
        return device

    def interrupted(self) -> bool:
        return bool(self.processes.all_max(self._asked_to_stop))

    def generator(self, *purpose: str) -> np.random.Generator:
        """A random generator for one purpose, whatever was drawn before, and the same in every
        process.
        """
        return np.random.default_rng([self.seed, zlib.crc32(repr(purpose).encode())])

    def saved_progress(self) -> float | None:
        """How far an earlier run took the next stage."""
        return self.checkpoint.progress(len(self.schedules)) if self.checkpoint else None

    def train(
        self,
        model: nn.Module,
        criterion: Callable[[], Criterion],
        recipe: Recipe,
        schedule: Callable[[], Schedule],
        budget: Budget,
        project: Projection | None = None,
    ) -> Schedule:
        """Train one stage, or restore it, and return its finished schedule.

        One that a checkpoint holds whole never calls `criterion`, and so needs no teachers.
        """
        stage, saved = len(self.schedules), self.saved_progress()
        writer = None if self.processes.rank else self.checkpoint
        objective, timed = None if saved == 1 else criterion(), schedule()
        next_save, must_restore = time.monotonic() + CHECKPOINT_SECONDS, saved is not None

        def before_step(optimiser: Optimiser) -> bool:
            nonlocal next_save, must_restore
            if self.checkpoint and must_restore:
                must_restore = False
                self.checkpoint.restore(stage, optimiser.tensors(), timed)
                if self.checkpoint.version < FORMAT_VERSION and isinstance(timed, Cosine):
                    timed.step = round(timed.progress * timed.planned)  # It had other steps.
            go_on = not self.interrupted()
            if writer and (time.monotonic() >= next_save or not go_on):
                writer.save(stage, optimiser.tensors(), timed)
                next_save = time.monotonic() + CHECKPOINT_SECONDS
            budget.report(timed.progress)
            self._reseed(1, timed.step)
            return go_on

        if saved is not None and not stage:
            self.notes.append("resumed from the checkpoint")
        if objective is None:
            assert self.checkpoint
            self.checkpoint.restore(stage, model.state_dict(), timed)
        else:
            optimise(model, objective, recipe, timed, project, before_step, self.processes)
            if writer and timed.progress >= 1:
                writer.save(stage, model.state_dict(), timed)
        budget.status.cut_short |= timed.cut_short
        self.schedules.append(timed)
        self._reseed(0, 0)
        return timed

    def remembered(self, compute: Callable[[], Sequence[float]], count: int) -> list[float]:
        """Compute some numbers, or restore them.

        A checkpoint keeps them, since they take teachers.
        """
        stage, values, done = len(self.schedules), {"values": torch.zeros(count)}, Cosine(1, None)
        if self.checkpoint and self.saved_progress() == 1:
            self.checkpoint.restore(stage, values, done)
        else:
            values["values"][:], done.progress = torch.tensor(compute()), 1.0
            if self.checkpoint and not (self.interrupted() or self.processes.rank):
                self.checkpoint.save(stage, values, done)
        self.schedules.append(done)
        return [self.processes.all_max(value) for value in values["values"].tolist()]

    def _reseed(self, *parts: int) -> None:
        """Give the step its own random numbers, so that a resumed run equals an unbroken one."""
        key = [self.seed, len(self.schedules), self.processes.rank, *parts]
        self.rng.bit_generator.state = np.random.PCG64(key).state
        seed = int(self.rng.integers(2**62))
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed_all(seed)

    @contextmanager
    def stopping_on_ctrl_c(self) -> Iterator[None]:
        """Within it, the first Ctrl-C ends training at the next step.

        A second one is not caught.
        """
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
def start_run(
    seed: int,
    steps: int | None,
    time_limit: float | None,
    device: str | None,
    progress: bool,
    alone: bool = True,
) -> Iterator[Run]:
    """A run with PyTorch seeded.

    The caller gets its own random state and settings back afterwards.
    """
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
    run = Run(int(seed), place, steps and int(steps), time_limit, processes)
    on_gpu = place.type == "cuda"
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=[place] if on_gpu else []))
        stack.enter_context(torch.enable_grad())
        # Most of the work is too small for threads, which then only stall other processes'.
        stack.enter_context(run.budget.threads(0))
        require("scipy.optimize", "train")  # So that its BLAS is there to limit.
        stack.enter_context(require("threadpoolctl", "train").threadpool_limits(1, "blas"))
        shown = progress and not processes.rank
        run.budget.status.show = stack.enter_context(progress_bar("training", shown))
        if on_gpu:
            stack.enter_context(_deterministic())
        torch.manual_seed(seed)
        yield run
        run.budget.status.show(1, "done")


@contextmanager
def _deterministic() -> Iterator[None]:
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    was_set = _WORKSPACE in os.environ
    os.environ.setdefault(_WORKSPACE, ":4096:8")
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
        if not was_set:
            del os.environ[_WORKSPACE]


def _device(name: str | None) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    offered = ["cpu", "cuda", *gpus] if torch.cuda.is_available() else ["cpu"]
    if name is not None and str(name) not in offered:
        raise TomrtError(f"PyTorch has no device {name!r} here. Choose from {listed(offered)}.")
    return torch.device(name or offered[:2][-1])
