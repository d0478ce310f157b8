"""The forecaster that training makes: a window of each series' last periods, and a network
on it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.base.zones import are_repeated
from tomrt.forecast import distant_rows
from tomrt.forecast.aggregation import aggregated, are_available, with_zeros
from tomrt.forecast.forecaster import (
    NEW_MEMBER,
    Forecaster,
    Observed,
    Places,
    SteadyCells,
    Update,
    WeightReader,
    counted,
    named,
    outlier_warning,
)
from tomrt.forecast.frequency import Float64s
from tomrt.forecast.window import DIGEST_PARTS, UNAVAILABLE, Window, WindowRows
from tomrt.forecast.window_design import WindowDesign
from tomrt.kernels.folded import Float32s
from tomrt.kernels.formulas import value
from tomrt.kernels.history import HistoryNetwork, State
from tomrt.kernels.transform import MOST_WHOLE, computed
from tomrt.kernels.window_features import Windows, WindowSummary

_MOST_VALUE = 1e30
# One of a period's many rows may lie this much further out than their means do.
_SINGLE_ROW_MARGIN = 2.0


def window_values(design: WindowDesign, rows: Observed) -> Float32s:
    """The rows' targets and regressors as a window holds them: [rows, channels + regressors]."""
    channels = []
    for channel in design.channels:
        y = rows.targets[:, channel.target]
        y = y if channel.label < 0 else (y == channel.label) + 0 * y
        with np.errstate(over="ignore"):
            channels.append(((y - channel.origin) / channel.scale).clip(-_MOST_VALUE, _MOST_VALUE))
    formulas = design.regressor_values(value, value(design.known_columns))
    regressors = [computed(formulas, np.column_stack([rows.cells, rows.times]))] if formulas else []
    found = np.column_stack([*channels, *regressors]).astype(np.float32)
    found[~are_available(rows, design.available), : len(channels)] = UNAVAILABLE
    return found


def windows_of(
    design: WindowDesign, values: Float32s, members: Places, channels: Places, ends: Float64s
) -> Windows:
    """The kernel's input for these members' channels. `ends` are those windows' last periods."""
    span = design.length + design.reach
    distinct, places = np.unique(np.nan_to_num(ends).astype(np.int64), return_inverse=True)
    # Only the periods near some window get phases, however far apart the windows are.
    sizes = np.diff(distinct, append=distinct[-1:] + span).clip(max=span)
    firsts = np.cumsum(sizes) - sizes
    periods = np.arange(sizes.sum()) + (distinct - design.length + 1 - firsts).repeat(sizes)
    phases = np.empty((len(design.seasons), len(periods)), np.int16)
    for own, season in zip(phases, design.seasons, strict=True):
        own[:] = season.phases(design.frequency, periods)
    return Windows(values, members, channels, design.priors, channels, phases, firsts[places])


