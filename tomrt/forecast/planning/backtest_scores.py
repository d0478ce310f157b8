"""Score a backtest by horizon, beside the naive forecasts, and score its totals."""

from dataclasses import replace

import numpy as np

from tomrt.forecast.frequency import Float64s
from tomrt.forecast.planning.backtest import BASELINES, Backtest, Forecasts
from tomrt.forecast.planning.totals import Totals
from tomrt.inference.decoding import Decoder, NumberDecoder
from tomrt.inference.scores import Score, interval_scores, score, score_predictions
from tomrt.schema.fields import Category

_WORST = 5


class Scorer:
    """Scores one target of a backtest. `weights` are by the backtest's rows."""

    def __init__(self, backtest: Backtest, decoder: Decoder, weights: Float64s) -> None:
        self._backtest, self._decoder, self._weights = backtest, decoder, weights
        self._place = backtest.predictor.targets.index(decoder.name)
        self._truth, self._members = backtest.rows.targets[:, self._place], backtest.rows.members
        self._scales = backtest.forecaster.naive_errors(self._place)

    def methods(self, found: Forecasts) -> dict[str, Score]:
        """The score of tomrt, and then of each baseline that has any forecasts."""
        target, truth, weights = (
            self._decoder.target,
            self._truth[found.rows],
            self._weights[found.rows],
        )
        ours = score_predictions(
            self._backtest.predictor, self._decoder, found.predictions, truth, weights
        )
        methods = {"tomrt": self._with_mase(ours, found, self._decoder.cells(found.predictions))}
        for name, guess in zip(BASELINES, found.baselines[:, :, self._place].T, strict=True):
            predictions = (
                guess[:, None] == np.arange(target.size) if isinstance(target, Category) else guess
            )
            if (own := score(target, 1.0 * predictions, truth + 0 * guess, weights)).rows:
                methods[name] = self._with_mase(own, found, guess)
        return methods

    def _with_mase(self, scored: Score, found: Forecasts, guess: Float64s) -> Score:
        """The score with MASE: each error over its series' mean change from the season before."""
        errors = abs(guess - self._truth[found.rows]) / self._scales[self._members[found.rows]]
        weights = self._weights[found.rows] * np.isfinite(errors)
        if isinstance(self._decoder.target, Category) or not weights.any():
            return scored
        mase = float(np.average(np.nan_to_num(errors, posinf=0), weights=weights))
        return replace(scored, others=(*scored.others, ("mase", mase)))

    def worst(self, found: Forecasts) -> dict[str, Score]:
        """The scores of the series that have the largest parts in the whole error."""
        members = self._members[found.rows]
        errors = np.nan_to_num(self._decoder.cells(found.predictions) - self._truth[found.rows])
        losses = np.square(errors) if isinstance(self._decoder, NumberDecoder) else errors != 0
        totals = np.bincount(members, self._weights[found.rows] * losses)
        worst = np.argsort(-totals)[: min(_WORST, np.count_nonzero(totals))]
        return {
            self._backtest.names[m]: self.methods(found.part(members == m))["tomrt"] for m in worst
        }

    def totals(self, found: Forecasts) -> dict[str, Score]:
        """The scores of two totals: all series in each period, and each series over the horizon."""
        decoder, backtest, horizon = self._decoder, self._backtest, int(found.horizons.max())
        found = found.part(~np.isnan(self._truth[found.rows]) & (self._weights[found.rows] > 0))
        if not (isinstance(decoder, NumberDecoder) and len(found.rows)):
            return {}
        members, origins = (
            self._members[found.rows],
            backtest.rows.periods[found.rows] - found.horizons,
        )
        # A series as it was at an origin is one row of a table, with a column for each step.
        _, first, rows = np.unique(origins * (members.max() + 1) + members, True, True)
        columns = (
            self._truth[found.rows],
            decoder.decode(found.predictions),
            found.deviations[:, self._place],
        )
        terms = np.zeros(
            (len(first), horizon, len(columns) + 1 + len(backtest.predictor.schema.quantiles))
        )
        values = np.column_stack(
            [*columns, np.ones(len(rows)), decoder.quantiles(found.predictions)]
        )
        np.add.at(terms, (rows, found.horizons - 1), values)
        by_origin = np.unique(origins[first], return_inverse=True)[1]
        kinds = {
            "all series, each period": (by_origin, np.arange(horizon + 1)),
            "each series, all periods": (np.arange(len(first)), np.array([0, horizon])),
        }
        labels, dependence = (
            backtest.predictor.schema.key_codes[members[first]],
            backtest.forecaster.design.dependence,
        )
        is_wanted = np.ptp(members) > 0, horizon > 1
        return {
            name: self._total_score(Totals(groups, labels, edges, dependence), decoder, terms)
            for (name, (groups, edges)), wanted in zip(kinds.items(), is_wanted, strict=True)
            if wanted
        }

    def _total_score(self, totals: Totals, decoder: NumberDecoder, terms: Float64s) -> Score:
        """One kind of total's score.

        A total over the horizon counts only if it has every period.
        """
        truth, means, deviations, counts = terms.transpose(2, 0, 1)[:4]
        levels, target = self._backtest.predictor.schema.quantiles, decoder.target
        quantiles = totals.quantiles(target, levels, means, deviations, terms[..., 4:])
        is_whole = totals.sums(1.0 * (counts > 0)) >= np.diff(totals.edges)
        truth, found = totals.sums(truth)[is_whole], totals.sums(means)[is_whole]
        own = score(target, found, truth)
        return replace(own, others=own.others + interval_scores(levels, quantiles[is_whole], truth))
