"""Files, tasks and columns as they are named on a command line."""

import glob
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tomrt.base.paths import table_name

# Either flag may be given with no names, and then has this value.
KIND_FLAGS, EVERY_TARGET = ("--classification", "--regression"), "*"

Names = list[str] | None


@dataclass(frozen=True)
class ColumnFlags:
    """The flags of `tomrt train` and `add` that say what the files' columns are.

    A list holds each use of its flag: names with commas between them, where TASK:NAME means that
    task's column alone.
    """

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
    time_options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FileArgument:
    """A command's argument of the form [NAME=]FILE[:TARGETS], split into its parts."""

    name: str | None
    path: Path
    targets: str

    @property
    def task(self) -> str:
        return self.name or table_name(self.path)


def parse_file_arguments(texts: Sequence[str]) -> list[FileArgument]:
    """The files that the texts name. A pattern such as *.csv:sold gives each of its files.

    Windows' shells expand no patterns, and no shell expands one that is followed by a target.
    """
    return [argument for text in texts for argument in _files_of(_readings(text))]


def _readings(text: str) -> list[FileArgument]:
    """Every way to split an argument, the likeliest first.

    A path or a column may itself hold = or :, as a drive letter does.
    """
    name, equals, rest = text.partition("=")
    is_name = equals and name and ":" not in name and len(Path(f"{name}=").parts) == 1
    named = [(name, rest)] if is_name else []
    readings = []
    for given, spec in [*named, (None, text)]:
        cuts = [place for place in range(len(Path(spec).drive), len(spec)) if spec[place] == ":"]
        for cut in [*reversed(cuts), len(spec)]:
            readings.append(FileArgument(given, Path(spec[:cut]).expanduser(), spec[cut + 1 :]))
    return readings


def _files_of(readings: list[FileArgument]) -> list[FileArgument]:
    """A reading whose file exists, or else one that matches files, or else the likeliest."""
    if existing := next((reading for reading in readings if _exists(reading.path)), None):
        return [existing]
    for reading in readings:
        matches = map(Path, sorted(glob.glob(str(reading.path))))  # noqa: PTH207, it may be absolute
        if found := [replace(reading, path=path) for path in matches if _exists(path)]:
            return found
    return readings[:1]


def _exists(path: Path) -> bool:
    try:
        return path.exists() and not path.is_dir()
    except OSError:
        return False
