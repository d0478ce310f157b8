"""Share a run's time limit, its progress bar and its threads among its parts."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, TypeVar

import torch

from tomrt.base.system import openmp_threads

Item = TypeVar("Item")
# A thread's least share of one operation, in multiply-adds. On less, threads only wait for each
# other.
_WORK_PER_THREAD = 5e8


@dataclass
class RunStatus:
    """What all the parts of a run have in common: the clock, Ctrl-C, the progress bar and the
    threads.
    """

    clock: Callable[[], float] = monotonic
    interrupted: Callable[[], bool] = lambda: False
    show: Callable[[float, str], None] = lambda done, text: None
    most_threads: int = field(default_factory=torch.get_num_threads)
    cut_short: bool = False


@dataclass
class Budget:
    """One part of a run: its deadline, and its stretch of the progress bar."""

    status: RunStatus = field(default_factory=RunStatus)
    deadline: float | None = None
    title: str = ""
    # What is left of its stretch of the bar.
    start: float = 0.0
    end: float = 1.0

    def take(self, share: float, title: str = "") -> "Budget":
        """A budget with this share of what is left, for work that starts now.

        Spared time goes on.
        """
        deadline, start = self.deadline, self.start
        if deadline is not None:
            deadline -= (1 - share) * max(deadline - self.status.clock(), 0)
        self.start += share * (self.end - start)
        title = ": ".join(filter(None, (self.title, title)))
        self.status.show(start, title)
        return Budget(self.status, deadline, title, start, self.start)

    def each(
        self, items: Sequence[Item], costs: Sequence[float] = ()
    ) -> Iterator[tuple[Item, "Budget"]]:
        """Each item with its own budget. With no `costs`, the shares are equal."""
        costs = costs or [1] * len(items)
        left = sum(costs)
        for item, cost in zip(items, costs, strict=True):
            yield item, self.take(min(1, cost / left))
            left -= cost

    def report(self, done: float) -> None:
        self.status.show(self.start + done * (self.end - self.start), self.title)

    def is_spent(self, done: float | None = None) -> bool:
        """Whether the work should stop as soon as it has a result. It reports the share `done`."""
        if done is not None:
            self.report(done)
        is_late = self.deadline is not None and self.status.clock() > self.deadline
        self.status.cut_short |= is_late
        return is_late or self.status.interrupted()

    def threads_for(self, multiply_adds: float) -> int:
        """How many threads one operation of this size can use."""
        return max(1, min(int(multiply_adds / _WORK_PER_THREAD), self.status.most_threads))

    def in_parallel(self, function: Callable[..., Item], *arguments: Sequence[Any]) -> list[Item]:
        """`map` on threads, for work that releases the GIL.

        Idle threads sleep, as OpenMP's do not.
        """
        if (count := min(len(arguments[0]), self.status.most_threads)) <= 1:
            return list(map(function, *arguments))
        with ThreadPoolExecutor(count, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            return list(pool.map(function, *arguments))

    @contextmanager
    def threads(self, multiply_adds: float) -> Iterator[int]:
        """Within it, PyTorch uses as many threads as an operation of this size can."""
        before, count = torch.get_num_threads(), self.threads_for(multiply_adds)
        torch.set_num_threads(openmp_threads(count))
        try:
            yield count
        finally:
            torch.set_num_threads(before)
