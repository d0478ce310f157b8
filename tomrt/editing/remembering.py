"""Walk a memory forward through new periods. Training, learning and evaluating share this walk.

An outlier is replaced by about what was expected. A CUSUM of the errors tells a lasting change of
level, at which the averages start again. A holiday looks like one too, so the old level is kept
for a few periods, and the network learns from its own table how often that comes back.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.folded import Float32s
from tomrt.kernels.transform import IS_LATER, MOST_PERIODS, Transform
from tomrt.memory import HALF_LIVES, LAST_PERIOD, LEVEL, SURPRISE_AVERAGES, Memory, Series, Slot
from tomrt.schema import Schema
from tomrt.transforms import at_level, deriving

Float64s = NDArray[np.float64]
Places = NDArray[np.intp]

_RATES = np.array([1 - 0.5 ** (1 / periods) if periods else 1 for periods in HALF_LIVES])[:, None]
_SEASONAL_RATE = 0.16
_MOST_COUNTED, _OLD_LEVEL_PERIODS = 60, 7
# In deviations: the most that one error counts, what is forgiven in each period, and the alarm.
_MOST_ERROR, _DRIFT, _ALARM = 4.25, 1.25, 5.0
_MOST_SURPRISE, _MOST_VALUE, _STEEP_FALL = 2.0, 1e30, -1.4
# A ratio's surprise is over what was expected plus this share of its level, for low seasons.
_LEAST_EXPECTED = 0.3


@dataclass(frozen=True)
class Observed:
    """Rows with known targets, in any order. A missing cell is NaN."""

    members: Places
    periods: Float64s
    # Numbers and label codes, and then the memory's covariates.
    targets: Float64s
    covariates: Float64s

    def part(self, rows: np.ndarray) -> "Observed":
        return Observed(*(each[rows] for each in vars(self).values()))


class Walk:
    """Every row must be later than its member's last period. The memory is not changed."""

    def __init__(
        self,
        memory: Memory,
        rows: Observed,
        members: Places | None = None,
        ends: Float64s | None = None,
    ) -> None:
        """It keeps these `members`' rows of the table as they were after the periods `ends`."""
        self._memory, self.table = memory, memory.table.copy()
        keys, visits = np.unique(visit_keys(rows.members, rows.periods), return_inverse=True)
        # A visit is one member's period. Its turn is how many of that member's come before it.
        owners, periods = np.empty(len(keys), np.intp), np.empty(len(keys))
        owners[visits], periods[visits] = rows.members, rows.periods
        turns = np.arange(len(keys)) - owners.searchsorted(owners)
        values = np.column_stack([_values(each, rows.targets) for each in memory.series])
        # How far each row is from what was expected: in deviations, and as a factor.
        self.distances, self.factors = np.zeros((2, *values.shape), np.float32)
        self._periods, self._owners = periods, owners
        self._surprises = np.full((len(keys), len(memory.series)), np.nan, np.float32)

        members, ends = (np.empty(0, np.intp), np.empty(0)) if members is None else (members, ends)
        assert ends is not None
        self.kept, wanted = (
            self.table[members],
            keys.searchsorted(visit_keys(members, ends), "right") - 1,
        )
        wanted_turns = np.where(
            np.append(owners, -1)[wanted] == members, np.append(turns, 0)[wanted], -1
        )
        count = turns.max(initial=-1) + 1
        groups = (_by_turn(each, count) for each in (turns, turns[visits], wanted_turns))
        for now, own, asked in zip(*groups, strict=True):
            places = now.searchsorted(visits[own])
            self.table[owners[now], LAST_PERIOD] = periods[now]
            self._update_covariates(owners[now], places, rows.covariates[own])
            for index in range(len(memory.series)):
                found = self._update(index, now, places, values[own, index])
                self.distances[own, index], self.factors[own, index] = found
            self.kept[asked] = self.table[members[asked]]

    def everyone(self, ends: Float64s, members: int) -> Float64s:
        """[ends, series]: the first so many members' mean surprise, as it was after each period."""
        counted = (self._owners < members) & (self._periods > self._memory.latest)
        periods, places = np.unique(self._periods[counted], return_inverse=True)
        means = np.nan_to_num(_means(places, self._surprises[counted], len(periods)))
        return np.vstack([self._memory.everyone, means])[periods.searchsorted(ends, "right")]

    def _update_covariates(self, members: Places, places: Places, values: Float64s) -> None:
        if not (covariates := self._memory.covariates):
            return
        centres, slots = [each.centre for each in covariates], slice(1, 1 + 2 * len(covariates))
        new = _means(places, (centres - values).clip(-_MOST_VALUE, _MOST_VALUE), len(members))
        old, new = self.table[members, slots], new.repeat(2, axis=1)
        moved = old + np.tile([1, _RATES[LEVEL, 0]], len(covariates)) * (new - old)
        self.table[members, slots] = np.where(np.isnan(moved), np.fmax(old, new), moved)

    def _update(self, index: int, visits: Places, places: Places, y: Float64s) -> Float64s:
        """One series, at one visit of each of some members. `places` are the rows' among those."""
        memory, table, members = self._memory, self.table, self._owners[visits]
        series, first = memory.series[index], memory.first_slot(index)
        old = table[members, first : first + Slot.SEASONS].T.astype(np.float64)
        new, level, deviation = old.copy(), old[LEVEL], old[Slot.DEVIATION]
        expected, seasons = level, memory.seasons
        if seasons:
            slots = first + Slot.SEASONS + (self._periods[visits] % seasons).astype(np.intp)
            indices = table[members, slots]
            expected = np.where(
                np.isnan(indices), level, old[Slot.CENTRE] + old[Slot.SCALE] * indices
            )

        unit = deviation + series.floor / 2
        far = _how_far(series, y, np.stack([expected[places], old[0, places]]), unit[places])
        near = expected[places] + np.sign(y - expected[places]) * deviation[places]
        both = np.column_stack([y, np.where(are_outliers(series, *far), near, y)])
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
        surprise = value - expected
        if changed.any():
            # The smaller of two errors, so that one slip among them cannot set the level.
            change = changed * np.where(abs(old[Slot.ERROR]) < abs(error), old[Slot.ERROR], error)
            now, later = expected + change, level + change
            if series.kind == "ratio":
                now, later = (
                    np.exp(change) * (x + series.floor) - series.floor for x in (expected, level)
                )
                deviation = deviation * np.exp(change)
            value = np.where(changed & (value != raw), now, value)
            new[: len(HALF_LIVES), changed] = later[changed]
            count, surprise = np.where(changed, 1, count), surprise * ~changed

        averages, new[Slot.PREVIOUS] = new[: len(HALF_LIVES)], new[0]
        moved = averages + np.maximum(_RATES, 1 / (count + 1)) * (value - averages)
        averages[:] = np.where(count > 0, moved, value)
        rate = np.maximum(_RATES[LEVEL], 1 / (count + 3)) * ~changed
        usual = series.deviation * (abs(value) + series.floor if series.kind == "ratio" else 1)
        new[Slot.DEVIATION] = np.where(
            count > 0, deviation + rate * (abs(surprise) - deviation), usual
        )
        new[Slot.COUNT] = np.minimum(count + 1, _MOST_COUNTED)
        is_recent = (count < _OLD_LEVEL_PERIODS) & (changed | (old[Slot.OLD_LEVEL] != level))
        new[Slot.OLD_LEVEL] = np.where(is_recent & (count > 0), old[Slot.OLD_LEVEL], new[LEVEL])
        _set_scaling(new, series)
        scale = old[Slot.SCALE]
        if series.kind == "ratio":
            scale = np.maximum(expected, 0) + _LEAST_EXPECTED * scale
        surprise = np.nan_to_num(surprise / scale).clip(-_MOST_SURPRISE, _MOST_SURPRISE)
        surprises = np.nan_to_num(new[Slot.SURPRISES : Slot.CENTRE], copy=False)
        surprises += _RATES[:SURPRISE_AVERAGES] * (surprise - surprises)

        seen = ~np.isnan(raw)
        table[members[seen], first : first + Slot.SEASONS] = new[:, seen].clip(-1e37, 1e37).T
        self._surprises[visits, index] = np.where(seen, surprise, old[Slot.SURPRISES])
        if seasons:
            z = value * new[Slot.INVERSE] + new[Slot.SHIFT]
            z = np.where(np.isnan(indices), z, indices + _SEASONAL_RATE * (z - indices))
            table[members[seen], slots[seen]] = z[seen].clip(-1e6, 1e6)
            table[members[seen], slots[seen] + seasons] = value[seen]
        return far


