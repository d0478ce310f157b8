"""The forecaster of format 3, which keeps moving averages of each series. Its numbers are frozen.

Nothing trains this kind. It is here so that such a file still predicts and learns as it did.

An outlier is replaced by about what was expected. A CUSUM of the errors tells a lasting change of
level, at which the averages start again. The old level is kept for a few periods.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Annotated, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from tomrt.base.entries import Entry
from tomrt.base.errors import TomrtError
from tomrt.forecast.forecaster import (
    COLUMN,
    NEW_MEMBER,
    CellAt,
    Design,
    Finite,
    Forecaster,
    Index,
    Observed,
    Places,
    Target,
    Update,
    WeightReader,
    outlier_warning,
)
from tomrt.forecast.frequency import Float64s
from tomrt.kernels.folded import Float32s
from tomrt.kernels.formulas import Formula, constant, slot
from tomrt.kernels.transform import MOST_WHOLE

# In periods. The first average is the last value, and one of the others is the member's level.
HALF_LIVES, LEVEL = (0, 1, 3, 10, 30), 3
# Residuals are averaged by the first so many of those.
RESIDUAL_AVERAGES = 3
# Whatever the network says, an error scale also grows as this power of the periods ahead.
GROWTH = 0.05
# A member's row starts with its last period.
LAST_PERIOD = 0


class Slot(IntEnum):
    """The places in a series' state.

    Its seasonal indices follow, and then its last season's values.
    """

    AVERAGES = 0
    # Periods since its start or its last change of level.
    COUNT = len(HALF_LIVES)
    # Against its level and season: the mean absolute error, the CUSUM, and the last error,
    # which for a ratio is a logarithm.
    DEVIATION = COUNT + 1
    CUSUM = COUNT + 2
    ERROR = COUNT + 3
    # The value before the last.
    PREVIOUS = COUNT + 4
    # The level, but in the first periods after a change, the one before that.
    OLD_LEVEL = COUNT + 5
    # Averages of the error as a share of what was expected, without any outlier.
    RESIDUALS = COUNT + 6
    # A value is CENTRE + SCALE * z, and z is INVERSE * value + SHIFT.
    CENTRE = RESIDUALS + RESIDUAL_AVERAGES
    SCALE = CENTRE + 1
    INVERSE = CENTRE + 2
    SHIFT = CENTRE + 3
    LOG_SCALE = CENTRE + 4
    SEASONS = CENTRE + 5


_RATES = np.array([1 - 0.5 ** (1 / periods) if periods else 1 for periods in HALF_LIVES])[:, None]
_SEASONAL_RATE = 0.16
_MOST_COUNTED, _OLD_LEVEL_PERIODS = 60, 7
# In deviations: the most that one error counts, what is forgiven in each period, and the alarm.
_MOST_ERROR, _DRIFT, _ALARM = 4.25, 1.25, 5.0
_MOST_RESIDUAL, _MOST_VALUE, _STEEP_FALL = 2.0, 1e30, -1.4
# A ratio's residual is over what was expected plus this share of its level, for low seasons.
_LEAST_EXPECTED = 0.3
# A longer leap than this many periods, and than all of the model's past, is taken for a typo.
_LONGEST_LEAP = 100
_MOST_SLOTS, _MOST_LOGARITHM, _MOST_LOG_SCALE = 250, 700, 80

_Small = Annotated[float, Meta(ge=1e-30, lt=1e308)]


class TrackedTarget(Entry, frozen=True):
    """A numeric target, or the share of one class."""

    target: Index
    # A class's code, or -1.
    label: Annotated[int, Meta(ge=-1)]
    # z is a number's "ratio" to its level, its "difference" from that in deviations, or a "share".
    kind: Literal["ratio", "difference", "share"]
    # It is taken off every value, since float32 would lose small steps on a large number.
    origin: Finite
    # The least scale, and a new member's deviation, which for a ratio is a share of its scale.
    floor: _Small
    deviation: _Small
    # An outlier is this many deviations from what was expected, and for a ratio this many times it.
    outlying: _Small
    outlying_factor: Annotated[float, Meta(ge=0, lt=1e308)]


class Covariate(Entry, frozen=True):
    """A numeric input, whose last value and average are kept as `centre` less each."""

    column: Index
    centre: Finite
    # Training's range, to which it is clipped.
    least: Finite
    most: Finite


class AveragesDesign(Design, frozen=True, kw_only=True, tag="moving averages"):
    """The stored settings of a format 3 forecaster: what it tracks for each series."""

    series: Annotated[tuple[TrackedTarget, ...], Meta(min_length=1, max_length=_MOST_SLOTS)]
    covariates: Annotated[tuple[Covariate, ...], Meta(max_length=_MOST_SLOTS)]
    # The periods in a season, or 0.
    seasons: Annotated[int, Meta(ge=0, le=_MOST_SLOTS)]
    # The last period of any member, and each series' mean residual in it.
    latest: Annotated[float, Meta(ge=-MOST_WHOLE, le=MOST_WHOLE)]
    everyone: tuple[Finite, ...]

    @property
    def slots(self) -> int:
        return self.first_slot(len(self.series))

    def first_slot(self, series: int) -> int:
        return 1 + 2 * len(self.covariates) + series * (Slot.SEASONS + 2 * self.seasons)

    @property
    def season_lengths(self) -> tuple[int, ...]:
        return (self.seasons,) * bool(self.seasons)

    def feature_counts(self) -> dict[str, int]:
        return {"cycle": 1, "state": len(self._state_features(constant, constant(0)))}

    def inputs(self, cell_at: CellAt) -> list[list[Formula]]:
        time = self.time(cell_at)
        state = self._state_features(cell_at, self.frequency.period_of(time))
        kinds: dict[str, CellAt] = {
            COLUMN: cell_at,
            "cycle": lambda _: time,
            "state": lambda index: state[index],
        }
        return [[kinds[each.kind](each.index).in_cycle(each.period) for each in self.features]]

    def _state_features(self, cell_at: CellAt, period: Formula) -> list[Formula]:
        last = slot(LAST_PERIOD)
        found = [(period - last).otherwise(1).maximum(1).log() + last * 0]
        is_later = 1 - period.less(self.latest + 1)
        for index, (series, everyone) in enumerate(zip(self.series, self.everyone, strict=True)):
            first = self.first_slot(index)
            inverse, shift = slot(first + Slot.INVERSE), slot(first + Slot.SHIFT)
            for place in range(len(HALF_LIVES)):
                found.append(slot(first + place) * inverse + shift)
                found += [slot(first + Slot.RESIDUALS + place)] * (place < RESIDUAL_AVERAGES)
            found += [
                slot(first + own) * inverse + shift for own in (Slot.PREVIOUS, Slot.OLD_LEVEL)
            ]
            found += [slot(first + Slot.COUNT), slot(first + Slot.DEVIATION) * inverse]
            found += [is_later * everyone, *[slot(first + LEVEL)] * (series.kind == "difference")]
            if self.seasons:
                first, phase = first + Slot.SEASONS, period.remainder(self.seasons)
                seasonal, before = (slot(first + n, phase) + period * 0 for n in (0, self.seasons))
                found += [seasonal, before * inverse + shift]
        for index, each in enumerate(self.covariates):
            found += [cell_at(each.column) + (slot(2 * index + n) - each.centre) for n in (1, 2)]
        return found

    def predictions(
        self, targets: Sequence[Target], inputs: Sequence[Sequence[Formula]], outputs: CellAt
    ) -> list[Formula]:
        gap = inputs[0][[each.kind for each in self.features].index("state")].otherwise(0)
        starts = np.cumsum([0, *(target.classes or 1 for target in targets)]).tolist()
        error_scales, found = itertools.count(starts[-1]), list[Formula]()
        for place, (target, start) in enumerate(zip(targets, starts, strict=False)):
            if target.classes:
                found += map(outputs, range(start, start + target.classes))
                continue
            index = [each.target for each in self.series].index(place)
            first, origin = self.first_slot(index), self.series[index].origin
            log_unit = slot(first + Slot.LOG_SCALE)
            y = outputs(start) * slot(first + Slot.SCALE) + (slot(first + Slot.CENTRE) + origin)
            if target.has_log_link:
                y = (outputs(start) + log_unit).minimum(_MOST_LOGARITHM).exp()
            elif target.sigmoid_range:
                least, span = target.sigmoid_range
                y = constant(span) / ((y.clip(-50, 50) * -1).exp() + 1) + least
            own = [y]
            if target.conformal_factors:
                log_scale = outputs(next(error_scales)) + log_unit + gap * GROWTH
                scale = log_scale.clip(-_MOST_LOG_SCALE, _MOST_LOG_SCALE).exp() * target.scale
                own += [y + scale * factor for factor in target.conformal_factors]
            own = [each.maximum(0) if target.non_negative else each for each in own]
            found += [own[0], *(q.round() if target.whole_quantiles else q for q in own[1:])]
        return found

    def fits(self, targets: Sequence[Target], sizes: Sequence[int]) -> bool:
        numbers = [place for place, target in enumerate(targets) if not target.classes]
        return (
            self.slots <= _MOST_SLOTS
            and "state" in {each.kind for each in self.features}
            and [each.target for each in self.series if each.kind != "share"] == numbers
            and {each.target for each in self.series} == set(range(len(targets)))
            and all(each.label < targets[each.target].classes for each in self.series)
            and all(each.column < len(sizes) for each in self.covariates)
        )


@dataclass(frozen=True, eq=False)
class AveragesForecaster(Forecaster):
    """A format 3 forecaster, whose state is a row of moving averages for each member."""

    design: AveragesDesign
    # The last row is an unknown member's, and a new member starts as it.
    averages: Float32s

    @classmethod
    def restored(cls, design: AveragesDesign, weight: WeightReader, members: int) -> Self:
        table = weight("memory", (members + 1, design.slots))
        firsts = np.array([design.first_slot(index) for index in range(len(design.series))])
        if np.isnan(table[:, firsts[:, None] + [Slot.CENTRE, Slot.SCALE, Slot.LOG_SCALE]]).any():
            raise TomrtError("a member's memory has no level")
        return cls(design, table)

    def arrays(self) -> Mapping[str, Float32s]:
        return {"memory": self.averages}

    @property
    def last_periods(self) -> Float32s:
        return self.averages[:-1, LAST_PERIOD]

    @property
    def latest(self) -> float:
        return self.design.latest

    @property
    def member_bytes(self) -> int:
        return self.averages[:1].nbytes

    def table(self, threads: int = 1) -> Float32s:
        return self.averages

    def only(self, members: Places | Sequence[int]) -> Self:
        return replace(self, averages=self.averages[np.append(members, NEW_MEMBER)])

    def updated(self, observed: Observed, names: Sequence[str], threads: int = 1) -> Update:
        self._refuse_leaps(observed)
        is_new, warnings = ~(observed.periods <= self.last_periods[observed.members]), []
        if not is_new.all():
            warnings.append(
                f"skipped {(~is_new).sum():,} rows that are no later than their task's last "
                "period. To correct the past, give `tomrt add` the task's whole history."
            )
        if not is_new.any():
            return Update(self, is_new, warnings)
        update = _Update(self.design, self.averages, rows := observed.part(is_new))
        for series, *far in zip(self.design.series, *update.far.transpose(0, 2, 1), strict=True):
            own = _are_outliers(series, *far)
            values = rows.targets[own, series.target]
            warnings += outlier_warning(names[series.target], values, rows.rows[own], far[0][own])
        return Update(self._settled(update.table), is_new, warnings)

    def _refuse_leaps(self, observed: Observed) -> None:
        """Refuse a row that is dated far ahead, or its task would skip every period until then."""
        periods = observed.periods
        later = np.append(self.latest, np.unique(periods[periods > self.latest]))
        if len(leaps := np.flatnonzero(np.diff(later) > max(_LONGEST_LEAP, self.latest))):
            before, after = later[leaps[0] : leaps[0] + 2]
            row, last = (
                observed.rows[(periods == after).argmax()],
                self.design.frequency.shown(before),
            )
            raise TomrtError(
                f"row {row + 1}: it is {after - before:,.0f} periods after {last}, with none "
                "between. Correct it, or train again."
            )

    def _settled(self, table: Float32s) -> Self:
        """The forecaster with this table, and with `latest` and `everyone` computed from it."""
        design, last = self.design, table[:, LAST_PERIOD]
        latest = float(np.fmax.reduce(last, initial=-1))
        slots = [design.first_slot(index) + Slot.RESIDUALS for index in range(len(design.series))]
        residuals = table[np.flatnonzero(last == latest)[:, None], slots].astype(np.float64)
        everyone = np.nansum(residuals, axis=0) / np.maximum((~np.isnan(residuals)).sum(axis=0), 1)
        design = msgspec.structs.replace(design, latest=latest, everyone=tuple(everyone.tolist()))
        return replace(self, design=design, averages=table)

    def recalled(self, members: Places, periods: Float64s | None = None) -> Float64s:
        design, found = self.design, []
        slots = np.zeros((len(members), 1), np.intp)
        if periods is not None:
            slots[:, 0] = Slot.SEASONS + design.seasons + periods % design.seasons
        for _, group in itertools.groupby(enumerate(design.series), lambda pair: pair[1].target):
            indices, own = zip(*group, strict=True)
            firsts = np.array(list(map(design.first_slot, indices)))
            values = self.averages[members[:, None], firsts + slots].astype(np.float64)
            if own[0].kind != "share":
                found.append(values[:, 0] + own[0].origin)
                continue
            labels = [*(each.label for each in own), 1 - own[0].label if len(own) == 1 else np.nan]
            shares = np.column_stack([values, 1 - values.sum(axis=1)])
            found.append(np.array(labels)[shares.argmax(axis=1)] + 0 * values[:, 0])
        return np.column_stack(found)


class _Update:
    """Computes the table after some rows, each of which is later than its member's last period."""

    def __init__(self, design: AveragesDesign, table: Float32s, rows: Observed) -> None:
        self._design, self.table = design, table.copy()
        keys = rows.members * int(4 * MOST_WHOLE) + (rows.periods + 2 * MOST_WHOLE).astype(np.int64)
        keys, visits = np.unique(keys, return_inverse=True)
        # A visit is one member's period. Its turn is how many of that member's come before it.
        self._owners, self._periods = np.empty(len(keys), np.intp), np.empty(len(keys))
        self._owners[visits], self._periods[visits] = rows.members, rows.periods
        turns = np.arange(len(keys)) - self._owners.searchsorted(self._owners)
        values = np.column_stack([_values(each, rows.targets) for each in design.series])
        covariates = np.empty((len(rows), len(design.covariates)))
        for x, each in zip(covariates.T, design.covariates, strict=True):
            x[:] = rows.cells[:, each.column].clip(each.least, each.most)
        # How far each row is from what was expected: in deviations, and as a factor.
        self.far = np.zeros((2, *values.shape), np.float32)
        groups = (_by_turn(each, turns.max() + 1) for each in (turns, turns[visits]))
        for now, own in zip(*groups, strict=True):
            places = now.searchsorted(visits[own])
            self.table[self._owners[now], LAST_PERIOD] = self._periods[now]
            self._update_covariates(self._owners[now], places, covariates[own])
            for index in range(len(design.series)):
                self.far[:, own, index] = self._update(index, now, places, values[own, index])

    def _update_covariates(self, members: Places, places: Places, values: Float64s) -> None:
        if not (covariates := self._design.covariates):
            return
        centres, slots = [each.centre for each in covariates], slice(1, 1 + 2 * len(covariates))
        new = _means(places, (centres - values).clip(-_MOST_VALUE, _MOST_VALUE), len(members))
        old, new = self.table[members, slots], new.repeat(2, axis=1)
        moved = old + np.tile([1, _RATES[LEVEL, 0]], len(covariates)) * (new - old)
        self.table[members, slots] = np.where(np.isnan(moved), np.fmax(old, new), moved)

    def _update(self, index: int, visits: Places, places: Places, y: Float64s) -> Float64s:
        """Update one target for one period of each of some members, and return how far off each row
        is.

        `places` are the rows' among those members.
        """
        design, table, members = self._design, self.table, self._owners[visits]
        series, first = design.series[index], design.first_slot(index)
        old = table[members, first : first + Slot.SEASONS].T.astype(np.float64)
        new, level, deviation = old.copy(), old[LEVEL], old[Slot.DEVIATION]
        expected, seasons = level, design.seasons
        if seasons:
            slots = first + Slot.SEASONS + (self._periods[visits] % seasons).astype(np.intp)
            indices = table[members, slots]
            expected = np.where(
                np.isnan(indices), level, old[Slot.CENTRE] + old[Slot.SCALE] * indices
            )

        unit = deviation + series.floor / 2
        far = _how_far(series, y, np.stack([expected[places], old[0, places]]), unit[places])
        near = expected[places] + np.sign(y - expected[places]) * deviation[places]
        both = np.column_stack([y, np.where(_are_outliers(series, *far), near, y)])
        raw, value = _means(places, both, len(members)).T
        error, step = raw - expected, (raw - expected) / unit
        if series.kind == "ratio":
            error = np.log((raw.clip(0) + series.floor) / (expected.clip(0) + series.floor))
            # A value cannot fall by many of a noisy series' deviations, however far it falls.
            step *= np.where(error < _STEEP_FALL, -error, 1)
        new[Slot.ERROR], step = error, np.nan_to_num(step).clip(-_MOST_ERROR, _MOST_ERROR)
        cusum = step + np.where(step * old[Slot.CUSUM] > 0, old[Slot.CUSUM], 0)
        cusum = np.sign(cusum) * np.maximum(abs(cusum) - _DRIFT, 0)
        changed = (abs(cusum) > _ALARM) & (series.kind != "share")
        new[Slot.CUSUM], count = cusum * ~changed, np.nan_to_num(old[Slot.COUNT])
        residual = value - expected
        if changed.any():
            # The smaller of two errors, so that one typo among them cannot set the level.
            change = changed * np.where(abs(old[Slot.ERROR]) < abs(error), old[Slot.ERROR], error)
            now, later = expected + change, level + change
            if series.kind == "ratio":
                now, later = (
                    np.exp(change) * (x + series.floor) - series.floor for x in (expected, level)
                )
                deviation = deviation * np.exp(change)
            value = np.where(changed & (value != raw), now, value)
            new[: len(HALF_LIVES), changed] = later[changed]
            count, residual = np.where(changed, 1, count), residual * ~changed

        averages, new[Slot.PREVIOUS] = new[: len(HALF_LIVES)], new[0]
        moved = averages + np.maximum(_RATES, 1 / (count + 1)) * (value - averages)
        averages[:] = np.where(count > 0, moved, value)
        rate = np.maximum(_RATES[LEVEL], 1 / (count + 3)) * ~changed
        usual = series.deviation * (abs(value) + series.floor if series.kind == "ratio" else 1)
        new[Slot.DEVIATION] = np.where(
            count > 0, deviation + rate * (abs(residual) - deviation), usual
        )
        new[Slot.COUNT] = np.minimum(count + 1, _MOST_COUNTED)
        is_recent = (count < _OLD_LEVEL_PERIODS) & (changed | (old[Slot.OLD_LEVEL] != level))
        new[Slot.OLD_LEVEL] = np.where(is_recent & (count > 0), old[Slot.OLD_LEVEL], new[LEVEL])
        _set_scaling(new, series)
        scale = old[Slot.SCALE]
        if series.kind == "ratio":
            scale = np.maximum(expected, 0) + _LEAST_EXPECTED * scale
        residual = np.nan_to_num(residual / scale).clip(-_MOST_RESIDUAL, _MOST_RESIDUAL)
        residuals = np.nan_to_num(new[Slot.RESIDUALS : Slot.CENTRE], copy=False)
        residuals += _RATES[:RESIDUAL_AVERAGES] * (residual - residuals)

        seen = ~np.isnan(raw)
        table[members[seen], first : first + Slot.SEASONS] = new[:, seen].clip(-1e37, 1e37).T
        if seasons:
            z = value * new[Slot.INVERSE] + new[Slot.SHIFT]
            z = np.where(np.isnan(indices), z, indices + _SEASONAL_RATE * (z - indices))
            table[members[seen], slots[seen]] = z[seen].clip(-1e6, 1e6)
            table[members[seen], slots[seen] + seasons] = value[seen]
        return far


