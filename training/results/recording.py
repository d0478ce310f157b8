"""Write a trained model's record: when and how it was trained, and its validation scores."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from tomrt.modelfile.record import Record, now
from tomrt.training.results.trained import TrainedModel, contents_of


def with_new_record(
    model: TrainedModel, settings: Mapping[str, Any], tags: dict[str, str], rows: dict[str, int]
) -> TrainedModel:
    """The model with a record of this training. `rows` are the members' numbers of rows."""
    plain = json.loads(
        json.dumps(settings, default=lambda number: number.item()), parse_constant=str
    )
    return _with(model, Record(version("tomrt"), now(), plain, _scores(model), tags), rows)


def with_updated_record(
    model: TrainedModel, old: Record | None, tags: dict[str, str], rows: dict[str, int]
) -> TrainedModel:
    """The model with its `old` record brought up to date.

    A family keeps its first scores, since a few members' would not stand for it.
    """
    old, names = old or Record(), [schema.name for schema in contents_of(model).schemas]
    of_families = {name: old.validation[name] for name in model.families if name in old.validation}
    scores = old.validation | _scores(model) | of_families
    scores = {name: scores[name] for name in names if name in scores}
    return _with(model, old.changed(validation=scores, tags=old.tags | tags), rows)


def _with(model: TrainedModel, record: Record, rows: dict[str, int]) -> TrainedModel:
    """The model with this record, which is cut to say nothing of a task that is gone."""
    contents = contents_of(model)
    learned = {
        s.name: record.learned_entry(s.name, s.forecaster.learned_up_to)
        for s in contents.schemas
        if s.forecaster
    }
    kept = {
        name: count for name, count in (record.member_rows | rows).items() if name in contents.names
    }
    record = replace(record, learned=learned, member_rows=kept)
    return TrainedModel(replace(contents, record=record), model.summary)


def _scores(model: TrainedModel) -> dict[str, Any]:
    lone, found = {task.name for task in contents_of(model).tasks}, dict[str, Any]()
    own = (score for score in model.summary.scores if score.task in lone)
    for score in (*own, *(family.together for family in model.summary.families)):
        metrics = (score.metric, score.score), *score.others
        finite = {name: float(value) for name, value in metrics if math.isfinite(value)}
        found.setdefault(score.task, {})[score.target] = finite | {"rows": int(score.rows)}
    return found
