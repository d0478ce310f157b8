"""How far a run has come, and when it must stop."""

import math
import statistics
import time
from typing import Protocol

_VALIDATIONS = 12


class Schedule(Protocol):
    step: int
    progress: float  # The run ends at 1.
    cut_short: bool

    def rate(self) -> float:
        """The share of the learning rate for the next step."""

    def advance(self) -> bool:
        """Count a step, and say whether to validate now."""

    def is_best(self, error: float) -> bool:
        """Take a validation error, and say whether to keep these weights."""


class Cosine:
    """A short warm-up, then cosine decay. It gives up steps only if they would not fit the time.

    A run that fits never depends on the clock, so it repeats exactly. One that does not fit still
    decays its learning rate to the end, which scores better than stopping halfway.
    """

    def __init__(self, steps: int, deadline: float | None) -> None:
        self.step = 0
        self.progress = 0.0
        self.cut_short = False
        self._best = math.inf
        self._planned = steps
        self._deadline = deadline
        self._started = self._last = time.monotonic()

    def rate(self) -> float:
        return min(1.0, 0.05 + self.progress / 0.03) * 0.5 * (1 + math.cos(math.pi * self.progress))

    def is_best(self, error: float) -> bool:
        self._best = min(self._best, error)
        return error <= self._best

    def advance(self) -> bool:
        before = int(self.progress * _VALIDATIONS)
        self._move()
        return int(self.progress * _VALIDATIONS) > before

    def _move(self) -> None:
        self.step += 1
        by_steps = self.step / self._planned
        if self._deadline is None or by_steps >= 1:
            self.progress = by_steps
            return
        now = time.monotonic()
        elapsed, left = now - self._started, self._deadline - now
        # The first steps are slow, so wait for a fair sample before judging the pace.
        if elapsed > left / 4 and elapsed / self.step * (self._planned - self.step) > left:
            self.cut_short = True
        if self.cut_short:
            took = now - self._last
            share = took / (took + left) if left > 0 else 1.0
            by_time = self.progress + (1 - self.progress) * share if share < 1 else 1.0
            self.progress = max(by_steps, by_time)
        else:
            self.progress = by_steps
        self._last = now


class Plateau:
    """The paper's: halve the rate after `patience` epochs with no gain, `halvings` times."""

    def __init__(
        self,
        epoch_steps: int,
        patience: int,
        halvings: int,
        smoothing: int,
        most_steps: int | None,
        deadline: float | None,
    ) -> None:
        self.step = 0
        self.progress = 0.0
        self.cut_short = False
        self._epoch_steps, self._patience, self._halvings = epoch_steps, patience, halvings
        self._smoothing, self._most_steps, self._deadline = (
            smoothing,
            most_steps or math.inf,
            deadline,
        )
        self._started = time.monotonic()
        self._errors: list[float] = []
        self._best, self._waited, self._halved = math.inf, 0, 0

    def rate(self) -> float:
        return 0.5**self._halved

    def advance(self) -> bool:
        self.step += 1
        self.progress = min(1.0, max(self.progress, self.step / self._most_steps))
        if self._deadline is not None and self.progress < 1:
            spent = (time.monotonic() - self._started) / max(self._deadline - self._started, 1e-9)
            self.progress, self.cut_short = min(1.0, max(self.progress, spent)), spent >= 1
        return self.step % self._epoch_steps == 0 or self.progress >= 1

    def is_best(self, error: float) -> bool:
        self._errors = [*self._errors, error][-self._smoothing :]
        smoothed = statistics.fmean(self._errors)
        if smoothed < self._best:
            self._best, self._waited = smoothed, 0
            return True
        self._waited += 1
        if self._waited == self._patience:
            self._waited, self._halved = 0, self._halved + 1
            self.progress = max(self.progress, self._halved / (self._halvings + 1))
        return False
