"""The paper's schedule: train jointly, then fine-tune a copy of the network for each large task."""

import math
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from tomrt.modelfile import Contents
from tomrt.training import reference
from tomrt.training.dataset import Dataset
from tomrt.training.objective import Objective
from tomrt.training.recipe import Recipe
from tomrt.training.run import Run
from tomrt.training.schedule import Plateau

LARGE_TASK_ROWS = 5_000
EPOCH_STEPS, PATIENCE, HALVINGS = 10_000, 20, 5
FINE_RATE, FINE_PATIENCE, FINE_SMOOTHING = 1e-4, 100, 10
# Under a time limit, the share left for joint training if any task is large.
_JOINT_SHARE = 0.75


def train_as_published(
    model: reference.Model,
    datasets: Sequence[Dataset],
    recipe: Recipe,
    run: Run,
    fixed: Tensor | None,
) -> Contents:
    large = [d for d in datasets if len(d.train) + len(d.validation) > LARGE_TASK_ROWS]
    deadline = run.deadline(_JOINT_SHARE if large else 1)
    schedule = Plateau(EPOCH_STEPS, PATIENCE, HALVINGS, 1, run.steps, deadline)
    run.train(
        "training", model, Objective(model, datasets, recipe, run.rng), recipe, schedule, fixed
    )
    networks = [reference.to_network(model)]
    tasks = {dataset.schema.name: dataset.schema for dataset in datasets}

    fine = replace(recipe, learning_rate=FINE_RATE)
    for done, dataset in enumerate(large):
        name, own = (
            dataset.schema.name,
            slice(dataset.schema.first_variable, dataset.schema.outputs.stop),
        )
        network = reference.with_embeddings(networks[0], networks[0].weights["embeddings"][own])
        copy = reference.from_network(network).to(run.device)
        tasks[name] = replace(dataset.schema, network=len(networks), first_variable=0)
        goal = Objective(copy, [replace(dataset, schema=tasks[name])], fine, run.rng)
        epoch = math.ceil(len(dataset.train) / recipe.most_rows_per_task)
        deadline = run.deadline(1 / (len(large) - done))
        schedule = Plateau(epoch, FINE_PATIENCE, 0, FINE_SMOOTHING, run.steps, deadline)
        run.train("fine-tuning", copy, goal, fine, schedule, None if fixed is None else fixed[own])
        networks.append(reference.to_network(copy))
        run.notes.append(f"{name}: fine-tuned on its own copy of the network")
    return Contents(tuple(networks), tuple(tasks.values()))
