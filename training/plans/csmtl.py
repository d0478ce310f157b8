"""csMTL: one stage of cosine decay, on tables whose columns are pooled."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from tomrt.base.errors import TomrtError
from tomrt.modelfile import Contents
from tomrt.network import Architecture
from tomrt.schema import starts
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.pooling import prepare_together
from tomrt.training.loop.objective import Objective
from tomrt.training.loop.recipe import Recipe, planned_steps
from tomrt.training.loop.run import Run
from tomrt.training.models import eager
from tomrt.training.models.csmtl import CsMTL
from tomrt.training.plans.plan import Plan, Settings, with_settings
from tomrt.training.table import Table

CSMTL = Recipe(
    Architecture.csmtl(width=128, depth=2),
    knots=None,
    effort=2,
    learning_rate=5e-3,
    embedding_boost=3,
    dropout=0.1,
    hidden_cells=0.03,
    swapped_cells=0.03,
)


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
    objective = Objective(model, datasets, recipe, run.rng, processes=run.processes)
    schedule = run.cosine(planned_steps(recipe, [len(dataset.train) for dataset in datasets]))
    run.train("training", model, objective, recipe, schedule, frozen)
    return Contents((eager.to_network(model),), tuple(dataset.schema for dataset in datasets))


PLAN = Plan(_recipe, prepare_together, _untrained, _train)
