"""A task's transforms: from the user's cells to the network's, and from its answers back."""

import itertools
import math

import numpy as np

from tomrt.family import Member, Mixed
from tomrt.kernels.transform import LAST, MEMBER, NONE, Keys, Step, Transform
from tomrt.memory import GROWTH, Slot
from tomrt.schema import Number, Schema, has_dates, source_of, starts


def is_derived(schema: Schema) -> bool:
    """Whether its columns are more than the user's."""
    has_keys = isinstance(schema, Member | Mixed) and schema.family.keys
    return bool(schema.memory or has_keys or has_dates(schema))


def deriving(schema: Schema) -> Transform:
    """From a cell for each `given` column, with dates as days, to one for each of the network's."""
    places, memory = {column.name: i for i, column in enumerate(schema.given)}, schema.memory
    constants = schema.key_places if isinstance(schema, Member) else {}
    steps, keyed = [], schema.task_columns if len(schema.task_columns) > 1 else []
    for place, column in enumerate(schema.columns):
        source = places.get(source_of(column), MEMBER)
        if place in constants:
            steps.append(Step(NONE, offset=constants[place], limit=column.size))
        elif not isinstance(column, Number):
            # A key may have labels that the network does not.
            steps.append(Step(source, limit=column.size if column.name in keyed else math.inf))
        elif column.feature and memory:
            feature = memory.features[column.feature - 1]
            steps.append(
                feature.step if feature.covariate is None else feature.step._replace(source=source)
            )
        else:
            steps.append(Step(source, column.period))
    members, keys = 1, Keys()
    if isinstance(schema, Mixed):
        members, keys = len(schema.family.members), _keys(schema, places)
    member = LAST if isinstance(schema, Mixed) else NONE
    if not memory:
        return Transform(steps, np.empty((members + 1, 0)), member, keys)
    timing = memory.clock.timing(places[schema.time_column], memory.latest)
    return Transform(steps, memory.table, member, keys, timing)


def _keys(schema: Mixed, places: dict[str, int]) -> Keys:
    if not (keys := schema.family.keys):
        return Keys()
    strides = [math.prod(key.size for key in keys[:place]) for place in range(len(keys))]
    order = np.argsort(sums := schema.family.key_codes @ np.array(strides))
    return Keys([places[key.name] for key in keys], strides, sums[order], order.astype(np.int32))


def at_level(schema: Schema) -> Transform:
    """For a task over time: from answers relative to each member's level to its own units."""
    memory = schema.memory
    assert memory
    steps, outputs = [Step(i) for i in range(len(schema.outputs))], starts(schema.targets)
    error_scales = itertools.count(outputs[-1])
    for index, series in enumerate(memory.series):
        if not isinstance(target := schema.targets[series.target], Number):
            continue
        first, output = memory.first_slot(index), outputs[series.target]
        # An answer that is a logarithm takes its factor as a shift.
        linear = Step(output, 0, first + Slot.SCALE, first + Slot.CENTRE, offset=series.origin)
        logarithmic = Step(output, shift=first + Slot.LOG_SCALE)
        steps[output] = logarithmic if target.loss else linear
        if target.conformal_factors:
            output = next(error_scales)
            steps[output] = logarithmic._replace(
                source=output, extra=schema.gap_column, extra_weight=GROWTH
            )
    return Transform(steps, memory.table, LAST if isinstance(schema, Mixed) else NONE)


def around_network(schema: Schema, levels: bool = True) -> tuple[Transform | None, list[Transform]]:
    """What takes its cells into the family's units, and what takes the answers back, in order."""
    before, after = None, []
    if isinstance(schema, Mixed):
        columns, outputs = schema.family.column_conversion, schema.family.answer_conversion
        before = columns.to_shared if columns.places else None
        after = [outputs.to_own] if outputs.places else []
    return before, [*after, at_level(schema)] if schema.memory and levels else after
