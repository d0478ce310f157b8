"""Give a dataset a memory: each row gains what was known of its member some periods before."""

from dataclasses import replace

import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.cells.dates import CYCLES
from tomrt.editing.remembering import Observed, Walk, cells_as_of, unknown_row
from tomrt.editing.rows import Rows
from tomrt.editing.weights import or_ones, relative
from tomrt.kernels.transform import in_cycle
from tomrt.memory import MOST_SLOTS, Clock, Covariate, Memory, Series, Slot
from tomrt.schema import Field, Number, Schema, scale_cells, scaling, source_of
from tomrt.training.data.background import background
from tomrt.training.data.clocks import clock_of, season_of
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.fields import number_field
from tomrt.training.data.holdout import VALIDATION_SHARE, trained_members
from tomrt.training.data.outliers import inlier_range
from tomrt.training.data.units import Float64s, Moments

_MOST_ROWS, _MOST_COVARIATES, _MOST_LABELS = 60_000, 8, 8
# Rows are seen again from further back, and as if their member had started a few periods before.
_FURTHER_SHARE, _LEAST_REACH, _RESTARTED_SHARE, _RESTARTED_PERIODS = 0.3, 4, 0.1, 10
_USUAL_SHARE, _MARGIN, _LEAST_OUTLYING, _MOST_OUTLYING, _MOST_FACTOR = 0.998, 1.3, 6.0, 40.0, 25.0


def with_memory(dataset: Dataset, horizon: int, has_log_link: bool, seed: int) -> Dataset:
    assert dataset.times
    name, times, order, zone = dataset.times
    rng, whole, schema = np.random.default_rng(seed), dataset.whole, dataset.schema
    clock = replace(clock_of(times, whole.members, order, name), zone=zone)
    periods = clock.periods(times)
    if not clock.dates:
        clock = replace(clock, season=season_of(periods, whole.members, dataset.truth[:, 0]))
    clock = replace(clock, season=clock.season * bool(periods.max() >= 1.2 * clock.season))
    centre, scale, _, _ = scaling(schema.columns) if schema.columns else np.empty((4, 0))
    cells = whole.cells * scale + centre
    memory = _empty_memory(dataset, clock, horizon, has_log_link)
    covariates = cells[:, [each.column for each in memory.covariates]]
    observed = Observed(whole.members, periods, dataset.truth, covariates)
    sample = np.flatnonzero(np.isin(whole.members, trained_members(dataset.member_count, seed)))
    memory = _with_thresholds(memory, observed.part(sample))

    chosen, gaps, is_restarted = _examples(sample, horizon, rng)
    walk = _walk(memory, observed, chosen, gaps, is_restarted, rng)
    everyone = walk.everyone(periods[chosen] - gaps, dataset.member_count)
    memory = replace(
        memory, table=walk.table[np.append(np.arange(dataset.member_count), -1)]
    ).settled()
    fields = _time_fields(name, clock, times, memory, schema)
    schema = replace(schema, columns=schema.columns + fields, memory=memory)
    made = _cells(schema, cells[chosen], times[chosen], walk.kept, everyone)[:, -len(fields) :]
    fields = tuple(_scaled_for(field, own) for field, own in zip(fields, made.T, strict=True))
    targets, rows = _relative(dataset.schema.targets, memory, dataset.truth[chosen], walk.kept)
    weights = or_ones(whole.weights, len(whole))[chosen] * _by_level(rows, whole.members[chosen])
    all_cells = np.hstack([whole.cells[chosen], scale_cells(fields, made)])
    rows = replace(rows, cells=all_cells, members=whole.members[chosen], weights=relative(weights))

    # A member's first period has no history, and so teaches only what an unknown member is like.
    usable = np.flatnonzero(~np.isnan(rows.targets).all(axis=1))
    moments = np.unique(periods[chosen][usable])
    if len(moments) < 3:
        raise TomrtError(
            f"few rows have an earlier one of their task by {name!r}. Check that column."
        )
    first_held = moments[-max(1, round(VALIDATION_SHARE * len(moments)))]
    is_asked = np.arange(len(chosen)) < min(len(sample), _MOST_ROWS)
    # Training rows, validation rows, and those periods' other examples, each in order of time.
    parts = (periods[chosen] >= first_held) * (2 - is_asked)
    kept = usable[np.lexsort((periods[chosen][usable], parts[usable]))]
    rows, columns = rows.part(kept), dataset.schema.columns + fields
    schema = replace(schema, columns=columns, targets=targets)
    schema = replace(schema, background=background(columns, rows.cells, rows.targets[:, 0], None))
    dataset = replace(
        dataset,
        schema=schema,
        whole=rows,
        training_rows=int((parts[kept] == 0).sum()),
        later_rows=int((parts[kept] == 2).sum()),
        origins=dataset.origins[chosen][kept],
        truth=dataset.truth[chosen][kept],
        clipping={},
        notes=(*dataset.notes, _note(name, memory, first_held)),
    )
    return with_unknown_level(dataset)


