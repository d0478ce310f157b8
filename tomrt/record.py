"""Where a model came from. It stands outside the checksum, which a seed therefore repeats."""

import datetime
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tomrt.base.errors import TomrtError

MAX_TAGS, MAX_TAG_LETTERS = 100, 1_000


@dataclass(frozen=True)
class Record:
    # A file from before records has none of these.
    tomrt_version: str | None = None
    trained_at: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    # By lone task or family, then by target, then by metric.
    validation: dict[str, Any] = field(default_factory=dict)
    tags: dict[str, Any] = field(default_factory=dict)
    # Of the last `add` or `remove`.
    changed_at: str | None = None
    changed_by_version: str | None = None

    def as_json(self) -> str:
        return json.dumps(vars(self))


def parse(text: str) -> Record:
    """A later release's keys are passed over, since no answer depends on them."""
    try:
        given = json.loads(text)
        json.dumps(given, ensure_ascii=False, allow_nan=False).encode()
        found = {key: given.get(key, usual) for key, usual in vars(Record()).items()}
    except (ValueError, RecursionError, AttributeError, TypeError):
        raise TomrtError("its record of training is not a JSON object") from None
    for key, usual in vars(Record()).items():
        if not isinstance(found[key], dict if usual == {} else str | None):
            raise TomrtError(f"its record of training has no proper {key!r}")
    return Record(**found)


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


def now() -> str:
    """SOURCE_DATE_EPOCH is the usual way to ask for a file that repeats to the byte."""
    fixed, now = os.environ.get("SOURCE_DATE_EPOCH", ""), datetime.datetime.now(datetime.UTC)
    if fixed.isdecimal() and len(fixed) < 12:
        now = datetime.datetime.fromtimestamp(int(fixed), datetime.UTC)
    return now.isoformat(timespec="seconds")
