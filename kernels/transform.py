"""What happens to a column between the caller and the network.

A date goes into its cycles, a number into the family's units, and several keys into one member. A
member's memory is read from a table.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from .folded import Floats

NONE = -1
# Sources that are no column: the row's member, the logarithm of the periods since the member's
# last one, and 1 if the row is later than the clock's latest period or else 0.
MEMBER, LOG_GAP, IS_LATER = -2, -3, -4
# In place of a column of members: the last of the cells.
LAST = -2
# float32 holds every whole number up to here.
MOST_PERIODS = 2.0**24
ROUNDING = 1e-6

# From values, and the cells that have their members and times, to new values.
Compiled = Callable[[Floats, Floats], NDArray[np.float64]]


class Step(NamedTuple):
    """One new column. It is NaN if it would be `limit` or more, and else

        weight * x * factor + shift + offset + extra_weight * extra

    x is the `source`, in its cycle if it has a `period`. With no source it is the `slot`, plus the
    period's place among any `seasons`, or else 0. Slots, like `factor` and `shift`, are in the
    member's row of the table. `extra` is a column of the cells, and counts as 0 if it is NaN.
    """

    source: int
    period: float = 0.0
    factor: int = NONE
    shift: int = NONE
    slot: int = NONE
    seasons: int = 0
    weight: float = 1.0
    offset: float = 0.0
    extra: int = NONE
    extra_weight: float = 0.0
    limit: float = math.inf


class Timing(NamedTuple):
    """A row's period is the whole steps from `origin` to its time, which is in a `column`.

    If it is `monthly`, a time in days is first taken as months. Slot 0 has a member's last period.
    """

    column: int = NONE
    origin: float = 0.0
    step: float = 1.0
    monthly: bool = False
    latest: float = 0.0


class Keys(NamedTuple):
    """Members that several columns name. The sum of their codes times `strides` is a row's key."""

    columns: Sequence[int] = ()
    strides: Sequence[int] = ()
    # In rising order, and then whose each is.
    keys: NDArray[np.int64] = np.empty(0, np.int64)
    members: NDArray[np.int32] = np.empty(0, np.int32)


@dataclass(frozen=True)
class Transform:
    steps: Sequence[Step]
    # [members + 1, slots], of either float. The last row is for an unknown member.
    table: Floats = field(default_factory=lambda: np.empty((1, 0)))
    # Without `keys`, the cells' column of members. With NONE, every row is the first member's.
    member: int = LAST
    keys: Keys = Keys()  # noqa: RUF009
    timing: Timing = Timing()  # noqa: RUF009

    def compiled(self, threads: int = 1) -> "_native.Transform":
        return _native.Transform(
            self.steps, self.table, self.member, self.keys, self.timing, threads
        )

    @cached_property
    def apply(self) -> Compiled:
        return self.compiled().apply

    def members_of(self, cells: Floats) -> NDArray[np.intp]:
        """-1 for an unknown one."""
        if not self.keys.columns:
            last = self.member == LAST
            codes = (
                cells[:, -1 if last else self.member] if self.member != NONE else 0 * cells[:, 0]
            )
            codes = np.nan_to_num(codes) if self.member == NONE else codes
            return np.where((codes >= 0) & (codes < len(self.table) - 1), codes, -1).astype(np.intp)
        codes = cells[:, list(self.keys.columns)]
        is_whole = np.asarray(((codes >= 0) & (codes < MOST_PERIODS)).all(axis=1))
        keys = np.where(is_whole[:, None], codes, 0).astype(np.int64) @ np.array(self.keys.strides)
        places = np.minimum(np.searchsorted(self.keys.keys, keys), len(self.keys.keys) - 1)
        is_known = is_whole & (self.keys.keys[places] == keys)
        return np.where(is_known, self.keys.members[places], -1).astype(np.intp)

    def reference(self, values: Floats, cells: Floats) -> NDArray[np.float64]:
        members = self.members_of(cells)
        terms, periods = self.table[members].astype(np.float64), np.full(len(cells), np.nan)
        sources = {NONE: np.zeros(len(cells)), MEMBER: np.where(members < 0, np.nan, members)}
        if self.timing.column != NONE:
            periods = periods_of(cells[:, self.timing.column].astype(np.float64), self.timing)
            gaps = np.fmax(periods - terms[:, 0], 1) + 0 * terms[:, 0]
            sources |= {LOG_GAP: np.log(gaps), IS_LATER: 1.0 * ~(periods <= self.timing.latest)}
        made = np.empty((len(values), len(self.steps)))
        for x, step in zip(made.T, self.steps, strict=True):
            x[:] = values[:, step.source] if step.source >= 0 else sources[step.source]
            if step.slot != NONE:
                places = np.nan_to_num(periods % step.seasons) if step.seasons else 0
                x[:] = terms[np.arange(len(x)), step.slot + np.intp(places)]
                x += 0 * periods if step.seasons else 0
            x[:] = step.weight * in_cycle(x, step.period)
            x *= 1 if step.factor == NONE else terms[:, step.factor]
            x += step.offset + (0 if step.shift == NONE else terms[:, step.shift])
            if step.extra != NONE:
                x += step.extra_weight * np.nan_to_num(cells[:, step.extra].astype(np.float64))
            x[x >= step.limit] = np.nan if step.limit < math.inf else np.inf
        return made


def in_cycle(days: NDArray[np.float64], period: float) -> NDArray[np.float64]:
    """With no period, the days themselves. A cycle of several days moves a whole day at a time."""
    if not period:
        return days
    time = np.floor(days) if period > 1 else days
    return np.asarray(time - period * np.floor(time / period))


def periods_of(times: NDArray[np.float64], timing: Timing) -> NDArray[np.float64]:
    times = months_of(times) if timing.monthly else times
    periods = np.floor((times - timing.origin) / timing.step + ROUNDING)
    return np.asarray(periods.clip(-MOST_PERIODS, MOST_PERIODS))


def months_of(days: NDArray[np.float64]) -> NDArray[np.float64]:
    """Both since 1970."""
    whole = np.floor(np.nan_to_num(days).clip(-MOST_PERIODS, MOST_PERIODS)).astype("M8[D]")
    return np.where(np.isnan(days), np.nan, whole.astype("M8[M]").astype(np.float64))
