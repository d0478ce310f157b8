"""Distillation: grow a table into many made-up rows, labelled by its teachers.

A network learns a few hundred rows by heart. Given thousands of rows near them, with a good
predictor's predictions, it learns that predictor, and runs a thousand times faster than it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Number, spans
from tomrt.schema.likelihoods import Likelihoods
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.family_rows import as_unknown_members
from tomrt.training.data.training_rows import UNKNOWN, Members, Rows
from tomrt.training.data.weights import evenly_drawn, or_ones
from tomrt.training.loop.budget import Budget
from tomrt.training.teachers import choice
from tomrt.training.teachers.augmentation import augmented, mixed, with_borrowed
from tomrt.training.teachers.blend import Blend
from tomrt.training.teachers.boosting import Boosting
from tomrt.training.teachers.error_scales import ErrorScales
from tomrt.training.teachers.estimator import Estimator, TeacherOptions
from tomrt.training.teachers.folds import member_folds, random_folds
from tomrt.training.teachers.teacher import Problem, Rng, Teacher

# Past this many rows, a member counts by the square root of its rows.
_LARGE_MEMBER = 500
JUDGED_ROWS, _ROWS_AT_ONCE = 2_048, 16_384
# The most of the made-up rows that are real ones, with their true numbers.
_REAL_SHARE = 0.15
# Of a lone table's made-up rows, this share lies between two real ones.
_MIXED_SHARE = 0.4
# Of a constant guess's, where a teacher gives no out-of-fold predictions.
_USUAL_ERROR = 0.4
# Trees teach a large table's network only if they get this share of a blend with it.
_LEAST_TREES_SHARE, _LEAST_VALIDATION_ROWS = 0.4, 200


@dataclass
class _Taught:
    """One target's teacher, and the scales of its errors if the target has quantiles."""

    problem: Problem
    teacher: Teacher
    scales: ErrorScales | None = None
    # The mean error of its out-of-fold predictions, or NaN if it gave none.
    error: float = math.nan


