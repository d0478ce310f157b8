"""`tomrt evaluate`: score a model on files that hold the true targets."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tomrt.base.charts import check_chart
from tomrt.base.display import figures, number, printable, text_table
from tomrt.base.errors import TomrtError, about
from tomrt.base.paths import check_output
from tomrt.forecast.observed_rows import for_learning
from tomrt.formats.dialect import Dialect
from tomrt.inference.class_scores import ClassScores
from tomrt.inference.decisions import decisions_for
from tomrt.inference.scores import Evaluation, evaluate
from tomrt.jobs.arguments import FileArgument
from tomrt.jobs.choose_task import pick_predictor
from tomrt.jobs.evaluate_over_time import BacktestOptions, BacktestScores, evaluate_over_time
from tomrt.jobs.evaluation_plots import draw_evaluations
from tomrt.jobs.predict_file import read_for
from tomrt.model.predictors import Predictors

# By task: each target's score, or the scores of a backtest.
Scores = dict[str, list[Evaluation] | BacktestScores]
_DEFAULT_OPTIONS = BacktestOptions()


def evaluate_files(
    predictors: Predictors,
    files: Sequence[FileArgument],
    dialect: Dialect,
    task: str | None = None,
    split_column: str | None = None,
    allow_missing: bool = False,
    task_column: str | None = None,
    weight_column: str | None = None,
    options: BacktestOptions = _DEFAULT_OPTIONS,
    positive: Sequence[str] = (),
    thresholds: Sequence[str] = (),
) -> Scores:
    """Each file's scores, by its task.

    It also writes the plot and forecasts that `options` name.
    """
    if (options.plot or options.output) and len(files) > 1:
        raise TomrtError("--plot and -o are for one file. Evaluate them one at a time.")
    if options.plot:
        check_chart(options.plot)
        check_output(options.plot, [files[0].path])
    if options.output:
        check_output(options.output, [files[0].path])
    scores: Scores = {}
    for file in files:
        predictor = pick_predictor(predictors, task, file, task_column, dialect)
        name, rows = predictor.name, (split_column, weight_column)
        if name in scores:
            raise TomrtError(f"two files are for task {name!r}. Evaluate them one at a time.")
        if not predictor.schema.forecaster and (options.output or options.horizon is not None):
            raise TomrtError(f"-o and --horizon need times. Train {name!r} with --time-column.")
        if predictor.schema.forecaster and (positive or thresholds):
            raise TomrtError(
                "--positive and --threshold do not score a forecaster. Leave them out."
            )
        with about(name):
            decisions = decisions_for(predictor.schema.targets, positive, thresholds)
        reading = for_learning(predictor) if predictor.schema.forecaster else predictor
        table = read_for(reading, file.path, dialect, allow_missing, weight_column)
        with about(file.path):
            if predictor.schema.forecaster:
                scores[name] = evaluate_over_time(predictors, predictor, table, *rows, options)
            else:
                scores[name] = evaluations = evaluate(predictor, table, *rows, decisions)
                if options.plot:
                    draw_evaluations(evaluations, options.plot)
    return scores


def scores_as_text(scores: Scores) -> str:
    each = [(task, e) for task, own in scores.items() if isinstance(own, list) for e in own]
    rows = [
        [task, e.target.name, s.metric, number(s.value), f"{s.rows:,}", figures(s.others)]
        for task, e in each
        for s in [e.score]
    ]
    header = ["task", "target", "metric", "score", "rows", "also"]
    classes = [_classes_as_text(task, e.target.name, e.classes) for task, e in each if e.classes]
    backtests = [
        own.as_text(task) for task, own in scores.items() if isinstance(own, BacktestScores)
    ]
    return "\n\n".join([text_table(header, rows), *classes, *backtests] if rows else backtests)


def _classes_as_text(task: str, target: str, scores: ClassScores) -> str:
    subject = "its likeliest class" if scores.positive is None else f"the class {scores.positive!r}"
    title = printable(f"{task}, {target}, {subject}: {figures(list(scores.metrics.items()))}")
    rows = [
        [f"{b.low:.3f} to {b.high:.3f}", f"{b.rows:,}", f"{b.predicted:.3f}", f"{b.observed:.3f}"]
        for b in scores.event.calibration()
    ]
    return f"{title}\n{text_table(['probability', 'rows', 'predicted', 'observed'], rows)}"


def scores_as_json(scores: Scores) -> str:
    tasks = {
        task: _entry({e.target.name: e.score.metrics | _classes_entry(e.classes) for e in own})
        if isinstance(own, list)
        else _entry({name: score.metrics for name, score in own.first.items()}) | own.as_json()
        for task, own in scores.items()
    }
    return json.dumps({"tasks": tasks}, indent=2)


def _classes_entry(scores: ClassScores | None) -> dict[str, Any]:
    if scores is None:
        return {}
    bins = [each._asdict() for each in scores.event.calibration()]
    return scores.metrics | {"positive": scores.positive, "calibration": bins}


def _entry(targets: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """A task's entry: its one target's, or else its metrics' means and then each target's."""
    if len(targets) == 1:
        return next(iter(targets.values()))
    names = dict.fromkeys(name for own in targets.values() for name in own)
    means = {
        name: float(np.mean([own[name] for own in targets.values() if name in own]))
        for name in names
        if name not in ("positive", "calibration")
    }
    return means | {"targets": targets}
