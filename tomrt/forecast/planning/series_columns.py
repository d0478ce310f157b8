"""The columns of a forecast's table that say which series and which period each row is for."""

import numpy as np

from tomrt.cells.label_counts import typed
from tomrt.forecast.forecaster import Places
from tomrt.forecast.frequency import Float64s
from tomrt.forecast.time_parts import WHOLE, parts_of
from tomrt.forecast.time_templates import spelled
from tomrt.schema.fields import Category
from tomrt.schema.tasks import Schema

Columns = dict[str, np.ndarray]


def key_columns(schema: Schema, members: Places, places: list[int] | None = None) -> Columns:
    """These members' labels in each task column, or in those at some `places`, by name."""
    if not (family := schema.family) or not schema.members:
        return {}
    keys = schema.keys or (Category(family.task_column, tuple(typed(list(family.labels)))),)
    codes = schema.key_codes
    chosen = range(len(keys)) if places is None else places
    return {keys[place].name: labels_of(keys[place])[codes[members, place]] for place in chosen}


def labels_of(column: Category) -> np.ndarray:
    return np.array(column.labels, dtype=object if isinstance(column.labels[0], str) else None)


def time_cells(schema: Schema, periods: Float64s) -> Float64s:
    """The cells that ask for each period, as [periods, time columns]."""
    assert schema.forecaster
    design = schema.forecaster.design
    return parts_of(design.time_parts, design.frequency.times(periods), design.periods_in_year)


def time_columns(schema: Schema, periods: Float64s) -> Columns:
    """The periods' times by column name, written as the user's were."""
    assert schema.forecaster
    design, found = schema.forecaster.design, {}
    distinct, places = np.unique(periods, return_inverse=True)
    fields = {column.name: column for column in schema.columns}
    each = zip(schema.time_columns, design.time_parts, time_cells(schema, distinct).T, strict=True)
    for name, part, cells in each:
        if isinstance(field := fields[name], Category):
            written = labels_of(field)[cells.astype(np.intp)]
        elif field.source:
            written = spelled(design.spelling if part == WHOLE else "{HH}:{MM}", cells, field.zone)
        else:
            written = (
                cells.round(9) if (cells.round(9) % 1).any() else cells.round().astype(np.int64)
            )
        found[name] = written[places]
    return found


def add_column(columns: Columns, name: str, values: np.ndarray) -> None:
    """Add a column in place. Its name gains a _ if another column has it."""
    while name in columns:
        name += "_"
    columns[name] = values
