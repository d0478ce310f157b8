"""What happens to a column between the caller and the network: a date's cycle, a member's units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from .folded import Floats

NONE = -1

# From values and the cells whose last column has their members' codes, to new values.
Compiled = Callable[[Floats, Floats], NDArray[np.float64]]


class Step(NamedTuple):
    """One new column: the `source`, in its cycle if it has a `period`, times a factor plus a shift.

    Those two are slots of the row's member in the table.
    """

    source: int
    period: float = 0.0
    factor: int = NONE
    shift: int = NONE


@dataclass(frozen=True)
class Transform:
    steps: Sequence[Step]
    # [members + 1, slots]. The last row is for an unknown member.
    table: NDArray[np.float64] = field(default_factory=lambda: np.empty((1, 0)))

    def compiled(self, threads: int = 1) -> Compiled:
        return _native.Transform(self.steps, self.table, threads).apply

    @cached_property
    def apply(self) -> Compiled:
        return self.compiled()

    def reference(self, values: Floats, cells: Floats) -> NDArray[np.float64]:
        codes = cells[:, -1]
        known = (codes >= 0) & (codes < len(self.table) - 1)
        terms = self.table[np.where(known, codes, -1).astype(np.intp)]
        made = np.empty((len(values), len(self.steps)))
        for column, step in zip(made.T, self.steps, strict=True):
            column[:] = in_cycle(values[:, step.source].astype(np.float64), step.period)
            column *= 1 if step.factor == NONE else terms[:, step.factor]
            column += 0 if step.shift == NONE else terms[:, step.shift]
        return made


def in_cycle(days: NDArray[np.float64], period: float) -> NDArray[np.float64]:
    """With no period, the days themselves. A cycle of several days moves a whole day at a time."""
    if not period:
        return days
    time = np.floor(days) if period > 1 else days
    return np.asarray(time - period * np.floor(time / period))
