"""Train TOM as published: jointly, and then a fine-tuned copy of the network for each large
task.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tomrt.modelfile import changes
from tomrt.modelfile.contents import Contents
from tomrt.schema.network import Architecture
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.knots import fixed_knots
from tomrt.training.data.table import Table
from tomrt.training.default.datasets import lone_datasets
from tomrt.training.default.intervals import with_quantiles
from tomrt.training.default.lone_tables import add_lone_scores
from tomrt.training.default.recipes import DEFAULT
from tomrt.training.default.settings import Settings, for_recipe
from tomrt.training.default.trainer import Trainer
from tomrt.training.default.trials import linked
from tomrt.training.loop.recipe import Recipe
from tomrt.training.models import eager
from tomrt.training.paper.plateau import Plateau
from tomrt.training.results.scoring import Report
from tomrt.training.run.training_run import Run

# For the UCI tables, from the paper's appendix C.
PAPER = Recipe(
    Architecture(128, 10, 128, scaled_sum=False),
    embedding_deviation=1e-3**0.5,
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
_EMBEDDINGS_ONLY = replace(
    DEFAULT, sizes=(), embedding_boost=25, most_rows_per_task=128, teacher_rows=5_000, sparsity=0
)


def train_paper_tom(
    contents: Contents, datasets: Sequence[Dataset], recipe: Recipe, run: Run, report: Report
) -> Contents:
    """The contents with these lone datasets, trained on the paper's schedule."""
    large = [dataset for dataset in datasets if len(dataset.whole) > LARGE_TASK_ROWS]
    budget, clock = run.budget.take(_JOINT_SHARE if large else 1), run.processes.clock
    schedule = partial(
        Plateau, EPOCH_STEPS, PATIENCE, HALVINGS, 1, run.steps, budget.deadline, clock
    )
    joint = Trainer(datasets, recipe, run).in_one_stage(schedule, budget)
    contents = changes.with_network(contents, joint.final.network, add_lone_scores(joint, report))
    for dataset, budget in run.budget.each(large):
        if not run.interrupted():
            copy, rest = changes.taken_out(contents, dataset.schema.name)
            trainer = Trainer(
                [dataset], replace(recipe, learning_rate=FINE_RATE), run, eager.from_network(copy)
            )
            epoch = math.ceil(len(dataset.train) / recipe.most_rows_per_task)
            schedule = partial(
                Plateau, epoch, FINE_PATIENCE, 0, FINE_SMOOTHING, run.steps, budget.deadline, clock
            )
            own = trainer.in_one_stage(schedule, budget)
            contents = changes.with_network(rest, own.final.network, add_lone_scores(own, report))
    return contents


def add_by_embeddings(
    contents: Contents,
    table: Table,
    settings: Settings,
    recipe: Recipe,
    min_skill: float | None,
    run: Run,
    report: Report,
) -> Contents:
    """The model with this table too. No other prediction changes, so it needs no `min_skill`."""
    datasets = [for_recipe(each, recipe) for each in lone_datasets([table], settings, run)]
    (dataset,) = linked(datasets, settings, run)
    report.add_notes(dataset)
    return _with_new_embeddings(
        contents, with_quantiles(dataset, run.quantiles), recipe, run, report
    )


def _with_new_embeddings(
    contents: Contents, dataset: Dataset, like: Recipe, run: Run, report: Report
) -> Contents:
    """Add a task by its embeddings alone, under the first network's frozen weights."""
    shared, schema = contents.networks[0], dataset.schema
    recipe = replace(
        _EMBEDDINGS_ONLY,
        architecture=shared.architecture,
        loss=like.loss,
        autoencode=like.autoencode,
        subsets=like.subsets,
    )
    old = shared.weights["embeddings"]
    peers = [task for task in contents.tasks if task.network == 0]
    fresh = []
    for side in ("inputs", "outputs"):
        # Near the old ones' centre, where the shared weights were trained.
        alike = old[[row for task in peers for row in getattr(task, side)]]
        count = len(getattr(schema, side))
        drawn = 0.7 * alike.mean(axis=0) + 0.3 * run.rng.choice(alike, count)
        fresh.append(run.rng.normal(drawn, 0.03))
    model = eager.from_network(
        shared.with_variables(embeddings=np.vstack(fresh), knots=fixed_knots([dataset]))
    )
    model.requires_grad_(False).embeddings.requires_grad_(True)
    (trained,) = Trainer([dataset], recipe, run, model).networks(run.budget.take(0.5, schema.name))
    both = {
        k: np.vstack([v, trained.final.network.weights[k]]) for k, v in shared.variables.items()
    }
    task = replace(add_lone_scores(trained, report)[0], first_variable=len(old))
    networks = (shared.with_variables(**both), *contents.networks[1:])
    return replace(contents, networks=networks, tasks=(*contents.tasks, task))
