"""A task's examples, and noisy batches of them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tomrt.schema.fields import Number
from tomrt.schema.likelihoods import Likelihoods
from tomrt.schema.tasks import Schema, autoencoding
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.training_rows import UNKNOWN, Rows
from tomrt.training.data.weights import RowDraws
from tomrt.training.loop.recipe import Recipe

# With no teacher to predict for unknown members, real rows hide theirs now and then.
_HIDDEN_MEMBERS = 0.06


@dataclass(frozen=True)
class Examples:
    """The rows that one task is trained and validated on."""

    schema: Schema
    rows: Rows
    # Held out from them.
    judged: Rows
    # The real rows that they stand for.
    size: int
    # Whether the `targets` of both are soft labels, with a column for each output.
    are_soft: bool = False

    @classmethod
    def of(cls, dataset: Dataset) -> "Examples":
        return cls(dataset.schema, dataset.train, dataset.validation, dataset.training_rows)


def as_autoencoded(task: Examples, recipe: Recipe) -> Examples:
    """The examples with every field as an output, if the recipe autoencodes."""
    if not recipe.autoencode:
        return task
    schema = task.schema

    def widened(rows: Rows) -> Rows:
        cells, truth = rows.cells, rows.targets
        if task.are_soft:
            likelihoods = Likelihoods(schema.targets)
            parts = [
                truth[:, s] if each.size == 1 else truth[:, s].argmax(1)[:, None]
                for each, s in likelihoods.pairs
            ]
            truth = np.hstack(parts, dtype=np.float32)
        everything = np.hstack([cells, truth])
        return replace(rows, cells=everything if schema.fills else cells, targets=everything)

    return Examples(autoencoding(schema), widened(task.rows), widened(task.judged), task.size)


def keep_subsets(rows: Rows, rng: np.random.Generator) -> Rows:
    """The rows with k of their cells kept and the rest missing, where every k from 1 is as
    likely.
    """
    count, columns = rows.cells.shape
    ranks = rng.random((count, columns)).argsort(axis=1)
    kept = ranks <= rng.integers(columns, size=(count, 1))
    return replace(rows, cells=np.where(kept, rows.cells, np.float32("nan")))


class Sampler:
    """Draws batches of a task's examples, with some cells swapped or hidden."""

    def __init__(self, task: Examples, recipe: Recipe, rng: np.random.Generator) -> None:
        self._task, self._recipe, self._rng = task, recipe, rng
        self._draws = RowDraws(len(task.rows), task.rows.weights, rng)
        has_number = any(isinstance(target, Number) for target in task.schema.targets)
        # Made-up rows are noisy already.
        self.noise = 0.0 if task.are_soft else recipe.noise(task.size, has_number)

    def draw(self, size: int) -> Rows:
        rng, real, recipe = self._rng, self._task.rows, self._recipe
        if recipe.with_replacement or real.weights is not None:
            rows = real.part(self._draws.draw(size))
        else:
            rows = real.part(rng.choice(len(real), min(size, len(real)), replace=False))
        if self.noise:
            row, column = self._some_cells(len(rows), recipe.swapped_cells * self.noise)
            rows.cells[row, column] = real.cells[rng.integers(len(real), size=len(row)), column]
            rows.members[rng.random(len(rows)) < _HIDDEN_MEMBERS] = UNKNOWN
        hidden = min(
            recipe.hidden_cells, max(recipe.hidden_cells * self.noise, recipe.least_hidden_cells)
        )
        rows.cells[self._some_cells(len(rows), hidden)] = np.nan
        return keep_subsets(rows, rng) if recipe.subsets else rows

    def _some_cells(self, rows: int, share: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of about this share of the cells. A context stays as it is."""
        columns = len(self._task.schema.primary)
        count = self._rng.poisson(-math.log1p(-share) * rows * columns)
        return np.divmod(self._rng.integers(rows * columns, size=count), columns)
