"""A model's record: when and how it was trained, its validation scores and the user's tags.

It stands outside the checksum, so that the same seed gives the same checksum.
"""

import datetime
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version
from typing import Any

from tomrt.base.errors import TomrtError
from tomrt.base.locks import Origin

MAX_TAGS, MAX_TAG_LETTERS = 100, 1_000
_UNSHOWN = "member_rows", "later", "foreign", "origin"
_version = cache(version)


@dataclass(frozen=True)
class Record:
    """Where a model came from. It changes no prediction, and is left out of the checksum."""

    # A file from before records has none of these.
    tomrt_version: str | None = None
    trained_at: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    # By lone task or family, then by target, then by metric.
    validation: dict[str, Any] = field(default_factory=dict)
    tags: dict[str, Any] = field(default_factory=dict)
    # Of the last `add`, `remove` or `learn`.
    changed_at: str | None = None
    changed_by_version: str | None = None
    # By task over time: the period that it has learned `up_to`, and the `rows` since its training.
    learned: dict[str, Any] = field(default_factory=dict)
    # By member of a family: the rows that it was fitted on.
    member_rows: dict[str, Any] = field(default_factory=dict)
    # What is kept without being understood: a later release's keys, and other tools' metadata.
    later: dict[str, Any] = field(default_factory=dict)
    foreign: dict[str, str] = field(default_factory=dict)
    # Only in memory.
    origin: Origin | None = field(default=None, compare=False)

    @property
    def shown(self) -> dict[str, Any]:
        """The fields that users see, by name."""
        return {key: value for key, value in vars(self).items() if key not in _UNSHOWN}

    def as_json(self) -> str:
        return json.dumps(self.later | self.shown | {"member_rows": self.member_rows})

    def learned_entry(self, task: str, up_to: str, rows: int = 0) -> dict[str, Any]:
        """A task's entry in `learned`, once it has taken in so many more rows."""
        before = self.learned.get(task)
        earlier = before.get("rows") if isinstance(before, dict) else 0
        return {"up_to": up_to, "rows": rows + (earlier if isinstance(earlier, int) else 0)}

    def changed(self, **changes: Any) -> "Record":
        """The record with these changes, and with the time and version that made them."""
        return replace(self, changed_at=now(), changed_by_version=_version("tomrt"), **changes)


def parse_record(text: str) -> Record:
    known: dict[str, Any] = Record().shown | {"member_rows": {}}
    try:
        given = json.loads(text)
        json.dumps(given, ensure_ascii=False, allow_nan=False).encode()
        found = {key: given.pop(key, usual) for key, usual in known.items()}
    except (ValueError, RecursionError, AttributeError, TypeError):
        raise TomrtError("its record of training is not a JSON object") from None
    for key, usual in known.items():
        if not isinstance(found[key], dict if usual == {} else str | None):
            raise TomrtError(f"its record of training has no proper {key!r}")
    return Record(**found, later=given)


def checked_tags(tags: Mapping[str, object] | None) -> dict[str, str]:
    """The user's tags as text. Raises TomrtError if they are too many or too long."""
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


def now() -> str:
    """The time in ISO 8601, or that of SOURCE_DATE_EPOCH, which asks for a file that repeats."""
    fixed, now = os.environ.get("SOURCE_DATE_EPOCH", ""), datetime.datetime.now(datetime.UTC)
    if fixed.isdecimal() and len(fixed) < 12:
        now = datetime.datetime.fromtimestamp(int(fixed), datetime.UTC)
    return now.isoformat(timespec="seconds")
