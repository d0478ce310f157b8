"""Files, tasks and columns as they are named on a command line."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tomrt.base.paths import table_name

# Either may stand bare, and then has this value.
KIND_FLAGS, EVERY_TARGET = ("--classification", "--regression"), "*"

Names = list[str] | None


@dataclass(frozen=True)
class ColumnFlags:
    """Each value is names with commas between them, and TASK:NAME means that task's alone."""

    classification: Names = None
    regression: Names = None
    categorical: Names = None
    numeric: Names = None
    drop: Names = None
    context: Names = None
    exact_labels: Names = None
    split_column: str | None = None
    # For the files that name none themselves.
    target: str | None = None
    task_column: str | None = None
    family: str | None = None
    no_family: bool = False
    validate_after: str | None = None
    validate_by: str | None = None
    weight_column: str | None = None
    time_column: str | None = None
    increasing: Names = None
    decreasing: Names = None
    # Labels, each for the tables that have it.
    positive: Names = None
    # What the tables over time mean, as arguments of `Table`.
    meaning: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FileArgument:
    """[NAME=]FILE[:TARGETS], as typed."""

    name: str | None
    path: Path
    targets: str

    @property
    def task(self) -> str:
        return self.name or table_name(self.path)


def parse_file_argument(text: str) -> FileArgument:
    """A path or a column may itself hold = or :, so prefer a reading whose file exists."""
    name, equals, rest = text.partition("=")
    named = [(name, rest)] if equals and name and ":" not in name and "/" not in name else []
    readings = []
    for given, spec in [*named, (None, text)]:
        cuts = [place for place, character in enumerate(spec) if character == ":"]
        for cut in [*reversed(cuts), len(spec)]:
            readings.append(FileArgument(given, Path(spec[:cut]).expanduser(), spec[cut + 1 :]))
    return next((argument for argument in readings if _exists(argument.path)), readings[0])


def _exists(path: Path) -> bool:
    try:
        return path.exists() and not path.is_dir()
    except OSError:
        return False
