"""csMTL: one stage of cosine decay, on tables whose columns are pooled."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from tomrt.base.errors import TomrtError
from tomrt.kernels.folded import Float32s
from tomrt.modelfile import Contents
from tomrt.network import Architecture, Network
from tomrt.schema import Category, starts
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.pooling import prepare_together
from tomrt.training.families.founding import FAMILY, Founding
from tomrt.training.loop.objective import Objective
from tomrt.training.loop.recipe import Recipe, planned_steps
from tomrt.training.loop.run import Run
from tomrt.training.models import eager
from tomrt.training.models.csmtl import CsMTL
from tomrt.training.plans.plan import Plan, Settings, with_settings
from tomrt.training.plans.validation import validation_scores
from tomrt.training.table import Table
from tomrt.training.teachers.frames import Owners

CSMTL = Recipe(
    Architecture.csmtl(width=128, depth=2),
    knots=None,
    effort=2,
    learning_rate=5e-3,
    embedding_boost=3,
    dropout=0.1,
    hidden_cells=0.03,
    swapped_cells=0.03,
    teacher_rows=FAMILY.teacher_rows,
)
# With no encoder, its steps are cheap, and its hidden layers have more to do.
_FAMILY = replace(FAMILY, learning_rate=0.03, embedding_boost=6, effort=2, sparsity=0)
_FAMILY_DEPTH = 3


def _recipe(settings: Settings, tables: Sequence[Table]) -> Recipe:
    for flags, used in {
        "--autoencode and --subsets": settings.autoencode or settings.subsets,
        "--embeddings and --embedding-size": settings.embedding_size is not None,
    }.items():
        if used:
            raise TomrtError(f"csMTL does not take {flags}. Leave that out, or use TOM.")
    return with_settings(CSMTL, replace(settings, embedding_size=settings.width))


def _untrained(recipe: Recipe, datasets: Sequence[Dataset]) -> CsMTL:
    first, last = datasets[0].schema, datasets[-1].schema
    sizes = starts(first.primary)[-1], len(first.outputs)
    return CsMTL(recipe.architecture, last.first_variable + 1, *sizes)


def _train(
    model: eager.Model, datasets: Sequence[Dataset], recipe: Recipe, run: Run, frozen: Tensor | None
) -> Contents:
    if recipe.teacher_rows and recipe.loss == "cross-entropy" and _has_members(datasets):
        return _train_as_family(datasets[0], recipe, run)
    objective = Objective(model, datasets, recipe, run.rng, processes=run.processes)
    schedule = run.cosine(planned_steps(recipe, [len(dataset.train) for dataset in datasets]))
    run.train("training", model, objective, recipe, schedule, frozen)
    return Contents((eager.to_network(model),), tuple(dataset.schema for dataset in datasets))


def _family_recipe(settings: Settings) -> Recipe | None:
    shape = _recipe(settings, []).architecture
    shape = replace(shape, depth=settings.depth or _FAMILY_DEPTH)
    return replace(_FAMILY, architecture=shape) if settings.are_plain else None


def _has_members(datasets: Sequence[Dataset]) -> bool:
    """Whether it is one long table, whose only context names a task in every row."""
    whole, context = datasets[0].whole, datasets[0].schema.context_columns
    named = len(datasets) == len(context) == 1 and isinstance(context[0], Category)
    return named and whole is not None and not np.isnan(whole.cells[:, -1]).any()


def _train_as_family(dataset: Dataset, recipe: Recipe, run: Run) -> Contents:
    """A family's teacher keeps it from learning each context's few rows by heart."""
    assert dataset.whole is not None
    schema, whole = dataset.schema, dataset.whole
    shared = replace(schema, columns=schema.primary, context=0, first_variable=0)
    primary = replace(dataset, schema=shared, whole=replace(whole, cells=whole.cells[:, :-1]))
    members, everyone = whole.cells[:, -1].astype(np.intp), np.arange(schema.columns[-1].size)
    recipe = replace(_FAMILY, architecture=recipe.architecture)
    column = schema.columns[-1]
    assert isinstance(column, Category)
    founding = Founding(primary, members, everyone, Owners(column), recipe, run)
    founding.train(1)
    run.scores[schema.name] = validation_scores(with_contexts(*founding.first), schema, dataset)
    return Contents(
        (with_contexts(founding.model.network(), founding.model.all_contexts()),), (schema,)
    )


def with_contexts(network: Network, contexts: Float32s) -> Network:
    """A family's network as that of one long table, whose context is the task column."""
    return network.with_variables(embeddings=np.vstack([contexts, network.weights["embeddings"]]))


PLAN = Plan(_recipe, prepare_together, _untrained, _train, _family_recipe, "all")
