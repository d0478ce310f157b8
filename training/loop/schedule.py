"""Learning-rate schedules, which also say when to validate and when a stage must stop."""

import math
import time
from collections.abc import Callable
from typing import Protocol

Clock = Callable[[], float]

# The rate starts at this share, and rises over this share of the steps. Less risks early
# divergence.
_FIRST_RATE, _WARM_UP = 0.05, 0.03


class Schedule(Protocol):
    """The state of a stage, which sets the learning rate and says when to validate and stop."""

    step: int
    progress: float  # The run ends at 1.
    cut_short: bool
    best: float  # Infinite until a validation.
    # The attributes that a checkpoint holds.
    saved: tuple[str, ...]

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

    saved: tuple[str, ...] = ("step", "progress", "cut_short", "best")
    validations = 12

    def __init__(self, steps: int, deadline: float | None, clock: Clock = time.monotonic) -> None:
        self.step = 0
        self.progress = 0.0
        self.cut_short = False
        self.best = math.inf
        self.planned, self._deadline, self._clock = steps, deadline, clock
        self._started = self._last = clock()
        self._timed_steps = 0

    def rate(self) -> float:
        return min(1.0, _FIRST_RATE + self.progress / _WARM_UP) * self._height()

    def _height(self) -> float:
        return 0.5 * (1 + math.cos(math.pi * self.progress))

    def is_best(self, error: float) -> bool:
        self.best = min(self.best, error)
        return error <= self.best

    def advance(self) -> bool:
        before = int(self.progress * self.validations)
        self._move()
        return int(self.progress * self.validations) > before

    def _move(self) -> None:
        self.step += 1
        self._timed_steps += 1
        by_steps = self.step / self.planned
        if self._deadline is None or by_steps >= 1:
            self.progress = by_steps
            return
        now = self._clock()
        elapsed, left = now - self._started, self._deadline - now
        # The first steps are slow, so wait for a fair sample before judging the pace.
        if elapsed > left / 4 and elapsed / self._timed_steps * (self.planned - self.step) > left:
            self.cut_short = True
        if self.cut_short:
            took = now - self._last
            share = took / (took + left) if left > 0 else 1.0
            by_time = self.progress + (1 - self.progress) * share if share < 1 else 1.0
            self.progress = max(by_steps, by_time)
        else:
            self.progress = by_steps
        self._last = now


class ConstantRate(Cosine):
    """The full rate to the end, for a stage that another one follows."""

    validations = 6

    def _height(self) -> float:
        return 1.0


class LinearDecay(Cosine):
    """A straight line to zero, for a stage that has no rows left to validate on."""

    validations = 0

    def _height(self) -> float:
        return 1 - self.progress
