"""Draw noisy rows from one table."""

from dataclasses import replace

import numpy as np

from tomrt.schema import Number, autoencoding
from tomrt.training.dataset import Dataset, Rows
from tomrt.training.recipe import Recipe


def as_trained(dataset: Dataset, recipe: Recipe) -> Dataset:
    """Under autoencoding, every field is an output."""
    if not recipe.autoencode:
        return dataset

    def widened(rows: Rows) -> Rows:
        everything = np.hstack([rows.cells, rows.targets])
        return Rows(everything if dataset.schema.fills else rows.cells, everything)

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
    return Rows(np.where(kept, rows.cells, np.float32("nan")), rows.targets)


class Sampler:
    def __init__(self, dataset: Dataset, recipe: Recipe, rng: np.random.Generator) -> None:
        self.schema, self._rows, self._recipe, self._rng = (
            dataset.schema,
            dataset.train,
            recipe,
            rng,
        )
        has_number = any(isinstance(target, Number) for target in self.schema.targets)
        self.noise = recipe.noise(len(self._rows), has_number)

    def draw(self, size: int) -> Rows:
        rng, cells, recipe = self._rng, self._rows.cells, self._recipe
        if recipe.as_published:
            rows = rng.choice(len(cells), min(size, len(cells)), replace=False)
        else:
            rows = rng.integers(len(cells), size=size)
        luck = rng.random((len(rows), cells.shape[1]), dtype=np.float32)
        luck[:, len(self.schema.primary) :] = 0.5  # A context is never disturbed.
        swapped = luck < recipe.swapped_cells * self.noise
        donors = np.where(swapped, rng.integers(len(cells), size=luck.shape), rows[:, None])
        noisy = np.take_along_axis(cells, donors, axis=0)
        noisy[luck > 1 - recipe.hidden_cells * self.noise] = np.nan
        drawn = Rows(noisy, self._rows.targets[rows])
        return keep_subsets(drawn, rng) if recipe.subsets else drawn
