"""The forecaster that training makes: each series' window, and the network that reads it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.base.zones import are_repeated
from tomrt.forecast import far_periods
from tomrt.forecast.frequency import Float64s
from tomrt.forecast.interface import (
    NEWCOMER,
    Forecaster,
    Observed,
    Places,
    Update,
    WeightReader,
    counted,
    named,
    outlier_warning,
)
from tomrt.forecast.window import DIGEST_PARTS, Cells, Window, digest_of
from tomrt.forecast.window_design import WindowDesign
from tomrt.kernels.folded import Float32s
from tomrt.kernels.formulas import value
from tomrt.kernels.history import HistoryNetwork, State
from tomrt.kernels.transform import MOST_WHOLE, computed
from tomrt.kernels.window_features import Summary, Windows

_MOST_VALUE = 1e30
# One of a period's many rows may lie this much further out than their means do.
_SINGLE_ROW_MARGIN = 2.0


def window_values(design: WindowDesign, targets: Float64s, cells: Float64s) -> Float32s:
    """[rows, channels + regressors], as a window holds them."""
    channels = []
    for channel in design.channels:
        y = targets[:, channel.target]
        y = y if channel.label < 0 else (y == channel.label) + 0 * y
        with np.errstate(over="ignore"):
            channels.append(((y - channel.origin) / channel.scale).clip(-_MOST_VALUE, _MOST_VALUE))
    formulas = [each.of(value(each.column)) for each in design.regressors]
    regressors = [computed(formulas, cells)] if formulas else []
    return np.column_stack([*channels, *regressors]).astype(np.float32)


def windows_of(
    design: WindowDesign, values: Float32s, members: Places, channels: Places, ends: Float64s
) -> Windows:
    """What the kernel reads for these members' channels. `ends` are those windows' last periods."""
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
    design: WindowDesign
    history: HistoryNetwork
    window: Window
    # Rows that are far beyond all others. See far_periods.py.
    waiting: Float32s
    # The table, once it has been asked for. It follows from the rest, and so is not stored.
    _table: list[Float32s] = field(default_factory=list, repr=False)

    @classmethod
    def empty(cls, design: WindowDesign, history: HistoryNetwork, members: int) -> Self:
        sizes = len(design.channels), len(design.regressors)
        window = Window.empty(design.length, *sizes, _has_counts(design))
        waiting = np.empty((0, 2 + sum(sizes)), np.float32)
        return cls(design, history, window.only([NEWCOMER] * members), waiting)

    @classmethod
    def restored(cls, design: WindowDesign, weight: WeightReader, members: int) -> Self:
        weights = {n: weight(f"history.{n}", shape) for n, shape in design.shape.weights.items()}
        channels, length = len(design.channels), design.length
        columns = channels + len(design.regressors)
        window = Window(
            weight("window.ends", (members,)),
            weight("window.values", (members, length, columns)),
            weight("window.counts", (members, length * _has_counts(design), channels)),
            weight("window.digests", (None, DIGEST_PARTS)),
        )
        waiting = weight("window.waiting", (None, 2 + columns))
        periods = np.append(np.nan_to_num(window.ends), waiting[:, 1])
        if not (
            all(np.isfinite(each).all() for each in weights.values())
            and (abs(periods) <= MOST_WHOLE).all()
            and np.isin(waiting[:, 0], np.arange(members)).all()
            and (window.counts >= 0).all()
        ):
            raise TomrtError("its forecaster's arrays are out of range")
        return cls(design, HistoryNetwork(design.shape, weights), window, waiting)

    def arrays(self) -> Mapping[str, Float32s]:
        stored = vars(self.window) | {"waiting": self.waiting}
        found = {f"history.{name}": weight for name, weight in self.history.weights.items()}
        return found | {f"window.{name}": array for name, array in stored.items()}

    @property
    def last_periods(self) -> Float32s:
        return self.window.ends

    @property
    def member_bytes(self) -> int:
        window = self.window
        return sum(each[:1].nbytes for each in (window.ends, window.values, window.counts))

    def table(self, threads: int = 1) -> Float32s:
        if not self._table:
            everyone = np.arange(len(self.window.ends))
            self._table.append(self._with_unknown(self._read(self.window, everyone, threads)[0]))
        return self._table[0]

    def _with_unknown(self, states: Float32s) -> Float32s:
        unknown = self._read(self.window.only([NEWCOMER]), np.zeros(1, np.intp), 1)[0]
        return np.vstack([states, unknown])

    def _read(self, window: Window, members: Places, threads: int) -> tuple[Float32s, Float32s]:
        """These members' rows of the table, and their summaries as [members, channels, entries]."""
        count = len(self.design.channels)
        owners, channels = members.repeat(count), np.tile(np.arange(count), len(members))
        ends = window.ends[owners].astype(np.float64)
        windows = windows_of(self.design, window.values, owners, channels, ends)
        states, summaries = self.history.states(windows, threads)
        states[:, State.LAST_PERIOD] = ends - summaries[:, Summary.LATENESS]
        return states.reshape(len(members), -1), summaries.reshape(len(members), count, -1)

    def only(self, members: Places | Sequence[int]) -> Self:
        members = np.asarray(members, np.intp)
        table = [each[np.append(members, NEWCOMER)] for each in self._table]
        waiting = far_periods.of_members(self.waiting, members)
        return replace(self, window=self.window.only(members), waiting=waiting, _table=table)

    def forgetting(self, members: Places) -> Self:
        """Their rows may now be given again, so no table counts as given."""
        kept = super().forgetting(members)
        return replace(kept, window=replace(kept.window, digests=kept.window.digests[:0]))

    def filled(self, observed: Observed) -> Self:
        """With training's rows, whose times are beyond doubt."""
        values = window_values(self.design, observed.targets, observed.cells)
        cells, joins = Cells(observed.members, observed.periods, values), np.ones(len(values), bool)
        window = self.window.written(cells, joins).window
        if self.design.has_several_rows:
            window = window.with_digest(digest_of(cells))
        return replace(self, window=window, _table=[])

    def updated(self, observed: Observed, names: Sequence[str], threads: int = 1) -> Update:
        design, window = self.design, self.window
        values = window_values(design, observed.targets, observed.cells)
        given = Cells(observed.members, observed.periods, values)
        cells = far_periods.as_cells(self.waiting).joined(given)
        is_given = np.arange(len(cells.members)) >= len(self.waiting)
        is_far = far_periods.are_far(cells, is_given, window.ends, design.leap)

        joins = self._are_joining(cells.periods)
        is_repeated = np.zeros_like(is_far)
        if (joins & is_given & ~is_far).any():
            digest = digest_of(cells.part(joins & is_given & ~is_far))
            is_repeated = joins & is_given & ~is_far & window.has_joined(digest)
            window = window if is_repeated.any() else window.with_digest(digest)
        is_taken = ~is_far & ~is_repeated & (is_given | self._are_gaps_in(cells, is_given))
        if not is_taken.any() and not (is_far & is_given).any():
            return Update(self, is_taken[is_given], _repeat_warning(is_repeated))
        written = window.written(cells.part(is_taken), joins[is_taken])

        def of_given(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
            found = np.zeros_like(is_taken)
            found[is_taken] = flags
            return found[is_given]

        waiting = far_periods.as_array(cells.part(is_far), len(window.ends))
        is_learned, warnings, table = (
            of_given(~written.is_too_old),
            _repeat_warning(is_repeated),
            [],
        )
        if len(written.members):
            states, summaries = self._read(written.window, written.members, threads)
            table = self._table_with(written.members, states)
            own = summaries[written.members.searchsorted(observed.members[is_learned])]
            learned = observed.part(is_learned)
            warnings += self._outlier_warnings(learned, values[is_learned], own, names)
        flags = is_far[is_given], of_given(written.is_too_old), of_given(written.is_correction)
        changed = replace(self, window=written.window, waiting=waiting, _table=table)
        return Update(changed, is_learned, _notes(changed, observed, *flags) + warnings)

    def _table_with(self, members: Places, states: Float32s) -> list[Float32s]:
        """The table in which these members have new states, if it needs no more work."""
        if len(members) == len(self.window.ends):
            return [self._with_unknown(states)]
        tables = [table.copy() for table in self._table]
        for table in tables:
            table[members] = states
        return tables

    def _are_joining(self, periods: Float64s) -> NDArray[np.bool_]:
        design = self.design
        if design.has_several_rows or not design.zone:
            return np.full(len(periods), design.has_several_rows)
        return are_repeated(design.zone, design.frequency.starts(periods))

    def _are_gaps_in(self, cells: Cells, is_given: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """A row that has waited gives way to one of its period that came in due time."""
        if is_given.all():
            return is_given
        keys = cells.members * (4 * MOST_WHOLE) + cells.periods
        known = self.window.values_at(cells.members, cells.periods, len(self.design.channels))
        return np.asarray(~np.isin(keys, keys[is_given]) & np.isnan(known).all(axis=1))

    def _outlier_warnings(
        self, rows: Observed, values: Float32s, summaries: Float32s, names: Sequence[str]
    ) -> list[str]:
        """`summaries` are of each row's member's window, whose fences enclose its usual values."""
        found = []
        for index, channel in enumerate(self.design.channels):
            own = summaries[:, index].T.astype(np.float64)
            z = np.arcsinh((values[:, index] - own[Summary.OFFSET]) / own[Summary.UNIT])
            beyond = np.maximum(own[Summary.LOW_FENCE] - z, z - own[Summary.HIGH_FENCE])
            beyond -= _SINGLE_ROW_MARGIN * self.design.has_several_rows
            far = np.flatnonzero((beyond > 0) & (channel.label < 0))
            known = self.window.values_at(rows.members[far], rows.periods[far], index + 1)
            far = far[known[:, index] != values[far, index]]
            targets = rows.targets[far, channel.target]
            found += outlier_warning(names[channel.target], targets, rows.rows[far], beyond[far])
        return found

    def recalled(self, members: Places, periods: Float64s | None = None) -> Float64s:
        channels = self.design.channels
        values = self.window.values_at(members, periods, len(channels)).astype(np.float64)
        found = []
        for target in range(channels[-1].target + 1):
            own = [index for index, each in enumerate(channels) if each.target == target]
            first, y = channels[own[0]], values[:, own[0]]
            if len(own) > 1:
                y = values[:, own].argmax(axis=1) + 0 * y
            found.append(y * first.scale + first.origin if first.label < 0 else y.round())
        return np.column_stack(found)


def _has_counts(design: WindowDesign) -> bool:
    return design.has_several_rows or bool(design.zone)


def _repeat_warning(is_repeated: NDArray[np.bool_]) -> list[str]:
    rows = int(is_repeated.sum())
    return [f"skipped {counted(rows)}, since the very same ones were given before."] * bool(rows)


def _notes(
    forecaster: WindowForecaster, observed: Observed, *flags: NDArray[np.bool_]
) -> list[str]:
    """`flags` mark the rows that must wait, those that are too old, and the corrections."""
    far, old, corrected = (observed.rows[each] for each in flags)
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
            f"skipped {counted(len(old))} from before the last {forecaster.design.length:,} periods "
            f"of their task, which are all that it keeps: {named(old)}."
        )
    if len(corrected):
        found.append(
            f"corrected periods that had other values, by {counted(len(corrected))}: "
            f"{named(corrected)}."
        )
    return found
