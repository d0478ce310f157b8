"""Read the files of `tomrt train` and `add`, and apply the flags about columns, to make
`Table`s.
"""

from collections.abc import Container, Sequence
from typing import TYPE_CHECKING

from tomrt.base.errors import TomrtError, about, listed
from tomrt.cells.arrays import to_array
from tomrt.cells.columns import to_codes
from tomrt.cells.labels import LabelCodes
from tomrt.cells.names import columns_in, positions, task_columns_in
from tomrt.cells.values import loose_name
from tomrt.formats.dialect import Dialect
from tomrt.formats.stored import StoredTable
from tomrt.formats.training_file import read_training_file
from tomrt.jobs.arguments import EVERY_TARGET, KIND_FLAGS, ColumnFlags, FileArgument

if TYPE_CHECKING:
    from tomrt.training import Table


def load_tables(
    files: Sequence[FileArgument], flags: ColumnFlags, dialect: Dialect
) -> list["Table"]:
    """A `Table` for each file.

    Files and flags are checked before PyTorch is imported, so that a typo is told at once.
    """
    if flags.family is not None and (flags.no_family or not flags.family):
        raise TomrtError("pass --family with a name, or --no-family, and not both.")
    frames, targets = [], []
    for file in files:
        frame, names = read_training_file(file.path, file.targets or flags.target or "", dialect)
        frames.append(frame)
        targets.append(names)
    tasks, headers = [file.task for file in files], [frame.column_names for frame in frames]
    classes = _assign("--classification", flags.classification, tasks, targets)
    numbers = _assign("--regression", flags.regression, tasks, targets)
    categorical, numeric, drop, context, exact, increasing, decreasing = (
        _assign(f"--{name.replace('_', '-')}", getattr(flags, name), tasks, headers)
        for name in (
            "categorical",
            "numeric",
            "drop",
            "context",
            "exact_labels",
            "increasing",
            "decreasing",
        )
    )
    positive = _where_labelled(flags.positive or [], frames, targets)
    # A file without the task column is one task, beside the long tables.
    task_columns = _where_present("--task-column", flags.task_column, files, headers)
    time_columns = _where_present("--time-column", flags.time_column, files, headers)
    weight_columns = _where_present("--weight-column", flags.weight_column, files, headers)

    from tomrt.training import Table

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
                increasing=increasing[i],
                decreasing=decreasing[i],
                positive=positive[i] or None,
                dates=dialect.dates,
                decimal=dialect.decimal,
                na=dialect.na,
                split_column=flags.split_column,
                task_column=task_columns[i],
                time_column=time_columns[i],
                weight_column=weight_columns[i],
                validate_after=flags.validate_after,
                validate_by=flags.validate_by,
                family=False if flags.no_family else flags.family,
                **(flags.time_options if time_columns[i] or not any(time_columns) else {}),
            )
        )
    return tables


def _where_present(
    flag: str, column: str | None, files: Sequence[FileArgument], headers: Sequence[list[str]]
) -> list[str | None]:
    """For each file, `column` if the file has it and else None. At least one must have it."""

    def names(header: list[str]) -> list[str]:
        return [column or ""] if flag == "--weight-column" else task_columns_in(column, header)

    found = [column if column and columns_in(names(own), own) else None for own in headers]
    for file, header, own in zip(files, headers, found, strict=True):
        if own or (column is not None and not any(found)):
            with about(file.path):
                positions(names(header), header, f"Check {flag}")
    return found


def _where_labelled(
    labels: list[str], frames: Sequence[StoredTable], targets: Sequence[list[str]]
) -> list[list[str]]:
    """For each file, those of the labels that its targets hold.

    A label that no file holds goes to all, and is refused there.
    """
    found: list[list[str]] = [[] for _ in frames]
    for label in labels:
        has_it = [_holds(*each, label) for each in zip(frames, targets, strict=True)]
        for own, has in zip(found, has_it, strict=True):
            own += [label] * (has or not any(has_it))
    return found


def _holds(frame: StoredTable, names: list[str], label: str) -> bool:
    columns = (to_array(frame.column(place)) for place in positions(names, frame.column_names))
    return any((to_codes(column, LabelCodes([label])) == 0).any() for column in columns)


def _spellings(
    flag: str, tasks: list[str], columns: Sequence[list[str]]
) -> dict[str, list[tuple[int, str]]]:
    """Each way to name columns under a flag, and the tasks and columns that it means."""
    known: dict[str, list[tuple[int, str]]] = {}
    for index, (task, names) in enumerate(zip(tasks, columns, strict=True)):
        for name in names:
            for spelling in {name, f"{task}:{name}", *([task] if flag in KIND_FLAGS else [])}:
                known.setdefault(loose_name(spelling), []).append((index, name))
    return known


def _parts(values: list[str], known: Container[str]) -> list[str]:
    return [p for v in values for p in ([v] if loose_name(v) in known else v.split(","))]


def _assign(
    flag: str, values: list[str] | None, tasks: list[str], columns: Sequence[list[str]]
) -> list[list[str]]:
    """The columns of each task that a flag's values name."""
    known = _spellings(flag, tasks, columns) if values else {}
    found: list[list[str]] = [[] for _ in tasks]
    for part in _parts(values or [], known):
        if part == EVERY_TARGET and flag in KIND_FLAGS:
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
    """The targets that --classification or --regression means.

    With no names, that is every target that the other flag does not name.
    """
    return [t for t in targets if t not in other] if EVERY_TARGET in (values or []) else named