def _empty_memory(dataset: Dataset, clock: Clock, horizon: int, has_log_link: bool) -> Memory:
    whole, count, series, covariates = dataset.whole, dataset.member_count, [], []
    for place, (target, y) in enumerate(zip(dataset.schema.targets, dataset.truth.T, strict=True)):
        if isinstance(target, Number):
            series.append(
                _series(place, target, y, Moments.of(y, whole.members, count), has_log_link)
            )
            continue
        common = np.argsort(-np.bincount(y[~np.isnan(y)].astype(np.intp), minlength=target.size))
        for label in common[: 1 if target.size == 2 else _MOST_LABELS].tolist():
            series.append(Series(place, label, "share", 0.0, 1.0, 0.3))
    for place, (column, x) in enumerate(zip(dataset.schema.columns, whole.cells.T, strict=True)):
        if isinstance(column, Number) and not column.source:
            varies = np.nanmean(Moments.of(x.astype(float), whole.members, count).deviations) > 0.02
            covariates += [Covariate(place, column.centre)] * int(varies)
    described = clock, tuple(series), tuple(covariates[:_MOST_COVARIATES])
    memory = Memory(
        *described, clock.season, horizon, -1.0, (0.0,) * len(series), np.empty(0, "f4")
    )
    memory = memory if memory.slots <= MOST_SLOTS else replace(memory, seasons=0)
    if memory.slots > MOST_SLOTS:
        raise TomrtError(
            "it has too many targets to remember over time. Train them in several models."
        )
    row = unknown_row(memory, np.zeros(len(series)), np.ones(len(series)))
    return replace(memory, table=np.tile(row, (count + 1, 1)))


def _series(
    place: int, target: Number, y: Float64s, moments: Moments, has_log_link: bool
) -> Series:
    y, means, deviations = y[~np.isnan(y)], moments.means, moments.deviations
    varies = deviations > 0
    deviation = float(np.median(deviations[varies])) if varies.any() else float(y.std()) or 1.0
    variation = (
        np.median(deviations[varies] / (abs(means[varies]) + 1e-300)) if varies.any() else 0.1
    )
    if not (target.non_negative and y.any() and (has_log_link or variation > 0.01)):
        floor, deviation = max(deviation / 20, 1e-30), max(deviation, 1e-30)
        return Series(place, -1, "difference", float(np.median(y)), floor, deviation)
    # Where most values are 0, a level of nearly 0 must not blow up the next one that is not.
    floor = max(float(np.quantile(y[y > 0], 0.05) * (0.05 + np.mean(y == 0))), 1e-30)
    return Series(place, -1, "ratio", 0.0, floor, float(np.clip(variation, 1e-3, 0.5)))


def _with_thresholds(memory: Memory, observed: Observed) -> Memory:
    """An outlier lies further off than almost any value did in training."""
    walk, found = Walk(memory, observed), []
    usual = np.quantile([walk.distances, walk.factors], _USUAL_SHARE, axis=1, method="lower")
    for series, distance, factor in zip(memory.series, *usual.tolist(), strict=True):
        outlying = max(_MARGIN * distance, _LEAST_OUTLYING)
        if series.kind == "ratio":
            # However wild the values are, two slipped digits must not get through.
            factor = min(factor**_MARGIN, _MOST_FACTOR)
            series = replace(series, outlying=min(outlying, _MOST_OUTLYING), outlying_factor=factor)
        found.append(replace(series, outlying=outlying) if series.kind == "difference" else series)
    return replace(memory, series=tuple(found))


