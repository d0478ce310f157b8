"""What training minimises: a model's loss on a fresh batch, and on the validation rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from tomrt.schema import are_numbers
from tomrt.training.data.dataset import Dataset, Rows
from tomrt.training.data.knots import moving_knots
from tomrt.training.loop.distributed import ProcessGroup
from tomrt.training.loop.losses import Loss
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.sampler import Sampler, SoftLabelSampler, as_trained, keep_subsets
from tomrt.training.models import eager, fast_step
from tomrt.training.models.grid import Grid
from tomrt.training.models.tom import TOM
from tomrt.training.teachers.distillation import SoftLabels

_MONITORED_CELLS = 100_000
_MONITORED_AT_ONCE = 512
_HIDDEN_IN_SOFT_LABELS = 0.02


class Objective:
    def __init__(
        self,
        model: eager.Model,
        datasets: Sequence[Dataset],
        recipe: Recipe,
        rng: np.random.Generator,
        soft_labels: Mapping[int, SoftLabels] | None = None,
        processes: ProcessGroup | None = None,
        sizes: Sequence[int] | None = None,
    ) -> None:
        """`soft_labels` stand in for the rows of the datasets at those positions.

        Tables are drawn by their `sizes`, which by default are their rows.
        """
        self._model, self._recipe, self._rng = model, recipe, rng
        views = [as_trained(dataset, recipe) for dataset in datasets]
        self._schemas = [view.schema for view in views]
        self.samplers: list[Sampler | SoftLabelSampler] = [Sampler(v, recipe, rng) for v in views]
        losses = [Loss(s.targets, recipe.loss, recipe.label_smoothing) for s in self._schemas]
        self._losses: list[Callable[[Tensor, np.ndarray], Tensor]] = list(losses)
        for task, taught in (soft_labels or {}).items():
            self.samplers[task] = SoftLabelSampler(taught, _HIDDEN_IN_SOFT_LABELS, rng)
            self._losses[task] = losses[task].against_soft_labels
        self._monitored = [self._monitor(view.validation) for view in views]
        self._grids = [Grid(v.schema, self._knots(v), rng) for v in views if recipe.knots]
        self._chances = chances(sizes or [len(view.train) for view in views], recipe)
        processes = processes or ProcessGroup()
        self._tasks, self._rows = batch_shape(len(views), recipe, processes.count)
        # The processes' own gradients are averaged.
        self._scale = processes.count if recipe.sums_gradients else 1 / self._tasks
        self._in_parallel = processes.parallel(model)
        for module in model.modules():
            if isinstance(module, nn.Dropout):
                module.p = recipe.dropout

    def _knots(self, dataset: Dataset) -> np.ndarray:
        assert isinstance(self._model, TOM) and self._recipe.knots
        if (knots := self._model.knots_of(dataset.schema)) is None:
            return moving_knots(dataset, self._recipe.knots, self._rng)
        return knots.cpu().numpy()[None, are_numbers(dataset.schema.columns)]

    def _monitor(self, rows: Rows) -> Rows:
        """An even sample of a large table's rows, with the same subsets at every validation."""
        stride = max(1, -(-rows.cells.size // _MONITORED_CELLS))
        sample = rows.part(slice(None, None, stride))
        hides = self._recipe.autoencode and self._recipe.subsets
        return keep_subsets(sample, self._rng) if hides else sample

    def backward(self) -> float:
        """Add one step's gradients, and return its loss."""
        chosen = self._rng.choice(len(self._schemas), self._tasks, replace=False, p=self._chances)
        drawn = {int(task): self.samplers[task].draw(self._rows) for task in chosen}
        if self._grids:
            return self._back(partial(self._on_grids, drawn))
        self._model.train()
        # One table at a time, because the true encoder holds rows x variables x width.
        return sum(self._back(partial(self._on_cells, *pair)) for pair in drawn.items())

    def _back(self, compute: Callable[[], Tensor]) -> float:
        loss = self._in_parallel(compute)
        torch.autograd.backward(loss * self._scale)
        return loss.item() / self._tasks

    def _on_cells(self, task: int, rows: Rows) -> Tensor:
        outputs = eager.run(self._model, self._schemas[task], rows.cells)
        return self._losses[task](outputs, rows.targets)

    def _on_grids(self, drawn: Mapping[int, Rows]) -> Tensor:
        rates = np.array([self._recipe.dropout * self.samplers[task].noise for task in drawn])
        active = partial(self._dropped, rates) if rates.any() else torch.relu
        activities = []

        def penalised(h: Tensor) -> Tensor:
            activities.append((passed := active(h)).mean())
            return passed

        sparsity = self._recipe.sparsity
        cells = {task: rows.cells for task, rows in drawn.items()}
        outputs = self._forward(cells, penalised if sparsity else active)
        pairs = zip(drawn.items(), outputs, strict=True)
        losses = [self._losses[task](y, rows.targets) for (task, rows), y in pairs]
        return torch.stack(losses + [sparsity * len(drawn) * mean for mean in activities]).sum()

    def _forward(self, cells: Mapping[int, np.ndarray], active: fast_step.Active) -> list[Tensor]:
        assert isinstance(self._model, TOM)
        outputs = [self._schemas[task].outputs for task in cells]
        batches = [self._grids[task].interpolate(part) for task, part in cells.items()]
        return fast_step.forward(self._model, outputs, batches, active)

    def _dropped(self, rates: np.ndarray, h: Tensor) -> Tensor:
        """ReLU and each table's dropout. Random bytes are ten times cheaper than random floats."""
        lost = np.round(256 * rates).astype(np.uint8)[:, None]
        draws = self._rng.bit_generator.random_raw(-(-h.numel() // 8)).view(np.uint8)
        kept = draws[: h.numel()].reshape(len(rates), -1) >= lost
        mask = kept * (256 / (256 - lost.astype(np.float32)))
        return h.relu() * torch.from_numpy(mask).to(h.device).view_as(h)

    @torch.no_grad()
    def validation(self) -> float:
        """Summed over the tables."""
        self._model.eval()
        kind = "error" if self._recipe.validates_on_error else self._recipe.loss
        return sum(
            float(
                Loss(self._schemas[task].targets, kind)(
                    self._outputs(task, rows), rows.targets, rows.weights
                )
            )
            for task, rows in enumerate(self._monitored)
            if len(rows)
        )

    def _outputs(self, task: int, rows: Rows) -> Tensor:
        if not self._grids:
            return torch.from_numpy(eager.outputs(self._model, self._schemas[task], rows.cells))
        parts = np.array_split(rows.cells, -(-len(rows) // _MONITORED_AT_ONCE))
        return torch.cat([self._forward({task: part}, torch.relu)[0] for part in parts]).cpu()


def chances(sizes: Sequence[int], recipe: Recipe) -> np.ndarray:
    """How likely each table is to be drawn."""
    weights: np.ndarray = np.array(sizes) ** float(recipe.size_power)
    return np.asarray(weights / weights.sum())


def batch_shape(tables: int, recipe: Recipe, processes: int = 1) -> tuple[int, int]:
    """One process's share of a step: its tables, and the rows of each."""
    tasks = min(recipe.tasks_per_step, tables)
    rows = min(recipe.rows_per_step // tasks, recipe.most_rows_per_task)
    own = -(-tasks // processes)
    return own, max(1, rows * tasks // (own * processes))
