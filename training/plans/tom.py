"""What TOM's plans share. Each table has its own columns, and so its own variables."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tomrt.base.errors import TomrtError, about
from tomrt.training.data.dataset import Dataset, prepare
from tomrt.training.loop.recipe import Recipe, with_true_encoder
from tomrt.training.plans.plan import Settings, with_settings
from tomrt.training.table import Table, as_names


def tom_recipe(preset: Recipe, settings: Settings, tables: Sequence[Table]) -> Recipe:
    if any(as_names(table.context) for table in tables):
        raise TomrtError("a context is for csMTL. Pass --model csmtl.")
    recipe = with_settings(preset, settings)
    if settings.autoencode or settings.has_known_embeddings:
        # One output must then tell many variables apart, or read a position from its embedding.
        recipe = replace(recipe, architecture=replace(recipe.architecture, shared_decoder=False))
    # With known embeddings, a caller may give the graph new positions, which have no knots.
    return with_true_encoder(recipe) if settings.has_known_embeddings else recipe


def prepare_apart(tables: Sequence[Table], rng: np.random.Generator) -> list[Dataset]:
    datasets: list[Dataset] = []
    for table in tables:
        with about(table.name):
            datasets.append(
                prepare(table, datasets[-1].schema.outputs.stop if datasets else 0, rng)
            )
    return datasets
