"""Distillation: grow a table into many made-up rows, labelled by its teachers.

A network learns a few hundred rows by heart. Given thousands of rows near them, with a good
predictor's answers, it learns that predictor, and runs a thousand times faster than it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tomrt.editing.rows import UNKNOWN, Members, Rows
from tomrt.editing.weights import evenly_drawn, or_ones
from tomrt.kernels.folded import Float32s
from tomrt.schema import Number, spans
from tomrt.training.budget import Budget
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.family import for_strangers
from tomrt.training.teachers import recipes
from tomrt.training.teachers.augmentation import augmented, with_borrowed
from tomrt.training.teachers.blend import Blend
from tomrt.training.teachers.boosting import Boosting, member_folds, random_folds
from tomrt.training.teachers.error_scales import ErrorScales
from tomrt.training.teachers.estimator import Estimator, Teaching
from tomrt.training.teachers.teacher import Problem, Rng, Teacher

# Past this many rows, a member counts by the square root of its rows.
_LARGE_MEMBER = 500
_ROWS_AT_ONCE = 16_384
# Trees teach a large table's network only if they get this share of a blend with it.
_LEAST_TREES_SHARE, _LEAST_VALIDATION_ROWS = 0.4, 200


@dataclass
class _Taught:
    """One target's teacher, and the scales of its errors if the target has quantiles."""

    problem: Problem
    teacher: Teacher
    scales: ErrorScales | None = None


