"""Where a model came from. It stands outside the checksum, which a seed therefore repeats."""

import json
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
