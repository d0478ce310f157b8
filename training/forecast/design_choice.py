"""Choose a forecaster's design for a table: its channels, regressors, sizes and features."""

import msgspec
import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_CHANNELS, MAX_MODEL_BYTES
from tomrt.base.zones import are_repeated
from tomrt.forecast.forecaster import COLUMN, Feature, Observed, Places
from tomrt.forecast.frequency import CYCLE, DAYS_IN_YEAR, Float64s, Frequency, Season
from tomrt.forecast.window_design import Channel, Regressor, WindowDesign, channel_labels
from tomrt.forecast.window_forecaster import windows_of
from tomrt.kernels.window_features import (
    AVERAGES,
    MOST_DELAY,
    MOST_DEVIATION,
    MOST_REGRESSORS,
    MOST_SEASONS,
    PRIORS,
    Prior,
    WindowSummary,
    window_features,
)
from tomrt.schema.fields import Category, Field, Number
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.member_units import Moments
from tomrt.training.forecast.forecast_recipe import RECIPE
from tomrt.training.forecast.frequencies import seasons_of
from tomrt.training.forecast.holiday_effects import holidays_of
from tomrt.training.forecast.monotone_features import with_slope_signs
from tomrt.training.forecast.panel import Panel
from tomrt.training.forecast.periods import Periods, are_doubled

# The windows' share of the largest file.
_WINDOW_BYTES = MAX_MODEL_BYTES // 2
# A larger category is no regressor, since each label costs a column of every window. Regressors are
# chosen on the latest so many rows.
_MOST_REGRESSED_LABELS, _JUDGED_ROWS = 12, 200_000
# Where a long season cannot repeat beyond a path, the path covers at least two months of days.
_LEAST_REACH_OF_DAYS = 63
# The windows that priors are averaged over, and how often that is repeated.
_PRIOR_WINDOWS, _PRIOR_ROUNDS = 1_500, 3
# By the longest period that it suits, in days: the horizon that a planner is likely to want.
_USUAL_HORIZONS = (1.5, 14), (7, 13), (16, 6), (35, 12), (100, 4), (np.inf, 3)


