"""`tomrt train`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from tomrt.cells import loose_name
from tomrt.cli.common import Decimal, Source, parse_source
from tomrt.errors import TomrtError, about, listed
from tomrt.files.paths import check_output
from tomrt.names import positions
from tomrt.network import Architecture

_EVERY_TARGET = "*"
_KIND_FLAGS = ("--classification", "--regression")


def _names(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def train(
    tables: Annotated[
        list[str],
        typer.Argument(metavar="[NAME=]FILE:TARGET[,TARGET]...", help="CSV, TSV or Parquet."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file.")] = Path(
        "model.onnx"
    ),
    classification: Annotated[
        list[str] | None, _names("[TARGETS]", "Take these targets, or all, as classes.")
    ] = None,
    regression: Annotated[
        list[str] | None, _names("[TARGETS]", "Take these targets, or all, as numbers.")
    ] = None,
    categorical: Annotated[
        list[str] | None, _names("COLUMNS", "Take these inputs as categories.")
    ] = None,
    drop: Annotated[list[str] | None, _names("COLUMNS", "Leave these columns out.")] = None,
    split_column: Annotated[
        str | None, typer.Option(help="Holds train, val or test. Test rows are never read.")
    ] = None,
    decimal: Decimal = None,
    time_limit: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop training by then.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="[default: from the tables' sizes]")] = None,
    seed: Annotated[int, typer.Option(help="The same seed repeats a run.")] = 0,
    width: Annotated[int, typer.Option(help="Of every hidden layer.")] = Architecture.width,
    depth: Annotated[int, typer.Option(help="Of encoder, core and decoder.")] = Architecture.depth,
    embedding_size: Annotated[
        int, typer.Option(help="Per variable.")
    ] = Architecture.embedding_size,
    device: Annotated[str | None, typer.Option(help="cpu or cuda. [default: a GPU if any]")] = None,
) -> None:
    """Train one model on all the tables.

    TARGETS and COLUMNS are names with commas between them. TASK:NAME means that task's alone.
    """
    from tomrt.files.number_formats import plain_numbers
    from tomrt.files.reading import read_table

    sources = [parse_source(text) for text in tables]
    check_output(output, [source.path for source in sources])
    frames, targets = [], []
    for source in sources:
        frames.append(read_table(source.path, [source.targets, *source.targets.split(",")]))
        with about(source.path):
            targets.append(_targets(source, frames[-1].column_names))
    tasks, headers = [s.task for s in sources], [frame.column_names for frame in frames]
    classes = _assign("--classification", classification, tasks, targets)
    numbers = _assign("--regression", regression, tasks, targets)
    categories = _assign("--categorical", categorical, tasks, headers)
    dropped = _assign("--drop", drop, tasks, headers)

    from tomrt.backends import sessions
    from tomrt.export import to_onnx
    from tomrt.training import Table, fit

    sessions.runtime()  # Export needs it, so find out before training.
    prepared = []
    for i, source in enumerate(sources):
        as_written = {*classes[i], *categories[i], *dropped[i]}
        places = [place for place, name in enumerate(headers[i]) if name not in as_written]
        with about(source.path):
            frame = plain_numbers(frames[i], places, decimal)
        prepared.append(
            Table(
                tasks[i],
                frame,
                targets[i],
                classification=_stated(classification, classes[i], numbers[i], targets[i]),
                regression=_stated(regression, numbers[i], classes[i], targets[i]),
                categorical=[name for name in categories[i] if name not in targets[i]],
                drop=dropped[i],
                split_column=split_column,
            )
        )
    model = fit(
        prepared,
        seed,
        time_limit=time_limit,
        steps=steps,
        width=width,
        depth=depth,
        embedding_size=embedding_size,
        device=device,
    )
    to_onnx(model, output)
    print(model.summary)
    print(f"Wrote {output}. If a target is the wrong kind, pass --classification or --regression.")


def _targets(source: Source, header: list[str]) -> list[str]:
    if not source.targets.strip():
        raise TomrtError(f"name its target, as in FILE:TARGET. The columns are {listed(header)}.")
    names = [source.targets] if source.targets in header else source.targets.split(",")
    return [header[place] for place in positions(names, header)]


def _assign(
    flag: str, values: list[str] | None, tasks: list[str], columns: Sequence[list[str]]
) -> list[list[str]]:
    """The columns of each task that a flag's values name."""
    known: dict[str, list[tuple[int, str]]] = {}
    for index, (task, names) in enumerate(zip(tasks, columns, strict=True)):
        for name in names:
            for spelling in {name, f"{task}:{name}", *([task] if flag in _KIND_FLAGS else [])}:
                known.setdefault(loose_name(spelling), []).append((index, name))
    found: list[list[str]] = [[] for _ in tasks]
    for value in values or []:
        for part in [value] if loose_name(value) in known else value.split(","):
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
    for argument, following in zip(arguments, [*arguments[1:], "-"], strict=True):
        filled.append(argument)
        if argument in _KIND_FLAGS:
            source = parse_source(following)
            if following.startswith("-") or (source.targets and source.path.is_file()):
                filled.append(_EVERY_TARGET)
    return filled
