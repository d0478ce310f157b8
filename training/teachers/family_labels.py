"""Grow a family's rows into many made-up ones for every member, labelled by its teachers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tomrt.kernels.folded import Float32s
from tomrt.schema import Category, Field, Schema
from tomrt.training.data.family import MemberRows, Members
from tomrt.training.data.weights import of_rows, or_ones
from tomrt.training.teachers.distillation import as_answers, as_outputs, disturbed
from tomrt.training.teachers.estimator import Answer, Teaching
from tomrt.training.teachers.family import FamilyTeacher, Findings
from tomrt.training.teachers.features import Features
from tomrt.training.teachers.frames import Framer, Owners
from tomrt.training.teachers.own import OwnTeachers, own_shares

UNKNOWN = -1

_MOST_ROWS, _MOST_OWN_ROWS, _LEAST_ROWS = 50_000, 3_000, 4
_MOST_FEATURES, _MOST_OUTPUTS, _MOST_TARGETS = 1_500, 128, 8
_MOST_OWN_TEACHERS = 500
_ROWS_AT_ONCE = 32_768
UNKNOWN_SHARE = 0.06


def can_teach_family(schema: Schema, features: Features, rows: MemberRows) -> bool:
    return bool(
        (~np.isnan(rows.targets)).sum(axis=0).min() >= _LEAST_ROWS
        and len(features.groups) <= _MOST_FEATURES
        and len(schema.outputs) <= _MOST_OUTPUTS
        and len(schema.targets) <= _MOST_TARGETS
    )


@dataclass(frozen=True)
class Teachers:
    """One for each target. In the rows that they label, `targets` are answers."""

    schema: Schema
    features: Features
    each: list[FamilyTeacher | Answer]
    own: list[OwnTeachers]
    findings: Sequence[Findings]
    taught: MemberRows
    # What a large family has beyond the rows that they could take.
    untaught: MemberRows
    # If any of them is the user's.
    framer: Framer | None

    def alone(self, rows: MemberRows) -> Float32s:
        x = self.features(rows.cells)
        return np.hstack([teachers.predict(x, rows.members) for teachers in self.own])

    def predict(self, rows: MemberRows) -> Float32s:
        x, found = self.features(rows.cells), []
        for teacher, own, findings in zip(self.each, self.own, self.findings, strict=True):
            if not isinstance(teacher, FamilyTeacher):
                found.append(teacher(rows.cells, rows.members))
                continue
            found.append(together := teacher.predict(x, rows.members))
            if findings.own_shares:
                members, index = np.unique(rows.members, return_inverse=True)
                shares = np.array([findings.own_shares(member) for member in members.tolist()])
                together += np.nan_to_num(
                    shares[index, None] * (own.predict(x, rows.members) - together)
                )
        return np.hstack(found)

    def _for_unknown(
        self, teacher: FamilyTeacher | Answer, cells: Float32s, rng: np.random.Generator
    ) -> Float32s:
        if isinstance(teacher, FamilyTeacher):
            return teacher.for_unknown(self.features(cells))
        # The network averages the answers of members that are drawn at random.
        return teacher(cells, rng.choice(self.taught.members, len(cells)))

    def lessons(self, count: int, rng: np.random.Generator) -> MemberRows:
        rows, columns = self.taught, self.schema.columns
        origins = np.sort(np.resize(rng.permutation(len(rows)), count))
        plausible = self.framer.plausible if self.framer else np.asarray
        made_up = plausible(_made_up(columns, rows, origins, rng))
        known = replace(rows.take(origins), cells=made_up)
        origins = rng.integers(len(rows), size=1 + int(UNKNOWN_SHARE * count))
        distance = rng.random((len(origins), 1), dtype=np.float32)
        cells = plausible(disturbed(columns, rows.cells, origins, distance, rng))
        answers = [np.hstack([self._for_unknown(teacher, cells, rng) for teacher in self.each])]
        for start in range(0, count, _ROWS_AT_ONCE):
            answers.append(self.predict(known.take(slice(start, start + _ROWS_AT_ONCE))))
        answers.append(as_answers(self.schema.targets, self.untaught.targets))
        members = np.concatenate(
            [np.full(len(cells), UNKNOWN), known.members, self.untaught.members]
        )
        parts = (or_ones(p.weights, len(p)) for p in (rows.take(origins), known, self.untaught))
        weights = None if rows.weights is None else np.concatenate(list(parts))
        whole = MemberRows(
            np.vstack([cells, known.cells, self.untaught.cells]),
            np.vstack(answers),
            members,
            weights,
        )
        return whole.take(np.argsort(members, kind="stable"))


def fit_teachers(
    schema: Schema,
    features: Features,
    rows: MemberRows,
    findings: Sequence[Findings],
    held_out: MemberRows,
    rng: np.random.Generator,
    is_late: Callable[[], bool],
    teaching: Teaching,
    owners: Owners,
) -> Teachers:
    """The members of the `held_out` rows get their own teachers, to see whether all should."""
    covered = teaching.covers(schema.targets)
    is_taught = (_ranks(rows.members, rng) < _most_each(np.bincount(rows.members))) | all(covered)
    framer = (
        Framer(schema.columns, rows.cells, teaching.plain_text, owners) if any(covered) else None
    )
    teachers = Teachers(
        schema, features, [], [], findings, rows.take(is_taught), rows.take(~is_taught), framer
    )
    taught = teachers.taught
    x, asked = features(taught.cells), (features(held_out.cells), held_out.members)
    for place, (target, found) in enumerate(zip(schema.targets, findings, strict=True)):
        known, is_class = ~np.isnan(truth := taught.targets[:, place]), isinstance(target, Category)
        labelled = taught.members[known], as_outputs(target, truth[known]), is_class
        weights = of_rows(taught.weights, known)
        teachers.own.append(own := OwnTeachers(x[known, : features.plain], *labelled, weights))
        if framer and covered[place]:
            given = (
                taught.cells[known],
                truth[known],
                int(rng.integers(2**31)),
                weights,
                taught.members[known],
            )
            teachers.each.append(teaching.fit(framer, target, *given, owners))
            own.fit(np.unique(held_out.members).tolist(), rng, is_late)
            continue
        teachers.each.append(
            together := FamilyTeacher(features, x[known], *labelled, found, rng, is_late, weights)
        )
        if len(held_out):
            own.fit(np.unique(held_out.members).tolist(), rng, is_late)
            truth = as_answers((target,), held_out.targets[:, [place]])
            found.own_shares = own_shares(
                held_out.members,
                together.predict(*asked),
                own.predict(*asked),
                truth,
                held_out.weights,
            )
        if found.own_shares:
            own.fit(own.largest(_MOST_OWN_TEACHERS), rng, is_late)
    return teachers


def _ranks(members: Members, rng: np.random.Generator) -> Members:
    """Each row's place in a shuffle of its member's rows."""
    ranks = np.empty(len(members), dtype=np.intp)
    ranks[np.lexsort((rng.random(len(members)), members))] = np.arange(len(members))
    return np.asarray(ranks - np.searchsorted(members, members))


def _most_each(sizes: Members) -> int:
    most = _MOST_OWN_ROWS
    while np.minimum(sizes, most).sum() > _MOST_ROWS and most > 1:
        most = int(0.9 * most)
    return most


def _made_up(
    columns: tuple[Field, ...], rows: MemberRows, origins: Members, rng: np.random.Generator
) -> Float32s:
    """A member's few rows are not all that it will meet, so they borrow from other members' rows.

    A column is borrowed less the more it belongs to the member, and never into or out of a gap.
    """
    cells = rows.cells
    distance = rng.random((len(origins), 1), dtype=np.float32)
    own = (
        np.searchsorted(rows.members, rows.members[origins, None], side)
        for side in ("left", "right")
    )
    found = disturbed(columns, cells, origins, distance, rng, (next(own), next(own)))
    borrowed = cells[rng.integers(len(cells), size=len(origins))]
    chances = rng.random((len(origins), 1)) * _commonness(columns, rows, rng)
    taken = (rng.random(found.shape) < chances) & ~np.isnan(found + borrowed)
    return np.where(taken, borrowed, found)


def _commonness(columns: tuple[Field, ...], rows: MemberRows, rng: np.random.Generator) -> Float32s:
    """How much two rows of one member differ in each column, against any two rows."""
    order = np.lexsort((rng.random(len(rows)), rows.members))
    same = np.flatnonzero(np.diff(rows.members) == 0)
    is_label = [isinstance(column, Category) for column in columns]

    def differences(first: Members, second: Members) -> Float32s:
        gaps = np.abs(rows.cells[first] - rows.cells[second])
        seen = (~np.isnan(gaps)).sum(axis=0)
        return np.asarray(
            np.nansum(np.where(is_label, np.sign(gaps), gaps), axis=0) / (seen + 1e-9)
        )

    within = differences(order[same], order[same + 1])
    overall = differences(order, rng.permutation(len(rows)))
    return np.asarray(
        np.minimum(within / (overall + 1e-9), 1) ** 2 if len(same) else np.ones(len(columns))
    )
