"""Choose the teachers that a target gets, by the size and kind of its table."""

from collections.abc import Callable

import numpy as np

from tomrt.kernels.folded import Float32s
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.training_rows import Members, Rows
from tomrt.training.loop.budget import Budget
from tomrt.training.teachers.blend import Blend
from tomrt.training.teachers.boosting import Boosting
from tomrt.training.teachers.features import MOST_LABELS
from tomrt.training.teachers.folds import (
    Folds,
    member_folds,
    one_fold,
    one_fold_at_first,
    random_folds,
)
from tomrt.training.teachers.forest import Forest
from tomrt.training.teachers.kernel_ridge import kernel_machines
from tomrt.training.teachers.per_member import PerMember
from tomrt.training.teachers.process import GaussianProcess
from tomrt.training.teachers.teacher import MeanTeacher, Problem, Rng, Teacher

# Up to the first a table gets a Gaussian process, and up to the second a forest and kernel ridges.
_MOST_PROCESS_ROWS, MOST_SMALL_ROWS = 2_000, 5_000
# Beyond the first three a table gets no teachers, which would take too long, nor under the last.
MOST_INPUTS, _MOST_OUTPUTS, _MOST_TARGETS, _LEAST_ROWS = 1_500, 128, 8, 4
# With fewer rows than this, only the teachers that need no folds are worth their time.
_LEAST_FOLDED_ROWS = 250
# Each class has its own trees.
_MOST_SMALL_CLASSES, MOST_BOOSTED_CLASSES = 5, 12
# A table that boosting does not suit has teachers only up to this size.
_MOST_UNBOOSTED_ROWS = 6_000

# Makes a teacher of networks that learn the real rows.
Networks = Callable[[Problem, Folds], Teacher]


def inputs_of(schema: Schema) -> int:
    """How many features a teacher sees for a task's columns."""
    return sum(min(column.size, MOST_LABELS) for column in schema.columns)


def can_teach(dataset: Dataset, most_rows: int = MOST_SMALL_ROWS) -> bool:
    """Whether the default teachers suit a dataset. `most_rows` is the limit for a lone table."""
    schema, train = dataset.schema, dataset.train
    # Boosted trees would lose to the network itself.
    if len(schema.outputs) > MOST_BOOSTED_CLASSES or inputs_of(schema) < len(schema.inputs):
        most_rows = min(most_rows, _MOST_UNBOOSTED_ROWS)
    return bool(
        (dataset.task_column or len(train) <= most_rows)
        and (~np.isnan(train.targets)).sum(axis=0).min() >= _LEAST_ROWS
        and inputs_of(schema) <= MOST_INPUTS
        and len(schema.outputs) <= _MOST_OUTPUTS
        and len(schema.targets) <= _MOST_TARGETS
    )


def lone_teacher(problem: Problem, rows: int, networks: Networks | None = None) -> Blend:
    """The blend for a table of so many training rows. With no `networks` it is a quick one."""
    teachers: list[Teacher]
    if rows > MOST_SMALL_ROWS and problem.target.size <= MOST_BOOSTED_CLASSES:
        teachers = [Boosting(problem, one_fold_at_first())]
        return Blend(problem, [*teachers, networks(problem, one_fold)] if networks else teachers)
    forest = Forest(problem)
    teachers = [forest, *kernel_machines(problem, rows, lambda: forest.importances)]
    if (networks and _LEAST_FOLDED_ROWS <= rows <= _MOST_PROCESS_ROWS) or problem.likelihood.power:
        teachers.append(GaussianProcess(problem))
    if rows >= _LEAST_FOLDED_ROWS and problem.target.size <= _MOST_SMALL_CLASSES:
        teachers.append(Boosting(problem))
    if rows >= _LEAST_FOLDED_ROWS and networks:
        teachers.append(networks(problem, random_folds))
    return Blend(problem, teachers)


def family_teacher(problem: Problem) -> Teacher:
    """The blend of Gaussian processes for a family, with members' own teachers where those gain."""
    teachers: list[Teacher] = [GaussianProcess(problem)]
    if problem.target.size <= MOST_BOOSTED_CLASSES:
        teachers.append(GaussianProcess(problem, on_errors_of=Boosting(problem)))
    # The process has tuned itself on the rows that judge it, so the shares lean hard to halves.
    together = Blend(problem, teachers, prior=100 + 10 * len(problem.columns))

    def alone() -> Teacher:
        return Blend(problem, [lone_teacher(problem, 0), GaussianProcess(problem, quick=True)])

    return PerMember(problem, together, alone)


def unknown_member_teacher(problem: Problem) -> Teacher:
    """The teacher for a member that the family does not know, judged on members it has not seen."""
    if problem.target.size > MOST_BOOSTED_CLASSES:
        return MeanTeacher()
    return Blend(problem, [MeanTeacher(), Boosting(problem, member_folds)], prior=1)


class Validated:
    """A network that has not seen the last rows, as a teacher."""

    def __init__(
        self, network: Callable[[Float32s, Members], Float32s], outputs: slice, rows: int
    ) -> None:
        self._network, self._outputs, self._rows = network, outputs, rows

    def predict(self, cells: Float32s, members: Members) -> Float32s:
        return self._network(cells, members)[:, self._outputs]

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> Float32s:
        left_out, held = np.full_like(rows.targets, np.nan), rows.part(self.folds(rows, rng) == 0)
        left_out[len(rows) - self._rows :] = self.predict(held.cells, held.members)
        return left_out

    def folds(self, rows: Rows, rng: Rng) -> np.ndarray:
        return np.where(np.arange(len(rows)) < len(rows) - self._rows, -1, 0)