def _examples(
    sample: np.ndarray, horizon: int, rng: np.random.Generator
) -> tuple[np.ndarray, Float64s, np.ndarray]:
    """Rows, how many periods back each one looks, and whether its member has been restarted."""
    asked = rng.permutation(sample)[:_MOST_ROWS]
    further, restarted = (
        asked[rng.random(len(asked)) < share] for share in (_FURTHER_SHARE, _RESTARTED_SHARE)
    )
    reach = max(horizon, _LEAST_REACH) * np.where(rng.random(len(further)) < 0.15, 4, 1)
    own, others = (rng.integers(horizon, size=len(each)) for each in (asked, restarted))
    # While the rows are few, each is seen from several distances within the horizon.
    views = int(np.clip(_MOST_ROWS // 2 // len(asked), 1, horizon))
    gaps = [(own + view * horizon // views) % horizon + 1 for view in range(views)]
    chosen = np.concatenate([*[asked] * views, further, restarted])
    is_restarted = np.arange(len(chosen)) >= len(chosen) - len(restarted)
    return chosen, np.concatenate([*gaps, rng.integers(2, reach + 1), others + 1]), is_restarted


def _walk(
    memory: Memory,
    observed: Observed,
    chosen: np.ndarray,
    gaps: Float64s,
    is_restarted: np.ndarray,
    rng: np.random.Generator,
) -> Walk:
    """Beside the real members it has made-up ones, which are stretches of theirs."""
    count, members, periods = len(memory.table) - 1, observed.members, observed.periods
    stretches = (
        periods + rng.integers(_RESTARTED_PERIODS, size=count)[members]
    ) // _RESTARTED_PERIODS
    keys = members * (stretches.max() + 1) + stretches
    wanted, places = np.unique(keys[chosen[is_restarted]], return_inverse=True)
    copied = np.flatnonzero(np.isin(keys, wanted))
    both = observed.part(np.append(np.arange(len(members)), copied))
    both.members[len(members) :] = count + wanted.searchsorted(keys[copied])
    asked = members[chosen]
    asked[is_restarted] = count + places
    return Walk(memory.only([-1] * (count + len(wanted))), both, asked, periods[chosen] - gaps)


def _time_fields(
    name: str, clock: Clock, times: Float64s, memory: Memory, schema: Schema
) -> tuple[Number, ...]:
    """A date's cycles and the memory's features. It has no trend, which would end with training."""
    fields = [
        Number(f"{name} ({cycle})", 0, 1, 0, 0, source=name, order=clock.order, period=period)
        for cycle, period in CYCLES.items()
        if clock.dates
        and np.ptp(times) > period > clock.step * (31 if clock.monthly else 1)
        and np.ptp(in_cycle(times, period)) > 1e-6
    ]
    for index, feature in enumerate(memory.features, 1):
        source = name if feature.covariate is None else schema.columns[feature.covariate].name
        fields.append(
            Number(f"{source} ({feature.name})", 0, 1, 0, 0, source=source, feature=index)
        )
    return tuple(fields)


def _cells(
    schema: Schema, cells: Float64s, times: Float64s, kept: np.ndarray, everyone: Float64s
) -> Float64s:
    """`cells` are of the columns that it had before."""
    firsts = {source_of(column): i for i, column in reversed(list(enumerate(schema.columns)))}
    given = [
        times if f.name == schema.time_column else cells[:, firsts[f.name]] for f in schema.given
    ]
    return cells_as_of(schema, np.column_stack(given), kept, everyone)


def _scaled_for(field: Number, values: Float64s) -> Number:
    found = number_field(field.name, np.zeros(1) if np.isnan(values).all() else values)
    return replace(field, centre=found.centre, scale=found.scale, low=found.low, high=found.high)


def _relative(
    targets: tuple[Field, ...], memory: Memory, truth: Float64s, kept: np.ndarray
) -> tuple[tuple[Field, ...], Rows]:
    """Each number against its member's level. A target with no history is missing."""
    fields, truth, levels = list(targets), truth.copy(), np.tile([0.0, 1.0], (*truth.shape, 1))
    for index, series in enumerate(memory.series):
        state, y = kept[:, memory.first_slot(index) :].astype(float), truth[:, series.target]
        y[np.isnan(state[:, Slot.COUNT])] = np.nan
        if isinstance(target := targets[series.target], Number) and not np.isnan(y).all():
            levels[:, series.target] = state[:, [Slot.CENTRE, Slot.SCALE]] + [series.origin, 0]
            z = (y - levels[:, series.target, 0]) / levels[:, series.target, 1]
            z = z.clip(*inlier_range(z[~np.isnan(z)], is_target=True))
            found = number_field(target.name, z, is_target=True)
            fields[series.target] = replace(
                target, centre=found.centre, scale=found.scale, low=found.low, high=found.high
            )
            y[:] = (z - found.centre) / found.scale
    return tuple(fields), Rows(np.empty((len(truth), 0), "f4"), truth.astype("f4"), levels=levels)


def _by_level(rows: Rows, members: np.ndarray) -> Float64s:
    """An error counts by its size against the member's usual level, and not against a low one."""
    assert rows.levels is not None
    scales = np.where(np.isnan(rows.targets), np.nan, rows.levels[..., 1])
    seen = ~np.isnan(scales[:, 0])
    usual = np.bincount(members, np.nan_to_num(scales[:, 0])) / np.bincount(members, seen).clip(1)
    return np.asarray(
        np.nan_to_num(scales[:, 0] / (usual[members] + 1e-300), nan=1).clip(0.1, 4) ** 2
    )


def with_unknown_level(dataset: Dataset) -> Dataset:
    """An unknown member has no level, so all the rows together give it one."""
    if not (memory := dataset.schema.memory):
        return dataset
    centres, scales = np.zeros(len(memory.series)), np.ones(len(memory.series))
    for index, series in enumerate(memory.series):
        if isinstance(target := dataset.schema.targets[series.target], Number):
            y = dataset.truth[:, series.target] - series.origin
            scales[index] = (np.nanmean(y) if target.loss else np.nanstd(y) or 1) / target.scale
            centres[index] = 0 if target.loss else np.nanmean(y) - scales[index] * target.centre
    table, row = memory.table.copy(), unknown_row(memory, centres, scales)
    for first in map(memory.first_slot, range(len(memory.series))):
        own = slice(first, first + Slot.SEASONS)
        table[np.isnan(table[:, first + Slot.COUNT]), own] = row[own]
    return dataset.with_schema(memory=replace(memory, table=table))


def _note(name: str, memory: Memory, first_held: float) -> str:
    clock = memory.clock
    season = f"a season of {clock.season} periods" if memory.seasons else "no season"
    return (
        f"{name!r} has a period of {clock.period_name} and {season}. It is learned up to "
        f"{clock.shown(memory.latest)}, and validated from {clock.shown(first_held)}"
    )
