"""Grow a small table into many made-up rows, labelled by a teacher.

A network learns a few hundred rows by heart. Given thousands of rows near them, with a good
predictor's answers, it learns that predictor, and runs a thousand times faster than it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tomrt.kernels.folded import Float32s
from tomrt.schema import Category, Field, Number, is_spread, scaling
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.weights import Weights, of_rows
from tomrt.training.teachers.blend import fit_teacher
from tomrt.training.teachers.estimator import Teaching
from tomrt.training.teachers.frames import Framer

# Above these, a teacher costs too much. Large tables do as well without one.
MOST_ROWS = 6_000
_MOST_FEATURES, _MOST_OUTPUTS, _MOST_TARGETS = 512, 128, 4
_LEAST_ROWS = 4
# Of the rows that a teacher may label: for validation, for the first stage and for the second.
VALIDATING_SHARE, FIRST_SHARE, SECOND_SHARE = 0.15, 0.25, 0.6

_MOST_SWAPPED = 0.4
_MOST_JITTER = 0.15
# A column with this few values holds codes or counts, and nothing lies between them.
_FEW_VALUES = 8
# The weight of a row's own label if nothing was swapped. It lets the network outdo its teacher.
_OWN_LABEL = 0.5


@dataclass(frozen=True)
class SoftLabels:
    cells: Float32s
    # [rows, outputs] of class probabilities and scaled numbers.
    answers: Float32s
    # For each target that has the user's teacher, its answers for the rows that it is judged by.
    validated: Mapping[int, Float32s] = field(default_factory=dict)
    # Each made-up row has that of the real one that it came from.
    weights: Weights = None


def can_teach(dataset: Dataset, teaching: Teaching | None = None) -> bool:
    schema = dataset.schema
    if teaching and all(teaching.covers(schema.targets)):
        return bool((~np.isnan(dataset.train.targets)).any(axis=0).all())
    known = ~np.isnan(dataset.train.targets[: MOST_ROWS + 1])
    return (
        len(dataset.train) <= MOST_ROWS
        and known.sum(axis=0).min() >= _LEAST_ROWS
        and len(schema.inputs) <= _MOST_FEATURES
        and len(schema.outputs) <= _MOST_OUTPUTS
        and sum(not is_spread(target) for target in schema.targets) <= _MOST_TARGETS
    )


def make_soft_labels(
    dataset: Dataset,
    count: int,
    rng: np.random.Generator,
    teaching: Teaching = Teaching(),  # noqa: B008
) -> SoftLabels:
    schema, order = dataset.schema, rng.permutation(len(dataset.train))
    real, truth = dataset.train.cells[order], dataset.train.targets[order]
    weights = of_rows(dataset.train.weights, order)
    origins, distance = np.arange(count) % len(real), rng.random((count, 1), dtype=np.float32)
    cells = disturbed(schema.columns, real, origins, distance, rng)
    covered, gapped = teaching.covers(schema.targets), np.isnan(real).sum(axis=0) > 0
    if any(covered):
        framer = Framer(schema.columns, real, teaching.plain_text)
        cells = framer.plausible(cells)
    if not all(covered):
        features, made_up = (as_features(schema.columns, rows, gapped) for rows in (real, cells))
    answers, validated = [], {}
    for place, (target, column) in enumerate(zip(schema.targets, truth.T, strict=True)):
        known, y = ~np.isnan(column), as_outputs(target, column)
        seed = int(rng.integers(2**31))
        if covered[place]:
            answer = teaching.fit(
                framer, target, real[known], column[known], seed, of_rows(weights, known)
            )
            answers.append(answer(cells, None))
            if len(held := judged_by(teaching, len(dataset.validation))):
                validated[place] = answer(dataset.validation.cells[held], None)
            continue
        teacher = fit_teacher(
            features[known],
            y[known],
            isinstance(target, Category),
            seed,
            teaching.boosts,
            of_rows(weights, known),
        )
        taught = teacher(made_up)
        # A class often outlasts a swapped cell, while a number does not.
        share = _OWN_LABEL if isinstance(target, Category) else 0
        own = share * (1 - distance) ** 2 * known[origins, None]
        answers.append(taught + own * (y[origins] - taught))
    return SoftLabels(
        cells, np.hstack(answers).astype(np.float32), validated, of_rows(weights, origins)
    )


def judged_by(teaching: Teaching, validation_rows: int) -> np.ndarray:
    """The validation rows that the user's teacher answers: all, unless its rows are bounded."""
    count = teaching.bounded(validation_rows, VALIDATING_SHARE)
    return np.arange(count) * validation_rows // max(count, 1)


def disturbed(
    columns: tuple[Field, ...],
    real: Float32s,
    origins: np.ndarray,
    distance: Float32s,
    rng: np.random.Generator,
    donor_range: tuple[np.ndarray, np.ndarray] | None = None,
    shaken: bool = True,
) -> Float32s:
    """Real rows with some cells swapped for other rows', and their measurements shaken a little."""
    shape = (len(origins), len(columns))
    swapped = rng.random(shape, dtype=np.float32) < _MOST_SWAPPED * distance
    first, stop = donor_range or (0, len(real))
    donors = np.where(swapped, rng.integers(first, stop, size=shape), origins[:, None])
    measured = [
        shaken and isinstance(column, Number) and len(np.unique(cells)) > _FEW_VALUES
        for column, cells in zip(columns, real.T, strict=True)
    ]
    jitter = _MOST_JITTER * distance * rng.standard_normal(shape, dtype=np.float32) * measured
    low, high = scaling(columns)[2:].astype(np.float32)
    return np.asarray(np.clip(np.take_along_axis(real, donors, axis=0) + jitter, low, high))


def as_features(columns: tuple[Field, ...], cells: Float32s, gapped: np.ndarray) -> Float32s:
    """Numbers with gaps at their mean, categories as one-hot, and which numbers were missing."""
    parts = [as_outputs(column, values) for column, values in zip(columns, cells.T, strict=True)]
    is_number = np.array([isinstance(column, Number) for column in columns])
    return np.hstack([*parts, np.isnan(cells[:, gapped & is_number])], dtype=np.float32)


def as_outputs(column: Field, values: Float32s) -> Float32s:
    if isinstance(column, Number):
        return np.nan_to_num(values)[:, None]
    return np.asarray(values[:, None] == np.arange(column.size), dtype=np.float32)


def as_answers(targets: tuple[Field, ...], truth: Float32s) -> Float32s:
    """Real labels in the form of soft ones, with NaN where there is none."""
    pairs = zip(targets, truth.T, strict=True)
    return np.hstack(
        [np.where(np.isnan(y[:, None]), y[:, None], as_outputs(t, y)) for t, y in pairs]
    )
