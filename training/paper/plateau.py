"""The TOM paper's schedule."""

import math
import statistics
import time

from tomrt.training.loop.schedule import Clock, Cosine


class Plateau:
    """Halves the rate after `patience` epochs with no gain, and stops after `halvings` of those."""

    saved: tuple[str, ...] = (*Cosine.saved, "waited", "halved")

    def __init__(
        self,
        epoch_steps: int,
        patience: int,
        halvings: int,
        smoothing: int,
        most_steps: int | None,
        deadline: float | None,
        clock: Clock = time.monotonic,
    ) -> None:
        self.step = 0
        self.progress = 0.0
        self.cut_short = False
        self._epoch_steps, self._patience, self._halvings = epoch_steps, patience, halvings
        self._smoothing, self._most_steps = smoothing, most_steps or math.inf
        self._deadline, self._clock = deadline, clock
        self._started = self._clock()
        self.errors: list[float] = []
        self.best, self.waited, self.halved = math.inf, 0, 0

    def rate(self) -> float:
        return 0.5**self.halved

    def advance(self) -> bool:
        self.step += 1
        self.progress = min(1.0, max(self.progress, self.step / self._most_steps))
        if self._deadline is not None and self.progress < 1:
            spent = (self._clock() - self._started) / max(self._deadline - self._started, 1e-9)
            self.progress, self.cut_short = min(1.0, max(self.progress, spent)), spent >= 1
        return self.step % self._epoch_steps == 0 or self.progress >= 1

    def is_best(self, error: float) -> bool:
        self.errors = [*self.errors, error][-self._smoothing :]
        smoothed = statistics.fmean(self.errors)
        if smoothed < self.best:
            self.best, self.waited = smoothed, 0
            return True
        self.waited += 1
        if self.waited == self._patience:
            self.waited, self.halved = 0, self.halved + 1
            self.progress = max(self.progress, self.halved / (self._halvings + 1))
        return False
