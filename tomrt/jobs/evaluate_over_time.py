"""`tomrt evaluate` for a task over time: scores by horizon, beside the naive forecasts."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.charts import chart
from tomrt.base.display import number, printable, text_table
from tomrt.base.errors import TomrtError
from tomrt.editing.backtest import Backtest, Forecasts
from tomrt.forecast.interface import checked_horizon
from tomrt.inference.decoding import Decoder, NumberDecoder
from tomrt.inference.loaded import Predictors
from tomrt.inference.predictor import Predictor
from tomrt.inference.scores import Score, score, score_answers, scored_rows
from tomrt.schema import Category

_WORST, _PLOTTED, _MOST_HORIZONS = 5, 6, 12
_SHOWN = "wape", "bias", "coverage"


@dataclass
class WalkScores:
    # By horizon, then by target, then by method, of which "tomrt" is the first.
    horizons: dict[int, dict[str, dict[str, Score]]] = field(default_factory=dict)
    # One period ahead: by target, and then by member.
    worst: dict[str, dict[str, Score]] = field(default_factory=dict)

    @property
    def first(self) -> dict[str, Score]:
        return {target: methods["tomrt"] for target, methods in self.horizons[1].items()}

    def as_json(self) -> dict[str, Any]:
        def plain(found: dict[str, dict[str, Score]]) -> dict[str, Any]:
            return {
                target: {name: s.metrics | {"rows": s.rows} for name, s in own.items()}
                for target, own in found.items()
            }

        horizons = {str(horizon): plain(own) for horizon, own in self.horizons.items()}
        return {"horizons": horizons, "worst": plain(self.worst)}

    def as_text(self, task: str) -> str:
        def cells(found: Score) -> list[str]:
            others = (number(found.metrics[m]) if m in found.metrics else "" for m in _SHOWN)
            return [found.metric, number(found.value), *others, f"{found.rows:,}"]

        columns = ["metric", "score", *_SHOWN, "rows"]
        rows = [
            [target, str(horizon), method, *cells(found)]
            for horizon, targets in self.horizons.items()
            for target, methods in targets.items()
            for method, found in methods.items()
        ]
        parts = [
            printable(f"{task}, with each period predicted and then learned:"),
            text_table(["target", "periods ahead", "method", *columns], rows),
        ]
        if worst := [
            [target, member, *cells(found)]
            for target, members in self.worst.items()
            for member, found in members.items()
        ]:
            parts += ["\nIts worst tasks:", text_table(["target", "task", *columns], worst)]
        return "\n".join(parts)


def evaluate_over_time(
    predictors: Predictors,
    predictor: Predictor,
    table: Any,
    split_column: str | None = None,
    weight_column: str | None = None,
    horizon: int | None = None,
    plot: Path | None = None,
) -> WalkScores:
    """With a split column it learns every new row, and scores only the test rows."""
    backtest, scores = Backtest(predictors, predictor, table), WalkScores()
    rows, given = scored_rows(predictor, table, split_column, weight_column)
    weights = np.zeros(table.num_rows)
    weights[rows] = 1 if given is None else given
    furthest = backtest.forecaster.design.horizon if horizon is None else checked_horizon(horizon)
    horizons = np.unique(np.linspace(1, furthest, _MOST_HORIZONS).round()).astype(int).tolist()
    for found in backtest.forecasts(horizons):
        own = weights[found.observed.rows]
        each = {d.name: _methods(predictor, d, found, own) for d in predictor.decoders}
        if not all(methods["tomrt"].rows for methods in each.values()):
            break
        scores.horizons[found.horizon] = each
        if found.horizon == 1:
            if len(np.unique(found.observed.members)) > 1:
                scores.worst = {
                    d.name: _worst(predictor, d, found, own, backtest) for d in predictor.decoders
                }
            if plot:
                _draw(plot, predictor, found, backtest)
    if 1 not in scores.horizons:
        raise TomrtError(
            f"the model has learned up to {backtest.forecaster.learned_up_to}, and no later "
            f"{'test ' * bool(split_column)}row has its targets. Evaluate on later periods."
        )
    if stale := np.count_nonzero(weights[backtest.learned]):
        backtest.warnings.append(f"left out {stale:,} rows from periods that are already learned")
    for text in backtest.warnings:
        warnings.warn(text, stacklevel=2)
    return scores


def _methods(
    predictor: Predictor, decoder: Decoder, found: Forecasts, weights: NDArray[np.float64]
) -> dict[str, Score]:
    place, target = predictor.decoders.index(decoder), decoder.target
    truth = found.observed.targets[:, place]
    methods = {"tomrt": score_answers(predictor, decoder, found.answers, truth, weights)}
    for name, values in found.baselines.items():
        guess = values[:, place]
        answers = (
            guess[:, None] == np.arange(target.size) if isinstance(target, Category) else guess
        )
        if (own := score(target, 1.0 * answers, truth + 0 * guess, weights)).rows:
            methods[name] = own
    return methods


def _worst(
    predictor: Predictor,
    decoder: Decoder,
    found: Forecasts,
    weights: NDArray[np.float64],
    backtest: Backtest,
) -> dict[str, Score]:
    """By their part in the whole error."""
    members = found.observed.members
    truth = found.observed.targets[:, predictor.decoders.index(decoder)]
    errors = np.nan_to_num(decoder.cells(found.answers) - truth)
    losses = np.square(errors) if isinstance(decoder, NumberDecoder) else errors != 0
    totals, worst = np.bincount(members, weights * losses), {}
    for member in np.argsort(-totals)[: min(_WORST, np.count_nonzero(totals))]:
        own = members == member
        worst[backtest.names[member]] = score_answers(
            predictor, decoder, found.answers[own], truth[own], weights[own]
        )
    return worst


def _draw(path: Path, predictor: Predictor, found: Forecasts, backtest: Backtest) -> None:
    """The first target, for the members with the most rows."""
    decoder, observed = predictor.decoders[0], found.observed
    counts = np.bincount(observed.members)
    members = np.argsort(-counts, kind="stable")[: min(_PLOTTED, np.count_nonzero(counts))]
    with chart(path, 9, 0.8 + 1.6 * len(members)) as figure:
        panels = figure.subplots(len(members), squeeze=False, sharex=True)[:, 0]
        for axes, member in zip(panels, members, strict=True):
            own = np.flatnonzero(observed.members == member)
            own = own[np.argsort(observed.periods[own], kind="stable")]
            times, answers = (
                backtest.forecaster.design.frequency.labels(observed.periods[own]),
                found.answers[own],
            )
            axes.plot(times, observed.targets[own, 0], "o", ms=3, color="black", label="actual")
            axes.plot(times, decoder.cells(answers), label="predicted one period ahead")
            if not isinstance(decoder, NumberDecoder):
                axes.set_yticks(range(len(decoder.labels)), list(map(str, decoder.labels)))
            elif len(levels := predictor.schema.quantiles) > 1:
                low, high = decoder.quantiles(answers)[:, [0, -1]].T
                label = f"{levels[-1] - levels[0]:.0%} interval"
                axes.fill_between(times, low, high, alpha=0.2, label=label)
            axes.set_title(printable(backtest.names[member]), loc="left")
            axes.set_ylabel(printable(decoder.name))
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
