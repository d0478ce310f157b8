"""Train TOM or a baseline on some tasks. All go through the product's loop, with one recipe."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from benchmarks.papers.baselines import DeepResidual, SoftLayerOrdering
from benchmarks.papers.harness import SplitTask
from tomrt.training.data.training_rows import Rows
from tomrt.training.loop.losses import Loss
from tomrt.training.loop.objective import Objective
from tomrt.training.loop.optimise import optimise
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.sampler import Examples, Sampler
from tomrt.training.loop.schedule import Cosine
from tomrt.training.models import eager
from tomrt.training.models.tom import TOM

BASELINES = {"DR-MTL": DeepResidual, "DR-STL": DeepResidual, "SLO": SoftLayerOrdering}


class _Watched:
    """As in the paper, a task's score is its test error at its own best validation."""

    def __init__(
        self, tasks: Sequence[SplitTask], backward: Callable, predict: Callable, loss: str
    ) -> None:
        self.backward, self._tasks, self._predict, self._loss = backward, tasks, predict, loss
        self._best = [(np.inf, np.inf)] * len(tasks)
        self.errors = [np.nan] * len(tasks)

    def _measure(self, index: int, rows: Rows) -> tuple[float, float]:
        y, targets = self._predict(index, rows.cells), self._tasks[index].schema.targets
        loss = Loss(targets, self._loss)
        return loss.mistakes(y, rows.targets), float(loss(y, rows.targets))

    @torch.no_grad()
    def validation(self) -> float:
        found = [
            self._measure(index, task.data.validation) for index, task in enumerate(self._tasks)
        ]
        for index, task in enumerate(self._tasks):
            if found[index] <= self._best[index]:
                self._best[index], self.errors[index] = (
                    found[index],
                    self._measure(index, task.test)[0],
                )
        return sum(error for error, _ in found)


def train(
    method: str,
    tasks: Sequence[SplitTask],
    recipe: Recipe,
    steps: int,
    seed: int,
    known: np.ndarray | None = None,
) -> tuple[list[float], np.ndarray | None]:
    """Each task's test error, and TOM's embeddings, which `known` fixes. STL steps are per task."""
    if method.endswith("STL") and len(tasks) > 1:
        alone = [
            replace(t, data=replace(t.data, schema=replace(t.schema, first_variable=0)))
            for t in tasks
        ]
        return [train(method, [task], recipe, steps, seed)[0][0] for task in alone], None
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    if method in BASELINES:
        return _baseline(BASELINES[method], tasks, recipe, steps, rng), None

    model, keep_known = (
        TOM(recipe.architecture, tasks[-1].schema.outputs.stop, recipe.embedding_deviation),
        None,
    )
    if not recipe.skip_init:
        model.open_blocks()
    if known is not None:

        def keep_known() -> None:
            model.embeddings.detach().copy_(torch.from_numpy(known))

    def predict(index: int, cells: np.ndarray) -> Tensor:
        return torch.from_numpy(eager.outputs(model.eval(), tasks[index].schema, cells))

    criterion = _Watched(
        tasks,
        Objective(model, [Examples.of(t.data) for t in tasks], recipe, rng).backward,
        predict,
        recipe.loss,
    )
    optimise(model, criterion, recipe, Cosine(steps, None), keep_known)
    return criterion.errors, model.embeddings.detach().numpy()


def _baseline(
    kind: type, tasks: Sequence[SplitTask], recipe: Recipe, steps: int, rng: np.random.Generator
) -> list[float]:
    model = kind([task.schema for task in tasks], recipe.architecture, recipe.dropout)
    samplers = [Sampler(Examples.of(task.data), recipe, rng) for task in tasks]
    losses = [Loss(task.schema.targets, recipe.loss, recipe.label_smoothing) for task in tasks]
    chances = np.array([len(task.data.train) for task in tasks]) ** float(recipe.size_power)
    count = min(recipe.tasks_per_step, len(tasks))
    size = min(recipe.rows_per_step // count, recipe.most_rows_per_task)

    def backward() -> None:
        chosen = rng.choice(len(tasks), count, replace=False, p=chances / chances.sum()).tolist()
        drawn = [samplers[index].draw(size) for index in chosen]
        outputs = model.train()(chosen, [torch.from_numpy(rows.cells) for rows in drawn])
        loss = (
            sum(
                losses[i](y, rows.targets)
                for i, y, rows in zip(chosen, outputs, drawn, strict=True)
            )
            / count
        )
        loss.backward()

    def predict(index: int, cells: np.ndarray) -> Tensor:
        return model.eval()([index], [torch.from_numpy(cells)])[0]

    criterion = _Watched(tasks, backward, predict, recipe.loss)
    optimise(model, criterion, recipe, Cosine(steps, None))
    return criterion.errors
