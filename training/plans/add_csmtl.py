"""Add a table to csMTL, by the paper's machine lifelong learning.

A short-term network learns the table, and cross-validation judges it. If it is good enough, the
long-term network rehearses virtual examples: the new task's from it, and the rest from itself.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from tomrt.base.errors import TomrtError, listed
from tomrt.inference.decoding import ClassDecoder, decoders_of
from tomrt.modelfile import Contents
from tomrt.schema import Category, Schema, answers_from, spans, starts
from tomrt.training.data.dataset import Dataset, Rows, prepare
from tomrt.training.loop.losses import Loss
from tomrt.training.loop.run import Run
from tomrt.training.loop.sampler import Sampler
from tomrt.training.models import eager
from tomrt.training.models.csmtl import CsMTL
from tomrt.training.models.short_term import ShortTerm
from tomrt.training.plans.csmtl import CSMTL
from tomrt.training.plans.rehearsal import Examples, imitation, outputs_of, virtual_cells
from tomrt.training.plans.validation import finish
from tomrt.training.table import Table, as_names
from tomrt.training.trained import TrainedModel

MIN_SKILL = 0.2
SHORT_TERM_STEPS, CONSOLIDATION_STEPS = 300, 1_200
_FOLDS = 3
_BATCH = 256
_CONSOLIDATION = replace(CSMTL, learning_rate=3e-3, weight_decay=0)
_SHORT_TERM = replace(CSMTL, weight_decay=0.1)


@dataclass(frozen=True)
class _Criterion:
    loss: Callable[[], Tensor]
    validation: Callable[[], float] = lambda: 0.0  # A tie keeps the latest weights.

    def backward(self) -> float:
        loss = self.loss()
        torch.autograd.backward(loss)
        return loss.item()


def add_to_csmtl(
    contents: Contents, table: Table, min_skill: float | None, run: Run
) -> TrainedModel:
    min_skill = MIN_SKILL if min_skill is None else min_skill
    old = {task.name: task for task in contents.tasks}
    first = contents.tasks[0]
    context = [column.name for column in first.context_columns]
    if as_names(table.context) not in ([], context):
        raise TomrtError(
            f"the model's context is {listed(context) or 'the task alone'}. Leave out --context."
        )
    if context and len(old) == 1:
        table = replace(table, name=first.name)  # One long table: its context tells tasks apart.
    dataset = prepare(table, 0, run.rng, like=old.get(table.name, first))
    grown, tasks = _with_room(contents, dataset.schema)
    dataset = replace(dataset, schema=tasks[table.name])
    long_term = cast(CsMTL, eager.from_network(grown.networks[0]).to(run.device))
    new_task = _NewTask(
        long_term, dataset, first, [tasks[name].first_variable for name in old], run
    )

    skill = new_task.cross_validated_skill()
    verdict = f"the short-term network removed {max(skill, 0):.0%} of a constant guess's error"
    if not skill >= min_skill:
        raise TomrtError(
            f"{verdict}, which is not accurate enough to keep, so nothing was changed. "
            f"Give it more rows, or a --min-skill below {min_skill}."
        )
    student = new_task.consolidated(
        new_task.short_term(dataset.train, dataset.validation, share=0.2)
    )
    kind = "practice" if table.name in old else "a new task"
    run.notes.append(f"{table.name}: {verdict}; consolidated as {kind}")
    return finish(
        run, replace(grown, networks=(eager.to_network(student), *grown.networks[1:])), [dataset]
    )


def _with_room(contents: Contents, new: Schema) -> tuple[Contents, dict[str, Schema]]:
    """Add embeddings for the new task and context labels, each starting at its peers' mean."""
    network, first = contents.networks[0], contents.tasks[0]
    z, parts = network.weights["embeddings"], []
    for before, after, span in zip(
        first.context_columns, new.context_columns, spans(first.context_columns), strict=True
    ):
        parts += [z[span], np.tile(z[span].mean(axis=0), (after.size - before.size, 1))]
    tasks = {task.name: task for task in contents.tasks}
    parts.append(z[[task.first_variable for task in contents.tasks]])
    if new.name not in tasks:
        parts.append(parts[-1].mean(axis=0, keepdims=True))
        tasks[new.name] = new
    for row, name in enumerate(tasks, starts(new.context_columns)[-1]):
        tasks[name] = replace(tasks[name], columns=new.columns, first_variable=row)
    networks = (network.with_variables(embeddings=np.vstack(parts)), *contents.networks[1:])
    return Contents(networks, tuple(tasks.values())), tasks


