"""The preset "shared", for many tiny tables with a common structure: one small network for all.

A teacher for each table, and noise, would hide what they share. Tiny embeddings leave the network
no way to fit them but to find it.
"""

from collections.abc import Sequence

import numpy as np
import torch

from tomrt.schema.likelihoods import Likelihoods
from tomrt.schema.network import Architecture
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.weights import or_ones
from tomrt.training.loop.objective import Objective
from tomrt.training.loop.optimise import optimise
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.sampler import Examples
from tomrt.training.loop.schedule import Cosine
from tomrt.training.loop.untrained import new_model
from tomrt.training.models.family_model import snapshot
from tomrt.training.run.training_run import Run
from tomrt.training.teachers.choice import can_teach
from tomrt.training.teachers.soft_labels import Teachers

SHARED = Recipe(
    Architecture(48, embedding_size=4, scaled_sum=False, shared_decoder=True, fixed_knots=True),
    embedding_deviation=1e-3**0.5,
    skip_init=False,
    size_power=0,
    tasks_per_step=12,
    rows_per_step=240,
    most_rows_per_task=32,
    label_smoothing=0.02,
    learning_rate=4e-3,
    embedding_boost=3,
    weight_decay=0.2,
    matrix_rate=0.02,
    ema=True,
    effort=1.3,
    dropout=0,
    hidden_cells=0,
    swapped_cells=0,
)

# It is tried for at least so many tables, if this share have up to so many rows and none more than
# the last.
_LEAST_TABLES, _TINY_ROWS, _TINY_SHARE, _MOST_ROWS = 10, 200, 0.8, 1_000
# The trial's steps, the tables that judge it, and the least time limit that leaves room for it.
_TRIAL_STEPS, _JUDGED_TABLES, _LEAST_SECONDS = 500, 30, 30
# It is chosen if its error is at most this share of the teachers'.
_CLEAR_WIN = 0.8


def wins_trial(datasets: Sequence[Dataset], recipe: Recipe, run: Run) -> bool:
    """Whether a short run of this recipe beats the default's teachers on the validation rows."""
    sizes = np.array([len(dataset.train) for dataset in datasets])
    tiny = len(sizes) >= _LEAST_TABLES and np.mean(sizes <= _TINY_ROWS) >= _TINY_SHARE
    hurried = (run.steps or np.inf) < _TRIAL_STEPS or (run.time_limit or np.inf) < _LEAST_SECONDS
    if hurried or not tiny or sizes.max() > _MOST_ROWS:
        return False
    rng, budget = run.generator("trial"), run.budget.take(0.2, "trying one network for all")
    with torch.random.fork_rng(devices=[]):
        model, schemas = new_model(datasets, recipe.architecture, recipe)
        tasks = [
            Examples(s, d.train, d.train.part(slice(0)), len(d.train))
            for s, d in zip(schemas, datasets, strict=True)
        ]
        schedule = Cosine(_TRIAL_STEPS, (own := budget.take(0.6)).deadline, run.processes.clock)
        optimise(
            model,
            Objective(model, tasks, recipe, rng),
            recipe,
            schedule,
            before_step=lambda *_: not own.is_spent(schedule.progress),
        )
    judged = [
        i
        for i in rng.permutation(len(datasets))
        if can_teach(datasets[i]) and len(datasets[i].validation)
    ]
    errors, network = np.zeros(2), snapshot(model)
    for place in judged[:_JUDGED_TABLES]:
        dataset, rows = datasets[place], datasets[place].validation
        (teachers := Teachers(dataset, run.teaching, by_default=True)).fit(
            dataset.train, rng, budget.take(0.1)
        )
        truth = Likelihoods(dataset.schema.targets).encode(rows.targets)
        found = (
            network.predictions(schemas[place], rows.cells, rows.members),
            teachers.predictions(rows),
        )
        weights = or_ones(rows.weights, len(rows))[:, None]
        errors += [np.nansum(weights * np.square(each - truth)) for each in found]
    return bool(run.processes.all_max(errors[0] < _CLEAR_WIN * errors[1]))
