"""Walk forward through a table: predict each period from those before it. No model changes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tomrt.editing.learning import are_new, with_members_of
from tomrt.editing.observing import observe
from tomrt.editing.remembering import (
    Float64s,
    Observed,
    Places,
    Walk,
    cells_as_of,
    in_own_units,
    visit_keys,
)
from tomrt.family import Family, Mixed
from tomrt.inference.loaded import Predictors
from tomrt.inference.predictor import Predictor
from tomrt.kernels.folded import Float32s
from tomrt.memory import LAST_PERIOD, Slot
from tomrt.schema import Category


@dataclass(frozen=True)
class Forecasts:
    """Of the rows that could be predicted from so many periods before."""

    horizon: int
    # Where the table has them.
    places: Places
    observed: Observed
    answers: Float64s
    # By name, [rows, targets] of numbers or label codes. NaN is no answer.
    baselines: dict[str, Float64s]


class Backtest:
    def __init__(self, predictors: Predictors, predictor: Predictor, rows: Any) -> None:
        seen, schema = observe(predictor, rows), predictor.schema
        grown, members = with_members_of(predictors.contents, schema, seen)
        memory = (grown.shared if isinstance(grown, Family) else grown).memory
        assert memory
        if isinstance(grown, Family) and isinstance(schema, Mixed):
            grown = replace(grown, task_column=schema.family.task_column)
            predictor = Predictor(grown.mixed(), predictors.compile, predictors.threads)
        self.names = grown.members if isinstance(grown, Family) else (grown.name,)
        self.memory, self.warnings, self._predictor = memory, seen.warnings, predictor
        is_new = are_new(memory, observed := replace(seen.observed, members=members))
        # Those of the table's rows whose periods the model has learned already.
        self.learned = seen.places[~is_new]
        self._observed, self._places = observed.part(is_new), seen.places[is_new]
        self._given = seen.given[is_new].astype(np.float64)
        self._is_newcomer = seen.observed.members[is_new] < 0

    def forecasts(self, horizons: Sequence[int]) -> Iterator[Forecasts]:
        memory, schema, rows = self.memory, self._predictor.schema, self._observed
        for horizon in horizons:
            # The model cannot go back to before what it has learned.
            asked = ~(memory.table[rows.members, LAST_PERIOD] > rows.periods - horizon)
            if not asked.any():
                return
            own, ends = rows.part(asked), rows.periods[asked] - horizon
            walk = Walk(memory, rows, own.members, ends)
            everyone = walk.everyone(ends, len(self.names))
            cells = cells_as_of(schema, self._given[asked], walk.kept, everyone)
            if isinstance(schema, Mixed):
                is_unknown = self._is_newcomer[asked] & np.isnan(walk.kept[:, LAST_PERIOD])
                cells[:, -1] = np.where(is_unknown, np.nan, own.members)
            relative = self._predictor.relative_runner().answers(cells)
            answers = in_own_units(schema, relative, cells, walk.kept)
            baselines = self._baselines(own, horizon, walk.kept)
            yield Forecasts(horizon, self._places[asked], own, answers, baselines)

    def _baselines(self, rows: Observed, horizon: int, kept: Float32s) -> dict[str, Float64s]:
        """From the table as it is written, outliers and all, and before it from the memory."""
        memory, seasons = self.memory, self.memory.seasons
        lags = {"last value": horizon}
        lags |= {"last season": seasons * -(-horizon // seasons)} if seasons else {}
        found = {name: np.full(rows.targets.shape, np.nan) for name in lags}
        for place, target in enumerate(self._predictor.schema.targets):
            indices = [i for i, series in enumerate(memory.series) if series.target == place]
            firsts = np.array([memory.first_slot(index) for index in indices])
            for name, lag in lags.items():
                slots = np.zeros((len(kept), 1), np.intp)
                if name == "last season":
                    slots[:, 0] = Slot.SEASONS + seasons + rows.periods % seasons
                values = np.take_along_axis(kept, firsts + slots, axis=1).astype(np.float64)
                if isinstance(target, Category):
                    labels = [memory.series[index].label for index in indices]
                    other = 1 - labels[0] if target.size == 2 else np.nan
                    shares = np.column_stack([values, 1 - values.sum(axis=1)])
                    stored = np.array([*labels, other])[shares.argmax(axis=1)] + 0 * values[:, 0]
                else:
                    stored = values[:, 0] + memory.series[indices[0]].origin
                written = self._written(place, rows, lag, name == "last season")
                found[name][:, place] = np.where(np.isnan(written), stored, written)
        return found

    def _written(self, target: int, rows: Observed, lag: int, exactly: bool) -> Float64s:
        """Each row's member's target so many periods before, or else at its last period by then."""
        known = self._observed.part(~np.isnan(self._observed.targets[:, target]))
        keys, first, visits = np.unique(
            visit_keys(known.members, known.periods), return_index=True, return_inverse=True
        )
        if not len(keys):
            return np.full(len(rows.members), np.nan)
        values = known.targets[first, target]
        if not isinstance(self._predictor.schema.targets[target], Category):
            values = np.bincount(visits, known.targets[:, target]) / np.bincount(visits)
        wanted = visit_keys(rows.members, rows.periods - lag)
        at = keys.searchsorted(wanted, "right") - 1
        fits = keys[at] == wanted if exactly else known.members[first][at] == rows.members
        return np.where(fits & (at >= 0), values[at], np.nan)
