"""Train a family's network and its founders' contexts, in the two stages of a lone table."""

from dataclasses import replace

import numpy as np
import torch

from tomrt.base.display import printable
from tomrt.base.errors import about
from tomrt.kernels.folded import Float32s
from tomrt.schema import Number, starts
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.family import MemberRows, Members
from tomrt.training.loop.family_objective import FamilyObjective
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.run import Run
from tomrt.training.loop.schedule import Constant, LinearDecay
from tomrt.training.loop.untrained import untrained_tom
from tomrt.training.models import eager
from tomrt.training.models.csmtl import CsMTL
from tomrt.training.models.family import FamilyModel
from tomrt.training.models.frozen import Frozen
from tomrt.training.summary import target_score
from tomrt.training.teachers.distillation import FIRST_SHARE, SECOND_SHARE, as_answers, judged_by
from tomrt.training.teachers.family import Findings
from tomrt.training.teachers.family_labels import (
    UNKNOWN,
    UNKNOWN_SHARE,
    Teachers,
    can_teach_family,
    fit_teachers,
)
from tomrt.training.teachers.features import Features
from tomrt.training.teachers.frames import Owners, in_own_units

FAMILY = Recipe(
    skip_init=False,
    rows_per_step=1_024,
    embedding_boost=20,
    learning_rate=8e-3,
    second_moment=0.95,
    matrix_rate=0.03,
    ema=True,
    teacher_rows=40_000,
    noise_fading=1.5,
    sparsity=0.0005,
)

_FIRST_STAGE = 0.35
# Under a time limit: the share of a stage that its teachers may take, and the least that is of use.
_TEACHING_TIME, _LEAST_TEACHING_SECONDS = 0.3, 0.4
_LEAST_TAUGHT_STEPS = 100
_HIDDEN_IN_LESSONS = 0.005
_SAMPLED_MEMBERS, _SAMPLED_ROWS = 20, 6_000
# Past this many rows, a member is drawn by the square root of its rows.
_LARGE_ROWS = 500
_MOST_STEPS = 20_000
# The second stage is longer the further the first left the network from its teacher, in skill.
_USUAL_LAG, _LEAST_STRETCH, _MOST_STRETCH = 0.015, 0.7, 1.7
_LAG_ROWS = 2_048


def planned_steps(rows: float) -> int:
    return min(_MOST_STEPS, round(max(200 + 5 * rows**0.5, rows / 12)))


