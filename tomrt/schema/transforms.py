"""The formulas that run before and after a task's network: dates, keys, units and forecasts.

They take the user's cells to the network's columns, and its outputs to the user's units.
"""

import math
from typing import NamedTuple

import numpy as np

from tomrt.kernels import formulas
from tomrt.kernels.formulas import NONE, Program, constant, slot, value
from tomrt.kernels.transform import LAST, Keys, Transform
from tomrt.schema.fields import Number, source_of
from tomrt.schema.tasks import Schema, has_dates


def is_derived(schema: Schema) -> bool:
    """Whether reading its rows takes more than a cell for each of the user's columns."""
    return bool(schema.forecaster or schema.keys or schema.constant_codes or has_dates(schema))


def deriving(schema: Schema) -> Transform:
    """The transform from a cell for each `given` column, with dates as days, to the task's own.

    With a forecaster it also counts the rows whose periods are learned already, those that have no
    time, and those that are past its holidays.
    """
    places = {column.name: i for i, column in enumerate(schema.given)}
    constants = schema.constant_codes
    columns, keyed = [], schema.task_columns if len(schema.task_columns) > 1 else []
    later = schema.past_only_columns
    for place, column in enumerate(schema.columns):
        if place in constants:
            made = constant(constants[place])
        elif source_of(column) in later:
            made = formulas.missing()
        else:
            made = (
                value(places[name]) if (name := source_of(column)) in places else formulas.member()
            )
        if isinstance(column, Number):
            made = made.in_cycle(column.period)
        elif place in constants or column.name in keyed:
            made = made.only_if(made.less(column.size))  # A key may have labels that it does not.
        columns.append(made)
    members, keys = len(schema.series), _keys(schema, places)
    if not (forecaster := schema.forecaster):
        return Transform(Program(columns), np.empty((members + 1, 0)), member_column(schema), keys)
    design, times = forecaster.design, [value(places[name]) for name in schema.time_columns]
    period = design.frequency.period_of(
        time := design.time(lambda at: times[at - design.known_columns])
    )
    counted = period.less(slot(0) + 1), period.is_missing(), design.is_past_holidays(time)
    table = np.append(forecaster.last_periods, np.float32("nan"))[:, None]
    return Transform(Program(columns, counted), table, member_column(schema), keys)


def member_column(schema: Schema) -> int:
    """Which of a row's cells chooses its row in a transform's table."""
    return LAST if schema.members else NONE


def _keys(schema: Schema, places: dict[str, int]) -> Keys:
    """How to look a member up by its labels in several task columns."""
    if not (keys := schema.keys):
        return Keys()
    strides = [math.prod(key.size for key in keys[:place]) for place in range(len(keys))]
    order = np.argsort(sums := schema.key_codes @ np.array(strides))
    return Keys([places[key.name] for key in keys], strides, sums[order], order.astype(np.int32))


class AroundNetwork(NamedTuple):
    """What runs between a task's cells and its predictions, beside the network itself."""

    # Into the family's units, and then to a forecaster's features.
    before: list[Transform]
    # The last of those gives the network's columns so many times over, and it runs on each.
    passes: int
    # It reads all the passes' outputs as its values, and what the network read as its cells.
    after: Transform | None


def around_network(schema: Schema, threads: int = 1) -> AroundNetwork:
    """A task's transforms. `threads` are for a forecaster whose history network has yet to run."""
    before = [converting] if (converting := schema.to_shared_units) else []
    if not (forecaster := schema.forecaster):
        return AroundNetwork(before, 1, schema.predictions_to_own_units)
    features, predictions = forecaster.transforms(schema, threads)
    return AroundNetwork([*before, features], forecaster.design.passes, predictions)
