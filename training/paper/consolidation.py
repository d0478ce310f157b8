"""The csMTL paper's consolidation: a short-term network learns, and the long-term one rehearses."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from tomrt.schema.fields import Category
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.training_rows import Rows
from tomrt.training.loop.losses import Loss
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.sampler import Examples, Sampler
from tomrt.training.loop.schedule import Cosine
from tomrt.training.models.csmtl import CsMTL
from tomrt.training.paper.csmtl_training import CSMTL
from tomrt.training.paper.rehearsal import VirtualRows, imitation, virtual_cells, virtual_outputs
from tomrt.training.paper.short_term import ShortTerm
from tomrt.training.run.training_run import Run

# The least steps of the short-term network, and those of rehearsal. More would slow each `add`.
SHORT_TERM_STEPS, CONSOLIDATION_STEPS = 300, 1_200
_BATCH = 256
_CONSOLIDATION = replace(CSMTL, learning_rate=3e-3, weight_decay=0)
_SHORT_TERM = replace(CSMTL, weight_decay=0.1)


@dataclass(frozen=True)
class _Criterion:
    loss: Callable[[], Tensor]
    validation: Callable[[], float] = lambda: 0.0  # A tie keeps the latest weights.

    def backward(self) -> None:
        torch.autograd.backward(self.loss())


class NewTask:
    """One table's rows, and the frozen network that they are new to."""

    def __init__(
        self,
        long_term: CsMTL,
        dataset: Dataset,
        before: Schema,
        old_tasks: list[int],
        loss: str,
        run: Run,
    ) -> None:
        self._long_term = long_term
        self._dataset = dataset
        self._schema = dataset.schema
        self._run = run
        self._before, self._old_tasks = before, old_tasks
        self._loss = Loss(self._schema.targets, loss, CSMTL.label_smoothing)
        self._labels = [
            place
            for place, column in enumerate(self._schema.columns)
            if place >= len(self._schema.primary) and isinstance(column, Category)
        ]
        self._taught = {tuple(row) for row in dataset.train.cells[:, self._labels].tolist()}

    def _own(self, cells: np.ndarray) -> VirtualRows:
        return VirtualRows(cells, np.full(len(cells), self._schema.first_variable))

    def _old_examples(self, count: int) -> tuple[VirtualRows, np.ndarray]:
        """Virtual examples of what was known, and which of them are in this table's contexts."""
        rng = self._run.rng
        cells = virtual_cells(self._before, self._dataset.train.cells, count, rng)
        tasks = rng.choice(self._old_tasks, count)
        taught = np.array([tuple(row) in self._taught for row in cells[:, self._labels].tolist()])
        return VirtualRows(cells, tasks), taught & (tasks == self._schema.first_variable)

    def _new_examples(self, count: int) -> VirtualRows:
        rng, real, primary = self._run.rng, self._dataset.train.cells, len(self._schema.primary)
        cells = virtual_cells(self._schema, real, count, rng)
        cells[:, self._labels] = real[rng.integers(len(real), size=count)][:, self._labels]
        cells[: count // 4, :primary] = real[rng.integers(len(real), size=count // 4), :primary]
        return self._own(cells)

    def short_term(self, train: Rows, validation: Rows | None, share: float) -> ShortTerm:
        schema = self._schema
        model = ShortTerm(self._long_term, len(schema.inputs))
        sampler = Sampler(
            replace(Examples.of(self._dataset), rows=train, size=len(train)),
            _SHORT_TERM,
            self._run.rng,
        )
        # Practice adds to what a task knew. The more rows it brings, the less the old counts.
        memory = 100 / (100 + len(train)) if schema.first_variable in self._old_tasks else 0

        def loss() -> Tensor:
            rows = sampler.draw(_BATCH // 2)
            total = self._loss(virtual_outputs(model, schema, self._own(rows.cells)), rows.targets)
            if memory:
                examples, taught = self._old_examples(_BATCH)
                if taught.any():
                    known = VirtualRows(examples.cells[taught], examples.tasks[taught])
                    total = total + memory * self._imitation(model, self._long_term, known)
            return total

        def error() -> float:
            if not validation:
                return 0.0
            with torch.no_grad():
                return float(
                    self._loss(
                        virtual_outputs(model, schema, self._own(validation.cells)),
                        validation.targets,
                        validation.weights,
                    )
                )

        planned = max(SHORT_TERM_STEPS, min(len(train) // 8, 3_000))
        self._train(model, _Criterion(loss, error), _SHORT_TERM, planned, share)
        return model

    def _train(
        self, model: nn.Module, criterion: _Criterion, recipe: Recipe, steps: int, share: float
    ) -> None:
        run, budget = self._run, self._run.budget.take(share, self._schema.name)
        schedule = Cosine(run.steps or steps, budget.deadline, run.processes.clock)
        run.train(model, lambda: criterion, recipe, lambda: schedule, budget)

    def _imitation(self, student: nn.Module, teacher: nn.Module, examples: VirtualRows) -> Tensor:
        with torch.no_grad():
            expected = virtual_outputs(teacher, self._schema, examples)
        return imitation(self._schema, virtual_outputs(student, self._schema, examples), expected)

    def outputs(self, train: Rows, cells: np.ndarray) -> Tensor:
        """The outputs for these cells of a short-term network that has learned the `train` rows."""
        model = self.short_term(train, None, share=0.1)
        with torch.no_grad():
            parts = np.array_split(cells, 1 + len(cells) // 4_096)
            return torch.cat(
                [virtual_outputs(model, self._schema, self._own(part)) for part in parts]
            ).cpu()

    def consolidated(self, short_term: ShortTerm) -> CsMTL:
        """Rehearse old tasks from the long-term network, and the new from the short-term one."""
        student = copy.deepcopy(self._long_term)

        def loss() -> Tensor:
            total = self._imitation(student, short_term, self._new_examples(_BATCH))
            examples, taught = self._old_examples(2 * _BATCH)
            if taught.all():
                return total
            others = VirtualRows(examples.cells[~taught], examples.tasks[~taught])
            return total + 3 * self._imitation(student, self._long_term, others)

        self._train(student, _Criterion(loss), _CONSOLIDATION, CONSOLIDATION_STEPS, 1)
        return student
