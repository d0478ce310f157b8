"""What a way to train must give `fit`, and the steps that they have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from tomrt.base.errors import TomrtError, listed
from tomrt.base.limits import MAX_CLASSES
from tomrt.modelfile import Contents
from tomrt.schema import Field, Number, has_dates
from tomrt.training.data.dataset import Dataset, narrowed
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.run import Run
from tomrt.training.models.eager import Model
from tomrt.training.table import Table
from tomrt.training.teachers.spreads import with_spreads


@dataclass(frozen=True)
class Settings:
    """What the user asked for. None leaves it to the plan."""

    width: int | None = None
    depth: int | None = None
    embedding_size: int | None = None
    loss: str | None = None
    autoencode: bool = False
    subsets: bool = False
    has_known_embeddings: bool = False

    @property
    def are_plain(self) -> bool:
        """Whether a teacher can stand in for the rows, as a family's does."""
        special = self.autoencode or self.subsets or self.has_known_embeddings
        return not special and self.loss in (None, "cross-entropy")


@dataclass(frozen=True)
class Plan:
    # It refuses settings and tables that the plan cannot take.
    recipe: Callable[[Settings, Sequence[Table]], Recipe]
    prepare: Callable[[Sequence[Table], np.random.Generator], list[Dataset]]
    untrained: Callable[[Recipe, Sequence[Dataset]], Model]
    # The tensor marks the embeddings that are frozen.
    train: Callable[[Model, Sequence[Dataset], Recipe, Run, Tensor | None], Contents]
    # None if it takes no families, and else which tables are one unasked: "matching" or "all".
    family_recipe: Callable[[Settings], Recipe | None] = lambda settings: None
    open_to: str = "none"


def with_settings(recipe: Recipe, settings: Settings) -> Recipe:
    sizes = {name: getattr(settings, name) for name in ("width", "depth", "embedding_size")}
    sizes = {
        k: int(v) if isinstance(v, np.integer) else v for k, v in sizes.items() if v is not None
    }
    shape = replace(recipe.architecture, **sizes)
    return replace(
        recipe,
        architecture=shape,
        loss=settings.loss or recipe.loss,
        autoencode=settings.autoencode,
        subsets=settings.subsets,
    )


def with_quantiles(datasets: Sequence[Dataset], run: Run) -> list[Dataset]:
    """Lone TOM tasks, each with its spreads among its variables if the run has quantiles."""
    if not run.quantiles:
        return list(datasets)
    found: list[Dataset] = []
    for dataset in datasets:
        first = found[-1].schema.outputs.stop if found else 0
        found.append(
            with_spreads(
                replace(dataset, schema=replace(dataset.schema, first_variable=first)), run.seed
            )
        )
    return found


def for_recipe(dataset: Dataset, recipe: Recipe) -> Dataset:
    """Note in the schema what the runtime must know about how the task is trained."""
    # Only knots can give a far value an effect of its own.
    dataset = dataset if recipe.architecture.fixed_knots else narrowed(dataset)
    schema = dataset.schema
    recipe.architecture.check_room(schema)
    if recipe.autoencode and (wide := [c.name for c in schema.columns if c.size > MAX_CLASSES]):
        raise TomrtError(
            f"{schema.name}: {listed(wide)} has over {MAX_CLASSES:,} categories to predict. "
            "Name it in --drop, or leave out --autoencode."
        )
    if recipe.autoencode and has_dates(schema):
        raise TomrtError(
            f"{schema.name}: a date cannot be filled. Name it in --drop, or leave out --autoencode."
        )

    def marked(fields: tuple[Field, ...]) -> tuple[Field, ...]:
        squashed = recipe.loss == "binary-cross-entropy"
        return tuple(replace(f, squashed=squashed) if isinstance(f, Number) else f for f in fields)

    columns = marked(schema.columns) if recipe.autoencode else schema.columns
    fills = recipe.autoencode and recipe.subsets
    return replace(
        dataset,
        schema=replace(schema, columns=columns, targets=marked(schema.targets), fills=fills),
    )
