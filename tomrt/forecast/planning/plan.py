"""`make_plan`: the next periods of every series, or their totals, as columns of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tomrt.base.errors import TomrtError, listed
from tomrt.base.limits import MAX_FORECAST_ROWS
from tomrt.cells.labels import LabelCodes
from tomrt.cells.names import positions, reshaping_hint, task_columns_in
from tomrt.forecast.forecaster import Places, checked_horizon
from tomrt.forecast.frequency import Float64s
from tomrt.forecast.planning.deviations import DeviationPredictor
from tomrt.forecast.planning.future import FutureRows
from tomrt.forecast.planning.reasons import Reasons
from tomrt.forecast.planning.series_columns import (
    Columns,
    add_column,
    key_columns,
    time_columns,
)
from tomrt.forecast.planning.totals import WHOLE_HORIZON, Totals, period_groups
from tomrt.inference.decoding import ClassDecoder
from tomrt.inference.predictor import Predictor
from tomrt.schema.tasks import Schema

_PREDICTIONS_AT_ONCE = 1 << 18
# A series has stopped if it lags behind by more than so many horizons, and so many periods.
_STOPPED_HORIZONS, _STOPPED_PERIODS = 2, 13


class TooManyRowsError(TomrtError):
    """A forecast is over the limit of its size."""


@dataclass(frozen=True)
class ForecastRequest:
    """The options of `forecast`. docs/guides/planning.md explains each."""

    periods: int | None = None
    future: Any = None
    total_by: str | Sequence[str] | None = None
    total_over: str | None = None
    explain: bool = False
    # Of a family: the members that are wanted. By default, all that have not stopped.
    series: Sequence[object] | None = None


@dataclass(frozen=True)
class Plan:
    """A finished forecast, with what a chart of it needs."""

    # A row for each group of series and each stretch of periods, group after group.
    columns: Columns
    warnings: list[str]
    # The members that were forecast, each one's group, and each stretch's first period.
    members: Places
    groups: Places
    periods: Float64s


def make_plan(
    predictor: Predictor, request: ForecastRequest, most_rows: int = MAX_FORECAST_ROWS
) -> Plan:
    """Forecast what is requested. Raises TooManyRowsError if that is over `most_rows`."""
    schema = predictor.schema
    if not (forecaster := schema.forecaster):
        raise TomrtError(
            f"task {predictor.name!r} has no time column, so it has no next periods. Use predict, "
            f"or train it again with --time-column.{reshaping_hint(predictor.columns)}"
        )
    count = checked_horizon(
        forecaster.design.horizon if request.periods is None else request.periods
    )
    members, periods, warnings = _series_and_periods(schema, request.series, count)
    # Reasons and many targets make a row wider, and so count against the limit.
    width = (
        1
        + (predictor.outputs + request.explain * len(predictor.targets) * len(schema.columns)) // 16
    )
    if len(members) * count * width > most_rows:
        raise TooManyRowsError(
            f"{len(members):,} series by {count:,} periods are {len(members) * count:,} rows, and "
            f"the limit is {most_rows // width:,}. Ask for fewer periods or series at a time."
        )
    kept = _kept_keys(schema, request.total_by)
    stretches = period_groups(forecaster.design.frequency, periods, request.total_over)
    is_total = request.total_by is not None or request.total_over is not None
    if is_total and predictor.classifiers:
        raise TomrtError(
            f"{predictor.classifiers[0].name!r} is a class, which has no totals. Leave them out."
        )
    rows = FutureRows(predictor, periods, request.future)
    reasons = Reasons(predictor, rows.known_places, periods) if request.explain else None
    predictions, deviations, parts = _predicted(predictor, rows, reasons, members, count)
    warnings += [*rows.warnings, *rows.absence_warning(), *forecaster.design.cautions(periods[-1])]

    codes, firsts = schema.key_codes[members], periods[stretches.edges[:-1]]
    groups, leaders = (
        _groups(codes[:, kept]) if request.total_by is not None else [np.arange(len(members))] * 2
    )
    columns = {
        n: x.repeat(len(firsts)) for n, x in key_columns(schema, members[leaders], kept).items()
    }
    columns |= {n: np.tile(x, len(leaders)) for n, x in time_columns(schema, firsts).items()}
    if request.total_over:
        add_column(columns, "periods", np.tile(np.diff(stretches.edges), len(leaders)))
    if request.total_over not in (None, WHOLE_HORIZON):
        add_column(columns, "partial", np.tile(stretches.is_partial, len(leaders)))
    totals = (
        Totals(groups, codes, stretches.edges, forecaster.design.dependence) if is_total else None
    )
    _add_predictions(columns, predictor, predictions, deviations, totals)
    for decoder, own in zip(predictor.with_quantiles, parts.transpose(2, 3, 0, 1), strict=False):
        for name, part in zip(reasons.names if reasons else (), own, strict=True):
            add_column(
                columns, f"{decoder.name}_{name}", (totals.sums(part) if totals else part).ravel()
            )
    return Plan(columns, warnings, members, groups, firsts)


def _series_and_periods(
    schema: Schema, wanted: Sequence[object] | None, count: int
) -> tuple[Places, Float64s, list[str]]:
    """The members to forecast, their periods, and any warning of members that have stopped.

    All the series start together, after the last period that any has learned.
    """
    forecaster = schema.forecaster
    whole = schema.shared.forecaster
    assert forecaster and whole
    patience = max(_STOPPED_HORIZONS * forecaster.design.horizon, _STOPPED_PERIODS)
    is_live = whole.latest - forecaster.last_periods <= patience
    periods = whole.latest + 1 + np.arange(count, dtype=np.float64)
    if not (family := schema.family) or not schema.members:
        if wanted is not None:
            raise TomrtError(f"{schema.name!r} is a single series. Name no others.")
        # One that has stopped goes on from its own end.
        has_stopped = not is_live[0] and not np.isnan(forecaster.last_periods[0])
        behind = (whole.latest - float(forecaster.last_periods[0])) if has_stopped else 0
        return np.zeros(1, np.intp), periods - behind, []
    if wanted is not None:
        codes = LabelCodes(family.labels, are_identifiers=True)
        found = [
            codes.code(
                family.labels[family.rows[x]] if isinstance(x, str) and x in family.rows else x
            )
            for x in wanted
        ]
        if unknown := [name for name, code in zip(wanted, found, strict=True) if not code >= 0]:
            raise TomrtError(f"there is no series {listed(unknown, 3)}. Check the spelling.")
        is_live = np.isin(np.arange(len(is_live)), found)
    if not is_live.any():
        raise TomrtError("there is no series to forecast. Name one, or learn some rows first.")
    stopped = [family.members[row] for row in np.flatnonzero(~is_live & (wanted is None))]
    warning = f"left out {len(stopped):,} series with no row in the last {patience:,} periods"
    warning += f": {listed(stopped, 3)}."
    return np.flatnonzero(is_live), periods, [warning] * bool(stopped)


def _kept_keys(schema: Schema, total_by: str | Sequence[str] | None) -> list[int]:
    """The places of the task columns that the table keeps."""
    names = schema.task_columns
    if total_by is None:
        return list(range(len(names)))
    wanted = task_columns_in(total_by, names) if len(total_by) else []
    return list(dict.fromkeys(positions(wanted, names, "Totals are by task columns")))


def _groups(codes: Places) -> tuple[Places, Places]:
    """Each series' group, in the order that they first occur, and each group's first series."""
    keys = codes @ np.cumprod([1, *(codes.max(axis=0) + 1)])[:-1]
    _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[groups], np.sort(first)


def _predicted(
    predictor: Predictor, rows: FutureRows, reasons: Reasons | None, members: Places, count: int
) -> tuple[Float64s, Float64s, Float64s]:
    """The predictions, their deviations and their parts, each as [members, periods, ...]."""
    shape, predict = (len(members), count), DeviationPredictor(predictor)
    predictions, deviations = (
        np.empty((*shape, size)) for size in (predictor.outputs, len(predictor.targets))
    )
    parts = np.empty((*shape, len(predictor.with_quantiles), len(reasons.names) if reasons else 0))
    size = 1 + _PREDICTIONS_AT_ONCE // (count * predictor.outputs)
    for own in (slice(start, start + size) for start in range(0, len(members), size)):
        cells = rows.cells(members[own])
        predictions[own], deviations[own] = (
            x.reshape(-1, count, x.shape[1]) for x in predict(cells)
        )
        if reasons:
            parts[own] = reasons.parts(members[own], cells)
    return predictions, deviations, parts


def _add_predictions(
    columns: Columns,
    predictor: Predictor,
    predictions: Float64s,
    deviations: Float64s,
    totals: Totals | None,
) -> None:
    """Add the forecasts or their totals as columns, under the names that `tomrt predict` uses."""
    flat, shape, levels = (
        predictions.reshape(-1, predictions.shape[2]),
        predictions.shape[:2],
        predictor.schema.quantiles,
    )
    quantiles: Columns = {}
    for place, decoder in enumerate(predictor.decoders):
        found = decoder.decode(flat)
        if not isinstance(decoder, ClassDecoder):
            own = decoder.quantiles(flat)
            if totals:
                terms = found.reshape(shape), deviations[..., place], own.reshape(*shape, -1)
                found, own = totals.sums(terms[0]), totals.quantiles(decoder.target, levels, *terms)
            quantiles |= dict(
                zip(
                    (f"{decoder.name}_q{x}" for x in levels),
                    own.reshape(-1, len(levels)).T,
                    strict=True,
                )
            )
        add_column(columns, decoder.name, found.ravel())
    for name, own in quantiles.items():
        add_column(columns, name, np.ascontiguousarray(own))
