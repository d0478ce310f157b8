"""TOM's default: all tables together in two stages, then each large one on its own copy."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor

from tomrt.modelfile import Contents
from tomrt.network import Architecture
from tomrt.training.data.dataset import Dataset
from tomrt.training.families.founding import FAMILY
from tomrt.training.loop.recipe import ROWS_POWER, Recipe, planned_steps
from tomrt.training.loop.run import Run
from tomrt.training.loop.untrained import untrained_tom
from tomrt.training.models import eager
from tomrt.training.plans import stages
from tomrt.training.plans.copies import with_copies
from tomrt.training.plans.plan import Plan, Settings, with_settings
from tomrt.training.plans.stages import sampled_sizes, train_in_two_stages
from tomrt.training.plans.tom import prepare_apart, tom_recipe
from tomrt.training.teachers.distillation import can_teach

DEFAULT = Recipe(
    Architecture(shared_decoder=True, fixed_knots=True),
    skip_init=False,
    rows_per_step=1_024,
    most_rows_per_task=512,
    label_smoothing=0,
    learning_rate=3e-3,
    second_moment=0.95,
    matrix_rate=0.03,
    ema=True,
    teacher_rows=12_000,
    noise_fading=1.5,
    sparsity=0.002,
    brief_below=800,
)
_MOST_COPIES = 200


def _train(
    model: eager.Model,
    datasets: Sequence[Dataset],
    recipe: Recipe,
    run: Run,
    frozen: Tensor | None,
) -> Contents:
    by_size = sorted(datasets, key=lambda dataset: -len(dataset.train))[:_MOST_COPIES]
    large = [d for d in by_size if len(d.train) > stages.LARGE_ROWS and len(datasets) > 1]
    alone = replace(recipe, knots=16)
    unfinished = {dataset.schema.name for dataset in large}
    # A step of several tables takes about as long as two steps of one.
    joint = 2 * planned_steps(recipe, sampled_sizes(datasets, unfinished))
    share = joint / (joint + sum(planned_steps(alone, [len(d.train)]) for d in large))
    if len(datasets) == 1 and recipe.teacher_rows and can_teach(datasets[0]):
        recipe = _for_lone_taught_table(recipe, len(datasets[0].train))
    train_in_two_stages("training", model, datasets, recipe, run, frozen, share, unfinished)

    def fine_tune(copy: eager.Model, own: Dataset, known: Tensor | None, time: float) -> None:
        title = f"fine-tuning {own.schema.network} of {len(large)}"
        train_in_two_stages(title, copy, [own], alone, run, known, time)

    return with_copies(model, datasets, large, fine_tune, run, frozen)


def _for_lone_taught_table(recipe: Recipe, rows: int) -> Recipe:
    """The teacher does the generalising. Imitating it takes no longer for a large table, and
    a small table's is simple enough for fewer, bolder steps."""
    if rows >= recipe.brief_below:
        return replace(recipe, effort=min(1, stages.LARGE_ROWS / rows) ** ROWS_POWER)
    return replace(
        recipe,
        effort=(rows / recipe.brief_below) ** 1.2,
        matrix_rate=1.5 * recipe.matrix_rate,
        most_rows_per_task=384,
    )


def _family_recipe(settings: Settings) -> Recipe | None:
    recipe = replace(FAMILY, architecture=replace(DEFAULT.architecture, width=32, scaled_sum=False))
    return with_settings(recipe, settings) if settings.are_plain else None


PLAN = Plan(
    partial(tom_recipe, DEFAULT), prepare_apart, untrained_tom, _train, _family_recipe, "matching"
)