def _how_far(series: Series, y: Float64s, guesses: Float64s, unit: Float64s) -> Float64s:
    """From the nearer of two guesses, as [2, rows]: in units, and as a factor."""
    factors = np.full(guesses.shape, np.inf)
    if series.kind == "ratio":
        factors = (np.maximum(y, 0) + series.floor) / (np.maximum(guesses, 0) + series.floor)
    each = np.stack([abs(y - guesses) / unit, np.maximum(factors, 1 / factors)])
    return np.asarray(np.nan_to_num(np.fmin(each[:, 0], each[:, 1])).clip(max=_MOST_VALUE))


def are_outliers(series: Series, distances: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return (distances > series.outlying) & (factors > series.outlying_factor)


def _set_scaling(state: Float64s, series: Series) -> None:
    level, centre, scale = state[LEVEL], np.zeros(state.shape[1]), np.ones(state.shape[1])
    if series.kind == "ratio":
        scale = np.maximum(level, 0) + series.floor
    elif series.kind == "difference":
        centre, scale = level, state[Slot.DEVIATION] + series.floor
    state[Slot.CENTRE :] = centre, scale, 1 / scale, -centre / scale, np.log(scale)


def unknown_row(memory: Memory, centres: Float64s, scales: Float64s) -> Float32s:
    """With nothing remembered, and so with only this scaling for each series."""
    row = np.full(memory.slots, np.nan, np.float32)
    for index, (centre, scale) in enumerate(zip(centres, scales, strict=True)):
        own = row[memory.first_slot(index) :]
        own[[Slot.CENTRE, Slot.SCALE, Slot.LOG_SCALE]] = centre, scale, np.log(scale)
    return row


def _values(series: Series, targets: Float64s) -> Float64s:
    y = targets[:, series.target]
    if series.kind == "share":
        return np.asarray((y == series.label) + 0 * y)
    return (y - series.origin).clip(-_MOST_VALUE, _MOST_VALUE)


def visit_keys(members: Places, periods: Float64s) -> NDArray[np.int64]:
    return np.asarray(
        members * int(4 * MOST_PERIODS) + (periods + 2 * MOST_PERIODS).astype(np.int64)
    )


def _by_turn(turns: Places, count: int) -> list[Places]:
    order = np.argsort(turns, kind="stable")
    edges = turns[order].searchsorted(np.arange(count + 1)).tolist()
    return [order[start:end] for start, end in pairwise(edges)]


def _means(places: Places, values: NDArray[np.floating], count: int) -> Float64s:
    """Of each column at each place, without the NaN."""
    seen, found = ~np.isnan(values), np.empty((count, values.shape[1]))
    with np.errstate(invalid="ignore"):
        for own, counted, column in zip(found.T, seen.T, np.where(seen, values, 0).T, strict=True):
            own[:] = np.bincount(places, column, count) / np.bincount(places, counted, count)
    return found


def cells_as_of(schema: Schema, given: Float64s, kept: Float32s, everyone: Float64s) -> Float64s:
    """The network's cells for these `given` ones, if each row had its own row of the table."""
    assert schema.memory
    usual = deriving(schema)
    steps = [step._replace(weight=1) if step.source == IS_LATER else step for step in usual.steps]
    table, timing = np.vstack([kept, usual.table[-1:]]), usual.timing._replace(latest=-np.inf)
    numbered = np.column_stack([given, np.arange(len(given))])
    cells = Transform(steps, table, timing=timing).apply(given, numbered)
    cells[:, [step.source == IS_LATER for step in steps]] = everyone
    return cells


def in_own_units(schema: Schema, answers: Float64s, cells: Float64s, kept: Float32s) -> Float64s:
    """The answers to `cells_as_of`, each at the level in its own row of the table."""
    numbered = np.column_stack([cells, np.arange(len(cells))])
    return Transform(at_level(schema).steps, np.vstack([kept, kept[:1]])).apply(answers, numbered)
