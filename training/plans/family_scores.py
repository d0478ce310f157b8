"""Score a family on its validation rows: all together, member by member, and against each alone."""

from collections.abc import Sequence

import numpy as np

from tomrt.family import Family
from tomrt.inference.scores import score
from tomrt.kernels.folded import Float32s
from tomrt.network import Network
from tomrt.schema import Category, Field, Schema, spans
from tomrt.training.data.family import MemberRows, runs
from tomrt.training.loop.run import Run
from tomrt.training.models.frozen import Frozen
from tomrt.training.summary import FamilyScore, TargetScore
from tomrt.training.teachers.distillation import as_answers

_LEAST_NOISE = 1e-3


def answers(network: Network, contexts: Float32s, schema: Schema, rows: MemberRows) -> Float32s:
    """Probabilities and scaled numbers."""
    return Frozen(network, schema).answers(rows.cells, contexts[rows.members])


def noise(schema: Schema, rows: MemberRows, found: Float32s) -> tuple[float, ...]:
    errors = np.square(found - as_answers(schema.targets, rows.targets))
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
    """The rows' members count among `names`. A constant guess is each member's own."""
    rows_of = {int(validation.members[rows.start]): rows for rows in runs(validation.members)}
    in_family = np.array([family.rows[name] for name in names])
    scores: dict[str, list[TargetScore]] = {name: [] for name in names}
    targets = family.shared.targets
    for place, (target, span) in enumerate(zip(targets, spans(targets), strict=True)):

        def cells(scaled: np.ndarray, target=target) -> np.ndarray:
            """From [rows, outputs] to a class's code, or a number in its member's units."""
            if isinstance(target, Category):
                return np.where(np.isnan(scaled[:, 0]), np.nan, scaled.argmax(axis=1))
            numbers = scaled[:, 0].astype(np.float64) * target.scale + target.centre
            if target.name not in family.units:
                return numbers
            factors, shifts = family.units[target.name][:, in_family[validation.members]]
            return np.asarray((numbers - shifts) / factors)

        truth = cells(as_answers((target,), validation.targets[:, [place]]))
        ours = cells(found[:, span])
        guesses = cells(
            _means(as_answers((target,), training.targets[:, [place]]), training, len(names))[
                validation.members
            ]
        )
        classes = target.size if isinstance(target, Category) else None

        def scored(task: str, name: str, rows: slice) -> TargetScore:
            mine, constant = (score(target, each[rows], truth[rows]) for each in (ours, guesses))
            return TargetScore(
                task, name, classes, mine.metric, mine.value, constant.value, mine.rows
            )

        for member, name in enumerate(names):
            own_name = family.layouts[family.layout_of[in_family[member]]].targets[place]
            scores[name].append(scored(name, own_name, rows_of.get(member, slice(0))))
        sharing = (
            None
            if alone is None
            else _sharing(target, place, validation, found[:, span], alone[:, span])
        )
        listed = family.members if alone is not None else tuple(names)
        run.families.append(
            FamilyScore(scored(family.name, target.name, slice(None)), listed, sharing)
        )
    run.scores |= scores


def _sharing(
    target: Field, place: int, rows: MemberRows, together: Float32s, alone: Float32s
) -> tuple[int, float, float] | None:
    truth = as_answers((target,), rows.targets[:, [place]])
    if not (compared := ~np.isnan(alone + truth)[:, 0]).any():
        return None
    constant = np.nanmean(truth, axis=0) + 0 * truth
    ours, theirs, whole = (
        float(np.square(y - truth)[compared].sum()) for y in (together, alone, constant)
    )
    count = len(np.unique(rows.members[compared]))
    return (count, 100 * (1 - ours / whole), 100 * (1 - theirs / whole)) if whole else None


def _means(answers: Float32s, rows: MemberRows, count: int) -> np.ndarray:
    """Each member's, or the family's for one with no rows."""
    known = ~np.isnan(answers[:, 0])
    sums = np.zeros((count, answers.shape[1]))
    np.add.at(sums, rows.members[known], answers[known])
    sizes = np.bincount(rows.members[known], minlength=count)[:, None]
    return np.asarray(
        np.where(sizes > 0, sums / np.maximum(sizes, 1), sums.sum(axis=0) / max(known.sum(), 1))
    )
