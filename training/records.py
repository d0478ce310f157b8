"""Note in a model when and how it was trained."""

import datetime
import json
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from tomrt.base.errors import TomrtError
from tomrt.record import MAX_TAG_LETTERS, MAX_TAGS, Record
from tomrt.training.trained import TrainedModel, contents_of


def checked_tags(tags: Mapping[str, object] | None) -> dict[str, str]:
    if not isinstance(tags, Mapping | None) or len(tags or ()) > MAX_TAGS:
        raise TomrtError(f"tags are a dict of up to {MAX_TAGS} names and values.")
    found = {str(key): str(value) for key, value in (tags or {}).items()}
    for key, value in found.items():
        text = key + value
        if not key or len(text) > MAX_TAG_LETTERS or text.encode(errors="ignore").decode() != text:
            raise TomrtError(
                f"the tag {key[:40]!r} needs a name, and up to {MAX_TAG_LETTERS:,} letters."
            )
    return found


def as_trained(
    model: TrainedModel, settings: Mapping[str, Any], tags: dict[str, str]
) -> TrainedModel:
    plain = json.loads(
        json.dumps(settings, default=lambda number: number.item()), parse_constant=str
    )
    return _with(model, Record(version("tomrt"), _now(), plain, _scores(model), tags))


def as_changed(model: TrainedModel, old: Record | None, tags: dict[str, str]) -> TrainedModel:
    """A family keeps the scores of its founding, since a few members' would not stand for it."""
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
            changed_at=_now(),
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


def _now() -> str:
    """SOURCE_DATE_EPOCH is the usual way to ask for a file that repeats to the byte."""
    fixed, now = os.environ.get("SOURCE_DATE_EPOCH", ""), datetime.datetime.now(datetime.UTC)
    if fixed.isdecimal() and len(fixed) < 12:
        now = datetime.datetime.fromtimestamp(int(fixed), datetime.UTC)
    return now.isoformat(timespec="seconds")
