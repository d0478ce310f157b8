"""`tomrt evaluate` for a forecaster: a backtest's scores by horizon, beside the naive
forecasts'.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tomrt.base.charts import chart
from tomrt.base.display import number, printable, text_table
from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_FORECAST_ROWS
from tomrt.forecast.forecaster import checked_horizon
from tomrt.forecast.planning.backtest import Backtest, Forecasts
from tomrt.forecast.planning.backtest_scores import Scorer
from tomrt.forecast.planning.series_columns import add_column, key_columns, labels_of, time_columns
from tomrt.formats.writing import write_table
from tomrt.inference.decoding import ClassDecoder, NumberDecoder
from tomrt.inference.predictor import Predictor
from tomrt.inference.scores import Score, scored_rows
from tomrt.jobs.forecast_file import as_table
from tomrt.model.predictors import Predictors

# The plot has a panel for each of so many series.
_PLOTTED = 6
_SHOWN = "wape", "mase", "bias", "pinball", "coverage"

# By target, and then by method, series or kind of total.
ByTarget = dict[str, dict[str, Score]]


@dataclass
class BacktestScores:
    """A backtest's scores: by horizon, for totals, and for the worst series."""

    # The first and the last period that are scored.
    scored: tuple[str, str]
    # "tomrt" is the first method.
    horizons: dict[int, ByTarget] = field(default_factory=dict)
    totals: ByTarget = field(default_factory=dict)
    # One period ahead.
    worst: ByTarget = field(default_factory=dict)

    @property
    def first(self) -> dict[str, Score]:
        """Each target's score one period ahead."""
        return {target: methods["tomrt"] for target, methods in self.horizons[1].items()}

    def as_json(self) -> dict[str, Any]:
        def plain(found: ByTarget) -> dict[str, Any]:
            return {
                target: {name: s.metrics | {"rows": s.rows} for name, s in own.items() if s.rows}
                for target, own in found.items()
            }

        horizons = {str(horizon): plain(own) for horizon, own in self.horizons.items()}
        others = {"totals": plain(self.totals), "worst": plain(self.worst), "scored": self.scored}
        return {"horizons": horizons, **others}

    def as_text(self, task: str) -> str:
        def lines(found: ByTarget, *more: str) -> list[list[str]]:
            each = ((target, name, s) for target, own in found.items() for name, s in own.items())
            return [[target, *more, name, *_cells(s)] for target, name, s in each if s.rows]

        columns = ["metric", "score", *_SHOWN, "rows"]
        rows = [line for horizon, own in self.horizons.items() for line in lines(own, str(horizon))]
        parts = [
            printable(
                "{}, from {} to {}, each period predicted and then learned:".format(
                    task, *self.scored
                )
            ),
            text_table(["target", "periods ahead", "method", *columns], rows),
        ]
        for title, name, found in (
            ("totals", "total of", self.totals),
            ("worst tasks", "task", self.worst),
        ):
            if own := lines(found):
                parts += [f"\nIts {title}:", text_table(["target", name, *columns], own)]
        return "\n".join(parts)


def _cells(found: Score) -> list[str]:
    others = (number(found.metrics[name]) if name in found.metrics else "" for name in _SHOWN)
    return [found.metric, number(found.value), *others, f"{found.rows:,}"]


@dataclass(frozen=True)
class BacktestOptions:
    """How far ahead to score, and where to write the plot and the forecasts."""

    horizon: int | None = None
    plot: Path | None = None
    # For each origin's forecasts.
    output: Path | None = None


def evaluate_over_time(
    predictors: Predictors,
    predictor: Predictor,
    table: Any,
    split_column: str | None,
    weight_column: str | None,
    options: BacktestOptions,
) -> BacktestScores:
    """Backtest a forecaster on `table`, and return its scores.

    With a split column it learns every new row, and scores only the test rows. Every horizon is
    scored on the same rows, which are those that the furthest one reaches.
    """
    backtest = Backtest(predictor, table, predictors.contents, predictors.contents.stated_loss)
    chosen, given = scored_rows(predictor, table, split_column, weight_column)
    by_row = np.zeros(table.num_rows)
    by_row[chosen] = 1 if given is None else given
    rows, weights = backtest.rows, by_row[backtest.rows.rows] * backtest.is_scored
    if not weights.any():
        raise TomrtError(
            f"the model has learned up to {backtest.forecaster.learned_up_to}, and no later "
            f"{'test ' * bool(split_column)}row has its targets. Evaluate on later periods."
        )
    horizon = _horizon(backtest, options.horizon, weights)
    found = backtest.forecasts(horizon)
    found = found.part(weights[found.rows] > 0)
    common = found.part(np.bincount(found.rows)[found.rows] == found.horizons.max())
    periods, frequency = rows.periods[common.rows], backtest.forecaster.design.frequency
    scores = BacktestScores((frequency.shown(periods.min()), frequency.shown(periods.max())))
    scorers = {d.name: Scorer(backtest, d, weights) for d in predictor.decoders}
    for ahead in np.unique(common.horizons).tolist():
        own = common.part(common.horizons == ahead)
        scores.horizons[ahead] = {name: each.methods(own) for name, each in scorers.items()}
    if empty := [name for name, own in scores.first.items() if not own.rows]:
        raise TomrtError(f"no later row has a value for {empty[0]!r}. Add rows to score.")
    scores.totals = {name: each.totals(found) for name, each in scorers.items()}
    if np.ptp(rows.members):
        scores.worst = {
            n: each.worst(common.part(common.horizons == 1)) for n, each in scorers.items()
        }
    if options.plot:
        _draw(options.plot, backtest, found.part(found.horizons == 1))
    if options.output:
        write_table(as_table(_by_origin(backtest, found)), options.output)
    if stale := np.count_nonzero(by_row[backtest.learned]):
        backtest.warnings.append(f"left out {stale:,} rows from periods that are already learned")
    for text in backtest.warnings:
        warnings.warn(text, stacklevel=2)
    return scores


