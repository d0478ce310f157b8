"""Note in a model when and how it was trained."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from tomrt.record import Record, now
from tomrt.training.trained import TrainedModel, contents_of


def as_trained(
    model: TrainedModel, settings: Mapping[str, Any], tags: dict[str, str]
) -> TrainedModel:
    plain = json.loads(
        json.dumps(settings, default=lambda number: number.item()), parse_constant=str
    )
    return _with(model, Record(version("tomrt"), now(), plain, _scores(model), tags))


def as_changed(model: TrainedModel, old: Record | None, tags: dict[str, str]) -> TrainedModel:
    """A family keeps its first scores, since a few members' would not stand for it."""
    old, contents = old or Record(), contents_of(model)
    names = [*(task.name for task in contents.tasks), *model.families]
    founded = {name: old.validation[name] for name in model.families if name in old.validation}
    scores = old.validation | _scores(model) | founded
    return _with(
        model,
        replace(
            old,
            validation={name: scores[name] for name in names if name in scores},
            tags=old.tags | tags,
            changed_at=now(),
            changed_by_version=version("tomrt"),
        ),
    )


def _with(model: TrainedModel, record: Record) -> TrainedModel:
    return TrainedModel(replace(contents_of(model), record=record), model.summary)


def _scores(model: TrainedModel) -> dict[str, Any]:
    lone, found = {task.name for task in contents_of(model).tasks}, dict[str, Any]()
    own = (score for score in model.summary.scores if score.task in lone)
    for score in (*own, *(family.together for family in model.summary.families)):
        metrics = (score.metric, score.score), *score.others
        finite = {name: float(value) for name, value in metrics if math.isfinite(value)}
        found.setdefault(score.task, {})[score.target] = finite | {"rows": int(score.rows)}
    return found