def designed(
    dataset: Dataset, frequency: Frequency, periods: Periods, horizon: int | None
) -> WindowDesign:
    """A design for the dataset. Its priors are only a first guess: see `with_priors`."""
    assert dataset.times
    rows, time_options = periods.rows, dataset.time_options
    times, columns, span = dataset.times, dataset.schema.columns, int(rows.periods.max()) + 1
    holidays = (
        holidays_of(time_options.holidays, columns, frequency, rows)
        if time_options.holidays
        else None
    )
    patterns = range(len(holidays.patterns) if holidays else 0)
    of_holidays = [Regressor(0, 0.0, 1.0, pattern=pattern) for pattern in patterns]
    channels, is_intraday = (
        _channels(dataset, rows),
        frequency.has_dates and frequency.mean_length < 1,
    )
    of_columns = with_slope_signs(_regressors(columns, periods, is_intraday), dataset.schema)
    regressors = (*of_holidays, *of_columns)[:MOST_REGRESSORS]
    seasons = seasons_of(frequency, times, rows.periods, rows.members, rows.targets[:, 0])
    zone = getattr(times.fields[0], "zone", "") if frequency.mean_length < 1 else ""
    numbers = len(channels) * (
        1 + bool(periods.has_several_rows or zone or time_options.missing_periods)
    ) + len(regressors)
    room = (_WINDOW_BYTES // (4 * dataset.member_count) - 2 * len(columns)) // numbers
    seasons = tuple(season for season in seasons if season.length + 4 <= room)
    lengths = [season.length for season in seasons]
    length = max(min(_window_length(frequency, max(lengths, default=1), span), room), 8)
    horizon = horizon or _usual_horizon(frequency, lengths, span)
    shortest, longest = min(lengths, default=1), max(lengths, default=1)
    cycle = shortest if longest % shortest else longest
    least = 12 if cycle == longest else _LEAST_REACH_OF_DAYS
    reach = -(-max(horizon + min(horizon, 100), least) // cycle) * cycle
    year = DAYS_IN_YEAR / frequency.mean_length if frequency.has_dates else np.inf
    return WindowDesign(
        frequency=frequency,
        time_parts=times.parts,
        periods_in_year=times.periods_in_year,
        known_columns=len(columns),
        horizon=horizon,
        features=_features(columns, periods, frequency, seasons, regressors, len(channels), reach),
        channels=channels,
        regressors=regressors,
        seasons=seasons,
        length=length,
        lags=min(length, 16 if shortest >= 50 else int(np.clip(4 * shortest, 12, 48))),
        reach=reach,
        cycle=cycle,
        half_lives=(0.0, *np.geomspace(0.7, length / 2, AVERAGES - 1).round(3).tolist()),
        regression_rate=RECIPE.intraday_regression_rate if is_intraday else RECIPE.regression_rate,
        ridge=RECIPE.ridge,
        width=RECIPE.width,
        context=RECIPE.context,
        side_paths=RECIPE.side_paths,
        free_steps=min(horizon, 64),
        leap=int(max(min(0.8 * year, length / 2), 4)),
        spelling=times.spelling,
        has_several_rows=periods.has_several_rows,
        available=periods.available,
        past_only=periods.past_only,
        steady=_steady_columns(rows),
        holidays=holidays,
        aggregate=time_options.aggregate or "",
        fills_zeros=bool(time_options.missing_periods),
        closing=periods.closing,
        zone=zone if "/" in zone else "",
    )


def _steady_columns(rows: Observed) -> tuple[int, ...]:
    """The places of the known columns that change within no series."""
    order = np.argsort(rows.members, kind="stable")
    follows = np.diff(rows.members[order]) == 0
    changes = (abs(np.diff(cells[order]))[follows] > 0 for cells in rows.cells.T)
    return tuple(place for place, own in enumerate(changes) if not own.any())


def are_doubled_by_mistake(design: WindowDesign, rows: Observed) -> np.ndarray:
    """For each row, whether another has its series and period though the design expects one."""
    doubled = are_doubled(rows) & (not design.has_several_rows)
    if design.zone and doubled.any():
        doubled[doubled] = ~are_repeated(
            design.zone, design.frequency.starts(rows.periods[doubled])
        )
    return np.asarray(doubled)


def _window_length(frequency: Frequency, season: int, span: int) -> int:
    """The periods that a window keeps: many cycles of a short season, and two or three of a long
    one.
    """
    is_short = frequency.has_dates and frequency.mean_length <= 1
    turns = 10 if season <= 24 else 5 if season in (48, 96, 168) else 3
    most = min(max(turns * season + 4, 168 if is_short else 48), 3_000)
    return min(most, max(span, 2 * season + 8, 48))


def _usual_horizon(frequency: Frequency, seasons: list[int], span: int) -> int:
    if not frequency.has_dates or frequency.mean_length < 1:
        wanted = min((length for length in seasons if length >= 4), default=6)
    else:
        wanted = next(n for days, n in _USUAL_HORIZONS if frequency.mean_length <= days)
    return max(1, min(wanted, span // 4, 96))


def _channels(dataset: Dataset, rows: Observed) -> tuple[Channel, ...]:
    found = []
    for place, (target, y) in enumerate(zip(dataset.schema.targets, rows.targets.T, strict=True)):
        if isinstance(target, Number):
            channel = _number_channel(place, target, y, rows.members)
            # A sum of rows, and the zero of a period with none, are the same in the window's units.
            is_from_zero = (
                dataset.time_options.aggregate == "sum" or dataset.time_options.missing_periods
            )
            found.append(_from_zero(channel) if is_from_zero else channel)
            continue
        for label in channel_labels(target.size):
            share = float(np.mean(y[~np.isnan(y)] == label))
            empty = 0.0, 1.0, np.arcsinh(share), max(share * (1 - share), 0.01) ** 0.5
            found.append(Channel(place, _priors(True, 1.0, 1.0, empty), label))
    if len(found) > MAX_CHANNELS:
        raise TomrtError(
            f"its numeric targets and its classes are {len(found):,}, and the limit over time is "
            f"{MAX_CHANNELS:,}. Give each series rows of its own, and pass --task-column."
        )
    return tuple(found)


def _number_channel(place: int, target: Number, y: Float64s, members: Places) -> Channel:
    moments, y = Moments.of(y, members, int(members.max()) + 1), y[~np.isnan(y)]
    varies = moments.deviations > 0
    deviations, means = moments.deviations[varies], abs(moments.means[varies])
    deviation = float(np.median(deviations)) if varies.any() else float(y.std()) or 1.0
    variation = np.median(deviations / (means + 1e-300)) if varies.any() else 0.1
    # A few returns do not stop sales from growing in proportion.
    is_ratio = (y > 0).any() and np.mean(y < 0) < 0.005 and bool(target.loss or variation > 0.01)
    if is_ratio:
        origin, scale = 0.0, float(np.median(y[y > 0]))
        # Where most values are 0, a level of nearly 0 must not blow up the next one that is not.
        least, usual = np.quantile(y[y > 0], 0.02) * (0.05 + np.mean(y == 0)) / scale, 0.5
    else:
        origin, scale, least, usual = float(np.median(y)), deviation, 0.01, 2.4
    scale = max(scale, 1e-290)
    z = np.arcsinh(((y - origin) / scale).clip(-1e9, 1e9) / usual)
    empty = 0.0, usual, z.mean(), max(z.std(), 0.05)
    return Channel(
        place, _priors(bool(is_ratio), max(least, 1e-12), usual, empty), -1, origin, scale
    )


def _from_zero(channel: Channel) -> Channel:
    """The channel with its origin at 0, and that shift moved into its priors."""
    offset, priors = channel.origin / channel.scale, channel.priors
    moved = (*priors[: Prior.EMPTY], offset, *priors[Prior.EMPTY + 1 :])
    return msgspec.structs.replace(channel, origin=0.0, priors=moved)


def _priors(
    is_ratio: bool, least_unit: float, unit: float, empty: tuple[float, ...]
) -> tuple[float, ...]:
    known = is_ratio, least_unit, unit, 0.3, *empty, *[0.3] * MOST_SEASONS
    return tuple(np.pad(np.array(known, float), (0, PRIORS - len(known))).tolist())


def _regressors(
    columns: tuple[Field, ...], periods: Periods, is_intraday: bool
) -> tuple[Regressor, ...]:
    """Regressors for the columns that change within series, strongest first."""
    rows = periods.rows.part(
        np.lexsort((periods.rows.periods, periods.rows.members))[-_JUDGED_ROWS:]
    )
    follows, members = np.diff(rows.members) == 0, rows.members
    with np.errstate(invalid="ignore"):
        moves = np.sign(np.nan_to_num(np.diff(rows.targets[:, :8], axis=0)))[follows]
    scored: list[tuple[float, int, Regressor]] = []
    for place, (column, cells) in enumerate(zip(columns, rows.cells.T, strict=True)):
        for label, log_floor, x in _regressor_forms(column, cells, is_intraday):
            changes = np.nan_to_num(np.diff(x))[follows]
            own = Moments.of(x, members, int(members.max()) + 1).deviations
            if place == periods.available or not changes.any() or not (own > 0).any():
                continue
            scale = float(np.mean(own[own > 0]))
            changes = changes.clip(-4 * scale, 4 * scale) / scale
            delays = range(1, MOST_DELAY + 1) if place in periods.past_only else [0]
            strengths = {d: abs(np.roll(changes, d) @ moves).max() for d in delays}
            delay = max(strengths, key=strengths.__getitem__)
            regressor = Regressor(place, float(np.nanmean(x)), scale, label, log_floor, delay)
            scored.append(
                (-strengths[delay] / (np.linalg.norm(changes) + 1e-9), len(scored), regressor)
            )
    return tuple(regressor for *_, regressor in sorted(scored)[:MOST_REGRESSORS])


def _regressor_forms(
    column: Field, cells: Float64s, is_intraday: bool
) -> list[tuple[int, float, Float64s]]:
    """Each way to regress on a column: a label or -1, a logarithm's floor or 0, and its values."""
    known = cells[~np.isnan(cells)]
    if not len(known) or (isinstance(column, Number) and column.source):
        return []
    if isinstance(column, Category):
        common = np.argsort(-np.bincount(known.astype(np.intp), minlength=column.size))
        labels = common[1:].tolist() if column.size <= _MOST_REGRESSED_LABELS else []
        return [(label, 0.0, (cells == label) + 0 * cells) for label in labels]
    # A logarithm suits a price, and not the load or the wind, which hourly data has.
    if known.min() > 0 and not is_intraday and (len(np.unique(known)) > 12 or (known % 1).any()):
        return [(-1, float(known.min() / 10), np.log(cells))]
    return [(-1, 0.0, cells)]


def _features(
    columns: tuple[Field, ...],
    periods: Periods,
    frequency: Frequency,
    seasons: tuple[Season, ...],
    regressors: tuple[Regressor, ...],
    channels: int,
    reach: int,
) -> tuple[Feature, ...]:
    """The row network's columns."""

    def number(kind: str, name: str, bound: float, index: int = 0) -> Feature:
        return Feature(kind, index, f"({name})", low=-bound, high=bound)

    # A price is read only against its series' usual one, which inflation does not outgrow.
    relative = {regressor.column for regressor in regressors if regressor.log_floor}
    unread = {*relative, *periods.past_only, periods.available}
    found = [Feature(COLUMN, place) for place in range(len(columns)) if place not in unread]
    found += [Feature("available", 0, "(available)", high=1.0)] * (periods.available >= 0)
    found.append(
        Feature("gap", 0, "(periods ahead)", centre=1.0, low=-1.0, high=float(np.log(reach)) - 1)
    )
    for season in {season.length: season for season in seasons}.values():
        turn = float(season.length)
        if frequency.has_dates and 360 < turn * frequency.mean_length < 370:
            turn = round(DAYS_IN_YEAR / frequency.mean_length, 6)
        elif season.kind != CYCLE:
            continue
        name = f"(place in a season of {season.length})"
        found.append(Feature("cycle", 0, name, turn, turn / 2, turn / 4, -2.0, 2.0))
    for index, regressor in enumerate(regressors):
        name = columns[regressor.column].name if regressor.pattern < 0 else f"holidays {index + 1}"
        feature = number("deviation", f"{name} against its usual value", MOST_DEVIATION, index)
        found += [feature] * (not regressor.delay)
    if regressors:
        found.append(number("effect", "the regressors' effect", 2 * RECIPE.bound))
        found.append(Feature("doubt", 0, "(the blank regressors' doubt)", high=3.0))
    if channels > 1:
        found.append(Feature("channel", 0, "(channel)", labels=channels))
    found.append(number("baseline", "baseline", RECIPE.bound))
    for kind, count in {"context": RECIPE.context, "path": RECIPE.side_paths}.items():
        found += [number(kind, f"{kind} {i + 1}", RECIPE.bound, i) for i in range(count)]
    return tuple(found)


def with_priors(panel: Panel, origins: Places, rng: np.random.Generator) -> WindowDesign:
    """The design with each channel's priors set to the mean of what its own windows say."""
    design = panel.design
    count, regressors = len(design.channels), np.arange(len(design.regressors))
    channels = np.arange(count).repeat(max(_PRIOR_WINDOWS // count, 30))
    # Later windows are fuller.
    pairs = rng.choice(origins, (2, len(channels)))
    origins = pairs[panel.periods_left[pairs].argmin(axis=0), np.arange(len(channels))]
    values, numbers = panel.windows(origins, channels), np.arange(len(origins))
    windows = windows_of(design, values, numbers, 0 * numbers, panel.rows.periods[origins])
    is_live = np.fmax.reduce(values[:, :, 0], axis=1) > np.fmin.reduce(values[:, :, 0], axis=1)
    priors, steps = design.priors.copy(), np.empty((len(origins), 0), np.int32)
    for _ in range(_PRIOR_ROUNDS):
        windows = windows._replace(priors=priors, prior_rows=channels)
        summaries = window_features(design.settings, windows, steps).summaries
        for index, prior in enumerate(priors):
            if not len(own := summaries[is_live & (channels == index)]):
                continue
            prior[[Prior.USUAL_UNIT, Prior.USUAL_SPREAD]] = np.median(
                own[:, [WindowSummary.UNIT, WindowSummary.SPREAD]], axis=0
            )
            prior[Prior.STRENGTHS : Prior.SLOPES] = own[
                :, WindowSummary.STRENGTHS : WindowSummary.SLOPES
            ].mean(axis=0)
            # A slope has moved from its prior only by its share of evidence.
            moved = own[:, WindowSummary.SLOPES + regressors] - prior[Prior.SLOPES + regressors]
            evidence = own[:, WindowSummary.EVIDENCE + regressors].mean(axis=0)
            prior[Prior.SLOPES + regressors] += moved.mean(axis=0) / np.maximum(evidence, 0.4)
    each = zip(design.channels, np.nan_to_num(priors).tolist(), strict=True)
    replaced = tuple(msgspec.structs.replace(channel, priors=tuple(own)) for channel, own in each)
    return msgspec.structs.replace(design, channels=replaced)
