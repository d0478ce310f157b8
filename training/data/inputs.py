"""Choose which of a table's input columns to keep, and encode their cells as float32."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.base.zones import is_named
from tomrt.cells.arrays import to_array
from tomrt.cells.columns import to_numbers
from tomrt.cells.dates import CLOCK
from tomrt.cells.label_counts import Column, count_labels, with_labels
from tomrt.cells.names import positions
from tomrt.schema.fields import Category, Field, source_of
from tomrt.schema.scaling import scale_cells
from tomrt.schema.tasks import Schema
from tomrt.training.data import column_kinds
from tomrt.training.data.column_kinds import encode_column
from tomrt.training.data.constraints import directions_of
from tomrt.training.data.date_fields import date_fields, serial_date_notes
from tomrt.training.data.notations import Notations
from tomrt.training.data.outliers import MissingCodes
from tomrt.training.data.table import Table, as_names, time_columns_of
from tomrt.training.data.time_options import availability_field, time_options_of


@dataclass(frozen=True)
class Inputs:
    """A table's input columns, read one at a time so that a large table is held only once."""

    names: list[str]
    read: Callable[[int], Column]
    notations: Notations
    # Of the rows, as the user gave them.
    weights: NDArray[np.float64] | None = None


def described(
    table: Table, inputs: Inputs, rows: NDArray[np.intp], keep_idle: bool, notes: list[str]
) -> tuple[tuple[Field, ...], NDArray[np.float32], int]:
    """The inputs that are kept, with the context last; their cells; and how many are context."""
    categorical, numeric, context, timed = (
        set(positions(as_names(stated), inputs.names))
        for stated in (table.categorical, table.numeric, table.context, time_columns_of(table))
    )
    own_notes: list[str] = []
    time_options = time_options_of(table, inputs.names)
    codes, stated = MissingCodes(), {*time_options.columns, *directions_of(table, inputs.names)}

    def kept() -> Iterator[tuple[Column, Field]]:
        for place in sorted(range(len(inputs.names)), key=lambda place: place in context):
            if place in timed:
                continue
            column = inputs.read(place)
            if column.name == time_options.available:
                yield column, availability_field(column)
                continue
            if place in numeric:
                numbers = to_numbers(column.array, column.name, column.rows)
                column = replace(column, array=to_array(numbers))
            labels = (
                place in categorical
                or column.name == time_options.holidays
                or (
                    place in context and place not in numeric and column_kinds.is_identifier(column)
                )
            )
            if not labels and (parts := date_fields(column, rows, table.dates)):
                kind = "a time of day" if parts[0].order == CLOCK else "a date"
                kind += f" in the zone {parts[0].zone}" * is_named(parts[0].zone)
                own_notes.append(f"took {column.name!r} as {kind} (--categorical changes that)")
                yield from ((column, part) for part in parts)
                continue
            if (
                not labels
                and (found := column_kinds.numbers_in(column, "--categorical", own_notes))
                is not None
            ):
                column = replace(column, array=to_array(found))
                codes.look(column.name, found)
                own_notes.extend(serial_date_notes(column.name, found))
            keep = keep_idle or place in numeric or place in context or column.name in stated
            field = column_kinds.input_field(column, rows, labels, keep, own_notes)
            if field and place in context:
                own_notes.append(_context_note(field, labels))
            if field:
                yield column, field

    columns, cells = _encoded(kept(), inputs, rows)
    context_names = {inputs.names[place] for place in context}
    contexts = sum(source_of(column) in context_names for column in columns)
    if len(columns) == contexts and not (keep_idle or timed):
        return described(table, inputs, rows, True, notes)
    notes += own_notes + codes.notes()
    if len(columns) == contexts and not timed:
        raise TomrtError("; ".join(["no input column is left", *notes]) + ". Add a column.")
    return columns, cells, contexts


def _context_note(field: Field, labels: bool) -> str:
    taken = f"{field.size} identifiers (--numeric" if labels else "a real value (--categorical"
    return f"took context {field.name!r} as {taken} changes that)"


def _encoded(
    kept: Iterable[tuple[Column, Field]],
    inputs: Inputs,
    rows: NDArray[np.intp],
    dates: str | None = None,
) -> tuple[tuple[Field, ...], NDArray[np.float32]]:
    cells = np.empty((len(rows), len(inputs.names)), dtype=np.float32)
    columns: list[Field] = []
    for column, field in kept:
        if len(columns) == cells.shape[1]:  # A date takes several.
            cells = np.pad(cells, [(0, 0), (0, 8)])
        cells[:, len(columns)] = scale_cells(
            (field,), encode_column(column, field, dates)[:, None]
        )[rows, 0]
        columns.append(field)
    return tuple(columns), cells[:, : len(columns)]


def _inputs_like(
    inputs: Inputs, rows: NDArray[np.intp], like: Schema
) -> Iterator[tuple[Column, Field]]:
    places = positions([source_of(field) for field in like.columns], inputs.names)
    for place, field in zip(places, like.columns, strict=True):
        column = inputs.read(place)
        if isinstance(field, Category) and field in like.context_columns:
            field = with_labels(field, count_labels(column.array.take(rows)))
        yield column, field


def encoded_like(
    inputs: Inputs, rows: NDArray[np.intp], like: Schema, dates: str | None
) -> tuple[tuple[Field, ...], NDArray[np.float32], int]:
    """As `described`, but with another task's fields."""
    return *_encoded(_inputs_like(inputs, rows, like), inputs, rows, dates), like.context