def _horizon(backtest: Backtest, asked: int | None, weights: np.ndarray) -> int:
    """The furthest horizon to score.

    By default it is the trained one, unless that leaves under half of the periods to score.
    """
    rows, trained = backtest.rows.part(weights > 0), backtest.forecaster.design.horizon
    last = np.nan_to_num(
        backtest.forecaster.last_periods[rows.members], nan=backtest.forecaster.latest
    )
    span = max(int((rows.periods - last).max()), 1)
    wanted = trained if asked is None else checked_horizon(asked)
    if (horizon := min(wanted, span if asked else (span + 1) // 2)) < wanted:
        backtest.warnings.append(
            f"scored up to {horizon:,} periods ahead, and not {wanted:,}, since the file "
            f"reaches only {span:,} past the model's last. Give more periods, or pass --horizon."
        )
    if horizon * len(rows) > MAX_FORECAST_ROWS:
        raise TomrtError(
            f"{len(rows):,} rows at {horizon:,} horizons are over the limit of "
            f"{MAX_FORECAST_ROWS:,} forecasts. Pass a lower --horizon, or give fewer rows."
        )
    return horizon


def _by_origin(backtest: Backtest, found: Forecasts) -> Mapping[str, np.ndarray]:
    """A row for each forecast. Its origin is the last period that had been learned."""
    schema, rows = backtest.predictor.schema, backtest.rows.part(found.rows)
    order = np.lexsort((found.horizons, rows.members, rows.periods - found.horizons))
    found, rows = found.part(order), rows.part(order)
    columns = key_columns(schema, rows.members) | time_columns(schema, rows.periods)
    origins = time_columns(schema, rows.periods - found.horizons)
    for name, times in origins.items():
        add_column(columns, "origin" if len(origins) == 1 else f"origin_{name}", times)
    add_column(columns, "horizon", found.horizons)
    for decoder, truth in zip(backtest.predictor.decoders, rows.targets.T, strict=True):
        if isinstance(decoder, ClassDecoder):
            labels = np.append(labels_of(decoder.target).astype(object), [None])
            truth = labels[np.nan_to_num(truth, nan=-1).astype(np.intp)]
        add_column(columns, f"{decoder.name}_actual", truth)
        add_column(columns, decoder.name, decoder.decode(found.predictions))
        if isinstance(decoder, NumberDecoder):
            for level, own in zip(
                schema.quantiles, decoder.quantiles(found.predictions).T, strict=True
            ):
                add_column(columns, f"{decoder.name}_q{level}", own)
    return columns


def _draw(path: Path, backtest: Backtest, found: Forecasts) -> None:
    """Plot the first target against its forecasts, for the members with the most rows."""
    predictor, rows = backtest.predictor, backtest.rows.part(found.rows)
    decoder, counts = predictor.decoders[0], np.bincount(rows.members)
    members = np.argsort(-counts, kind="stable")[: min(_PLOTTED, np.count_nonzero(counts))]
    with chart(path, 9, 0.8 + 1.6 * len(members)) as figure:
        panels = figure.subplots(len(members), squeeze=False, sharex=True)[:, 0]
        for axes, member in zip(panels, members, strict=True):
            own = np.flatnonzero(rows.members == member)
            times, predictions = (
                backtest.forecaster.design.frequency.labels(rows.periods[own]),
                found.predictions[own],
            )
            axes.plot(times, rows.targets[own, 0], "o", ms=3, color="black", label="actual")
            axes.plot(times, decoder.cells(predictions), label="predicted one period ahead")
            if not isinstance(decoder, NumberDecoder):
                axes.set_yticks(range(len(decoder.labels)), list(map(str, decoder.labels)))
            elif len(levels := predictor.schema.quantiles) > 1:
                low, high = decoder.quantiles(predictions)[:, [0, -1]].T
                label = f"{levels[-1] - levels[0]:.0%} interval"
                axes.fill_between(times, low, high, alpha=0.2, label=label)
            axes.set_title(printable(backtest.names[member]), loc="left")
            axes.set_ylabel(printable(decoder.name))
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
