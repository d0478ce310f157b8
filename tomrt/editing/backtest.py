"""Walk forward through a table: predict each period from those before it. No model changes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tomrt.editing.learning import forecaster_of, with_members_of
from tomrt.editing.observing import observe
from tomrt.family import Family, Mixed
from tomrt.forecast.frequency import Float64s
from tomrt.forecast.interface import Forecaster, Observed
from tomrt.inference.loaded import Predictors
from tomrt.inference.predictor import Predictor


@dataclass(frozen=True)
class Forecasts:
    """Of the rows that could be predicted from so many periods before."""

    horizon: int
    observed: Observed
    answers: Float64s
    # By name, [rows, targets] of numbers or label codes. NaN is no answer.
    baselines: dict[str, Float64s]


class Backtest:
    """It learns and predicts just as a user would, on a copy of the task's forecaster."""

    def __init__(self, predictors: Predictors, predictor: Predictor, rows: Any) -> None:
        record, schema = predictors.contents.record, predictor.schema
        seen = observe(predictor, rows, record and record.settings.get("loss"))
        grown, members = with_members_of(predictors.contents, schema, seen)
        self.names = grown.members if isinstance(grown, Family) else (grown.name,)
        self.forecaster, self.warnings = forecaster_of(grown), seen.warnings
        is_new = ~(seen.observed.periods <= self.forecaster.last_periods[members])
        # Those of the table's rows whose periods the model has learned already.
        self.learned = seen.observed.rows[~is_new]
        order = np.flatnonzero(is_new)[np.argsort(seen.observed.periods[is_new], kind="stable")]
        self._observed = replace(seen.observed, members=members).part(order)
        self._cells, self._schema = seen.cells[order], schema
        if isinstance(grown, Family) and isinstance(schema, Mixed):
            self._schema = replace(grown, task_column=schema.family.task_column).mixed()
        self._predictor = Predictor(self._schema, predictors.compile, predictors.threads)

    def forecasts(self, horizons: Sequence[int]) -> list[Forecasts]:
        """For each of the horizons that some row can be predicted at."""
        rows, parts = self._observed, []
        for forecaster, start, stop in self._states():
            firsts, ends = (rows.periods.searchsorted(np.add(horizons, x)) for x in (start, stop))
            asked = np.concatenate(list(map(np.arange, firsts, ends)))
            ahead = np.repeat(horizons, ends - firsts)
            # The model cannot go back to before what it has learned.
            origins = rows.periods[asked] - ahead
            is_fair = ~(forecaster.last_periods[rows.members[asked]] > origins)
            if is_fair.any():
                asked, ahead = asked[is_fair], ahead[is_fair]
                answers = self._answers(forecaster, asked)
                parts.append((asked, ahead, answers, self._baselines(forecaster, asked, ahead)))
        if not parts:
            return []
        asked, ahead, answers, baselines = map(np.concatenate, zip(*parts, strict=True))
        found = []
        for horizon in np.unique(ahead).tolist():
            own = ahead == horizon
            naive = zip(("last value", "last season"), baselines[own].swapaxes(0, 1), strict=False)
            found.append(Forecasts(horizon, rows.part(asked[own]), answers[own], dict(naive)))
        return found

    def _states(self) -> Iterator[tuple[Forecaster, float, float]]:
        """The forecaster after each period, with the stretch of origins in which it stands so."""
        rows, forecaster, start = self._observed, self.forecaster, -np.inf
        periods, firsts = np.unique(rows.periods, return_index=True)
        for period, first, end in zip(periods, firsts, [*firsts[1:], len(rows)], strict=False):
            yield forecaster, start, period
            own, threads = rows.part(slice(first, end)), self._predictor.reader.threads
            forecaster = forecaster.updated(own, self._predictor.targets, threads).forecaster
            start = period

    def _answers(self, forecaster: Forecaster, asked: np.ndarray) -> Float64s:
        cells, members = self._cells[asked], self._observed.members[asked]
        if isinstance(self._schema, Mixed):
            is_unknown = np.isnan(cells[:, -1]) & np.isnan(forecaster.last_periods[members])
            cells[:, -1] = np.where(is_unknown, np.nan, members)
        else:
            forecaster = forecaster.only(members[:1])
        schema = replace(self._schema, forecaster=forecaster)
        return self._predictor.with_state_of(schema).answers(cells)

    def _baselines(self, forecaster: Forecaster, asked: np.ndarray, ahead: np.ndarray) -> Float64s:
        """[rows, baselines, targets]: the last value, and that of the shortest season before."""
        rows = self._observed.part(asked)
        found = [forecaster.recalled(rows.members)]
        for season in forecaster.design.season_lengths[:1]:
            found.append(
                forecaster.recalled(rows.members, rows.periods + -ahead // season * season)
            )
        return np.stack(found, axis=1)