def _how_far(series: TrackedTarget, y: Float64s, guesses: Float64s, unit: Float64s) -> Float64s:
    """Each value's distance from the nearer of two guesses, as [2, rows]: in units, and as a
    factor.
    """
    factors = np.full(guesses.shape, np.inf)
    if series.kind == "ratio":
        factors = (np.maximum(y, 0) + series.floor) / (np.maximum(guesses, 0) + series.floor)
    each = np.stack([abs(y - guesses) / unit, np.maximum(factors, 1 / factors)])
    return np.asarray(np.nan_to_num(np.fmin(each[:, 0], each[:, 1])).clip(max=_MOST_VALUE))


def _are_outliers(series: TrackedTarget, distances: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return (distances > series.outlying) & (factors > series.outlying_factor)


def _set_scaling(state: Float64s, series: TrackedTarget) -> None:
    level, centre, scale = state[LEVEL], np.zeros(state.shape[1]), np.ones(state.shape[1])
    if series.kind == "ratio":
        scale = np.maximum(level, 0) + series.floor
    elif series.kind == "difference":
        centre, scale = level, state[Slot.DEVIATION] + series.floor
    state[Slot.CENTRE :] = centre, scale, 1 / scale, -centre / scale, np.log(scale)


def _values(series: TrackedTarget, targets: Float64s) -> Float64s:
    y = targets[:, series.target]
    if series.kind == "share":
        return np.asarray((y == series.label) + 0 * y)
    return (y - series.origin).clip(-_MOST_VALUE, _MOST_VALUE)


def _by_turn(turns: Places, count: int) -> list[Places]:
    order = np.argsort(turns, kind="stable")
    edges = turns[order].searchsorted(np.arange(count + 1)).tolist()
    return [order[start:end] for start, end in itertools.pairwise(edges)]


def _means(places: Places, values: NDArray[np.floating], count: int) -> Float64s:
    """The mean of each column at each place, leaving out NaN."""
    seen, found = ~np.isnan(values), np.empty((count, values.shape[1]))
    with np.errstate(invalid="ignore"):
        for own, counted, column in zip(found.T, seen.T, np.where(seen, values, 0).T, strict=True):
            own[:] = np.bincount(places, column, count) / np.bincount(places, counted, count)
    return found