class Founding:
    def __init__(
        self,
        dataset: Dataset,
        members: Members,
        founders: Members,
        owners: Owners,
        recipe: Recipe,
        run: Run,
    ) -> None:
        """`members` has each row's. From here on, and in `owners`, they count among `founders`."""
        self._recipe, self._run, self._owners = recipe, run, owners
        self._schema = schema = dataset.schema
        rng = np.random.default_rng(run.random_key(3, shared=True))
        assert dataset.whole is not None
        chosen = np.flatnonzero(np.isin(members, founders))
        self._steps = run.steps or round(recipe.effort * planned_steps(len(chosen)))
        members = np.searchsorted(founders, members[chosen])
        order = np.argsort(members, kind="stable")
        chosen = chosen[order]
        self._whole = MemberRows.of(dataset.whole.part(chosen), members[order])
        is_training = chosen < len(dataset.train)
        self.training, self.validation = (
            self._whole.take(is_training),
            self._whole.take(~is_training),
        )
        sizes = np.bincount(members, minlength=len(founders))
        self._chances = np.minimum(sizes, np.sqrt(sizes * _LARGE_ROWS))
        if self._whole.weights is not None:
            totals = np.bincount(self._whole.members, self._whole.weights, len(founders))
            self._chances *= totals / np.maximum(sizes, 1)
        sampled = rng.permutation(np.unique(self.validation.members))[:_SAMPLED_MEMBERS]
        sampled = sampled[np.cumsum(sizes[sampled]) - sizes[sampled] < _SAMPLED_ROWS]
        self._judged = self.validation.take(np.isin(self.validation.members, sampled))
        self._features = Features(schema.columns, self._whole.cells)
        self._findings = [Findings() for _ in schema.targets]
        torch.manual_seed(int(rng.integers(2**62)))
        self.model = FamilyModel(self._untrained(dataset), len(founders), len(schema.columns)).to(
            run.device
        )

    def _untrained(self, dataset: Dataset) -> eager.Model:
        shape, schema = self._recipe.architecture, self._schema
        if shape.kind == "tom":
            return untrained_tom(self._recipe, [dataset])
        model = CsMTL(shape, 1, starts(schema.columns)[-1], len(schema.outputs))
        for name, parameter in model.named_parameters():
            if name.endswith("alpha"):
                parameter.detach().fill_(1)
        return model

    def train(self, time_share: float) -> None:
        run, recipe, name = self._run, self._recipe, self._schema.name
        first = max(1, round(_FIRST_STAGE * self._steps))
        teachers = self._teachers(self.training, self._judged, _FIRST_STAGE * time_share)
        lessons = self._stage(
            name,
            self.training,
            teachers,
            replace(recipe, sparsity=0),
            Constant,
            first,
            _FIRST_STAGE * time_share,
        )
        # What had not seen the validation rows: the model, and each member's own teacher's answers.
        self.first = self.model.network(), self.model.all_contexts()
        unanswered = np.full((len(self.validation), len(self._schema.outputs)), np.nan, np.float32)
        self.alone = teachers.alone(self.validation) if teachers else unanswered
        if teachers:
            self._record_teachers(teachers)
        if first == self._steps or run.interrupted():
            return
        second = self._steps - first
        if teachers and not run.steps:
            second = round(second * self._stretch(lessons))
        rest = (1 - _FIRST_STAGE) * time_share / (1 - _FIRST_STAGE * time_share)
        teachers = (
            self._teachers(self._whole, self._judged.take(slice(0)), rest)
            if teachers and run.saved_progress() != 1
            else None
        )
        self._stage(
            f"{name}, on all rows",
            self._whole,
            teachers,
            recipe,
            LinearDecay,
            second,
            rest,
        )

    def _record_teachers(self, teachers: Teachers) -> None:
        rows, name = (
            self.validation.take(judged_by(self._run.teaching, len(self.validation))),
            self._schema.name,
        )
        for place, (target, teacher) in enumerate(
            zip(self._schema.targets, teachers.each, strict=True)
        ):
            if callable(teacher) and len(rows):
                found, truth = teacher(rows.cells, rows.members), rows.targets[:, place]
                if isinstance(target, Number):
                    found, truth = (
                        in_own_units(target, y, rows.members, self._owners)
                        for y in (found[:, 0], truth)
                    )
                self._run.teacher_scores[name, target.name] = target_score(
                    name, target, found, found, truth, rows.weights
                )

    def first_answers(self, rows: MemberRows) -> Float32s:
        """From the model as the first stage left it."""
        network, contexts = self.first
        return Frozen(network, self._schema).answers(rows.cells, contexts[rows.members])

    def _stretch(self, lessons: MemberRows) -> float:
        lessons = lessons.take(lessons.members != UNKNOWN)
        lessons = lessons.take(slice(None, None, 1 + len(lessons) // _LAG_ROWS))
        found = self.first_answers(lessons)
        whole = np.nanvar(as_answers(self._schema.targets, self._whole.targets), axis=0).sum()
        lag = np.nanmean(np.square(found - lessons.targets), axis=0).sum() / (whole + 1e-12)
        stretch = np.clip(np.sqrt(lag / _USUAL_LAG), _LEAST_STRETCH, _MOST_STRETCH)
        return self._run.processes.all_max(float(stretch))

    def _teachers(
        self, rows: MemberRows, held_out: MemberRows, time_share: float
    ) -> Teachers | None:
        run = self._run
        deadline, covered = (
            run.deadline(_TEACHING_TIME * time_share),
            run.teaching.covers(self._schema.targets),
        )
        if not (all(covered) or can_teach_family(self._schema, self._features, rows)):
            return None
        rushed = deadline is not None and deadline - run.processes.clock() < _LEAST_TEACHING_SECONDS
        if not any(covered) and (self._steps < _LEAST_TAUGHT_STEPS or rushed):
            run.cut_short |= rushed
            return None

        def is_late() -> bool:
            late = deadline is not None and run.processes.clock() > deadline
            run.cut_short |= late
            return late or run.interrupted()

        rng = np.random.default_rng(run.random_key(2, shared=True))
        given = self._schema, self._features, rows, self._findings, held_out
        with about(self._schema.name):
            return fit_teachers(*given, rng, is_late, run.teaching, self._owners)

    def _stage(
        self,
        title: str,
        rows: MemberRows,
        teachers: Teachers | None,
        recipe: Recipe,
        kind: type[Constant | LinearDecay],
        steps: int,
        time_share: float,
    ) -> MemberRows:
        """It gives the rows that it trained on."""
        run, targets = self._run, self._schema.targets
        deadline = run.deadline(time_share)
        if teachers:
            wanted = max(recipe.teacher_rows, 8 * len(teachers.taught)) // (
                4 if run.cut_short else 1
            )
            count = max(len(teachers.taught), min(wanted, steps * recipe.rows_per_step // 10))
            share = (FIRST_SHARE if kind is Constant else SECOND_SHARE) / (1 + 2 * UNKNOWN_SHARE)
            count = run.teaching.bounded(count, share)
            lessons = teachers.lessons(count, np.random.default_rng(run.random_key(4)))
            recipe = replace(recipe, dropout=0, hidden_cells=_HIDDEN_IN_LESSONS)
        else:
            lessons = replace(rows, targets=as_answers(targets, rows.targets))
            noise = recipe.noise(len(rows), False)
            hidden = _HIDDEN_IN_LESSONS + recipe.hidden_cells * noise
            recipe = replace(recipe, dropout=recipe.dropout * noise, hidden_cells=hidden)
        held = replace(self.validation, targets=as_answers(targets, self.validation.targets))
        held = held.take(slice(None if kind is Constant and not teachers else 0))
        criterion = FamilyObjective(
            self.model, self._schema, lessons, self._chances, held, recipe, run.rng, run.processes
        )
        run.train(
            printable(title),
            self.model,
            criterion,
            recipe,
            kind(steps, deadline, run.processes.clock),
        )
        return lessons
