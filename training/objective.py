"""What training minimises: a model's loss on a fresh batch, and on the validation rows."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tomrt.training import reference, step
from tomrt.training.dataset import Dataset, Rows
from tomrt.training.grid import Grid
from tomrt.training.losses import Loss
from tomrt.training.recipe import Recipe
from tomrt.training.sampler import Sampler, as_trained, keep_subsets
from tomrt.training.tom import TOM

_MONITORED_CELLS = 20_000


class Objective:
    def __init__(
        self,
        model: reference.Model,
        datasets: Sequence[Dataset],
        recipe: Recipe,
        rng: np.random.Generator,
    ) -> None:
        self._model, self._recipe, self._rng = model, recipe, rng
        views = [as_trained(dataset, recipe) for dataset in datasets]
        self._schemas = [view.schema for view in views]
        self._samplers = [Sampler(view, recipe, rng) for view in views]
        self._losses = [Loss(s.targets, recipe.loss, recipe.label_smoothing) for s in self._schemas]
        self._monitored = [self._monitor(view.validation) for view in views]
        self._grids = [
            Grid(v.schema, v.train.cells, recipe.knots, rng) for v in views if recipe.knots
        ]
        chances = np.array([len(view.train) for view in views]) ** float(recipe.size_power)
        self._chances = chances / chances.sum()
        self._tasks = min(recipe.tasks_per_step, len(views))
        self._rows = min(recipe.rows_per_step // self._tasks, recipe.most_rows_per_task)
        for module in model.modules():
            if isinstance(module, nn.Dropout):
                module.p = recipe.dropout

    def _monitor(self, rows: Rows) -> Rows:
        """An even sample of a large table's rows, with the same subsets at every validation."""
        stride = max(1, -(-rows.cells.size // _MONITORED_CELLS))
        sample = Rows(rows.cells[::stride], rows.targets[::stride])
        return (
            keep_subsets(sample, self._rng)
            if self._recipe.autoencode and self._recipe.subsets
            else sample
        )

    def backward(self) -> float:
        """Add one step's gradients, and return its loss."""
        self._model.train()
        chosen = self._rng.choice(len(self._schemas), self._tasks, replace=False, p=self._chances)
        drawn = {int(task): self._samplers[task].draw(self._rows) for task in chosen}
        if self._grids and isinstance(self._model, TOM):
            outputs = step.forward(
                self._model,
                [self._schemas[task].outputs for task in drawn],
                [self._grids[task].interpolate(rows.cells) for task, rows in drawn.items()],
                [self._recipe.dropout * self._samplers[task].noise for task in drawn],
            )
            pairs = zip(drawn.items(), outputs, strict=True)
            return self._back(
                torch.stack([self._losses[t](y, rows.targets) for (t, rows), y in pairs]).sum()
            )
        # One table at a time, because the true encoder holds rows x variables x width.
        return sum(
            self._back(
                self._losses[task](
                    reference.run(self._model, self._schemas[task], rows.cells), rows.targets
                )
            )
            for task, rows in drawn.items()
        )

    def _back(self, loss: Tensor) -> float:
        torch.autograd.backward(loss if self._recipe.as_published else loss / self._tasks)
        return loss.item() / self._tasks

    def validation(self) -> float:
        """Summed over the tables, on the true encoder. The paper watches accuracy, not the loss."""
        self._model.eval()
        kind = "error" if self._recipe.as_published else self._recipe.loss
        total = 0.0
        for schema, rows in zip(self._schemas, self._monitored, strict=True):
            if len(rows):
                outputs = torch.from_numpy(reference.outputs(self._model, schema, rows.cells))
                total += float(Loss(schema.targets, kind)(outputs, rows.targets))
        return total
