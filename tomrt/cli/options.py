"""Arguments and helpers that several commands share."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tomrt.base.display import printable
from tomrt.base.errors import TomrtError, listed

if TYPE_CHECKING:
    from tomrt.formats.source import Dialect

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `tomrt train`.")]
TaskName = Annotated[str | None, typer.Option("--task", help="Needed if there are several.")]
BackendName = Annotated[
    str, typer.Option("--backend", help="auto, native, onnxruntime, triton or triton-full.")
]
Threads = Annotated[int | None, typer.Option(help="CPU threads. [default: every core]")]
Precision = Annotated[str, typer.Option(help="float32, or float16 on a GPU.")]
Decimal = Annotated[
    str | None, typer.Option(metavar=".|,", help="The decimal mark, where a file leaves it open.")
]
Na = Annotated[
    list[str] | None, typer.Option("--na", metavar="WORD", help="It also means a missing cell.")
]
Header = Annotated[
    bool | None, typer.Option(help="--no-header names the columns column1, column2 and so on.")
]
Sheet = Annotated[str | None, typer.Option(help="The sheet of an xlsx file.")]
Dates = Annotated[
    str | None, typer.Option(metavar="dmy|mdy", help="The order in a date such as 03/05/2024.")
]
AllowMissing = Annotated[
    bool, typer.Option("--allow-missing", help="Take an absent column as unobserved.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_SUFFIXES = (
    ".csv",
    ".tsv",
    ".txt",
    ".data",
    ".parquet",
    ".gz",
    ".xlsx",
    ".jsonl",
    ".ndjson",
    ".json",
)
FORMATS = "CSV, TSV, Parquet, JSON Lines or xlsx."


def dialect(decimal: Decimal, na: Na, header: Header, sheet: Sheet, dates: Dates) -> "Dialect":
    from tomrt.formats.source import Dialect  # It imports pyarrow, which takes a while.

    return Dialect(decimal, tuple(na or ()), header, sheet, dates)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr)


@dataclass(frozen=True)
class Source:
    """[NAME=]FILE[:TARGETS], as typed."""

    name: str | None
    path: Path
    targets: str

    @property
    def task(self) -> str:
        stem = self.path
        while stem.suffix.lower() in _SUFFIXES:
            stem = stem.with_suffix("")
        return self.name or stem.name


def parse_source(text: str) -> Source:
    """A path or a column may itself hold = or :, so prefer a reading whose file exists."""
    name, equals, rest = text.partition("=")
    named = [(name, rest)] if equals and name and ":" not in name and "/" not in name else []
    readings = []
    for given, spec in [*named, (None, text)]:
        cuts = [place for place, character in enumerate(spec) if character == ":"]
        for cut in [*reversed(cuts), len(spec)]:
            readings.append(Source(given, Path(spec[:cut]).expanduser(), spec[cut + 1 :]))
    return next((source for source in readings if _exists(source.path)), readings[0])


def _exists(path: Path) -> bool:
    try:
        return path.exists() and not path.is_dir()
    except OSError:
        return False


def pick_task(tasks: list[str], asked: str | None, source: Source | None = None) -> str:
    """The task that was asked for, the one named after the file, or the only one."""
    if asked is not None:
        return asked
    if source and (source.name or source.task in tasks):
        return source.task
    if len(tasks) == 1:
        return tasks[0]
    subject = f"{source.path} is named after no task" if source else "the model has several tasks"
    raise TomrtError(f"{subject}. Pass --task with one of {listed(tasks)}.")
