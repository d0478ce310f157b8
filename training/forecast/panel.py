"""A table's rows as series on a common grid of periods, from which windows are cut."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tomrt.base.errors import TomrtError
from tomrt.forecast.forecaster import Observed, Places, counted
from tomrt.forecast.frequency import DAYS_IN_YEAR, Float64s, Frequency
from tomrt.forecast.window import means_of
from tomrt.forecast.window_design import WindowDesign
from tomrt.forecast.window_forecaster import window_values
from tomrt.kernels.folded import Float32s
from tomrt.kernels.transform import MOST_WHOLE
from tomrt.training.data.dataset import Dataset
from tomrt.training.forecast.frequencies import frequency_of, stated_frequency

# Fewer leave nothing to both learn from and validate on.
_LEAST_PERIODS = 6
# A few times that stand this far from all others are mistyped: in years, and in usual steps.
_STRAY_YEARS, _STRAY_STEPS, _MOST_STRAY_TIMES, _MOST_STRAY_SHARE = 0.8, 4, 2, 0.1
# The most numbers that a panel holds. Beyond that it has a sample of the series, or their ends.
_MOST_CELLS = 1 << 25


def on_periods(dataset: Dataset) -> tuple[Dataset, Frequency]:
    """The dataset without its mistyped times, which its notes then name, and their frequency."""
    assert dataset.times
    times = dataset.times
    if (is_stray := _are_strays(times.values, times.has_dates)).any():
        rows = rows_named(dataset, np.flatnonzero(is_stray))
        note = f"left out {counted(int(is_stray.sum()))} whose {times.name!r} is far from all the "
        note += f"others: {rows}. Check the year"
        dataset = replace(dataset.only(~is_stray), notes=(*dataset.notes, note))
    values = times.values[~is_stray]
    if period := dataset.time_options.period:
        frequency = stated_frequency(period, values, times.has_dates)
    else:
        frequency = frequency_of(values, dataset.whole.members, times.has_dates)
    periods = np.unique(frequency.periods(values))
    if len(periods) < _LEAST_PERIODS or periods.max() >= MOST_WHOLE / 2:
        raise TomrtError(
            f"{times.name!r} has {len(periods):,} periods of {frequency.name}, from "
            f"{frequency.shown(0)}. A time column needs {_LEAST_PERIODS} or more, within "
            f"{int(MOST_WHOLE / 2):,} of each other. Check its cells, or leave out --time-column."
        )
    return dataset, frequency


def rows_named(dataset: Dataset, rows: Places) -> str:
    """The first few of these rows for a message, by their places in the user's tables."""
    origins, long = np.sort(dataset.origins[rows])[:3].tolist(), dataset.long
    if long and len(long.sources) > 1:
        names = ["{} row {}".format(*long.place_of(row)) for row in origins]
    else:
        names = [f"row {long.place_of(row)[1] if long else row + 1}" for row in origins]
    return ", ".join(names) + f" and {len(rows) - 3:,} more" * (len(rows) > 3)


def _are_strays(times: Float64s, has_dates: bool) -> np.ndarray:
    """A mask of the first or last few times, if a gap unlike any other parts them from the rest."""
    moments, counts = np.unique(times, return_counts=True)
    if len(moments) <= _LEAST_PERIODS:
        return np.zeros(len(times), dtype=bool)
    gaps, share, ends = np.diff(moments), np.cumsum(counts) / len(times), moments[[0, -1]]
    usual, reach = np.median(gaps), min(_MOST_STRAY_TIMES + len(moments) // 200, len(gaps) // 3)
    far = max(
        _STRAY_YEARS * DAYS_IN_YEAR * has_dates, _STRAY_STEPS * usual * (1 if has_dates else 10)
    )
    # A year that is mistyped in an early row may land just after the end, in a period of its own.
    near = min(far, 1.6 * gaps[reach:-reach].max(initial=usual))
    for step in range(reach):
        if gaps[step] > far and share[step] <= _MOST_STRAY_SHARE:
            ends[0] = moments[step + 1]
        late = len(gaps) - 1 - step
        is_lone = (
            has_dates
            and counts[late + 1 :].sum() <= 2
            and _has_gap_years_before(moments, counts, late + 1)
        )
        if gaps[late] > (near if is_lone else far) and 1 - share[late] <= _MOST_STRAY_SHARE:
            ends[1] = moments[late]
    return np.asarray((times < ends[0]) | (times > ends[1]))


def _has_gap_years_before(days: Float64s, counts: np.ndarray, place: int) -> bool:
    """Whether a row is missing about a whole number of years before this day."""
    usual = np.median(np.diff(days))
    for year in range(1, 11):
        wanted = days[place] - year * DAYS_IN_YEAR
        if days[0] < wanted < days[place - 1]:
            near = abs(days - wanted) <= min(usual / 2, 1.5) + 1
            around = abs(days - wanted) <= 3 * usual + 2
            if not near.any() or counts[near].min() < np.median(counts[around]):
                return True
    return False


@dataclass(frozen=True)
class Panel:
    """All the series end to end, with a window's worth of empty periods before each."""

    design: WindowDesign
    # The rows, with their weights and their values as a window would hold them.
    rows: Observed
    weights: Float32s
    row_values: Float32s
    # [positions, channels + regressors]
    values: Float32s
    # For each position: one of its rows, or -1.
    row_at: Places
    # For each row: its position, and how many periods before its series' last it is.
    positions: Places
    periods_left: Places

    @classmethod
    def of(
        cls, design: WindowDesign, rows: Observed, weights: Float32s, rng: np.random.Generator
    ) -> "Panel":
        room = design.length + design.reach
        # Shuffled, so that a sample of the series is even, and so is a period's row.
        turns = rng.permutation(int(rows.members.max()) + 1)[rows.members]
        order = np.lexsort((rng.random(len(rows)), rows.periods, turns))
        is_first = np.diff(turns[order], prepend=-1) != 0
        steps = np.where(is_first, room, np.diff(rows.periods[order], prepend=0).clip(max=room))
        positions = np.cumsum(steps).astype(np.intp)
        columns = len(design.channels) + len(design.regressors)
        first = int(positions.searchsorted(positions[-1] - max(_MOST_CELLS // columns, 4 * room)))
        order, positions = order[first:], positions[first:] - positions[first] + room
        rows, size = rows.part(order), int(positions[-1]) + 1 + room
        given = window_values(design, rows)
        values = means_of(positions, size, given, len(design.channels))[0].astype(np.float32)
        row_at = np.full(size, -1)
        row_at[positions] = np.arange(len(rows))
        ends = np.full(int(rows.members.max()) + 1, -np.inf)
        np.maximum.at(ends, rows.members, rows.periods)
        left = (ends[rows.members] - rows.periods).astype(np.intp)
        return cls(design, rows, weights[order], given, values, row_at, positions, left)

    def windows(self, origins: Places, channels: Places) -> Float32s:
        """One channel's window up to each of these rows, as [origins, length, 1 + regressors]."""
        length, count = self.design.length, len(self.design.channels)
        views = sliding_window_view(self.values, length, axis=0)
        firsts = self.positions[origins] - length + 1
        found = np.empty((len(origins), length, 1 + len(self.design.regressors)), np.float32)
        found[:, :, 0] = views[firsts, channels]
        found[:, :, 1:] = views[firsts, count:].transpose(0, 2, 1)
        return found
