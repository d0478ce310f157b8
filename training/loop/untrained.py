"""Make an untrained network for some datasets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from tomrt.schema.fields import are_numbers, starts
from tomrt.schema.network import Architecture
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.knots import fixed_knots
from tomrt.training.loop.recipe import Recipe
from tomrt.training.models import eager
from tomrt.training.models.csmtl import CsMTL
from tomrt.training.models.family_model import FamilyModel, Student
from tomrt.training.models.tom import TOM


def new_model(
    datasets: Sequence[Dataset], shape: Architecture, recipe: Recipe
) -> tuple[Student, list[Schema]]:
    """An untrained network, and the datasets' schemas with their places in it."""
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


def untrained(
    shape: Architecture, tasks: Sequence[Schema], deviation: float, skip_init: bool
) -> eager.TorchModel:
    """TOM or csMTL with room for these tasks. `deviation` is that of TOM's embeddings."""
    if shape.kind == "tom":
        model: eager.TorchModel = TOM(shape, tasks[-1].outputs.stop, deviation)
    else:
        sizes = starts(tasks[0].primary)[-1], len(tasks[0].outputs)
        model = CsMTL(shape, tasks[-1].first_variable + 1, *sizes)
    if not skip_init:
        model.open_blocks()
    return model
