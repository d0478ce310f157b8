"""The window: each series' last periods, as they were given. Learning only writes cells into it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tomrt.forecast.forecaster import NEW_MEMBER, Places
from tomrt.forecast.frequency import Float64s
from tomrt.kernels.folded import Float32s

# A digest is this many numbers of 22 bits, which float32 holds exactly.
DIGEST_PARTS = 3
_MOST_DIGESTS = 4_096
# In each channel of a row, in place of a value: nothing could be sold, so its period is no demand.
UNAVAILABLE = np.float32(2e30)
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class WindowRows(NamedTuple):
    """Rows for a window, which has a column for each channel and then for each regressor."""

    members: Places
    periods: Float64s
    values: Float32s

    def part(self, rows: np.ndarray) -> "WindowRows":
        return WindowRows(*(each[rows] for each in self))

    def joined(self, other: "WindowRows") -> "WindowRows":
        return WindowRows(*map(np.concatenate, zip(self, other, strict=True)))  # type: ignore[arg-type]


class Written(NamedTuple):
    """A window after rows were written into it, with what became of those rows."""

    window: "Window"
    # The members whose windows may have changed.
    members: Places
    # Of each row: whether it is from before its window, and whether it changed a given value.
    is_too_old: NDArray[np.bool_]
    has_changed: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Window:
    """The last `length` periods of each member of a forecaster."""

    # Each member's last period, which is its window's last, or NaN.
    ends: Float32s
    # [members, length, channels + regressors], with NaN where nothing is known.
    values: Float32s
    # [members, length, channels]: the rows behind each value, or -1 in an unavailable period. Its
    # length is 0 unless a period may have several rows, or a zero that no row gave.
    counts: Float32s
    # [members, 2, known columns]: the least and the greatest cell of all time.
    extents: Float32s
    # [digests, DIGEST_PARTS], of the latest sets of rows that joined a period.
    digests: Float32s

    @classmethod
    def empty(
        cls, length: int, channels: int, regressors: int, known: int, has_counts: bool
    ) -> "Window":
        """A window of these sizes with no members."""
        values, counts = (0, length, channels + regressors), (0, length * has_counts, channels)
        shapes = 0, values, counts, (0, 2, known), (0, DIGEST_PARTS)
        return cls(*[np.empty(shape, np.float32) for shape in shapes])

    @property
    def length(self) -> int:
        return int(self.values.shape[1])

    def only(self, members: Places | Sequence[int]) -> "Window":
        members = np.asarray(members, np.intp)
        ends, values, extents = (
            _taken(x, members, np.nan) for x in (self.ends, self.values, self.extents)
        )
        return Window(ends, values, _taken(self.counts, members, 0), extents, self.digests)

    def with_digests(self, cells: WindowRows) -> tuple["Window", NDArray[np.bool_]]:
        """The window with a digest of these rows, and for each row whether it is a repeat.

        A row is one if its period was given just the same rows before.
        """
        digests, groups = _digests_by_period(cells)
        new, old = (each.view(f"V{4 * DIGEST_PARTS}")[:, 0] for each in (digests, self.digests))
        is_known = np.isin(new, old)
        kept = np.vstack([self.digests, digests[~is_known]])[-_MOST_DIGESTS:]
        return replace(self, digests=kept), is_known[groups]

    def with_extents(self, members: Places, cells: Float64s) -> "Window":
        """The window with each member's range of cells widened to hold these."""
        extents, own = self.extents.copy(), cells.clip(-1e30, 1e30).astype(np.float32)
        for place, column in enumerate(own.T):
            np.fmin.at(extents[:, 0, place], members, column)
            np.fmax.at(extents[:, 1, place], members, column)
        return replace(self, extents=extents)

    def with_zeros(self) -> "Window":
        """The window with every series carried on to the last period of any, and 0 for no row."""
        ends = np.fmax.reduce(self.ends, initial=-np.inf) + 0 * self.ends
        moved, channels = self._moved_to(ends), self.counts.shape[2]
        values = moved.values[..., :channels]
        is_empty = np.isnan(values) & (moved.counts == 0)
        values[is_empty & np.logical_or.accumulate(~is_empty, axis=1)] = 0
        return moved

    def without(self, period: float) -> "Window":
        """The window with no values in this period, which is the last of any member that has it."""
        values = self.values.copy()
        values[self.ends == period, -1] = np.nan
        return replace(self, values=values)

    def _moved_to(self, ends: Float32s) -> "Window":
        """A copy whose windows end with these periods."""
        shifts = np.nan_to_num(ends - self.ends).clip(max=self.length).astype(np.intp)
        values, counts = _shifted(self.values, shifts, np.nan), _shifted(self.counts, shifts, 0)
        return replace(self, ends=ends, values=values, counts=counts)

    def written(self, cells: WindowRows, joins: NDArray[np.bool_], sums: bool = False) -> Written:
        """Write rows into a copy. A period's rows are averaged or summed.

        They replace its earlier values, unless `joins` marks them as more of the same period.
        """
        ends = self.ends.copy()
        np.fmax.at(ends, cells.members, cells.periods.astype(np.float32))
        moved = self._moved_to(ends)
        values, counts, channels = moved.values, moved.counts, self.counts.shape[2]

        places = (cells.periods - ends[cells.members]).astype(np.intp) + self.length - 1
        kept = np.flatnonzero(places >= 0)
        keys, groups = np.unique(cells.members[kept] * self.length + places[kept], False, True)
        at, given = np.divmod(keys, self.length), cells.values[kept]
        new, weights = means_of(groups, len(keys), given, channels)
        is_joining = np.bincount(groups, joins[kept], len(keys)) > 0
        is_void = np.bincount(groups, given[:, 0] == UNAVAILABLE, len(keys)) > 0
        old, old_weights = values[at], np.zeros_like(weights)
        was_given = ~np.isnan(old)
        if counts.size:
            is_void |= is_joining & (counts[at][:, 0] < 0)
            was_given[:, :channels] &= counts[at] > 0
            old_counts = counts[at].clip(min=0) * is_joining[:, None]
            old_weights = _column_weights(old_counts, old) * was_given
            total = np.where(
                weights[:, :channels] > 0, old_counts + weights[:, :channels], counts[at]
            )
            counts[at] = np.where(is_void[:, None], -1, total.clip(min=0))
        with np.errstate(invalid="ignore"):
            found = new + old_weights / (old_weights + weights) * np.nan_to_num(old - new)
        if sums:
            found[:, :channels] = (new * weights + np.where(old_weights > 0, old, 0))[:, :channels]
        found = np.where(weights > 0, found, old).astype(np.float32)
        found[is_void] = np.nan
        values[at] = found

        has_changed = np.zeros(len(places), dtype=bool)
        has_changed[kept] = (was_given & (old != found)).any(axis=1)[groups]
        return Written(moved, np.unique(at[0]), places < 0, has_changed)

    def values_at(self, members: Places, periods: Float64s | None, channels: int) -> Float32s:
        """The values at these members' periods, or else their latest ones, as [rows, channels]."""
        if periods is None:
            own, places = np.unique(members, return_inverse=True)
            newest_first = self.values[own, ::-1, :channels]
            first_known = (~np.isnan(newest_first)).argmax(axis=1, keepdims=True)
            return np.asarray(np.take_along_axis(newest_first, first_known, 1)[places, 0])
        wanted = periods - self.ends[members] + self.length - 1
        is_inside = (wanted >= 0) & (wanted < self.length)
        found = self.values[members, np.where(is_inside, wanted, 0).astype(np.intp), :channels]
        return np.where(is_inside[:, None], found, np.float32("nan"))


def _digests_by_period(cells: WindowRows) -> tuple[Float32s, Places]:
    """A digest of each period's rows in any order, and each row's place among those."""
    rows = np.column_stack([cells.members, cells.periods, np.nan_to_num(cells.values, nan=1e38)])
    hashes: np.ndarray = np.zeros(len(rows), np.uint64)
    for column in [*(rows + 0.0).view(np.uint64).T, _MIXER]:
        hashes = (hashes ^ column ^ (column >> 32)) * _MIXER
        hashes ^= hashes >> 29
    periods, groups = np.unique(cells.periods, return_inverse=True)
    sums = np.zeros(len(periods), np.uint64)
    np.add.at(sums, groups, hashes)
    parts = sums[:, None] >> np.arange(0, 64, 22, dtype=np.uint64) & np.uint64((1 << 22) - 1)
    return parts.astype(np.float32), groups


def _taken(array: Float32s, members: Places, empty: float) -> Float32s:
    """These members' rows of an array, with an `empty` one for each NEW_MEMBER."""
    if not len(array):
        return np.full((len(members), *array.shape[1:]), empty, np.float32)
    found = array[members]
    found[members == NEW_MEMBER] = empty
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
    """The counts behind each column. A regressor counts once for each channel that came with it."""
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
