"""Turn a user's table into a schema and arrays for training and validation."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.dates import check_order
from tomrt.cells.splits import TRAIN, VAL
from tomrt.schema import Number, Schema, scaling
from tomrt.training.data import holdout, leakage
from tomrt.training.data.background import background
from tomrt.training.data.fields import CLIP, encode
from tomrt.training.data.inputs import described, encoded_like
from tomrt.training.data.notations import with_notations
from tomrt.training.data.table_columns import read_columns
from tomrt.training.data.targets import (
    target_fields,
    targets_like,
    with_outliers_settled,
    with_signs,
)
from tomrt.training.data.weights import Weights, of_rows, relative
from tomrt.training.table import Table, as_names


@dataclass(frozen=True)
class Rows:
    """Scaled numbers and label codes, with NaN for missing cells."""

    cells: NDArray[np.float32]
    targets: NDArray[np.float32]
    weights: Weights = None

    def __len__(self) -> int:
        return len(self.cells)

    def part(self, rows: slice | np.ndarray) -> "Rows":
        return Rows(self.cells[rows], self.targets[rows], of_rows(self.weights, rows))


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    train: Rows
    validation: Rows
    notes: tuple[str, ...]
    # Both parts, which are views of it.
    whole: Rows | None = None
    # Where the table has each of those rows, not counting its test rows.
    origins: NDArray[np.intp] | None = None
    # If its last targets are spreads: for each row and spread, a simple model's error over it.
    error_ratios: NDArray[np.float32] | None = None

    def with_all_rows(self) -> "Dataset":
        assert self.whole is not None
        return replace(self, train=self.whole, validation=self.whole.part(slice(0)))


def prepare(
    table: Table,
    first_variable: int,
    rng: np.random.Generator,
    like: Schema | None = None,
    keep_idle: bool = False,
    members: NDArray[np.intp] | None = None,
    is_validation: NDArray[np.bool_] | None = None,
) -> Dataset:
    """With `like`, the table gets that task's fields, and only its context may gain labels.

    `keep_idle` keeps constant columns and row numbers. A family gives each row's member, and its
    split.
    """
    notes: list[str] = []
    check_order(table.dates)
    inputs, targets, split = read_columns(table, notes, like, alone=members is None)
    if is_validation is not None and not is_validation.all():
        split = np.where(is_validation, VAL, TRAIN)
    outputs = target_fields(table, targets, notes) if like is None else targets_like(targets, like)
    truth = np.stack([encode(*pair) for pair in zip(targets, outputs, strict=True)], axis=1)
    labelled = ~np.isnan(truth).all(axis=1)
    if not labelled.all():
        notes.append(f"skipped {int((~labelled).sum()):,} rows with no value for the target")
    train = np.flatnonzero(labelled & (split == TRAIN))
    validation = np.flatnonzero(labelled & (split == VAL))
    if len(train) < (2 if members is None or like is None else 1):
        raise TomrtError(f"{len(train)} training rows are too few. Give at least 2.")
    if not len(validation):
        train, validation = holdout.at_random(train, truth[:, 0], outputs[0], members, rng)

    # Every labelled row is trained on in the end, so all of them describe the columns.
    rows = np.concatenate([train, validation])
    truth = truth[rows]
    if like is None:
        columns, cells, context = described(table, inputs, rows, keep_idle, notes)
        outputs = with_outliers_settled(outputs, truth, cells, notes)
        found = inputs.notations.found([field.name for field in columns + outputs])
        columns, outputs = with_notations(columns, found), with_notations(outputs, found)
    else:
        columns, cells, context = encoded_like(inputs, rows, like)
    outputs = with_signs(outputs, truth, inherited=like is not None)
    centre, scale, _, _ = scaling(outputs)
    truth = ((truth - centre) / scale).astype(np.float32)
    schema = Schema(
        table.name,
        columns,
        outputs,
        first_variable=first_variable,
        context=context,
        na=tuple(as_names(table.na)),
        background=background(
            columns, cells, truth[:, 0], None if members is None else members[rows]
        ),
    )
    whole = Rows(cells, truth, None if inputs.weights is None else relative(inputs.weights[rows]))
    notes += leakage.leaks(schema, cells, truth)
    parts = whole.part(slice(len(train))), whole.part(slice(len(train), None))
    return Dataset(schema, *parts, tuple(notes), whole, rows)


def narrowed(dataset: Dataset) -> Dataset:
    """With every input clipped as a small table's are. Its cells change in place."""
    assert dataset.whole is not None
    columns = list(dataset.schema.columns)
    for place, (column, cells) in enumerate(zip(columns, dataset.whole.cells.T, strict=True)):
        if isinstance(column, Number) and max(-column.low, column.high) > CLIP:
            columns[place] = replace(
                column, low=max(column.low, -CLIP), high=min(column.high, CLIP)
            )
            cells.clip(-CLIP, CLIP, out=cells)
    return replace(dataset, schema=replace(dataset.schema, columns=tuple(columns)))