class _NewTask:
    """One table's rows, and the frozen network that they are new to."""

    def __init__(
        self, long_term: CsMTL, dataset: Dataset, before: Schema, old_tasks: list[int], run: Run
    ) -> None:
        self._long_term, self._dataset, self._schema, self._run = (
            long_term,
            dataset,
            dataset.schema,
            run,
        )
        self._before, self._old_tasks = before, old_tasks
        self._loss = Loss(self._schema.targets, "cross-entropy", CSMTL.label_smoothing)
        self._labels = [
            place
            for place, column in enumerate(self._schema.columns)
            if place >= len(self._schema.primary) and isinstance(column, Category)
        ]
        self._taught = {tuple(row) for row in dataset.train.cells[:, self._labels].tolist()}

    def _own(self, cells: np.ndarray) -> Examples:
        return Examples(cells, np.full(len(cells), self._schema.first_variable))

    def _old_examples(self, count: int) -> tuple[Examples, np.ndarray]:
        """Virtual examples of what was known, and which of them are in this table's contexts."""
        rng = self._run.rng
        cells = virtual_cells(self._before, self._dataset.train.cells, count, rng)
        tasks = rng.choice(self._old_tasks, count)
        taught = np.array([tuple(row) in self._taught for row in cells[:, self._labels].tolist()])
        return Examples(cells, tasks), taught & (tasks == self._schema.first_variable)

    def _new_examples(self, count: int) -> Examples:
        rng, real, primary = self._run.rng, self._dataset.train.cells, len(self._schema.primary)
        cells = virtual_cells(self._schema, real, count, rng)
        cells[:, self._labels] = real[rng.integers(len(real), size=count)][:, self._labels]
        cells[: count // 4, :primary] = real[rng.integers(len(real), size=count // 4), :primary]
        return self._own(cells)

    def short_term(self, train: Rows, validation: Rows | None, share: float) -> ShortTerm:
        schema = self._schema
        model = ShortTerm(self._long_term, len(schema.inputs)).to(self._run.device)
        sampler = Sampler(replace(self._dataset, train=train), _SHORT_TERM, self._run.rng)
        # Practice adds to what a task knew. The more rows it brings, the less the old counts.
        memory = 100 / (100 + len(train)) if schema.first_variable in self._old_tasks else 0

        def loss() -> Tensor:
            rows = sampler.draw(_BATCH // 2)
            total = self._loss(outputs_of(model, schema, self._own(rows.cells)), rows.targets)
            if memory:
                examples, taught = self._old_examples(_BATCH)
                if taught.any():
                    known = Examples(examples.cells[taught], examples.tasks[taught])
                    total = total + memory * self._imitation(model, self._long_term, known)
            return total

        def error() -> float:
            if not validation:
                return 0.0
            with torch.no_grad():
                return float(
                    self._loss(
                        outputs_of(model, schema, self._own(validation.cells)), validation.targets
                    )
                )

        planned = max(SHORT_TERM_STEPS, min(len(train) // 8, 3_000))
        self._run.train(
            "", model, _Criterion(loss, error), _SHORT_TERM, self._run.cosine(planned, share)
        )
        return model

    def _imitation(self, student: nn.Module, teacher: nn.Module, examples: Examples) -> Tensor:
        with torch.no_grad():
            expected = outputs_of(teacher, self._schema, examples)
        return imitation(self._schema, outputs_of(student, self._schema, examples), expected)

    def cross_validated_skill(self) -> float:
        """The share of a constant guess's error that is gone. One holdout is too noisy."""
        train, validation = self._dataset.train, self._dataset.validation
        cells, truth = (
            np.vstack([train.cells, validation.cells]),
            np.vstack([train.targets, validation.targets]),
        )
        folds = self._run.rng.permutation(len(cells)) % _FOLDS
        outputs = np.empty((len(cells), len(self._schema.outputs)), dtype=np.float32)
        for held in (folds == fold for fold in np.unique(folds)):
            model = self.short_term(Rows(cells[~held], truth[~held]), None, share=0.1)
            with torch.no_grad():
                for rows in np.array_split(np.flatnonzero(held), 1 + held.sum() // 4_096):
                    outputs[rows] = (
                        outputs_of(model, self._schema, self._own(cells[rows])).cpu().numpy()
                    )
        return _skill(self._schema, outputs, truth)

    def consolidated(self, short_term: ShortTerm) -> CsMTL:
        """Rehearse old tasks from the long-term network, and the new from the short-term one."""
        student = copy.deepcopy(self._long_term)

        def loss() -> Tensor:
            total = self._imitation(student, short_term, self._new_examples(_BATCH))
            examples, taught = self._old_examples(2 * _BATCH)
            if taught.all():
                return total
            others = Examples(examples.cells[~taught], examples.tasks[~taught])
            return total + 3 * self._imitation(student, self._long_term, others)

        self._run.train(
            "consolidating",
            student,
            _Criterion(loss),
            _CONSOLIDATION,
            self._run.cosine(CONSOLIDATION_STEPS),
        )
        return student


def _skill(schema: Schema, outputs: np.ndarray, truth: np.ndarray) -> float:
    answers, skills = answers_from(schema.targets, outputs), []
    for decoder, column in zip(decoders_of(schema.targets), truth.T, strict=True):
        known = ~np.isnan(column)
        expected = column[known].astype(np.float64)
        if not known.any():
            continue
        if isinstance(decoder, ClassDecoder):
            # The Brier score, which unlike accuracy can tell when a rare class has been learned.
            found = decoder.probabilities(answers[known])
            expected = np.eye(decoder.target.size)[expected.astype(np.intp)]
        else:
            found = (decoder.cells(answers[known]) - decoder.target.centre) / decoder.target.scale
        error, constant = (
            np.square(found - expected).sum(),
            np.square(expected - expected.mean(axis=0)).sum(),
        )
        # If the target never varies, a small error is all that can be asked.
        skills.append(1 - error / max(constant, 0.01 * len(expected)))
    return float(np.mean(skills))