class Teachers:
    """One for each of a dataset's targets."""

    def __init__(self, dataset: Dataset, teaching: Teaching, by_default: bool) -> None:
        """Without `by_default`, only the user's estimator would teach."""
        self.dataset, schema = dataset, dataset.schema
        users = [teaching.teacher_for(dataset, target) for target in schema.targets]
        # Whether the network learns their answers, or else the real rows.
        self.teach = all(users) or (recipes.can_teach(dataset) and (by_default or any(users)))
        self._may_boost, self._has_trees, self.each = by_default, False, list[_Taught]()
        for target, user in zip(schema.targets, users, strict=True):
            problem = Problem(schema.columns, target)
            teacher = (user or self._default(problem)) if self.teach else self._trees(problem)
            self.each.append(_Taught(problem, teacher))
        self._framer = next((user.framer for user in users if user and self.teach), None)

    def _default(self, problem: Problem) -> Teacher:
        if self.dataset.task_column:
            return recipes.family_teacher(problem)
        return recipes.lone_teacher(problem, len(self.dataset.whole))

    def _trees(self, problem: Problem) -> Teacher:
        return Boosting(problem, random_folds, sees_members=bool(self.dataset.task_column))

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> None:
        """Error scales are fitted once, so that the validation rows stay new to them."""
        self._rows = rows
        if self._has_trees:
            return
        for place, (each, own) in enumerate(budget.each(self.each)):
            target, labelled = each.problem.target, each.problem.labelled(rows, place)
            needs_scales = (
                isinstance(target, Number) and target.conformal_factors and not each.scales
            )
            if self.teach or needs_scales:
                left_out = each.teacher.fit(labelled, rng, own.take(0.8 if needs_scales else 1))
            if needs_scales:
                if isinstance(each.teacher, Estimator):
                    left_out = self._trees(each.problem).fit(labelled, rng, own.take(0.5))
                each.scales = ErrorScales(each.problem, labelled, left_out, random_folds, rng, own)

    def add_trees(
        self, network: Callable[[Float32s, Members], Float32s], rng: Rng, budget: Budget
    ) -> bool:
        """For a large table: whether trees mend its network's errors on the validation rows."""
        dataset = self.dataset
        known = (~np.isnan(dataset.validation.targets)).sum(axis=0).tolist()
        if self.teach or not self._may_boost or min(known) < _LEAST_VALIDATION_ROWS:
            return False
        if len(dataset.schema.outputs) > recipes.MOST_BOOSTED_CLASSES or budget.is_spent():
            return False
        blends, outputs = [], spans(dataset.schema.targets)
        for place, (each, part) in enumerate(budget.each(self.each)):
            own = recipes.Validated(network, outputs[place], known[place])
            blends.append(Blend(each.problem, [own, Boosting(each.problem, own.folds)], prior=0.1))
            blends[-1].fit(each.problem.labelled(dataset.whole, place), rng, part)
        if max(blend.shares[1:].sum() for blend in blends) >= _LEAST_TREES_SHARE:
            self.teach = self._has_trees = True
            self.each = [
                replace(each, teacher=blend) for each, blend in zip(self.each, blends, strict=True)
            ]
        return self.teach

    def answers(self, rows: Rows) -> Float32s:
        return np.hstack([each.teacher.predict(rows.cells, rows.members) for each in self.each])

    def error_ratios(self) -> list[np.ndarray]:
        return [each.scales.ratios for each in self.each if each.scales]

    def real_rows(self, rows: Rows) -> Rows:
        """With any error scales as more targets, and weights by which to draw them."""
        scaled = [each for each in self.each if each.scales]
        labels = [_labels([each], rows.cells, rows.members)[:, 1:] for each in scaled]
        return replace(rows, targets=np.hstack([rows.targets, *labels]), weights=_chances(rows))

    def soft_labels(self, count: int, rng: Rng, budget: Budget) -> Rows:
        """Fewer if the time runs out. Their `targets` are answers for every output."""
        rows, schema, is_family = self._rows, self.dataset.schema, self.dataset.task_column
        order = rng.permutation(len(rows))
        chances = or_ones(_chances(rows), len(rows))[order]
        origins = rng.permutation(order[evenly_drawn(chances, count)])
        # Where the rows are many already, the made-up ones stay near them.
        is_large = len(rows) > recipes.MOST_LONE_ROWS
        distance = rng.random((count, 1), dtype=np.float32) ** (4 if is_large else 1)
        members = rows.members[origins]
        cells = augmented(schema.columns, rows, origins, distance, rng)
        cells = with_borrowed(schema.columns, rows, cells, rng) if is_family else cells
        cells, parts = self._framer.plausible(cells) if self._framer else cells, list[Float32s]()
        for start in range(0, count, _ROWS_AT_ONCE):
            if not (parts and budget.is_spent(start / count)):
                own = slice(start, start + _ROWS_AT_ONCE)
                parts.append(_labels(self.each, cells[own], members[own]))
        answers = np.vstack(parts)
        return Rows(cells[: len(answers)], answers, None, members[: len(answers)])

    def for_strangers(self, count: int, rng: Rng, budget: Budget) -> Rows:
        """Soft labels for members that the family does not know, from their columns alone."""
        rows, taught = for_strangers(self.dataset, rng).at_most(50_000), []
        for place, (each, own) in enumerate(budget.each(self.each)):
            labelled = each.problem.labelled(rows, place)
            teacher = recipes.stranger_teacher(each.problem)
            left_out = teacher.fit(labelled, rng, own.take(0.6))
            scales = each.scales and ErrorScales(
                each.problem, labelled, left_out, member_folds, rng, own, each.scales
            )
            taught.append(_Taught(each.problem, teacher, scales))
        origins = evenly_drawn(or_ones(rows.weights, len(rows)), count)
        pooled, distance = Rows(rows.cells, rows.targets), rng.random((count, 1), dtype=np.float32)
        cells = augmented(self.dataset.schema.columns, pooled, origins, distance**2, rng)
        members = np.full(count, UNKNOWN)
        return Rows(cells, _labels(taught, cells, members), None, members)


def _labels(taught: list[_Taught], cells: Float32s, members: Members) -> Float32s:
    answers = [each.teacher.predict(cells, members) for each in taught]
    pairs = zip(taught, answers, strict=True)
    scales = [each.scales.logarithms(cells, members, own) for each, own in pairs if each.scales]
    return np.hstack(answers + scales, dtype=np.float32)


def _chances(rows: Rows) -> Float32s | None:
    """So that a member of many rows starves no other."""
    sizes = np.bincount(rows.members)
    if len(sizes) <= 1:
        return rows.weights
    shares = np.minimum(1, (_LARGE_MEMBER / sizes[rows.members]) ** 0.5)
    return np.asarray(or_ones(rows.weights, len(rows)) * shares)