@dataclass(frozen=True, eq=False)
class WindowForecaster(Forecaster):
    """Keeps each series' window. Its history network turns those into the rows of `table`."""

    design: WindowDesign
    history: HistoryNetwork
    window: Window
    # Rows that are far beyond all others. See distant_rows.py.
    waiting: Float32s
    # The last period that has a row, and how long before that period's end its last row is.
    frontier: Float32s
    # The table, once it has been asked for. It follows from the rest, and so is not stored.
    _table: list[Float32s] = field(default_factory=list, repr=False)
    keeps_periods = True

    @classmethod
    def empty(cls, design: WindowDesign, history: HistoryNetwork, members: int) -> Self:
        """A forecaster of so many members, none of which has a past."""
        sizes = len(design.channels), len(design.regressors)
        window = Window.empty(design.length, *sizes, design.known_columns, _has_counts(design))
        waiting = np.empty((0, 2 + sum(sizes)), np.float32)
        return cls(
            design, history, window.only([NEW_MEMBER] * members), waiting, np.array([-1, 0], "f4")
        )

    @classmethod
    def restored(cls, design: WindowDesign, weight: WeightReader, members: int) -> Self:
        weights = {n: weight(f"history.{n}", shape) for n, shape in design.shape.weights.items()}
        channels, length = len(design.channels), design.length
        columns = channels + len(design.regressors)
        window = Window(
            weight("window.ends", (members,)),
            weight("window.values", (members, length, columns)),
            weight("window.counts", (members, length * _has_counts(design), channels)),
            weight("window.extents", (members, 2, design.known_columns)),
            weight("window.digests", (None, DIGEST_PARTS)),
        )
        waiting = weight("window.waiting", (None, 2 + columns))
        periods = np.append(np.nan_to_num(window.ends), waiting[:, 1])
        if not (
            all(np.isfinite(each).all() for each in weights.values())
            and (abs(periods) <= MOST_WHOLE).all()
            and np.isin(waiting[:, 0], np.arange(members)).all()
            and (window.counts >= -1).all()
        ):
            raise TomrtError("its forecaster's arrays are out of range")
        return cls(
            design,
            HistoryNetwork(design.shape, weights),
            window,
            waiting,
            weight("window.frontier", (2,)),
        )

    def arrays(self) -> Mapping[str, Float32s]:
        stored = vars(self.window) | {"waiting": self.waiting, "frontier": self.frontier}
        found = {f"history.{name}": weight for name, weight in self.history.weights.items()}
        return found | {f"window.{name}": array for name, array in stored.items()}

    @property
    def last_periods(self) -> Float32s:
        return np.asarray(self.window.ends - (self.window.ends == self._open_period))

    @cached_property
    def _open_period(self) -> float:
        """The last period if more of its rows are still to come, and else NaN.

        No forecast reads it.
        """
        period, left = self.frontier.tolist()
        return float(period) if 0 < self.design.closing < left else np.nan

    @property
    def member_bytes(self) -> int:
        window = self.window
        return sum(
            each[:1].nbytes for each in (window.ends, window.values, window.counts, window.extents)
        )

    def table(self, threads: int = 1) -> Float32s:
        if not self._table:
            everyone = np.arange(len(self.window.ends))
            self._table.append(self._with_unknown(self._read(self.ended, everyone, threads)[0]))
        return self._table[0]

    @cached_property
    def ended(self) -> Window:
        """The window without any period that is still open."""
        return (
            self.window if np.isnan(self._open_period) else self.window.without(self._open_period)
        )

    def _with_unknown(self, states: Float32s) -> Float32s:
        """The members' states, and then that of a member with no past."""
        unknown = self._read(self.window.only([NEW_MEMBER]), np.zeros(1, np.intp), 1)[0]
        return np.vstack([states, unknown])

    def _read(self, window: Window, members: Places, threads: int) -> tuple[Float32s, Float32s]:
        """These members' rows of the table, and their summaries as [members, channels, entries]."""
        count = len(self.design.channels)
        owners, channels = members.repeat(count), np.tile(np.arange(count), len(members))
        ends = window.ends[owners].astype(np.float64)
        windows = windows_of(self.design, window.values, owners, channels, ends)
        states, summaries = self.history.states(windows, threads)
        states[:, State.LAST_PERIOD] = ends - summaries[:, WindowSummary.LATENESS]
        return states.reshape(len(members), -1), summaries.reshape(len(members), count, -1)

    def only(self, members: Places | Sequence[int]) -> Self:
        members = np.asarray(members, np.intp)
        table = [each[np.append(members, NEW_MEMBER)] for each in self._table]
        waiting = distant_rows.of_members(self.waiting, members)
        return replace(self, window=self.window.only(members), waiting=waiting, _table=table)

    def forgetting(self, members: Places) -> Self:
        """As the base class's, but no rows count as given before, since these may now come
        again.
        """
        kept = super().forgetting(members)
        return replace(kept, window=replace(kept.window, digests=kept.window.digests[:0]))

    def filled(self, observed: Observed) -> Self:
        """The forecaster with training's rows, whose times need no checking."""
        cells = WindowRows(observed.members, observed.periods, window_values(self.design, observed))
        window = self.window.with_digests(cells)[0] if self.design.has_several_rows else self.window
        written = window.written(
            cells, np.ones(len(observed), bool), self.design.aggregate == "sum"
        )
        return self._after(written.window, observed)

    def _after(self, window: Window, rows: Observed) -> Self:
        """The forecaster with a window that these rows were just written into."""
        design, frontier = self.design, self.frontier
        window = window.with_extents(rows.members, rows.cells)
        if len(rows) and (last := rows.periods.max()) >= frontier[0]:
            left = design.frequency.starts(np.array([last + 1]))[0] - rows.times.max()
            frontier = np.array(
                [last, min(left, frontier[1]) if last == frontier[0] else left], "f4"
            )
        window = window.with_zeros() if design.fills_zeros else window
        return replace(self, window=window, frontier=frontier, _table=[])

    def updated(self, observed: Observed, names: Sequence[str], threads: int = 1) -> Update:
        design, window = self.design, self.window
        values = window_values(design, observed)
        given = WindowRows(observed.members, observed.periods, values)
        cells = distant_rows.as_rows(self.waiting).joined(given)
        is_given = np.arange(len(cells.members)) >= len(self.waiting)
        is_far = distant_rows.are_far(cells, is_given, window.ends, design.leap)

        joins, is_repeated = self._are_joining(cells.periods), np.zeros_like(is_far)
        if (joining := joins & is_given & ~is_far).any():
            window, is_repeated[joining] = window.with_digests(cells.part(joining))
        is_taken = ~is_far & ~is_repeated & (is_given | self._are_gaps_in(cells, is_given))
        if not is_taken.any() and not (is_far & is_given).any():
            return Update(self, is_taken[is_given], _repeat_warning(is_repeated))
        written = window.written(cells.part(is_taken), joins[is_taken], design.aggregate == "sum")

        def of_given(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
            found = np.zeros_like(is_taken)
            found[is_taken] = flags
            return found[is_given]

        is_learned, warnings = of_given(~written.is_too_old), _repeat_warning(is_repeated)
        learned = observed if is_learned.all() else observed.part(is_learned)
        waiting = distant_rows.as_array(cells.part(is_far), len(window.ends))
        changed = replace(self._after(written.window, learned), waiting=waiting)
        # One of a sum's terms cannot be judged by the sums.
        if len(written.members) and design.aggregate != "sum":
            states, summaries = self._read(changed.ended, written.members, threads)
            if not (design.closing or design.fills_zeros):  # Those change other members too.
                changed = replace(changed, _table=self._table_with(written.members, states))
            own = summaries[written.members.searchsorted(learned.members)]
            warnings += self._outlier_warnings(learned, values[is_learned], own, names)
        has_changed, joins = of_given(written.has_changed), joins[is_given]
        is_added = has_changed & (design.aggregate == "sum") & (observed.periods <= self.latest)
        flags = is_far[is_given], of_given(written.is_too_old), has_changed & ~joins, is_added
        warnings += design.cautions(changed.latest) if design.holidays else []
        return Update(changed, is_learned, _notes(changed, observed, *flags) + warnings)

    def _table_with(self, members: Places, states: Float32s) -> list[Float32s]:
        """The cached table with these members' new states, as a list of one, or of none if not
        cached.
        """
        if len(members) == len(self.window.ends):
            return [self._with_unknown(states)]
        tables = [table.copy() for table in self._table]
        for table in tables:
            table[members] = states
        return tables

    def _are_joining(self, periods: Float64s) -> NDArray[np.bool_]:
        """For each period, whether a new row joins its earlier ones, in place of correcting
        them.
        """
        design = self.design
        if design.has_several_rows or not design.zone:
            return np.full(len(periods), design.has_several_rows)
        return are_repeated(design.zone, design.frequency.starts(periods))

    def _are_gaps_in(self, cells: WindowRows, is_given: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """For each row, whether nothing else is known of its period.

        A waiting row fills only gaps.
        """
        if is_given.all():
            return is_given
        keys = cells.members * (4 * MOST_WHOLE) + cells.periods
        known = self.window.values_at(cells.members, cells.periods, len(self.design.channels))
        return np.asarray(~np.isin(keys, keys[is_given]) & np.isnan(known).all(axis=1))

    def _outlier_warnings(
        self, rows: Observed, values: Float32s, summaries: Float32s, names: Sequence[str]
    ) -> list[str]:
        """Warnings of targets far outside their series' usual range. `summaries` are by row."""
        found = []
        for index, channel in enumerate(self.design.channels):
            own = summaries[:, index].T.astype(np.float64)
            z = np.arcsinh((values[:, index] - own[WindowSummary.OFFSET]) / own[WindowSummary.UNIT])
            beyond = np.maximum(own[WindowSummary.LOW_FENCE] - z, z - own[WindowSummary.HIGH_FENCE])
            beyond -= _SINGLE_ROW_MARGIN * self.design.has_several_rows
            far = np.flatnonzero(
                (beyond > 0) & (channel.label < 0) & (values[:, index] != UNAVAILABLE)
            )
            known = self.window.values_at(rows.members[far], rows.periods[far], index + 1)
            far = far[known[:, index] != values[far, index]]
            targets = rows.targets[far, channel.target]
            found += outlier_warning(names[channel.target], targets, rows.rows[far], beyond[far])
        return found

    def recalled(self, members: Places, periods: Float64s | None = None) -> Float64s:
        channels = self.design.channels
        values = self.ended.values_at(members, periods, len(channels)).astype(np.float64)
        found = []
        for target in range(channels[-1].target + 1):
            own = [index for index, each in enumerate(channels) if each.target == target]
            first, y = channels[own[0]], values[:, own[0]]
            if len(own) > 1:
                y = values[:, own].argmax(axis=1) + 0 * y
            found.append(y * first.scale + first.origin if first.label < 0 else y.round())
        return np.column_stack(found)

    def steady_cells(self, members: Places) -> SteadyCells:
        least, greatest = self.window.extents[members].transpose(1, 0, 2).astype(np.float64)
        return SteadyCells(np.where(least == greatest, least, np.nan), ~np.isnan(least))

    def naive_errors(self, target: int) -> Float64s:
        index, lag = self.design.channel_of(target), self.design.naive_lag
        values = self.ended.values[:, :, index].astype(np.float64)
        changes = abs(values[:, lag:] - values[:, :-lag]) * self.design.channels[index].scale
        totals, counts = np.nansum(changes, axis=1), (~np.isnan(changes)).sum(axis=1)
        return np.asarray(totals / np.where(totals > 0, counts, np.nan))

    def by_period(
        self, observed: Observed, are_labels: NDArray[np.bool_]
    ) -> tuple[Observed, NDArray[np.bool_]]:
        design, frequency, rows = self.design, self.design.frequency, observed
        unended = [self._open_period]
        if design.aggregate and len(rows):
            left = frequency.starts(rows.periods + 1) - rows.times
            if left[rows.periods == rows.periods.max()].min() > design.closing:
                unended.append(rows.periods.max())
            # It has the open period's earlier rows already.
            rows = rows.part((rows.periods != unended[0]) | (left < self.frontier[1] * (1 - 1e-6)))
            rows = aggregated(
                rows, frequency, design.aggregate == "sum", are_labels, design.available
            )
        if design.fills_zeros and len(rows):
            firsts = self.last_periods.astype(np.float64) + 1
            np.fmin.at(firsts, rows.members, rows.periods)
            rows = with_zeros(rows, frequency, firsts, design.available)
        return rows, are_available(rows, design.available) & ~np.isin(rows.periods, unended)

    def without_holidays(self) -> Self:
        """A forecaster with the same past, which takes every day to come as an ordinary one."""
        if not (holidays := self.design.holidays):
            return self
        none = msgspec.structs.replace(
            holidays, patterns=tuple((0.0,) * len(p) for p in holidays.patterns)
        )
        return replace(
            self, design=msgspec.structs.replace(self.design, holidays=none), _table=[self.table()]
        )


def _has_counts(design: WindowDesign) -> bool:
    return design.has_several_rows or design.fills_zeros or bool(design.zone)


def _repeat_warning(is_repeated: NDArray[np.bool_]) -> list[str]:
    rows = int(is_repeated.sum())
    return [f"skipped {counted(rows)}, since the very same ones were given before."] * bool(rows)


def _notes(
    forecaster: WindowForecaster, observed: Observed, *flags: NDArray[np.bool_]
) -> list[str]:
    """Warnings about rows.

    `flags` mark those that wait, are too old, correct a period, or add to one.
    """
    far, old, corrected, added = (observed.rows[each] for each in flags)
    found = []
    if len(far):
        dated = forecaster.design.frequency.shown(observed.periods[flags[0]].min())
        found.append(
            f"set aside {counted(len(far))} dated {dated} or later, which is far beyond the "
            f"latest period, {forecaster.learned_up_to}: {named(far)}. Check the year. If it is "
            "right, they are taken in once more periods follow."
        )
    if len(old):
        found.append(
            f"skipped {counted(len(old))} from before the last {forecaster.design.length:,} "
            f"periods of their task, which are all that it keeps: {named(old)}."
        )
    if len(corrected):
        found.append(
            f"corrected periods that had other values, by {counted(len(corrected))}: "
            f"{named(corrected)}."
        )
    if len(added):
        found.append(
            f"added {counted(len(added))} to the sums of periods that had ended: {named(added)}. "
            "If some were given before, they now count twice. Then give `tomrt add` the whole "
            "history."
        )
    return found