class Teachers:
    """A teacher for each of a dataset's targets, and the examples that they label."""

    def __init__(
        self,
        dataset: Dataset,
        teaching: TeacherOptions,
        by_default: bool,
        most_rows: int = choice.MOST_SMALL_ROWS,
        networks: choice.Networks | None = None,
    ) -> None:
        """Without `by_default`, only the user's estimator would teach."""
        self.dataset, schema, self._networks = dataset, dataset.schema, networks
        users = [teaching.teacher_for(dataset, target) for target in schema.targets]
        # Whether the network learns their predictions, or else the real rows.
        self.teach = all(users) or (
            choice.can_teach(dataset, most_rows) and (by_default or any(users))
        )
        self._may_boost, self._has_trees, self.each = by_default, False, list[_Taught]()
        for target, user in zip(schema.targets, users, strict=True):
            problem = Problem(schema.columns, target)
            teacher = (user or self._default(problem)) if self.teach else self._trees(problem)
            self.each.append(_Taught(problem, teacher))
        self._frame_builder = next(
            (user.frame_builder for user in users if user and self.teach), None
        )

    def _default(self, problem: Problem) -> Teacher:
        if self.dataset.task_column:
            return choice.family_teacher(problem)
        return choice.lone_teacher(problem, len(self.dataset.train), self._networks)

    def _trees(self, problem: Problem) -> Teacher:
        return Boosting(problem, random_folds, sees_members=bool(self.dataset.task_column))

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> None:
        """Fit the teachers.

        Error scales are fitted once, so that the validation rows stay new to them.
        """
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
                errors = each.problem.likelihood.error(left_out, labelled.targets)
                each.error = float(
                    np.ma.masked_invalid(errors).mean(keepdims=True).filled(np.nan)[0]
                )
            if needs_scales:
                if isinstance(each.teacher, Estimator):
                    left_out = self._trees(each.problem).fit(labelled, rng, own.take(0.5))
                each.scales = ErrorScales(each.problem, labelled, left_out, random_folds, rng, own)

    def add_trees(
        self, network: Callable[[Float32s, Members], Float32s], rng: Rng, budget: Budget
    ) -> bool:
        """Let boosted trees teach a large table, if they better its network's validation.

        Says whether.
        """
        dataset = self.dataset
        known = (~np.isnan(dataset.validation.targets)).sum(axis=0).tolist()
        if self.teach or not self._may_boost or min(known) < _LEAST_VALIDATION_ROWS:
            return False
        if len(dataset.schema.outputs) > choice.MOST_BOOSTED_CLASSES or budget.is_spent():
            return False
        blends, outputs = [], spans(dataset.schema.targets)
        for place, (each, part) in enumerate(budget.each(self.each)):
            own = choice.Validated(network, outputs[place], known[place])
            blends.append(Blend(each.problem, [own, Boosting(each.problem, own.folds)], prior=0.1))
            blends[-1].fit(each.problem.labelled(dataset.whole, place), rng, part)
        if max(blend.shares[1:].sum() for blend in blends) >= _LEAST_TREES_SHARE:
            self.teach = self._has_trees = True
            self.each = [
                replace(each, teacher=blend) for each, blend in zip(self.each, blends, strict=True)
            ]
        return self.teach

    def predictions(self, rows: Rows) -> Float32s:
        return np.hstack([each.teacher.predict(rows.cells, rows.members) for each in self.each])

    def error_ratios(self) -> list[np.ndarray]:
        return [each.scales.ratios for each in self.each if each.scales]

    def real_rows(self, rows: Rows) -> Rows:
        """The rows with any error scales as more targets, and with weights by which to draw
        them.
        """
        scaled = [each for each in self.each if each.scales]
        labels = [_labels([each], rows.cells, rows.members)[:, 1:] for each in scaled]
        return replace(rows, targets=np.hstack([rows.targets, *labels]), weights=_chances(rows))

    def soft_labels(self, count: int, rng: Rng, budget: Budget) -> Rows:
        """So many made-up rows with the teachers' labels as targets, or fewer if the time
        runs out.
        """
        rows, is_family = self._rows, self.dataset.task_column
        order = rng.permutation(len(rows))
        chances = or_ones(_chances(rows), len(rows))[order]
        origins = rng.permutation(order[evenly_drawn(chances, count)])
        members, cells = rows.members[origins], self._made_up(rows, origins, rng)
        cells, parts = (
            self._frame_builder.plausible(cells) if self._frame_builder else cells,
            list[Float32s](),
        )
        # The first rows will judge the student. They are few, so that every fold predicts them.
        edges = [0, *range(min(JUDGED_ROWS, count), count, _ROWS_AT_ONCE), count]
        chunks = [slice(*pair) for pair in pairwise(edges)]
        # A user's estimator may not be safe in threads.
        threads = 1 if self._frame_builder else budget.status.most_threads

        def labels(own: slice) -> Float32s:
            return _labels(self.each, cells[own], members[own])

        for first in range(0, len(chunks), threads):
            if not (len(parts) > 1 and budget.is_spent(first / len(chunks))):
                parts += budget.in_parallel(labels, chunks[first : first + threads])
        predictions = np.vstack(parts)
        if not (is_family or self._frame_builder):
            self._put_in_real_rows(cells[: len(predictions)], predictions, origins)
        return Rows(cells[: len(predictions)], predictions, None, members[: len(predictions)])

    def near(self, held: Rows, count: int, rng: Rng) -> Rows:
        """Soft labels for rows that are like new ones: close to some that were `held` out."""
        origins, distance = np.arange(count) % len(held), rng.random((count, 1), np.float32) ** 4
        cells = augmented(self.dataset.schema.columns, held, origins, distance, rng)
        return Rows(cells, _labels(self.each, cells, held.members[origins]))

    def _made_up(self, rows: Rows, origins: Members, rng: Rng) -> Float32s:
        columns, distance = self.dataset.schema.columns, rng.random((len(origins), 1), np.float32)
        # Where the rows are many already, the made-up ones stay near them.
        distance **= 4 if len(rows) > choice.MOST_SMALL_ROWS else 1
        cells = augmented(columns, rows, origins, distance, rng)
        if self.dataset.task_column:
            return with_borrowed(columns, rows, cells, rng)
        some = rng.random(len(cells)) < _MIXED_SHARE
        cells[some] = mixed(columns, rows, origins[some], distance[some], rng)
        return cells

    def _put_in_real_rows(self, cells: Float32s, predictions: Float32s, origins: Members) -> None:
        """Replace the last soft labels by real rows.

        With little noise, those know what teachers smooth.
        """
        if len(self.each) == 1 and isinstance(self.each[0].problem.target, Number):
            skill = 1 - self.each[0].error / (self.constant_errors()[0] + 1e-12)
            count = int(_REAL_SHARE * np.nan_to_num(skill).clip(0, 1) * len(predictions))
            real, last = self._rows.part(origins[:count]), slice(len(predictions) - count, None)
            cells[last], predictions[last, :1] = real.cells, real.targets
            if self.each[0].scales:
                predictions[last, 1:] = _labels(self.each, real.cells, real.members)[:, 1:]

    def constant_errors(self) -> np.ndarray:
        """For each target, the mean error of a constant guess."""
        likelihoods = Likelihoods(self.dataset.schema.targets)
        real = likelihoods.encode(self.dataset.whole.at_most(5_000).targets)
        errors = likelihoods.errors(np.nanmean(real, axis=0), real)
        return np.asarray(np.ma.masked_invalid(errors).mean(axis=0).filled(0))

    def errors(self) -> np.ndarray:
        """For each target, its teacher's mean error on real rows, or a guess at that."""
        known = np.array([each.error for each in self.each])
        return np.where(np.isnan(known), _USUAL_ERROR * self.constant_errors(), known)

    def for_unknown_members(self, count: int, rng: Rng, budget: Budget) -> Rows:
        """Soft labels for members that the family does not know, from their columns alone."""
        rows, taught = as_unknown_members(self.dataset, rng).at_most(50_000), []
        for place, (each, own) in enumerate(budget.each(self.each)):
            labelled = each.problem.labelled(rows, place)
            teacher = choice.unknown_member_teacher(each.problem)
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
    predictions = [each.teacher.predict(cells, members) for each in taught]
    pairs = zip(taught, predictions, strict=True)
    scales = [each.scales.logarithms(cells, members, own) for each, own in pairs if each.scales]
    return np.hstack(predictions + scales, dtype=np.float32)


def _chances(rows: Rows) -> Float32s | None:
    """The weights by which to draw rows, so that a member of many rows starves no other."""
    sizes = np.bincount(rows.members)
    if len(sizes) <= 1:
        return rows.weights
    shares = np.minimum(1, (_LARGE_MEMBER / sizes[rows.members]) ** 0.5)
    return np.asarray(or_ones(rows.weights, len(rows)) * shares)
