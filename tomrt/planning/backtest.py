"""Walk forward through a table: predict each period from those before it. No model changes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tomrt.editing.learning import forecaster_of, with_members_of
from tomrt.editing.observing import observe, own_cells
from tomrt.family import Family, Member, Mixed
from tomrt.forecast.frequency import Float64s
from tomrt.forecast.interface import Forecaster, Observed, Places
from tomrt.inference.loaded import Predictors
from tomrt.inference.predictor import Predictor
from tomrt.planning.answering import Answerer
from tomrt.planning.series import time_cells
from tomrt.schema import Category

BASELINES = "last value", "last season"


@dataclass(frozen=True)
class Forecasts:
    """Each is of one of a backtest's rows, from so many periods before."""

    rows: Places
    horizons: Places
    answers: Float64s
    deviations: Float64s
    # [forecasts, BASELINES, targets] of numbers or label codes. NaN is no answer.
    baselines: Float64s

    def part(self, chosen: np.ndarray) -> "Forecasts":
        return Forecasts(*(each[chosen] for each in vars(self).values()))


class Backtest:
    """It learns and predicts just as a user would, on a copy of the task's forecaster."""

    def __init__(self, predictors: Predictors, predictor: Predictor, table: Any) -> None:
        record, schema = predictors.contents.record, predictor.schema
        seen = observe(predictor, table, record and record.settings.get("loss"))
        grown, members = with_members_of(predictors.contents, schema, seen)
        self.forecaster, self.warnings = forecaster_of(grown), seen.warnings
        self._known_members = len(schema.family.members) if isinstance(schema, Mixed) else 0
        if isinstance(grown, Family) and isinstance(schema, Mixed):
            schema = replace(grown, task_column=schema.family.task_column).mixed()
        elif isinstance(schema, Member):
            self.forecaster, members = self.forecaster.only([schema.row]), 0 * members
        self.names = schema.family.members if isinstance(schema, Mixed) else (schema.name,)
        self.predictor = Predictor(schema, predictors.compile, predictors.threads)

        is_new = ~(seen.observed.periods <= self.forecaster.last_periods[members])
        # Those of the table's rows whose periods the model has learned already.
        self.learned = seen.observed.rows[~is_new]
        shared = grown.shared if isinstance(grown, Family) else grown
        are_labels = np.array([isinstance(column, Category) for column in shared.columns])
        rows, is_scored = self.forecaster.by_period(
            replace(seen.observed, members=members).part(is_new), are_labels
        )
        order = np.argsort(rows.periods, kind="stable")
        # In order of time, and whether each is a whole period of real demand.
        self.rows, self.is_scored = rows.part(order), is_scored[order]

    def forecasts(self, horizon: int) -> Forecasts:
        """Of each row that is scored, from each origin up to so many periods before it."""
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
            answers = Answerer(self.predictor, forecaster)(self._cells(forecaster, own))
            parts.append((asked, ahead, *answers, _baselines(forecaster, own, ahead)))
        return Forecasts(*map(np.concatenate, zip(*parts, strict=True)))

    def _states(self) -> Iterator[tuple[Forecaster, float, float]]:
        """The forecaster after each period, with the stretch of origins in which it stands so."""
        rows, forecaster, start = self.rows, self.forecaster, -np.inf
        periods, firsts = np.unique(rows.periods, return_index=True)
        for period, first, end in zip(periods, firsts, [*firsts[1:], len(rows)], strict=False):
            yield forecaster, start, period
            own, threads = rows.part(slice(first, end)), self.predictor.reader.threads
            forecaster = forecaster.updated(own, self.predictor.targets, threads).forecaster
            start = period

    def _cells(self, forecaster: Forecaster, rows: Observed) -> Float64s:
        schema = self.predictor.schema
        is_unknown = (rows.members >= self._known_members) & np.isnan(
            forecaster.last_periods[rows.members]
        )
        shared = [
            rows.cells,
            time_cells(schema, rows.periods),
            np.where(is_unknown, np.nan, rows.members),
        ]
        return own_cells(schema, np.column_stack(shared))


def _baselines(forecaster: Forecaster, rows: Observed, ahead: Places) -> Float64s:
    """The last value, and the last one of the same phase in the shortest season."""
    found = np.full((len(rows), len(BASELINES), rows.targets.shape[1]), np.nan)
    found[:, 0] = forecaster.recalled(rows.members)
    for season in forecaster.design.season_lengths[:1]:
        found[:, 1] = forecaster.recalled(rows.members, rows.periods + -ahead // season * season)
    return found
