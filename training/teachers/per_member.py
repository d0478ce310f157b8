"""Teachers of one member's rows alone, for members that only share a family's column names."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Number
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.training_rows import Members, Rows, by_member
from tomrt.training.data.weights import or_ones, relative
from tomrt.training.loop.budget import Budget
from tomrt.training.teachers.blend import Blend
from tomrt.training.teachers.kernel_ridge import kernel_machines
from tomrt.training.teachers.teacher import MeanTeacher, Problem, Rng, Teacher

# With fewer rows, nobody can tell that a member follows rules of its own.
_LEAST_ROWS = 30
# This many members are tried first, and the rest only if those gain this share of their error.
_TRIED_MEMBERS, _LEAST_GAIN = 3, 0.3
# Limits on the members that get one, and on the rows of each, for time.
_MOST_MEMBERS, _MOST_ROWS = 200, 3_000
# The summary's gain from sharing is measured on so many members, rows in all, and rows of each.
_COMPARED_MEMBERS, _COMPARED_ROWS, _COMPARED_OWN_ROWS = 20, 1_500, 1_000


class SingleMemberTeacher:
    """A teacher on one member's rows, which it scales as a lone table's would be."""

    def __init__(self, problem: Problem, teacher: Teacher) -> None:
        self._problem, self._teacher = problem, teacher

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> Float32s:
        seen = np.ma.masked_invalid(rows.cells)
        is_number = [isinstance(column, Number) for column in self._problem.columns]
        self._centre = seen.mean(axis=0).filled(0) * is_number
        deviations = seen.std(axis=0).filled(0)
        self._scale = np.where(is_number, np.where(deviations > 1e-6, deviations, np.inf), 1)
        if len(rows) < 4 or not np.ptp(rows.targets, axis=0).any():
            self._teacher = MeanTeacher()
        weights = None if rows.weights is None else relative(rows.weights)
        return self._teacher.fit(
            replace(rows, cells=self._scaled(rows.cells), weights=weights), rng, budget
        )

    def predict(self, cells: Float32s, members: Members) -> Float32s:
        return self._teacher.predict(self._scaled(cells), members)

    def _scaled(self, cells: Float32s) -> Float32s:
        return np.asarray((cells - self._centre) / self._scale, dtype=np.float32)


class PerMember:
    """The family's teacher, mixed with a member's own where its errors say that this is better."""

    def __init__(self, problem: Problem, together: Teacher, new: Callable[[], Teacher]) -> None:
        self._problem, self._together, self._new = problem, together, new
        self._alone: dict[int, tuple[float, Teacher]] = {}
        self._is_worth_trying = True

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> Float32s:
        left_out, self._alone = self._together.fit(rows, rng, budget.take(0.8)), {}
        weights = or_ones(rows.weights, len(rows))[:, None] ** 0.5
        errors = weights * np.nan_to_num(rows.targets - left_out)
        large = [(m, own) for m, own in by_member(rows.members) if len(own) >= _LEAST_ROWS]
        large.sort(key=lambda pair: -np.square(errors[pair[1]]).mean())
        removed, total = 0.0, 0.0
        for done, (member, own) in enumerate(large[:_MOST_MEMBERS]):
            if not self._is_worth_trying or budget.is_spent(done / len(large)):
                break
            own, teacher = (
                rng.permutation(own)[:_MOST_ROWS],
                SingleMemberTeacher(self._problem, self._new()),
            )
            changes = np.nan_to_num(teacher.fit(rows.part(own), rng, Budget()) - left_out[own])
            along = (errors[own] * weights[own] * changes).sum()
            size = np.square(weights[own] * changes).sum() + 1e-12
            # Its answers have been tuned on these rows, so a small share is likely to be luck.
            share = float(np.clip(along / size * (1 + 4 / len(own)) - 8 / len(own), 0, 1))
            removed += 2 * share * along - share**2 * size
            total += np.square(errors[own]).sum()
            self._alone[member] = share, teacher
            if done + 1 >= min(_TRIED_MEMBERS, len(large)):
                self._is_worth_trying = removed > _LEAST_GAIN * total
        if not self._is_worth_trying and len(self._alone) <= _TRIED_MEMBERS:
            self._alone = {}
        return left_out

    def predict(self, cells: Float32s, members: Members) -> Float32s:
        found = self._together.predict(cells, members)
        for member, own in by_member(members) if self._alone else ():
            if (alone := self._alone.get(member)) and alone[0]:
                found[own] += alone[0] * (alone[1].predict(cells[own], members[own]) - found[own])
        return found


def predictions_alone(
    dataset: Dataset, place: int, rng: Rng, budget: Budget
) -> tuple[Float32s, Float32s]:
    """The validation rows' targets, and some members' predictions from teachers of their rows
    alone.
    """
    problem = Problem(dataset.schema.columns, dataset.schema.targets[place])
    held = dataset.validation
    truth = problem.likelihood.encode(held.targets[:, place])
    train = problem.labelled(dataset.train, place)
    found, rows_of, spent = np.full_like(truth, np.nan), dict(by_member(train.members)), 0
    asked = [(member, own) for member, own in by_member(held.members) if member in rows_of]
    for member, own in (asked[i] for i in rng.permutation(len(asked))[:_COMPARED_MEMBERS]):
        if spent < _COMPARED_ROWS and not budget.is_spent():
            rows = train.part(rows_of[member]).at_most(_COMPARED_OWN_ROWS)
            (
                teacher := SingleMemberTeacher(
                    problem, Blend(problem, kernel_machines(problem, len(rows)))
                )
            ).fit(rows, rng, Budget())
            found[own] = teacher.predict(held.cells[own], held.members[own])
            spent = spent + len(rows)
    return truth, found
