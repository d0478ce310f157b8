"""Draw noisy rows from one table."""

from dataclasses import replace

import numpy as np

from tomrt.schema import Number, autoencoding
from tomrt.training.data.dataset import Dataset, Rows
from tomrt.training.data.weights import RowDraws
from tomrt.training.loop.recipe import Recipe
from tomrt.training.teachers.distillation import SoftLabels

# However large a table is, it needs some practice at missing cells.
_LEAST_HIDING = 0.05


def as_trained(dataset: Dataset, recipe: Recipe) -> Dataset:
    """Under autoencoding, every field is an output."""
    if not recipe.autoencode:
        return dataset

    def widened(rows: Rows) -> Rows:
        everything = np.hstack([rows.cells, rows.targets])
        return Rows(everything if dataset.schema.fills else rows.cells, everything, rows.weights)

    return replace(
        dataset,
        schema=autoencoding(dataset.schema),
        train=widened(dataset.train),
        validation=widened(dataset.validation),
    )


def keep_subsets(rows: Rows, rng: np.random.Generator) -> Rows:
    """Each row keeps k of its cells, where every k from 1 up is as likely."""
    count, columns = rows.cells.shape
    ranks = rng.random((count, columns)).argsort(axis=1)
    kept = ranks <= rng.integers(columns, size=(count, 1))
    return Rows(np.where(kept, rows.cells, np.float32("nan")), rows.targets, rows.weights)


class Sampler:
    def __init__(self, dataset: Dataset, recipe: Recipe, rng: np.random.Generator) -> None:
        self.schema, self._rows = dataset.schema, dataset.train
        self._recipe, self._rng = recipe, rng
        self._draws = RowDraws(self._rows.weights, rng)
        has_number = any(isinstance(target, Number) for target in self.schema.targets)
        self.noise = recipe.noise(len(self._rows), has_number)

    def draw(self, size: int) -> Rows:
        rng, cells, recipe = self._rng, self._rows.cells, self._recipe
        if recipe.with_replacement or self._rows.weights is not None:
            rows = self._draws.between(0, len(cells), size)
        else:
            rows = rng.choice(len(cells), min(size, len(cells)), replace=False)
        draws = rng.random((len(rows), cells.shape[1]), dtype=np.float32)
        draws[:, len(self.schema.primary) :] = 0.5  # A context is never disturbed.
        swapped = draws < recipe.swapped_cells * self.noise
        noisy, columns = cells[rows], np.nonzero(swapped)[1]
        noisy[swapped] = cells[rng.integers(len(cells), size=len(columns)), columns]
        noisy[draws > 1 - recipe.hidden_cells * max(self.noise, _LEAST_HIDING)] = np.nan
        drawn = Rows(noisy, self._rows.targets[rows])
        return keep_subsets(drawn, rng) if recipe.subsets else drawn


class SoftLabelSampler:
    """Draws a teacher's rows. They are noisy already, and need only practice at missing cells."""

    noise = 0.0

    def __init__(self, soft_labels: SoftLabels, hidden: float, rng: np.random.Generator) -> None:
        self._soft_labels, self._hidden, self._rng = soft_labels, hidden, rng
        self._draws = RowDraws(soft_labels.weights, rng)

    def draw(self, size: int) -> Rows:
        rows = self._draws.between(0, len(self._soft_labels.cells), size)
        cells = self._soft_labels.cells[rows]
        cells[self._rng.random(cells.shape, dtype=np.float32) < self._hidden] = np.nan
        return Rows(cells, self._soft_labels.answers[rows])
