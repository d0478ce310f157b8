"""Read a family's long table into a dataset, under one schema and in one set of units."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tomrt.cells.arrays import to_array
from tomrt.cells.columns import to_numbers, try_numbers
from tomrt.family.members import SAME_UNITS
from tomrt.schema.fields import Category, Number
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset, narrowed, prepare
from tomrt.training.data.member_units import Float64s, Moments, are_usual
from tomrt.training.data.notations import with_notations
from tomrt.training.data.outliers import clipped_by_member
from tomrt.training.data.stacking import LongTable
from tomrt.training.data.targets import with_non_negative
from tomrt.training.data.training_rows import Rows

# The share of an unknown member's keys that training hides, since they may be new too.
_NEW_KEYS = 0.3


def prepare_family(
    long: LongTable, units: Mapping[str, Float64s], seed: int, like: Schema | None = None
) -> Dataset:
    """The family's dataset with these members' units.

    A seed holds out the same rows in any units.
    """
    frame = dict(long.table.frame)
    for name, (factors, shifts) in units.items():
        frame[name] = to_array(
            try_numbers(frame[name]) * factors[long.members] + shifts[long.members]
        )
    targets = [name for name in long.table.target if name in units]
    table = replace(
        long.table,
        frame=frame,
        regression=[*long.table.regression, *targets],  # type: ignore[misc]
        na=(),
    )
    with long.locating_errors():
        rng = np.random.default_rng(seed)
        dataset = narrowed(
            prepare(table, rng, like, members=long.members, is_validation=long.is_validation)
        )
    # The sign is that of the members' own numbers.
    fields = like.targets if like else dataset.schema.targets
    own = np.column_stack([try_numbers(long.table.frame[name]) for name in long.table.target])
    signed = fields if like else with_non_negative(fields, own)
    schema = replace(dataset.schema, targets=signed, na=tuple(long.table.na))
    if like is None:
        columns, own_targets = (with_notations(f, long.notations) for f in (schema.columns, signed))
        schema = replace(schema, columns=columns, targets=own_targets)
    return replace(
        dataset,
        schema=schema,
        notes=long.notes + dataset.notes,
        truth=np.where(
            [name in units for name in long.table.target], own[dataset.origins], dataset.truth
        ),
        task_column=Category(long.task_column or _spare_name(schema), tuple(long.labels)),
        units=units,
        long=long,
    )


def with_outliers_clipped(long: LongTable, schema: Schema, are_all_new: bool) -> LongTable:
    """The table with each member's far targets clipped, since a typo would set that member's scale.

    Unless they `are_all_new`, a value stays if the family's range has it.
    """
    for target in (each for each in schema.targets if isinstance(each, Number)):
        with long.locating_errors():
            values = to_numbers(
                long.table.frame[target.name], target.name, range(len(long.members))
            )
        clipped, scaled = (
            clipped_by_member(values, long.members),
            (values - target.centre) / target.scale,
        )
        is_usual = (target.low <= scaled) & (scaled <= target.high) & (not are_all_new)
        if len(far := np.flatnonzero((abs(clipped - values) > 0) & ~is_usual)):
            named = ["{:.12g} in {} row {}".format(values[r], *long.place_of(r)) for r in far[:3]]
            note = (
                f"{target.name!r} is far from its task's other values in {len(far):,} "
                f"row{'s' * (len(far) > 1)}, and was clipped: {', '.join(named)}. Check that"
            )
            frame = long.table.frame | {target.name: to_array(np.where(is_usual, values, clipped))}
            long = replace(long, table=replace(long.table, frame=frame), notes=(*long.notes, note))
    return long


def _spare_name(schema: Schema) -> str:
    """A name for the task column that no field has."""
    name, fields = "task", schema.columns + schema.targets
    while any(field.name.casefold().split(" (")[0].strip() == name for field in fields):
        name += "_"
    return name


def moments_of(long: LongTable, schema: Schema) -> dict[str, Moments]:
    """Each member's mean and deviation in each of the schema's numbers that is no date."""
    fields = schema.columns + schema.targets
    rows = range(len(long.members))
    names = [field.name for field in fields if isinstance(field, Number) and not field.source]
    return {
        name: Moments.of(
            to_numbers(long.table.frame[name], name, rows), long.members, len(long.labels)
        )
        for name in names
    }


def unknown_units(dataset: Dataset) -> dict[str, tuple[float, ...]]:
    """An unknown member's factor and shift, by number.

    Where most members have their own scale, it gets that of all the rows.
    """
    found: dict[str, tuple[float, ...]] = {}
    for field, own in _in_own_units(dataset).values():
        mean, deviation = float(np.nanmean(own)), float(np.nanstd(own)) or 1.0
        factor = field.scale / (mean if field.loss else deviation)
        found[field.name] = factor, 0.0 if field.loss else field.centre - factor * mean
    return found


def as_unknown_members(dataset: Dataset, rng: np.random.Generator) -> Rows:
    """All the rows, as they would look if the family did not know their members."""
    rows, units = dataset.whole, unknown_units(dataset)
    values = np.hstack([rows.cells, rows.targets])
    for place, (field, own) in _in_own_units(dataset).items():
        factor, shift = units[field.name]
        values[:, place] = (own * factor + shift - field.centre) / field.scale
    cells, targets = np.hsplit(values, [rows.cells.shape[1]])
    for place, column in enumerate(dataset.schema.columns):
        if dataset.long and column.name in dataset.long.keys:  # Any of its keys may be new too.
            cells[rng.random(len(cells)) < _NEW_KEYS, place] = np.nan
    return replace(rows, cells=cells, targets=targets)


def _in_own_units(dataset: Dataset) -> dict[int, tuple[Number, Float64s]]:
    """The numbers in which most members have their own units, unscaled, by place among the
    fields.
    """
    rows, fields = dataset.whole, dataset.schema.columns + dataset.schema.targets
    return {
        place: (field, dataset.in_own_units(field, scaled, rows.members))
        for place, (field, scaled) in enumerate(
            zip(fields, (*rows.cells.T, *rows.targets.T), strict=True)
        )
        if isinstance(field, Number) and are_usual(dataset.units.get(field.name, SAME_UNITS))
    }
