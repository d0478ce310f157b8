"""Turn a user's table into a schema and arrays for training and validation."""

import re
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tomrt.cells import LabelCodes
from tomrt.columns import named_columns, to_array, to_codes, to_numbers
from tomrt.errors import TomrtError, listed
from tomrt.limits import MAX_COLUMNS
from tomrt.names import positions
from tomrt.schema import Category, Field, Number, Schema, scale_cells, scaling
from tomrt.splits import TEST, TRAIN, VAL, read_split
from tomrt.training import fields
from tomrt.training.fields import Column
from tomrt.training.table import Table, as_names

VALIDATION_SHARE = 0.15
MAX_VALIDATION_ROWS = 5_000


@dataclass(frozen=True)
class Rows:
    """Scaled numbers and label codes, with NaN for missing cells."""

    cells: NDArray[np.float32]
    targets: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.cells)


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    train: Rows
    validation: Rows
    notes: tuple[str, ...]


def prepare(
    table: Table, first_variable: int, rng: np.random.Generator, like: Schema | None = None
) -> Dataset:
    """With `like`, the table gets that task's fields, and only its context may gain labels."""
    notes: list[str] = []
    inputs, targets, split = _columns(table, notes)
    if like is None:
        kinds = _stated_kinds(table, [target.name for target in targets])
        target_fields = tuple(
            _target_field(*pair, notes) for pair in zip(targets, kinds, strict=True)
        )
    else:
        target_fields = _targets_like(targets, like)
    truth = np.stack([_encode(*pair) for pair in zip(targets, target_fields, strict=True)], axis=1)
    labelled = ~np.isnan(truth).all(axis=1)
    if not labelled.all():
        notes.append(f"skipped {int((~labelled).sum()):,} rows with no value for the target")
    train = np.flatnonzero(labelled & (split == TRAIN))
    validation = np.flatnonzero(labelled & (split == VAL))
    if len(train) < 2:
        raise TomrtError(f"{len(train)} training rows are too few. Give at least 2.")
    if not len(validation):
        train, validation = _hold_out(train, truth[:, 0], target_fields[0], rng)

    if like is None:
        kept, context = _input_fields(table, inputs, train, notes)
    else:
        kept, context = _inputs_like(inputs, train, like), like.context
    columns = tuple(field for _, field in kept)
    cells = np.hstack([scale_cells((f,), _encode(column, f)[:, None]) for column, f in kept])
    centre, scale, _, _ = scaling(target_fields)
    scaled_truth = ((truth - centre) / scale).astype(np.float32)
    return Dataset(
        Schema(table.name, columns, target_fields, first_variable=first_variable, context=context),
        Rows(cells[train], scaled_truth[train]),
        Rows(cells[validation], scaled_truth[validation]),
        tuple(notes),
    )


def _columns(table: Table, notes: list[str]) -> tuple[list[Column], list[Column], NDArray[np.int8]]:
    """The inputs, the targets and the split, all without the test rows."""
    present, column_at = named_columns(table.frame)
    names = [str(name) for name in present]
    if len(names) > MAX_COLUMNS:
        raise TomrtError(f"it has {len(names):,} columns. Keep at most {MAX_COLUMNS:,}.")
    targets = positions(as_names(table.target), names)
    if not targets or len(set(targets)) < len(targets):
        raise TomrtError("name at least one target, and each target once.")
    reserved = {*targets, *positions(as_names(table.drop), names)}
    split = np.full(len(column_at(targets[0])), TRAIN, dtype=np.int8)
    if table.split_column is not None:
        (position,) = positions([table.split_column], names)
        split = read_split(to_array(column_at(position)), names[position])
        reserved.add(position)
    rows = np.flatnonzero(split != TEST)
    if not len(rows):
        raise TomrtError("it has no rows to train on. Add some.")
    inputs = []
    for position in sorted(set(range(len(names))) - reserved):
        if re.fullmatch(r"\s*|Unnamed: [0-9]+", names[position]):
            notes.append(f"left out column {position + 1}: it has no name, like a row index")
        else:
            inputs.append(position)
    positions([names[position] for position in inputs], names)  # Refuses doubled names.

    def read(position: int) -> Column:
        return Column(names[position], to_array(column_at(position)).take(rows), rows)

    return [read(i) for i in inputs], [read(i) for i in targets], split[rows]


