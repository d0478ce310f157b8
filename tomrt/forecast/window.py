"""The window: each series' last periods, as they were given. Learning only writes cells into it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tomrt.forecast.frequency import Float64s
from tomrt.forecast.interface import NEWCOMER, Places
from tomrt.kernels.folded import Float32s

# A digest is this many numbers of 24 bits, which float32 holds exactly.
DIGEST_PARTS = 3
_MOST_DIGESTS = 4_096


class Cells(NamedTuple):
    """Rows for a window, which has a column for each channel and then for each regressor."""

    members: Places
    periods: Float64s
    values: Float32s

    def part(self, rows: np.ndarray) -> "Cells":
        return Cells(*(each[rows] for each in self))

    def joined(self, other: "Cells") -> "Cells":
        return Cells(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


class Written(NamedTuple):
    window: "Window"
    # The members whose windows may have changed.
    members: Places
    # Of each row: whether it is from before its window, and whether it replaced another value.
    is_too_old: NDArray[np.bool_]
    is_correction: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Window:
    # Each member's last period, which is its window's last, or NaN.
    ends: Float32s
    # [members, length, channels + regressors], with NaN where nothing is known.
    values: Float32s
    # [members, length, channels]: the rows that each value is the mean of. Its length is 0 unless
    # a period may have several rows.
    counts: Float32s
    # [tables, DIGEST_PARTS], of the latest tables whose rows joined their periods.
    digests: Float32s

    @classmethod
    def empty(cls, length: int, channels: int, regressors: int, has_counts: bool) -> "Window":
        """With no members."""
        values, counts = (0, length, channels + regressors), (0, length * has_counts, channels)
        return cls(
            *[np.empty(shape, np.float32) for shape in (0, values, counts, (0, DIGEST_PARTS))]
        )

    @property
    def length(self) -> int:
        return int(self.values.shape[1])

    def only(self, members: Places | Sequence[int]) -> "Window":
        members = np.asarray(members, np.intp)
        arrays = (self.ends, np.nan), (self.values, np.nan), (self.counts, 0)
        return Window(*(_taken(array, members, empty) for array, empty in arrays), self.digests)

    def has_joined(self, digest: Float32s) -> bool:
        return bool((self.digests == digest).all(axis=1).any())

    def with_digest(self, digest: Float32s) -> "Window":
        return replace(self, digests=np.vstack([self.digests, digest])[-_MOST_DIGESTS:])

    def written(self, cells: Cells, joins: NDArray[np.bool_]) -> Written:
        """Rows of one period are averaged. They replace its old values, unless they `join` them."""
        ends = self.ends.copy()
        np.fmax.at(ends, cells.members, cells.periods.astype(np.float32))
        shifts = np.nan_to_num(ends - self.ends).clip(max=self.length).astype(np.intp)
        values, counts = _shifted(self.values, shifts, np.nan), _shifted(self.counts, shifts, 0)

        places = (cells.periods - ends[cells.members]).astype(np.intp) + self.length - 1
        kept = np.flatnonzero(places >= 0)
        keys, groups = np.unique(cells.members[kept] * self.length + places[kept], False, True)
        at, channels = np.divmod(keys, self.length), counts.shape[2]
        new, weights = means_of(groups, len(keys), cells.values[kept], channels)
        old, old_weights = values[at], np.zeros_like(weights)
        is_joining = np.bincount(groups, joins[kept], len(keys)) > 0
        if counts.size:
            old_counts = counts[at] * is_joining[:, None]
            old_weights = _column_weights(old_counts, old) * ~np.isnan(old)
            total = old_counts + weights[:, :channels]
            counts[at] = np.where(weights[:, :channels] > 0, total, counts[at])
        with np.errstate(invalid="ignore"):
            share = old_weights / (old_weights + weights)
        values[at] = np.where(weights > 0, new + share * np.nan_to_num(old - new), old)

        is_correction = np.zeros(len(places), dtype=bool)
        is_correction[kept] = ((abs(old - new.astype("f4")) > 0).any(axis=1) & ~is_joining)[groups]
        changed = Window(ends, values, counts, self.digests)
        return Written(changed, np.unique(at[0]), places < 0, is_correction)

    def values_at(self, members: Places, periods: Float64s | None, channels: int) -> Float32s:
        """[rows, channels]. With no periods, each channel's latest value."""
        if periods is None:
            own, places = np.unique(members, return_inverse=True)
            newest_first = self.values[own, ::-1, :channels]
            first_known = (~np.isnan(newest_first)).argmax(axis=1, keepdims=True)
            return np.asarray(np.take_along_axis(newest_first, first_known, 1)[places, 0])
        wanted = periods - self.ends[members] + self.length - 1
        is_inside = (wanted >= 0) & (wanted < self.length)
        found = self.values[members, np.where(is_inside, wanted, 0).astype(np.intp), :channels]
        return np.where(is_inside[:, None], found, np.float32("nan"))


def digest_of(cells: Cells) -> Float32s:
    """The same for the same rows in any order."""
    rows = np.column_stack([cells.members, cells.periods, np.nan_to_num(cells.values, nan=1e38)])
    data = hashlib.sha256((rows[np.lexsort(rows.T)] + 0.0).astype("<f8").tobytes()).digest()
    return np.asarray(np.frombuffer(data, "<u4")[:DIGEST_PARTS] >> 8, np.float32)


def _taken(array: Float32s, members: Places, empty: float) -> Float32s:
    if not len(array):
        return np.full((len(members), *array.shape[1:]), empty, np.float32)
    found = array[members]
    found[members == NEWCOMER] = empty
    return found


def _shifted(array: Float32s, shifts: Places, empty: float) -> Float32s:
    """A copy in which each member's oldest periods have made room for so many empty ones."""
    moved, length = np.empty_like(array), array.shape[1]
    distinct = np.unique(shifts.clip(max=length)).tolist()
    for shift in distinct:
        own = slice(None) if len(distinct) == 1 else np.flatnonzero(shifts == shift)
        moved[own, : length - shift], moved[own, length - shift :] = array[own, shift:], empty
    return moved


def _column_weights(counts: np.ndarray, values: Float32s) -> Float64s:
    """A regressor's value counts once for each channel that came with it."""
    regressors = values.shape[1] - counts.shape[1]
    return np.hstack([counts, counts.sum(axis=1, keepdims=True).repeat(regressors, 1)], dtype=float)


def means_of(
    groups: Places, count: int, values: Float32s, channels: int
) -> tuple[Float64s, Float64s]:
    """Each group's mean in each column, and the weight behind that."""
    is_known = ~np.isnan(values)
    weights = _column_weights(is_known[:, :channels], values) * is_known
    terms = np.where(is_known, values, 0) * weights
    sums, totals = (
        np.column_stack([np.bincount(groups, column, count) for column in each.T])
        for each in (terms, weights)
    )
    with np.errstate(invalid="ignore"):
        return sums / totals, np.asarray(totals, np.float64)
