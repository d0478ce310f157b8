"""TOM as a recipe starts it."""

from collections.abc import Sequence

import torch

from tomrt.training.data.dataset import Dataset
from tomrt.training.data.knots import fixed_knots
from tomrt.training.loop.recipe import Recipe
from tomrt.training.models.tom import TOM


def untrained_tom(recipe: Recipe, datasets: Sequence[Dataset]) -> TOM:
    model = TOM(recipe.architecture, datasets[-1].schema.outputs.stop, recipe.embedding_spread)
    if model.knots is not None:
        model.knots = torch.from_numpy(fixed_knots(datasets))
    if not recipe.skip_init:
        model.open_blocks()
    return model
