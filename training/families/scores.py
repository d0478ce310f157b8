"""Score a family on its validation rows: all together, member by member, and against each alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tomrt.family import SAME_UNITS, Family
from tomrt.kernels.folded import Float32s
from tomrt.schema import Category, Field, Number, Schema, number_from, spans
from tomrt.training.data.family import MemberRows, runs
from tomrt.training.data.weights import of_rows, or_ones
from tomrt.training.loop.run import Run
from tomrt.training.summary import FamilyScore, TargetScore, target_score
from tomrt.training.teachers.distillation import as_answers

_LEAST_NOISE = 1e-3


def noise(schema: Schema, rows: MemberRows, found: Float32s) -> tuple[float, ...]:
    errors = np.square(found - as_answers(schema.targets, rows.targets))
    errors *= or_ones(rows.weights, len(rows))[:, None]
    each = (errors[:, span].sum(axis=1) for span in spans(schema.targets))
    # One row of a constant guess's error keeps a lucky few from claiming certainty.
    return tuple(
        float((np.nansum(e) + 1) / ((~np.isnan(e)).sum() + 1) + _LEAST_NOISE) for e in each
    )


def record(
    run: Run,
    family: Family,
    names: Sequence[str],
    training: MemberRows,
    validation: MemberRows,
    found: Float32s,
    alone: Float32s | None = None,
) -> None:
    """The rows' members count among `names`. Without `alone`, those joined and the rest are old."""
    rows_of = {int(validation.members[rows.start]): rows for rows in runs(validation.members)}
    in_family = np.array([family.rows[name] for name in names])
    run.scores |= (scores := {name: list[TargetScore]() for name in names})
    targets = family.shared.targets
    for place, (target, span) in enumerate(zip(targets, spans(targets), strict=True)):
        known, truth = (
            as_answers((target,), r.targets[:, [place]]) for r in (training, validation)
        )
        # A constant guess is each member's own.
        guesses = _means(known, training, len(names))[validation.members]
        units = family.units.get(target.name, SAME_UNITS.repeat(len(family.members), axis=1))
        units = units[:, in_family[validation.members]]
        ours, constant = (_as_scored(target, y, units) for y in (found[:, span], guesses))
        cells = validation.targets[:, place].astype(np.float64)
        if isinstance(target, Number):
            cells = _as_scored(replace(target, non_negative=False), truth, units)
        for member, name in enumerate(names):
            spelling = family.layouts[family.layout_of[in_family[member]]].targets[place]
            own = rows_of.get(member, slice(0))
            judged = ours[own], constant[own], cells[own], of_rows(validation.weights, own)
            scores[name].append(target_score(name, replace(target, name=spelling), *judged))
        together = target_score(family.name, target, ours, constant, cells, validation.weights)
        if alone is None:
            run.families.append(FamilyScore(together, tuple(names)))
        else:
            sharing = _sharing(validation, truth, found[:, span], alone[:, span])
            run.families.append(FamilyScore(together, family.members, sharing))


def _as_scored(target: Field, answers: np.ndarray, units: np.ndarray) -> np.ndarray:
    """From [rows, outputs] to probabilities, or to numbers in their members' units."""
    if isinstance(target, Category):
        return answers
    numbers = answers[:, 0].astype(np.float64) * target.scale + target.centre
    return np.asarray(number_from(target, (numbers - units[1]) / units[0]))


def _sharing(
    rows: MemberRows, truth: Float32s, together: Float32s, alone: Float32s
) -> tuple[int, float, float] | None:
    if not (compared := ~np.isnan(alone + truth)[:, 0]).any():
        return None
    weights, known = or_ones(rows.weights, len(rows)), ~np.isnan(truth[:, 0])
    guesses = together, alone, np.average(truth[known], 0, weights[known])
    ours, theirs, whole = (
        float((weights * np.square(y - truth).sum(1))[compared].sum()) for y in guesses
    )
    count = len(np.unique(rows.members[compared]))
    return (count, 100 * (1 - ours / whole), 100 * (1 - theirs / whole)) if whole else None


def _means(answers: Float32s, rows: MemberRows, count: int) -> np.ndarray:
    """Each member's, or the family's for one with no rows."""
    known, sums = ~np.isnan(answers[:, 0]), np.zeros((count, answers.shape[1]))
    members, weights = rows.members[known], or_ones(rows.weights, len(rows))[known]
    np.add.at(sums, members, weights[:, None] * answers[known])
    sizes = np.bincount(members, weights, count)[:, None]
    overall = sums.sum(axis=0) / (sizes.sum() or 1)
    return np.asarray(np.where(sizes > 0, sums / np.maximum(sizes, 1e-30), overall))
