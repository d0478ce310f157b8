"""`tomrt evaluate`: score a model on files that hold the right answers."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tomrt.base.display import figures, number, text_table
from tomrt.base.errors import TomrtError, about
from tomrt.formats.dialect import Dialect
from tomrt.inference.loaded import Predictors
from tomrt.inference.scores import Score, evaluate
from tomrt.jobs.arguments import FileArgument
from tomrt.jobs.choose_task import pick_predictor
from tomrt.jobs.predict_file import read_for

# By task, and then by target.
Scores = dict[str, dict[str, Score]]


def evaluate_files(
    predictors: Predictors,
    files: Sequence[FileArgument],
    dialect: Dialect,
    task: str | None = None,
    split_column: str | None = None,
    allow_missing: bool = False,
    task_column: str | None = None,
    weight_column: str | None = None,
) -> Scores:
    scores = {}
    for file in files:
        predictor = pick_predictor(predictors, task, file, task_column)
        name = predictor.name
        if name in scores:
            raise TomrtError(f"two files are for task {name!r}. Evaluate them one at a time.")
        table = read_for(predictor, file.path, dialect, allow_missing, weight_column)
        with about(file.path):
            scores[name] = evaluate(predictor, table, split_column, weight_column)
    return scores


def scores_as_text(scores: Scores) -> str:
    rows = [
        [task, target, found.metric, number(found.value), f"{found.rows:,}", figures(found.others)]
        for task, targets in scores.items()
        for target, found in targets.items()
    ]
    return text_table(["task", "target", "metric", "score", "rows", "also"], rows)


def scores_as_json(scores: Scores) -> str:
    return json.dumps({"tasks": {task: _entry(own) for task, own in scores.items()}}, indent=2)


def _entry(scores: Mapping[str, Score]) -> dict[str, Any]:
    """A task's entry: its metrics, averaged if it has several targets, and then each target's."""
    each = {name: dict([(s.metric, s.value), *s.others]) for name, s in scores.items()}
    entry: dict[str, Any] = {
        metric: float(np.mean([own[metric] for own in each.values() if metric in own]))
        for metric in dict.fromkeys(metric for own in each.values() for metric in own)
    }
    if len(scores) > 1:
        entry["targets"] = each
    return entry
