"""What training minimises: a model's loss on a fresh batch, and on rows that it is judged by."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from tomrt.editing.rows import Rows
from tomrt.schema import are_numbers, variable_values
from tomrt.training.data.knots import moving_knots
from tomrt.training.loop.distributed import ProcessGroup
from tomrt.training.loop.losses import Loss
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.sampler import Examples, Sampler, as_trained, keep_subsets
from tomrt.training.models import fast_step
from tomrt.training.models.family import FamilyModel, Student
from tomrt.training.models.grid import Grid
from tomrt.training.models.tom import TOM

_JUDGED_CELLS, _CELLS_AT_ONCE = 200_000, 16_384
# It keeps contexts near each other, so that those between them make sense for a newcomer.
_CONTEXT_DECAY = 0.02


class Objective:
    def __init__(
        self,
        model: Student,
        tasks: Sequence[Examples],
        recipe: Recipe,
        rng: np.random.Generator,
        processes: ProcessGroup = ProcessGroup(),  # noqa: B008
    ) -> None:
        self._model, self._recipe, self._rng = model, recipe, rng
        self._shared = model.shared if isinstance(model, FamilyModel) else model
        self._tasks = tasks = [as_trained(task, recipe) for task in tasks]
        self.samplers = [Sampler(task, recipe, rng) for task in tasks]
        self._losses = [
            Loss(t.schema.output_fields, recipe.loss, recipe.label_smoothing) for t in tasks
        ]
        self._judged = [
            task.judged.at_most(1 + _JUDGED_CELLS // len(task.schema.columns)) for task in tasks
        ]
        if recipe.autoencode and recipe.subsets:
            self._judged = [keep_subsets(rows, rng) for rows in self._judged]
        # A GPU is better at the plain model's dense products.
        is_sparse = isinstance(self._shared, TOM) and not self._shared.embeddings.is_cuda
        self._grids = [self._grid(task) for task in tasks if is_sparse and recipe.knots]
        self._chances = chances([task.size for task in tasks], recipe)
        self._count, self._rows = batch_shape(len(tasks), recipe, processes.count)
        # The processes' own gradients are averaged.
        self._scale = processes.count if recipe.sums_gradients else 1 / self._count
        self._in_parallel = processes.parallel(model)
        for module in model.modules():
            if isinstance(module, nn.Dropout):
                module.p = recipe.dropout * (not tasks[0].are_soft)

    def _grid(self, task: Examples) -> Grid:
        assert isinstance(self._shared, TOM) and self._recipe.knots
        if (fixed := self._shared.knots_of(task.schema)) is None:
            knots = moving_knots(task.schema, task.rows, self._recipe.knots, self._rng)
        else:
            knots = fixed.numpy()[None, are_numbers(task.schema.columns)]
        return Grid(task.schema, knots, self._shared.shape.scaled_sum, self._shared.sum_factor)

    def backward(self) -> float:
        """Add one step's gradients, and return its loss."""
        chosen = self._rng.choice(len(self._tasks), self._count, replace=False, p=self._chances)
        drawn = {int(task): self.samplers[task].draw(self._rows) for task in chosen}
        self._model.train()
        # With no grid, one table at a time: the true encoder holds rows x variables x width.
        parts = [drawn] if self._grids else [{task: rows} for task, rows in drawn.items()]
        total = 0.0
        for part in parts:
            loss = self._in_parallel(partial(self._penalised_loss, part))
            torch.autograd.backward(loss * self._scale)
            total += loss.item() / self._count
        return total

    def _penalised_loss(self, drawn: Mapping[int, Rows]) -> Tensor:
        rates = np.array([self._recipe.dropout * self.samplers[task].noise for task in drawn])
        dropped, terms = partial(self._dropped, rates) if rates.any() else torch.relu, []

        def active(h: Tensor) -> Tensor:
            passed = dropped(h)
            if self._recipe.sparsity:
                terms.append(self._recipe.sparsity * len(drawn) * passed.mean())
            return passed

        outputs, contexts = self._forward(drawn, active)
        terms += [] if contexts is None else [_CONTEXT_DECAY * contexts.square().mean()]
        for (task, rows), y in zip(drawn.items(), outputs, strict=True):
            loss = self._losses[task]
            terms.append((loss.against if self._tasks[task].are_soft else loss)(y, rows.targets))
        return sum(terms[1:], terms[0])

    def _forward(
        self, drawn: Mapping[int, Rows], active: Callable[[Tensor], Tensor]
    ) -> tuple[list[Tensor], Tensor | None]:
        """Each task's outputs, and a family's rows' contexts. A family shares no network."""
        model, device = self._model, self._shared.embeddings.device
        (first, rows), contexts = next(iter(drawn.items())), None
        if isinstance(model, FamilyModel):
            contexts = model.contexts(torch.tensor(rows.members, device=device))
        if not self._grids:
            schema = self._tasks[first].schema
            values = torch.from_numpy(variable_values(schema.columns, rows.cells)).to(device)
            return [self._shared.for_task(schema, values, contexts)], contexts
        assert isinstance(self._shared, TOM)
        batches = [
            self._grids[task].interpolate(own.cells, self._rng) for task, own in drawn.items()
        ]
        variables = [self._tasks[task].schema.outputs for task in drawn]
        return fast_step.forward(self._shared, variables, batches, active, contexts), contexts

    def _dropped(self, rates: np.ndarray, h: Tensor) -> Tensor:
        """ReLU and each table's dropout. Random bytes are ten times cheaper than random floats."""
        lost = np.round(256 * rates).astype(np.uint8)[:, None]
        draws = self._rng.bit_generator.random_raw(-(-h.numel() // 8)).view(np.uint8)
        kept = draws[: h.numel()].reshape(len(rates), -1) >= lost
        mask = kept * (256 / (256 - lost.astype(np.float32)))
        return h.relu() * torch.from_numpy(mask).to(h.device).view_as(h)

    @torch.no_grad()
    def _outputs(self, task: int, rows: Rows) -> Tensor:
        self._model.eval()
        size = max(8, _CELLS_AT_ONCE // rows.cells.shape[1] // (1 if self._grids else 8))
        parts = (rows.part(slice(start, start + size)) for start in range(0, len(rows), size))
        return torch.cat([self._forward({task: part}, torch.relu)[0][0] for part in parts]).cpu()

    def validation(self) -> float:
        """Summed over the tasks."""
        total = 0.0
        for task, rows in enumerate(self._judged):
            if len(rows):
                y, loss = self._outputs(task, rows), self._losses[task]
                if self._recipe.validates_on_error:
                    total += loss.mistakes(y, rows.targets, rows.weights)
                else:
                    total += float(loss.against(y, self._answers(task, rows), rows.weights))
        return total

    def _answers(self, task: int, rows: Rows) -> np.ndarray:
        is_soft = self._tasks[task].are_soft
        return rows.targets if is_soft else self._losses[task].likelihoods.answers(rows.targets)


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
