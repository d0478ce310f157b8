"""A backtest with a rolling origin: forecast each period of a table from those before it."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tomrt.forecast.forecaster import Forecaster, Observed, Places
from tomrt.forecast.frequency import Float64s
from tomrt.forecast.learning import with_unknown_joined
from tomrt.forecast.observed_rows import read_observed
from tomrt.forecast.planning.deviations import DeviationPredictor
from tomrt.forecast.planning.series_columns import time_cells
from tomrt.inference.predictor import Predictor
from tomrt.kernels.folded import Floats
from tomrt.schema.fields import Category

BASELINES = "last value", "last season"


@dataclass(frozen=True)
class Forecasts:
    """A backtest's forecasts. Each is of one of its `rows`, from `horizons` periods before."""

    rows: Places
    horizons: Places
    predictions: Float64s
    deviations: Float64s
    # [forecasts, BASELINES, targets] of numbers or label codes. NaN is no forecast.
    baselines: Float64s

    def part(self, chosen: np.ndarray) -> "Forecasts":
        return Forecasts(*(each[chosen] for each in vars(self).values()))


class Backtest:
    """Learns and predicts period by period as a user would, on a copy of the task's forecaster."""

    def __init__(
        self, predictor: Predictor, table: Any, taken: Container[str], stated_loss: object = None
    ) -> None:
        """`taken` are the model's names, which a new member cannot have."""
        seen = read_observed(predictor, table, stated_loss)
        schema, members = with_unknown_joined(predictor.schema, seen.observed.members, seen, taken)
        assert schema.forecaster
        self.forecaster, self.warnings = schema.forecaster, seen.warnings
        self._known_members = len(predictor.schema.members)
        self.names = schema.members or (schema.name,)
        self.predictor = predictor.with_schema(schema)
        is_new = ~(seen.observed.periods <= self.forecaster.last_periods[members])
        # Those of the table's rows whose periods the model has learned already.
        self.learned = seen.observed.rows[~is_new]
        are_labels = np.array([isinstance(column, Category) for column in schema.shared.columns])
        rows, is_scored = self.forecaster.by_period(
            replace(seen.observed, members=members).part(is_new), are_labels
        )
        order = np.argsort(rows.periods, kind="stable")
        # In order of time, and whether each is a whole period of real demand.
        self.rows, self.is_scored = rows.part(order), is_scored[order]

    def forecasts(self, horizon: int) -> Forecasts:
        """A forecast of each scored row, from each origin up to `horizon` periods before it."""
        rows, horizons, parts = self.rows, np.arange(1, horizon + 1), []
        for forecaster, start, stop in self._states():
            firsts, ends = (rows.periods.searchsorted(horizons + x) for x in (start, stop))
            asked, ahead = (
                np.concatenate(list(map(np.arange, firsts, ends))),
                horizons.repeat(ends - firsts),
            )
            # The model cannot go back to before what it has learned.
            is_fair = ~(forecaster.last_periods[rows.members[asked]] > rows.periods[asked] - ahead)
            asked, ahead = (each[is_fair & self.is_scored[asked]] for each in (asked, ahead))
            own = rows.part(asked)
            predictions = DeviationPredictor(self.predictor, forecaster)(
                self._cells(forecaster, own)
            )
            parts.append((asked, ahead, *predictions, _baselines(forecaster, own, ahead)))
        return Forecasts(*map(np.concatenate, zip(*parts, strict=True)))

    def _states(self) -> Iterator[tuple[Forecaster, float, float]]:
        """The forecaster after each period, with the first and last origin at which it holds."""
        rows, forecaster, start = self.rows, self.forecaster, -np.inf
        periods, firsts = np.unique(rows.periods, return_index=True)
        for period, first, end in zip(periods, firsts, [*firsts[1:], len(rows)], strict=False):
            yield forecaster, start, period
            own, threads = rows.part(slice(first, end)), self.predictor.reader.threads
            forecaster = forecaster.updated(own, self.predictor.targets, threads).forecaster
            start = period

    def _cells(self, forecaster: Forecaster, rows: Observed) -> Floats:
        schema = self.predictor.schema
        is_unknown = (rows.members >= self._known_members) & np.isnan(
            forecaster.last_periods[rows.members]
        )
        shared = np.column_stack([rows.cells, time_cells(schema, rows.periods)])
        return schema.from_shared_columns(shared, np.where(is_unknown, np.nan, rows.members))


def _baselines(forecaster: Forecaster, rows: Observed, ahead: Places) -> Float64s:
    """The naive forecasts: the last value, and the last of the same phase in the shortest
    season.
    """
    found = np.full((len(rows), len(BASELINES), rows.targets.shape[1]), np.nan)
    found[:, 0] = forecaster.recalled(rows.members)
    for season in forecaster.design.season_lengths[:1]:
        found[:, 1] = forecaster.recalled(rows.members, rows.periods + -ahead // season * season)
    return found
