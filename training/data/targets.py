"""Decide whether each target is a class or a number, and prepare its values for training."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.columns import to_numbers
from tomrt.cells.label_counts import Column, count_labels
from tomrt.cells.labels import LabelCodes
from tomrt.cells.names import positions
from tomrt.schema.fields import Category, Field, Number
from tomrt.schema.tasks import Schema
from tomrt.training.data import column_kinds, outliers
from tomrt.training.data.table import Table, as_names

# From this many labels, a target whose labels hardly repeat is refused.
_LEAST_NAMES = 10


def target_fields(table: Table, targets: list[Column], notes: list[str]) -> tuple[Field, ...]:
    kinds = stated_kinds(table, [target.name for target in targets])
    is_over_time = table.time_column is not None
    return tuple(
        _target_field(*pair, is_over_time, notes) for pair in zip(targets, kinds, strict=True)
    )


def stated_kinds(table: Table, targets: list[str]) -> list[bool | None]:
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


def _target_field(
    column: Column, as_class: bool | None, is_over_time: bool, notes: list[str]
) -> Field:
    if as_class is None:
        guess = column_kinds.numbers_in(column, "--classification", notes)
        as_class = guess is None or column_kinds.looks_like_classes(column, guess)
        if guess is None:
            _refuse_a_class_for_each_row(column)
        elif is_over_time:  # Sales of 0 to 3 are a count.
            as_class = len(np.unique(guess[~np.isnan(guess)])) <= 2
    if as_class:
        return column_kinds.class_field(column, notes)
    numbers = to_numbers(column.array, column.name, column.rows)
    if np.isnan(numbers).all():
        raise TomrtError(f"target {column.name!r} has no values. Choose another target.")
    codes = outliers.MissingCodes()
    codes.look(column.name, numbers)
    notes += codes.notes()
    return column_kinds.number_field(column.name, numbers, is_target=True)


def _refuse_a_class_for_each_row(column: Column) -> None:
    counts = count_labels(column.array)
    if len(counts) >= _LEAST_NAMES and len(counts) > 0.75 * counts.total():
        raise TomrtError(
            f"target {column.name!r} has {len(counts):,} classes in {counts.total():,} rows, such "
            f"as {listed(list(counts)[:3])}. Write numbers without their units, or choose another "
            "target. If these are classes, name it in --classification."
        )


def with_outliers_settled(
    targets: tuple[Field, ...],
    truth: NDArray[np.float64],
    cells: NDArray[np.float32],
    notes: dict[str, str],
) -> tuple[Field, ...]:
    """Clip outlying targets in `truth`, in place, and return the targets' fields.

    One wild value would outweigh every other row in a squared error. Far values that a column
    predicts are real, so they stay, and their target's scale takes them in.
    """
    settled = list(targets)
    for place, (target, values) in enumerate(zip(targets, truth.T, strict=True)):
        if not isinstance(target, Number) or not (known := ~np.isnan(values)).any():
            continue
        least, most = outliers.inlier_range(values[known], is_target=True)
        if not (far := (values < least) | (values > most)).any():
            continue
        kept = [
            side
            for side in (values < least, values > most)
            if outliers.are_predicted(side[known], cells[known])
        ]
        if kept:
            # A typo may still lie far beyond them.
            groups = [outliers.near_its_median(values[side]) for side in kept]
            least, most = min(least, *map(min, groups)), max(most, *map(max, groups))
            settled[place] = column_kinds.number_field(
                target.name, values.clip(least, most), True, whole=True
            )
            far = (values < least) | (values > most)
        if far.any():
            notes[target.name] = clipping_note(target.name, int(far.sum()), least, most)
            values.clip(least, most, out=values)
    return tuple(settled)


def clipping_note(name: str, count: int, least: float, most: float) -> str:
    return (
        f"{count:,} values of {name!r} lie far from all others, and were clipped to between "
        f"{least:.6g} and {most:.6g}, for the validation scores too"
    )


def with_non_negative(
    targets: tuple[Field, ...], truth: NDArray[np.float64], inherited: bool = False
) -> tuple[Field, ...]:
    """The targets, marking numbers that are never negative here or in the task `inherited` from."""
    return tuple(
        replace(t, non_negative=not (values < 0).any() and (t.non_negative or not inherited))
        if isinstance(t, Number)
        else t
        for t, values in zip(targets, truth.T, strict=True)
    )


def targets_like(targets: list[Column], like: Schema) -> tuple[Field, ...]:
    """A task's target fields for these columns, which pair up by name if they can, and else in
    order.
    """
    names = [field.name for field in like.targets]
    if len(targets) != len(names):
        raise TomrtError(
            f"the model's tasks share their outputs. Name {len(names)}, like {listed(names)}."
        )
    if sorted(names) == sorted(column.name for column in targets):
        targets.sort(key=lambda column: names.index(column.name))
    for column, field in zip(targets, like.targets, strict=True):
        if isinstance(field, Category):
            codes = LabelCodes(field.labels)
            if new := [x for x in count_labels(column.array) if not codes.code(x) >= 0]:
                raise TomrtError(
                    f"target {column.name!r} has the new classes {listed(new)}, and the model has "
                    f"{listed(field.labels)}. Rename them, or train a new model."
                )
    return tuple(replace(f, name=c.name) for c, f in zip(targets, like.targets, strict=True))
