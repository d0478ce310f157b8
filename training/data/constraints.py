"""A table's monotone constraints and its positive class, from the user's words to its schema."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.names import columns_in, positions, task_columns_in
from tomrt.cells.positive import positive_labels, with_positive
from tomrt.schema.fields import CONSTRAINT_NAMES, Category, Field, Number, source_of
from tomrt.schema.tasks import Schema
from tomrt.training.data.table import Table, task_columns_of, time_columns_of
from tomrt.training.data.time_options import TimeOptions
from tomrt.training.data.training_rows import Rows

FLAGS = {direction: f"--{name}" for direction, name in CONSTRAINT_NAMES.items()}
# In standard errors: a column that runs so clearly against its constraint gets a note.
_CLEAR_CORRELATION, _JUDGED_ROWS = 5, 20_000


def directions_of(table: Table, inputs: Sequence[str]) -> dict[str, int]:
    """The direction of each constrained column, as `inputs` spells it: 1 or -1."""
    reserved = columns_in([*task_columns_of(table), *time_columns_of(table)], inputs)
    taken = positions(reserved, inputs)
    inputs = [name for place, name in enumerate(inputs) if place not in taken]
    found: dict[str, int] = {}
    for direction, given in {1: table.increasing, -1: table.decreasing}.items():
        cure = f"{FLAGS[direction]} names inputs, and no target, task, time or dropped column"
        for place in positions(task_columns_in(given, inputs), inputs, cure):
            if found.setdefault(inputs[place], direction) != direction:
                raise TomrtError(
                    f"{inputs[place]!r} is both increasing and decreasing. Choose one."
                )
    return found


def constrained(
    schema: Schema, table: Table, inputs: Sequence[str], time_options: TimeOptions
) -> Schema:
    """The schema with the table's constraints and positive class. A column left out needs none."""
    directions = directions_of(table, inputs)
    targets = with_positive(schema.targets, positive_labels(table.positive))
    if directions and (many := [t.name for t in targets if t.size > 2]):
        raise TomrtError(
            f"{listed(many)} has more than two classes, which have no one direction. Leave out "
            "--increasing and --decreasing, or name it in --regression if its classes are ordered."
        )
    columns = tuple(
        _constrained(c, directions.get(source_of(c), 0), time_options) for c in schema.columns
    )
    return replace(schema, columns=columns, targets=targets)


def _constrained(column: Field, direction: int, time_options: TimeOptions) -> Field:
    if not direction:
        return column
    name, flag = source_of(column), FLAGS[direction]
    if isinstance(column, Category):
        raise TomrtError(
            f"{flag} names {name!r}, which holds categories, and they have no order. Write it as "
            "numbers, or leave it out."
        )
    if column.source or name in time_options.columns:
        kind = "a date or time" if column.source else "stock or only known afterwards"
        raise TomrtError(f"{flag} names {name!r}, which is {kind}. Leave it out.")
    return replace(column, monotone=direction)


def check_same(table: Table, inputs: Sequence[str], like: Schema) -> None:
    """Refuse a joining table that states other constraints, or another positive class, than
    `like`.
    """
    known = [source_of(column) for column in like.columns]
    for name, direction in directions_of(table, inputs).items():
        own = next((n for n in known if columns_in([name], [n])), None)
        if own and like.constraints.get(own) != direction:
            raise TomrtError(
                f"{like.name!r} was not trained with {FLAGS[direction]} {name}, and a task that "
                "joins it cannot change that. Train again, or add with --no-family."
            )
    stated = with_positive(like.targets, positive_labels(table.positive))
    for ours, theirs in zip(stated, like.targets, strict=True):
        if getattr(ours, "positive_code", None) != getattr(theirs, "positive_code", None):
            raise TomrtError(
                f"{like.name!r} has another positive class for {theirs.name!r}. Leave out "
                "--positive, or train again."
            )


def inheriting(table: Table, task: Schema, inputs: Sequence[str]) -> Table:
    """The table with the constraints and positive class of the task it replaces, if it has none."""
    if not (table.increasing or table.decreasing):
        rising, falling = (
            columns_in([name for name, own in task.constraints.items() if own == way], inputs)
            for way in FLAGS
        )
        table = replace(table, increasing=rising, decreasing=falling)
    classes = [t for t in task.targets if isinstance(t, Category)]
    kept = [
        t.labels[t.positive_code or 0]
        for t in classes
        if t.named_positive is not None or task.constraints
    ]
    return replace(table, positive=kept) if table.positive is None and kept else table


def notes_on(schema: Schema, rows: Rows) -> list[str]:
    """Notes on which class the constraints are of, and on columns that clearly run against them."""
    notes, rows = [], rows.at_most(_JUDGED_ROWS)
    for target, y in zip(
        schema.targets if schema.constraints else (), rows.targets.T, strict=False
    ):
        subject = repr(target.name)
        if isinstance(target, Category):
            code = target.positive_code or 0
            subject, y = f"the probability of {target.labels[code]!r}", (y == code) + 0 * y
            if target.named_positive is None:
                notes.append(f"the constraints are on {subject} (--positive changes that)")
        for column, x in zip(schema.columns, rows.cells.T, strict=True):
            direction = column.monotone if isinstance(column, Number) else 0
            if direction and direction * _evidence(x, y, rows.members) < -_CLEAR_CORRELATION:
                notes.append(
                    f"in these rows {subject} {'falls' if direction > 0 else 'rises'} with "
                    f"{column.name!r}, against {FLAGS[direction]}. Check that"
                )
    return notes


def _evidence(x: np.ndarray, y: np.ndarray, members: np.ndarray) -> float:
    """The correlation of x and y within members, in standard errors."""
    known = ~np.isnan(x + y)
    members = members[known]
    sizes = np.bincount(members).clip(1)
    x, y = (v[known] - (np.bincount(members, v[known]) / sizes)[members] for v in (x, y))
    return float(x @ y / (np.linalg.norm(x * y) + 1e-30))
