"""The paper's schedule: train jointly, then fine-tune a copy of the network for each large task."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from torch import Tensor

from tomrt.modelfile import Contents
from tomrt.network import Architecture
from tomrt.training.data.dataset import Dataset
from tomrt.training.loop.objective import Objective
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.run import Run
from tomrt.training.loop.schedule import Plateau
from tomrt.training.loop.untrained import untrained_tom
from tomrt.training.models.eager import Model
from tomrt.training.plans.copies import with_copies
from tomrt.training.plans.plan import Plan
from tomrt.training.plans.tom import prepare_apart, tom_recipe

# For the UCI tables, from the paper's appendix C.
PAPER = Recipe(
    Architecture(128, 10, 128, scaled_sum=False),
    embedding_spread=1e-3**0.5,
    tasks_per_step=32,
    size_power=0,
    rows_per_step=32 * 200,
    most_rows_per_task=200,
    knots=None,
    loss="squared-hinge",
    label_smoothing=0,
    learning_rate=1e-3,
    embedding_boost=1,
    weight_decay=1e-5,
    gradient_clip=math.inf,
    with_replacement=False,
    decoupled_weight_decay=False,
    sums_gradients=True,
    validates_on_error=True,
    dropout=0.5,
    hidden_cells=0,
    swapped_cells=0,
)
LARGE_TASK_ROWS = 5_000
EPOCH_STEPS, PATIENCE, HALVINGS = 10_000, 20, 5
FINE_RATE, FINE_PATIENCE, FINE_SMOOTHING = 1e-4, 100, 10
# Under a time limit, the share left for joint training if any task is large.
_JOINT_SHARE = 0.75


def _train(
    model: Model,
    datasets: Sequence[Dataset],
    recipe: Recipe,
    run: Run,
    frozen: Tensor | None,
) -> Contents:
    large = [d for d in datasets if len(d.train) + len(d.validation) > LARGE_TASK_ROWS]
    clock, deadline = run.processes.clock, run.deadline(_JOINT_SHARE if large else 1)
    schedule = Plateau(EPOCH_STEPS, PATIENCE, HALVINGS, 1, run.steps, deadline, clock)
    criterion = Objective(model, datasets, recipe, run.rng, processes=run.processes)
    run.train("training", model, criterion, recipe, schedule, frozen)
    fine = replace(recipe, learning_rate=FINE_RATE)

    def fine_tune(copy: Model, dataset: Dataset, own_frozen: Tensor | None, share: float) -> None:
        criterion = Objective(copy, [dataset], fine, run.rng, processes=run.processes)
        epoch = math.ceil(len(dataset.train) / recipe.most_rows_per_task)
        deadline = run.deadline(share)
        schedule = Plateau(epoch, FINE_PATIENCE, 0, FINE_SMOOTHING, run.steps, deadline, clock)
        run.train("fine-tuning", copy, criterion, fine, schedule, own_frozen)

    return with_copies(model, datasets, large, fine_tune, run, frozen)


PLAN = Plan(partial(tom_recipe, PAPER), prepare_apart, untrained_tom, _train)
