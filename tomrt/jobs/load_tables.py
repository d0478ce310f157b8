"""From FILE:TARGET arguments and the flags about columns to training's tables."""

import atexit
import gc
import re
import sys
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tomrt.base.errors import TomrtError, about, listed
from tomrt.cells.names import positions
from tomrt.cells.values import loose_name
from tomrt.cli.options import Source, parse_source

if TYPE_CHECKING:
    from tomrt.formats.source import Dialect
    from tomrt.training import Table

_POSITION = re.compile(r"(column)?[0-9]+|last|-1")
_EVERY_TARGET = "*"
_KIND_FLAGS = ("--classification", "--regression")

Names = list[str] | None


def _names(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


Classification = Annotated[Names, _names("[TARGETS]", "Take these targets, or all, as classes.")]
Regression = Annotated[Names, _names("[TARGETS]", "Take these targets, or all, as numbers.")]
Categorical = Annotated[Names, _names("COLUMNS", "Take these inputs as categories.")]
Numeric = Annotated[Names, _names("COLUMNS", "Take these inputs as numbers.")]
Drop = Annotated[Names, _names("COLUMNS", "Leave these columns out.")]
Context = Annotated[Names, _names("COLUMNS", "csMTL's context: identifiers or real values.")]
ExactLabels = Annotated[Names, _names("COLUMNS", "Keep labels apart that differ only in case.")]
SplitColumn = Annotated[
    str | None, typer.Option(help="Holds train, val or test. Test rows are never read.")
]


@dataclass(frozen=True)
class ColumnFlags:
    classification: Names
    regression: Names
    categorical: Names
    numeric: Names
    drop: Names
    context: Names
    exact_labels: Names
    split_column: str | None


def load_tables(sources: Sequence[Source], flags: ColumnFlags, dialect: "Dialect") -> list["Table"]:
    """Files and flags are checked before PyTorch is imported, so that a slip is told at once."""
    from tomrt.formats.number_formats import NumberNormaliser
    from tomrt.formats.reading import open_table
    from tomrt.formats.stored import StoredTable

    frames, targets = [], []
    labels = [*(flags.classification or ()), *(flags.categorical or ()), *(flags.drop or ())]
    for source in sources:
        # A file whose target has a name has a header, so that both kinds can be trained together.
        by_place = all(_POSITION.fullmatch(part) for part in source.targets.split(","))
        own = (
            dialect
            if by_place or not source.targets
            else replace(dialect, header=dialect.header or None)
        )
        with (
            open_table(source.path, [source.targets, *source.targets.split(",")], own) as file,
            about(source.path),
        ):
            targets.append(_targets(source, file.header, own.header is False))
            known = _spellings("", [source.task], [file.header])
            as_written = {
                name
                for part in _parts(labels, known)
                for _, name in known.get(loose_name(part), ())
            }
            places = [place for place, name in enumerate(file.header) if name not in as_written]
            clean = NumberNormaliser(places, own, file.typed)
            frames.append(StoredTable(map(clean, file.parts(range(len(file.header))))))
    tasks, headers = [s.task for s in sources], [frame.column_names for frame in frames]
    classes = _assign("--classification", flags.classification, tasks, targets)
    numbers = _assign("--regression", flags.regression, tasks, targets)
    categorical, numeric, drop, context, exact = (
        _assign(f"--{name.replace('_', '-')}", getattr(flags, name), tasks, headers)
        for name in ("categorical", "numeric", "drop", "context", "exact_labels")
    )

    _spare_the_collector()
    from tomrt.backends import sessions
    from tomrt.training import Table

    sessions.runtime()  # Export needs it, so find out before training.
    tables = []
    for i, frame in enumerate(frames):
        tables.append(
            Table(
                tasks[i],
                frame,
                targets[i],
                classification=_stated(flags.classification, classes[i], numbers[i], targets[i]),
                regression=_stated(flags.regression, numbers[i], classes[i], targets[i]),
                categorical=[name for name in categorical[i] if name not in targets[i]],
                numeric=[name for name in numeric[i] if name not in targets[i]],
                drop=drop[i],
                context=context[i],
                exact_labels=exact[i],
                dates=dialect.dates,
                na=dialect.na,
                split_column=flags.split_column,
            )
        )
    return tables


def _spare_the_collector() -> None:
    """PyTorch and scikit-learn import a million objects. Looking through them takes seconds."""
    gc.set_threshold(100_000)
    # Triton reports its objects as leaks if they are not collected at exit.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())


def _targets(source: Source, header: list[str], unnamed: bool) -> list[str]:
    if not source.targets.strip():
        raise TomrtError(f"name its target, as in FILE:TARGET. The columns are {listed(header)}.")
    names = [source.targets] if source.targets in header else source.targets.split(",")
    cure = "Check the spelling. If the file has no header, pass --no-header and FILE:last"
    if unnamed:
        names = [
            header[-1] if n in ("last", "-1") else f"column{n}" if n.isdigit() else n for n in names
        ]
    return [header[place] for place in positions(names, header, cure)]


def _spellings(
    flag: str, tasks: list[str], columns: Sequence[list[str]]
) -> dict[str, list[tuple[int, str]]]:
    """Each way to name columns under a flag, and the tasks and columns that it means."""
    known: dict[str, list[tuple[int, str]]] = {}
    for index, (task, names) in enumerate(zip(tasks, columns, strict=True)):
        for name in names:
            for spelling in {name, f"{task}:{name}", *([task] if flag in _KIND_FLAGS else [])}:
                known.setdefault(loose_name(spelling), []).append((index, name))
    return known


def _parts(values: list[str], known: Container[str]) -> list[str]:
    return [p for v in values for p in ([v] if loose_name(v) in known else v.split(","))]


def _assign(
    flag: str, values: list[str] | None, tasks: list[str], columns: Sequence[list[str]]
) -> list[list[str]]:
    """The columns of each task that a flag's values name."""
    known = _spellings(flag, tasks, columns)
    found: list[list[str]] = [[] for _ in tasks]
    for part in _parts(values or [], known):
        if part == _EVERY_TARGET and flag in _KIND_FLAGS:
            continue
        if loose_name(part) not in known:
            choices = listed(dict.fromkeys(name for names in columns for name in names))
            raise TomrtError(f"{flag} names {part!r}, which is not one of {choices}.")
        for index, name in known[loose_name(part)]:
            found[index].append(name)
    return found


def _stated(
    values: list[str] | None, named: list[str], other: list[str], targets: list[str]
) -> list[str]:
    """A bare flag means every target that the other flag does not name."""
    return [t for t in targets if t not in other] if _EVERY_TARGET in (values or []) else named


def fill_bare_flags(arguments: list[str]) -> list[str]:
    """Give --classification and --regression a value where they have none, as typer wants one."""
    filled = []
    for argument, following in zip(arguments, [*arguments[1:], "-"], strict=False):
        filled.append(argument)
        if argument in _KIND_FLAGS and (
            following.startswith("-") or parse_source(following).path.is_file()
        ):
            filled.append(_EVERY_TARGET)
    return filled
