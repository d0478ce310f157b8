"""`tomrt evaluate`: score a model on files that hold the right answers."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tomrt.base.charts import check_chart
from tomrt.base.display import figures, number, text_table
from tomrt.base.errors import TomrtError, about
from tomrt.base.paths import check_output
from tomrt.editing.observing import for_learning
from tomrt.formats.dialect import Dialect
from tomrt.inference.loaded import Predictors
from tomrt.inference.scores import Score, evaluate
from tomrt.jobs.arguments import FileArgument
from tomrt.jobs.choose_task import pick_predictor
from tomrt.jobs.evaluate_over_time import WalkOptions, WalkScores, evaluate_over_time
from tomrt.jobs.predict_file import read_for

# By task: each target's score, or the scores of a walk through time.
Scores = dict[str, dict[str, Score] | WalkScores]
_DEFAULT_WALK = WalkOptions()


def evaluate_files(
    predictors: Predictors,
    files: Sequence[FileArgument],
    dialect: Dialect,
    task: str | None = None,
    split_column: str | None = None,
    allow_missing: bool = False,
    task_column: str | None = None,
    weight_column: str | None = None,
    walk: WalkOptions = _DEFAULT_WALK,
) -> Scores:
    if (walk.plot or walk.output) and len(files) > 1:
        raise TomrtError("--plot and -o are for one file. Evaluate them one at a time.")
    if walk.plot:
        check_chart(walk.plot)
    if walk.output:
        check_output(walk.output, [files[0].path])
    scores: Scores = {}
    for file in files:
        predictor = pick_predictor(predictors, task, file, task_column, dialect)
        name, rows = predictor.name, (split_column, weight_column)
        if name in scores:
            raise TomrtError(f"two files are for task {name!r}. Evaluate them one at a time.")
        if not predictor.schema.forecaster and walk != _DEFAULT_WALK:
            raise TomrtError(
                f"--plot, -o and --horizon need times. Train {name!r} with --time-column."
            )
        reading = for_learning(predictor) if predictor.schema.forecaster else predictor
        table = read_for(reading, file.path, dialect, allow_missing, weight_column)
        with about(file.path):
            if predictor.schema.forecaster:
                scores[name] = evaluate_over_time(predictors, predictor, table, *rows, walk)
            else:
                scores[name] = evaluate(predictor, table, *rows)
    return scores


def scores_as_text(scores: Scores) -> str:
    rows = [
        [task, target, found.metric, number(found.value), f"{found.rows:,}", figures(found.others)]
        for task, targets in scores.items()
        if isinstance(targets, dict)
        for target, found in targets.items()
    ]
    header = ["task", "target", "metric", "score", "rows", "also"]
    walks = [own.as_text(task) for task, own in scores.items() if isinstance(own, WalkScores)]
    return "\n\n".join([text_table(header, rows), *walks] if rows else walks)


def scores_as_json(scores: Scores) -> str:
    tasks = {
        task: _entry(own) if isinstance(own, dict) else _entry(own.first) | own.as_json()
        for task, own in scores.items()
    }
    return json.dumps({"tasks": tasks}, indent=2)


def _entry(scores: Mapping[str, Score]) -> dict[str, Any]:
    """A task's entry: its metrics, averaged if it has several targets, and then each target's."""
    each = {name: s.metrics for name, s in scores.items()}
    entry: dict[str, Any] = {
        metric: float(np.mean([own[metric] for own in each.values() if metric in own]))
        for metric in dict.fromkeys(metric for own in each.values() for metric in own)
    }
    if len(scores) > 1:
        entry["targets"] = each
    return entry
