"""A task's transforms: from the user's cells to the network's, and from its outputs back."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tomrt.family import Member, Mixed
from tomrt.forecast.interface import Design, Target
from tomrt.kernels import formulas
from tomrt.kernels.formulas import NONE, Formula, Program, cell, constant, slot, value
from tomrt.kernels.transform import LAST, Keys, Transform
from tomrt.schema import Category, Field, Number, Schema, has_dates, source_of


def is_derived(schema: Schema) -> bool:
    """Whether reading its rows takes more than a cell for each of the user's columns."""
    has_keys = isinstance(schema, Member | Mixed) and schema.family.keys
    return bool(schema.forecaster or has_keys or has_dates(schema))


def deriving(schema: Schema) -> Transform:
    """From a cell for each `given` column, with dates as days, to one for each of the task's.

    Over time it counts the rows whose periods are learned already, those that have no time, and
    those that are past its holidays.
    """
    places = {column.name: i for i, column in enumerate(schema.given)}
    constants = schema.key_places if isinstance(schema, Member) else {}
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
    members, keys = 1, Keys()
    if isinstance(schema, Mixed):
        members, keys = len(schema.family.members), _keys(schema, places)
    if not (forecaster := schema.forecaster):
        return Transform(Program(columns), np.empty((members + 1, 0)), _member_column(schema), keys)
    design, times = forecaster.design, [value(places[name]) for name in schema.time_columns]
    period = design.frequency.period_of(
        time := design.time(lambda at: times[at - design.known_columns])
    )
    counted = period.less(slot(0) + 1), period.is_missing(), design.is_past_holidays(time)
    table = np.append(forecaster.last_periods, np.float32("nan"))[:, None]
    return Transform(Program(columns, counted), table, _member_column(schema), keys)


def _member_column(schema: Schema) -> int:
    return LAST if isinstance(schema, Mixed) else NONE


def _keys(schema: Mixed, places: dict[str, int]) -> Keys:
    if not (keys := schema.family.keys):
        return Keys()
    strides = [math.prod(key.size for key in keys[:place]) for place in range(len(keys))]
    order = np.argsort(sums := schema.family.key_codes @ np.array(strides))
    return Keys([places[key.name] for key in keys], strides, sums[order], order.astype(np.int32))


class AroundNetwork(NamedTuple):
    """What stands between a task's cells and its answers, beside the network."""

    # Into the family's units, and then to a forecaster's features.
    before: list[Transform]
    # The last of those gives the network's columns so many times over, and it runs on each.
    passes: int
    # It reads all the passes' outputs as its values, and what the network read as its cells.
    after: Transform | None


def around_network(schema: Schema, threads: int = 1) -> AroundNetwork:
    """`threads` are for a forecaster whose history network has yet to run."""
    before, after = [], None
    if isinstance(schema, Mixed):
        columns, outputs = schema.family.column_conversion, schema.family.answer_conversion
        before = [columns.to_shared] if columns.places else []
        after = outputs.to_own if outputs.places else None
    if not (forecaster := schema.forecaster):
        return AroundNetwork(before, 1, after)
    places = schema.places if isinstance(schema, Member) else None
    targets, in_family = tuple(map(_as_target, schema.targets)), isinstance(schema, Member | Mixed)
    inputs, answers = (
        Transform(program, forecaster.table(threads), _member_column(schema))
        for program in _forecast_programs(forecaster.design, targets, places, in_family)
    )
    return AroundNetwork([*before, inputs], forecaster.design.passes, answers)


@lru_cache(maxsize=256)
def _forecast_programs(
    design: Design, targets: tuple[Target, ...], places: tuple[int, ...] | None, in_family: bool
) -> tuple[Program, Program]:
    """`places` are a member's columns among its family's. Learning changes neither program."""
    own = {place: index for index, place in enumerate(places or ())}

    def cell_at(place: int) -> Formula:
        if places is None:
            return value(place)
        return value(own[place]) if place in own else formulas.missing()

    passes = [[*each, *[formulas.member()] * in_family] for each in design.inputs(cell_at)]
    firsts = range(0, len(passes) * len(passes[0]), len(passes[0]))
    read = [[cell(first + i) for i in range(len(design.features))] for first in firsts]
    inputs = [feature for each in passes for feature in each]
    return Program(inputs), Program(design.answers(targets, read, value))


def _as_target(field: Field) -> Target:
    if isinstance(field, Category):
        return Target(field.size)
    ends = field.centre + field.scale * field.low, field.scale * (field.high - field.low)
    described = field.non_negative, field.counts, field.conformal_factors, bool(field.loss)
    return Target(0, *described, field.scale, ends if field.squashed else None)


def fits(design: Design, task: Schema) -> bool:
    """Whether a design that a file holds can serve its task."""
    sizes = [column.size * isinstance(column, Category) for column in task.columns]
    return len(sizes) == design.known_columns + len(design.time_parts) and design.fits(
        tuple(map(_as_target, task.targets)), sizes[: design.known_columns]
    )
