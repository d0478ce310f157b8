"""Read a table's columns by their roles: inputs, targets, weights and the split."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, listed
from tomrt.base.limits import MAX_COLUMNS
from tomrt.cells.arrays import named_columns, to_array
from tomrt.cells.columns import to_weights, try_numbers, without
from tomrt.cells.containers import index_names
from tomrt.cells.label_counts import Column
from tomrt.cells.names import columns_in, positions
from tomrt.cells.splits import TEST, TRAIN, VAL, read_split
from tomrt.cells.values import MissingWords
from tomrt.schema.tasks import Schema
from tomrt.training.data import holdout
from tomrt.training.data.column_kinds import looks_like_classes
from tomrt.training.data.inputs import Inputs
from tomrt.training.data.notations import Notations
from tomrt.training.data.table import Table, as_names, task_columns_of, time_columns_of
from tomrt.training.data.targets import (
    stated_kinds,
)

UNNAMED = re.compile(r"\s*|Unnamed: [0-9]+")


def read_columns(
    table: Table, notes: list[str], like: Schema | None = None, alone: bool = False
) -> tuple[Inputs, list[Column], NDArray[np.int8]]:
    """The inputs, the targets and the split, all without test rows and those that weigh nothing.

    Numbers are rewritten plainly. Only a table that stands `alone` can tell that $5 is a class.
    """
    present, column_at = named_columns(table.frame)
    names = [str(name) for name in present]
    if levels := index_names(table.frame):
        named = listed(levels) if any(levels) else "of dates"
        notes.append(f"left out the index {named} (reset_index() makes it an input)")
    targets = positions(as_names(table.target), names)
    if not targets or len(set(targets)) < len(targets):
        raise TomrtError("name at least one target, and each target once.")
    dropped = positions(as_names(table.drop), names)
    reserved = {*targets, *dropped}
    split = np.full(len(column_at(targets[0])), TRAIN, dtype=np.int8)
    if table.split_column is not None:
        (position,) = positions([table.split_column], names)
        split = read_split(
            to_array(column_at(position)), names[position], to_array(column_at(targets[0]))
        )
        reserved.add(position)
    rows = np.flatnonzero(split != TEST)
    if not len(rows):
        raise TomrtError("it has no rows to train on. Add some.")
    labels = {
        *dropped,
        *positions(columns_in(as_names(table.categorical), names), names),
        *positions(columns_in(task_columns_of(table), names), names),
    }
    kinds = dict(zip(targets, stated_kinds(table, [names[p] for p in targets]), strict=True))
    labels |= {position for position, as_class in kinds.items() if as_class}
    exact = set(positions(as_names(table.exact_labels), names))
    na = MissingWords(as_names(table.na))

    def as_written(position: int) -> pa.Array:
        array = to_array(column_at(position))
        return without(na, array if len(rows) == len(array) else array.take(rows))

    others = [position for position in range(len(names)) if position not in labels]
    notations = Notations(table.decimal, lambda: map(as_written, others), like)

    def read(position: int) -> Column:
        column = Column(names[position], as_written(position), rows, position in exact)
        if position in labels:
            return column
        if (plain := notations.plainly(column.name, column.array, rows)) is column.array:
            return column
        is_open = alone and kinds.get(position, False) is None and notations.unit_of(column.name)
        if is_open and table.time_column is None and looks_like_classes(column, try_numbers(plain)):
            return column
        return replace(column, array=without(na, plain))

    weights = None
    if table.weight_column is not None:
        (position,) = positions([table.weight_column], names)
        if position in targets:
            raise TomrtError(f"{names[position]!r} is a target and the weights. Choose one.")
        reserved.add(position)
        # An empty row has no weight, and needs none.
        rows = rows[np.any([as_written(p).is_valid() for p in (position, *targets)], axis=0)]
        weights = to_weights(read(position).array, names[position], rows)
        rows, weights = rows[weights > 0], weights[weights > 0]
    inputs = []
    for position in sorted(set(range(len(names))) - reserved):
        if UNNAMED.fullmatch(names[position]):
            notes.append(f"left out column {position + 1}: it has no name, like a row index")
        else:
            inputs.append(position)
    for kind, count in (
        ("inputs", len(inputs) - len(task_columns_of(table))),
        ("targets", len(targets)),
    ):
        if count > MAX_COLUMNS:
            raise TomrtError(
                f"it has {count:,} {kind}. Keep at most {MAX_COLUMNS:,} columns as {kind}."
            )
    positions([names[position] for position in inputs], names)  # Refuses doubled names.

    split = split[rows]
    if table.time_column is not None:
        cure = "It cannot be a target, the weights or dropped. Check --time-column"
        positions(time_columns_of(table), [names[position] for position in inputs], cure)
        if table.validate_by or table.validate_after not in (None, table.time_column):
            raise TomrtError(
                "with --time-column the latest periods validate. Leave out --validate-*."
            )
    elif (judge := table.validate_after or table.validate_by) is not None:
        if (table.validate_after and table.validate_by) or (split == VAL).any():
            raise TomrtError(
                "choose one of --validate-after, --validate-by and a split's val rows."
            )
        column = read(positions([judge], names)[0])
        after = table.validate_after
        split[
            holdout.latest_rows(column, table.dates) if after else holdout.whole_groups(column)
        ] = VAL
    lazy = Inputs(
        [names[position] for position in inputs],
        lambda place: read(inputs[place]),
        notations,
        weights,
    )
    return lazy, [read(position) for position in targets], split
