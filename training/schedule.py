"""How far a run has come, and when it must stop."""

import time


class Schedule:
    """Counts steps, and gives up the last ones only if they would not fit the time limit.

    A run that fits never depends on the clock, so it repeats exactly. One that does not fit still
    decays its learning rate to the end, which scores better than stopping halfway.
    """

    def __init__(self, steps: int, deadline: float | None) -> None:
        self.step = 0
        self.progress = 0.0
        self.cut_short = False
        self._planned = steps
        self._deadline = deadline
        self._started = self._last = time.monotonic()

    def advance(self) -> None:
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
