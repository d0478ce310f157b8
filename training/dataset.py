"""Turn a user's table into a schema and arrays for training and validation."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tomrt.cells import LabelCodes
from tomrt.columns import named_columns, to_array, to_codes, to_days, to_numbers
from tomrt.dates import check_order, in_cycle
from tomrt.errors import TomrtError, listed
from tomrt.limits import MAX_COLUMNS
from tomrt.names import positions
from tomrt.schema import Category, Field, Number, Schema, scale_cells, scaling, source_of
from tomrt.splits import TEST, TRAIN, VAL, read_split
from tomrt.training import fields, oddities
from tomrt.training.date_fields import date_fields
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

    def part(self, rows: slice) -> "Rows":
        return Rows(self.cells[rows], self.targets[rows])


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    train: Rows
    validation: Rows
    notes: tuple[str, ...]
    # Both parts, which are views of it.
    whole: Rows | None = None

    def with_all_rows(self) -> "Dataset":
        assert self.whole is not None
        return replace(self, train=self.whole, validation=self.whole.part(slice(0)))


@dataclass(frozen=True)
class _Inputs:
    """Read one at a time, so that a large table is held only once, as float32."""

    names: list[str]
    read: Callable[[int], Column]


def prepare(
    table: Table,
    first_variable: int,
    rng: np.random.Generator,
    like: Schema | None = None,
    keep_idle: bool = False,
) -> Dataset:
    """With `like`, the table gets that task's fields, and only its context may gain labels.

    `keep_idle` keeps constant columns and row numbers.
    """
    notes: list[str] = []
    check_order(table.dates)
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

    # Every labelled row is trained on in the end, so all of them describe the columns.
    rows = np.concatenate([train, validation])
    truth = truth[rows]
    if like is None:
        truth = _without_strays(target_fields, truth, notes)
    centre, scale, _, _ = scaling(target_fields)
    truth = ((truth - centre) / scale).astype(np.float32)
    if like is None:
        columns, cells, context = _described(table, inputs, rows, keep_idle, notes)
    else:
        (columns, cells), context = (
            _encoded(_inputs_like(inputs, rows, like), inputs, rows),
            like.context,
        )
    schema = Schema(
        table.name, columns, target_fields, first_variable=first_variable, context=context
    )
    whole = Rows(cells, truth)
    notes += oddities.leaks(schema, cells, truth)
    parts = whole.part(slice(len(train))), whole.part(slice(len(train), None))
    return Dataset(schema, *parts, tuple(notes), whole)


def _columns(table: Table, notes: list[str]) -> tuple[_Inputs, list[Column], NDArray[np.int8]]:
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
        split = read_split(
            to_array(column_at(position)), names[position], to_array(column_at(targets[0]))
        )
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

    exact = positions(as_names(table.exact_labels), names)

    def read(position: int) -> Column:
        array = to_array(column_at(position))
        return Column(
            names[position],
            array if len(rows) == len(array) else array.take(rows),
            rows,
            position in exact,
        )

    lazy = _Inputs([names[position] for position in inputs], lambda place: read(inputs[place]))
    return lazy, [read(position) for position in targets], split[rows]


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


def _without_strays(
    targets: tuple[Field, ...], truth: NDArray[np.float64], notes: list[str]
) -> NDArray[np.float64]:
    """One wild value would outweigh every other row in a squared error."""
    for target, values in zip(targets, truth.T, strict=True):
        if isinstance(target, Number) and not np.isnan(values).all():
            least, most = oddities.ordinary_range(values[~np.isnan(values)])
            if count := np.count_nonzero((values < least) | (values > most)):
                notes.append(
                    f"{count:,} values of {target.name!r} lie far from all others, and were "
                    f"clipped to between {least:.6g} and {most:.6g}"
                )
                values.clip(least, most, out=values)
    return truth


def _described(
    table: Table, inputs: _Inputs, rows: NDArray[np.intp], keep_idle: bool, notes: list[str]
) -> tuple[tuple[Field, ...], NDArray[np.float32], int]:
    """The inputs that are kept, with the context last; their cells; and how many are context."""
    categorical, numeric, context = (
        positions(as_names(stated), inputs.names)
        for stated in (table.categorical, table.numeric, table.context)
    )
    own_notes: list[str] = []

    def kept() -> Iterator[tuple[Column, Field]]:
        for place in sorted(range(len(inputs.names)), key=lambda place: place in context):
            column = inputs.read(place)
            if place in numeric:
                numbers = to_numbers(column.array, column.name, column.rows)
                column = replace(column, array=to_array(numbers))
            labels = place in categorical or (
                place in context and place not in numeric and fields.is_identifier(column)
            )
            if not labels and (parts := date_fields(column, rows, table.dates)):
                own_notes.append(f"took {column.name!r} as a date (--categorical changes that)")
                yield from ((column, part) for part in parts)
                continue
            if not labels and (found := fields.numbers_in(column, "--categorical")) is not None:
                column = replace(column, array=to_array(found))
            wanted = keep_idle or place in numeric or place in context
            field = fields.input_field(column, rows, labels, wanted, own_notes)
            if field and place in context:
                taken = (
                    f"{field.size} identifiers (--numeric"
                    if labels
                    else "a real value (--categorical"
                )
                own_notes.append(f"took context {column.name!r} as {taken} changes that)")
            if field:
                yield column, field

    columns, cells = _encoded(kept(), inputs, rows)
    contexts = (
        sum(inputs.names.index(source_of(column)) in context for column in columns)
        if context
        else 0
    )
    if len(columns) == contexts and not keep_idle:
        return _described(table, inputs, rows, True, notes)
    notes += own_notes
    if len(columns) == contexts:
        raise TomrtError("; ".join(["no input column is left", *notes]) + ". Add a column.")
    return columns, cells, contexts


def _encoded(
    kept: Iterable[tuple[Column, Field]], inputs: _Inputs, rows: NDArray[np.intp]
) -> tuple[tuple[Field, ...], NDArray[np.float32]]:
    cells = np.empty((len(rows), len(inputs.names)), dtype=np.float32)
    columns: list[Field] = []
    for column, field in kept:
        if len(columns) == cells.shape[1]:  # A date takes several.
            cells = np.pad(cells, [(0, 0), (0, 8)])
        cells[:, len(columns)] = scale_cells((field,), _encode(column, field)[:, None])[rows, 0]
        columns.append(field)
    return tuple(columns), cells[:, : len(columns)]


def _inputs_like(
    inputs: _Inputs, rows: NDArray[np.intp], like: Schema
) -> Iterator[tuple[Column, Field]]:
    places = positions([source_of(field) for field in like.columns], inputs.names)
    for place, field in zip(places, like.columns, strict=True):
        column = inputs.read(place)
        if isinstance(field, Category) and field in like.context_columns:
            field = fields.with_labels(field, fields.count_labels(column.array.take(rows)))
        yield column, field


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
    if isinstance(field, Number) and field.source:
        return in_cycle(to_days(column.array, field.order, column.name, column.rows), field.period)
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