def _stated_kinds(table: Table, targets: list[str]) -> list[bool | None]:
    """For each target: True for a class, False for a number, None where the user did not say."""
    classes = positions(as_names(table.classification), targets)
    numbers = positions(as_names(table.regression), targets)
    both = [targets[i] for i in classes if i in numbers]
    if both or (table.classification is True and table.regression is True):
        raise TomrtError(
            f"{listed(both or targets)} is under both classification and regression. Choose one."
        )
    rest = True if table.classification is True else False if table.regression is True else None
    return [True if i in classes else False if i in numbers else rest for i in range(len(targets))]


def _target_field(column: Column, as_class: bool | None, notes: list[str]) -> Field:
    if as_class is None:
        guess = fields.numbers_in(column, "--classification")
        as_class = guess is None or fields.looks_like_classes(column, guess)
    if as_class:
        return fields.class_field(column, notes)
    numbers = to_numbers(column.array, column.name, column.rows)
    if np.isnan(numbers).all():
        raise TomrtError(f"target {column.name!r} has no values. Choose another target.")
    return fields.number_field(column.name, numbers, clip=np.inf)


def _input_fields(
    table: Table, inputs: list[Column], train: NDArray[np.intp], notes: list[str]
) -> tuple[list[tuple[Column, Field]], int]:
    """The inputs that are kept, with the context last, and how many are context."""
    names = [column.name for column in inputs]
    categorical, numeric, context = (
        positions(as_names(stated), names)
        for stated in (table.categorical, table.numeric, table.context)
    )
    primary, last = [], []
    for place, column in enumerate(inputs):
        if place in numeric:
            numbers = to_numbers(column.array, column.name, column.rows)
            column = replace(column, array=to_array(numbers))
        labels = place in categorical or (
            place in context and place not in numeric and fields.is_identifier(column)
        )
        field = fields.input_field(column, train, labels, notes)
        if field and place in context:
            last.append((column, field))
            taken = (
                f"{field.size} identifiers (--numeric" if labels else "a real value (--categorical"
            )
            notes.append(f"took context {column.name!r} as {taken} changes that)")
        elif field:
            primary.append((column, field))
    if not primary:
        raise TomrtError("; ".join(["no input column is left", *notes]) + ". Add a column.")
    return primary + last, len(last)


def _inputs_like(
    inputs: list[Column], train: NDArray[np.intp], like: Schema
) -> list[tuple[Column, Field]]:
    places = positions([field.name for field in like.columns], [column.name for column in inputs])
    kept = []
    for place, field in zip(places, like.columns, strict=True):
        if isinstance(field, Category) and field in like.context_columns:
            field = fields.with_labels(field, fields.count_labels(inputs[place].array.take(train)))
        kept.append((inputs[place], field))
    return kept


def _targets_like(targets: list[Column], like: Schema) -> tuple[Field, ...]:
    """Targets pair up by name if they have the same names, and else in order."""
    names = [field.name for field in like.targets]
    if len(targets) != len(names):
        raise TomrtError(
            f"csMTL's tasks share their outputs. Name {len(names)}, like {listed(names)}."
        )
    if sorted(names) == sorted(column.name for column in targets):
        targets.sort(key=lambda column: names.index(column.name))
    for column, field in zip(targets, like.targets, strict=True):
        if isinstance(field, Category):
            codes = LabelCodes(field.labels)
            if new := [x for x in fields.count_labels(column.array) if not codes.code(x) >= 0]:
                raise TomrtError(
                    f"target {column.name!r} has the new classes {listed(new)}, and csMTL's are "
                    f"{listed(field.labels)}. Rename them, or train a new model."
                )
    return tuple(replace(f, name=c.name) for c, f in zip(targets, like.targets, strict=True))


def _encode(column: Column, field: Field) -> NDArray[np.float64]:
    if isinstance(field, Number):
        return to_numbers(column.array, column.name, column.rows)
    codes = to_codes(column.array, LabelCodes(field.labels))
    return np.where(codes >= 0, codes, np.nan)


def _hold_out(
    rows: NDArray[np.intp], truth: NDArray[np.float64], target: Field, rng: np.random.Generator
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Hold out rows evenly across the target's values. Every class keeps a training row."""
    shuffled = rng.permutation(rows)
    ordered = shuffled[np.argsort(truth[shuffled], kind="stable")]
    spare = ordered
    if isinstance(target, Category):
        spare = np.delete(ordered, np.unique(truth[ordered], return_index=True)[1])
    count = min(max(1, round(VALIDATION_SHARE * len(rows))), MAX_VALIDATION_ROWS, len(spare))
    held = spare[((np.arange(count) + rng.random()) * len(spare) / max(count, 1)).astype(np.intp)]
    return np.setdiff1d(rows, held), np.sort(held)
