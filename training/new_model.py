"""An untrained network for some datasets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from tomrt.network import Architecture
from tomrt.schema import Schema, are_numbers
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.knots import fixed_knots
from tomrt.training.loop.recipe import Recipe
from tomrt.training.models.family import FamilyModel, Student, untrained
from tomrt.training.models.tom import TOM


def new_model(
    datasets: Sequence[Dataset], shape: Architecture, recipe: Recipe
) -> tuple[Student, list[Schema]]:
    """An untrained one, and the datasets' schemas as they lie on it."""
    schemas: list[Schema] = []
    for schema in (dataset.schema for dataset in datasets):
        first = schemas[-1].outputs.stop if schemas else 0
        schemas.append(replace(schema, first_variable=first) if shape.kind == "tom" else schema)
    model = untrained(shape, schemas, recipe.embedding_deviation, recipe.skip_init)
    if shape.fixed_knots:
        model.knots = torch.from_numpy(fixed_knots(datasets))
    if shape.knot_offsets and isinstance(model, TOM):
        each = [np.pad(are_numbers(s.columns), (0, len(s.outputs))) for s in schemas]
        model.give_offsets(torch.from_numpy(np.concatenate(each)))
    if task_column := datasets[0].task_column:
        return FamilyModel(model, task_column.size, len(schemas[0].columns)), schemas
    return model, schemas
