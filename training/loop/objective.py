"""What training minimises: a model's loss on a fresh batch, and on rows that it is judged by."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tomrt.schema.fields import are_numbers
from tomrt.schema.scaling import variable_values
from tomrt.training.data.knots import moving_knots
from tomrt.training.data.training_rows import Rows
from tomrt.training.loop.distributed import ProcessGroup
from tomrt.training.loop.losses import Loss
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.sampler import Examples, Sampler, as_autoencoded, keep_subsets
from tomrt.training.models.family_model import FamilyModel, Student
from tomrt.training.models.fused_step import FusedStep
from tomrt.training.models.grid import Grid
from tomrt.training.models.tom import TOM

# The most cells that a validation reads, and that one pass of it holds.
_JUDGED_CELLS, _CELLS_AT_ONCE = 200_000, 16_384
# It keeps contexts near each other, so that those between them make sense for a new member.
_CONTEXT_DECAY = 0.02
# Less dropout than this is not worth its masks.
_LEAST_DROPOUT = 0.01


class Objective:
    """A network's loss on its tasks' examples, for `optimise`."""

    def __init__(
        self,
        model: Student,
        tasks: Sequence[Examples],
        recipe: Recipe,
        rng: np.random.Generator,
        processes: ProcessGroup = ProcessGroup(),  # noqa: B008
        threads: int = 1,
    ) -> None:
        self._model, self._recipe, self._rng = model, recipe, rng
        self._shared = model.shared if isinstance(model, FamilyModel) else model
        self._tasks = tasks = [as_autoencoded(task, recipe) for task in tasks]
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
        self._device = self._shared.embeddings.device
        is_sparse = isinstance(self._shared, TOM) and self._device.type == "cpu"
        self._grids = [self._grid(task) for task in tasks if is_sparse and recipe.knots]
        self._fused = FusedStep(self._shared, threads) if isinstance(self._shared, TOM) else None
        self._chances = chances([task.size for task in tasks], recipe)
        self._count, self._rows = batch_shape(len(tasks), recipe, processes.count)
        # The processes' own gradients are averaged.
        self._scale = processes.count if recipe.sums_gradients else 1 / self._count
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

    def backward(self) -> None:
        """Add one step's gradients."""
        chosen = [0]
        if len(self._tasks) > 1:
            choice = self._rng.choice(len(self._tasks), self._count, replace=False, p=self._chances)
            chosen = choice.tolist()
        drawn = {task: self.samplers[task].draw(self._rows) for task in chosen}
        # With no grid, one table at a time: the true encoder holds rows x variables x width.
        for part in [drawn] if self._grids else [{task: rows} for task, rows in drawn.items()]:
            outputs, contexts = self._forward(part, is_training=True)
            # Each term has its loss's gradient. Passing those to autograd would import a compiler.
            terms = [
                (y * self._losses[task].gradient(y, self._learned(task, rows), self._scale)).sum()
                for (task, rows), y in zip(part.items(), outputs, strict=True)
            ]
            if contexts is not None:
                terms.append(_CONTEXT_DECAY * self._scale * contexts.square().mean())
            torch.autograd.backward(terms)

    def _learned(self, task: int, rows: Rows) -> np.ndarray:
        is_soft = self._tasks[task].are_soft
        return rows.targets if is_soft else self._losses[task].smoothed(rows.targets)

    def _forward(
        self, drawn: Mapping[int, Rows], is_training: bool = False
    ) -> tuple[list[Tensor], Tensor | None]:
        """Each task's outputs, and a family's rows' contexts. A family shares no network."""
        model, (first, rows), contexts = self._model, next(iter(drawn.items())), None
        if isinstance(model, FamilyModel):
            contexts = model.contexts(torch.tensor(rows.members, device=self._device))
        if not (self._grids and self._fused):
            schema = self._tasks[first].schema
            values = torch.from_numpy(variable_values(schema.columns, rows.cells)).to(self._device)
            return [self._shared.for_task(schema, values, contexts)], contexts
        sums = self._fused.sums(
            [self._grids[task].interpolate(own.cells, self._rng) for task, own in drawn.items()]
        )
        sums = sums if contexts is None else sums + contexts
        variables = [self._tasks[task].schema.outputs for task in drawn]
        rates = [self._recipe.dropout * self.samplers[task].noise * is_training for task in drawn]
        kept = self._dropout_masks(rates, self._fused.relus, sums.shape)
        penalty = self._recipe.sparsity * len(drawn) * self._scale / sums.numel()
        return self._fused.outputs(sums, variables, kept, penalty), contexts

    def _dropout_masks(
        self, rates: list[float], count: int, shape: tuple[int, ...]
    ) -> list[np.ndarray]:
        """A mask for each ReLU, at each table's own rate.

        Random bytes are far cheaper than floats.
        """
        if max(rates) < _LEAST_DROPOUT:
            return []
        lost, size = np.round(256 * np.array(rates)).astype(np.uint8)[:, None], math.prod(shape)
        draws = self._rng.bit_generator.random_raw(-(-count * size // 8)).view(np.uint8)
        kept = draws[: count * size].reshape(count, len(rates), -1) >= lost
        return list((kept * (256 / (256 - lost.astype(np.float32)))).reshape(count, *shape))

    @torch.no_grad()
    def _outputs(self, task: int, rows: Rows) -> Tensor:
        self._model.eval()
        size = max(8, _CELLS_AT_ONCE // rows.cells.shape[1] // (1 if self._grids else 8))
        parts = (rows.part(slice(start, start + size)) for start in range(0, len(rows), size))
        return torch.cat([self._forward({task: part})[0][0] for part in parts]).cpu()

    def validation(self) -> float:
        """The loss on the held-out rows, summed over the tasks."""
        total = 0.0
        for task, rows in enumerate(self._judged):
            if len(rows):
                y, loss = self._outputs(task, rows), self._losses[task]
                if self._recipe.validates_on_error:
                    total += loss.mistakes(y, rows.targets, rows.weights)
                else:
                    total += float(loss.against(y, self._targets(task, rows), rows.weights))
        return total

    def _targets(self, task: int, rows: Rows) -> np.ndarray:
        is_soft = self._tasks[task].are_soft
        return rows.targets if is_soft else self._losses[task].likelihoods.encode(rows.targets)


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
