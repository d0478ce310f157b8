"""For many tiny tables with a structure in common: a small network that sees their real rows.

A teacher for each table, and noise, would hide what they share. Tiny embeddings leave the network
no way to fit them but to find it.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from tomrt.modelfile import Contents
from tomrt.network import Architecture
from tomrt.schema import Category, answers_from
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.weights import of_rows, or_ones
from tomrt.training.loop.objective import Objective
from tomrt.training.loop.optimise import optimise
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.run import Run
from tomrt.training.loop.schedule import Cosine
from tomrt.training.loop.untrained import untrained_tom
from tomrt.training.models import eager
from tomrt.training.plans.plan import Plan
from tomrt.training.plans.stages import train_in_two_stages
from tomrt.training.plans.tom import prepare_apart, tom_recipe
from tomrt.training.teachers.blend import fit_teacher
from tomrt.training.teachers.distillation import as_answers, as_features, can_teach

SHARED = Recipe(
    Architecture(48, embedding_size=4, scaled_sum=False, shared_decoder=True, fixed_knots=True),
    embedding_spread=1e-3**0.5,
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

_LEAST_TABLES, _TINY_ROWS, _TINY_SHARE, _MOST_ROWS = 10, 200, 0.8, 1_000
_TRIAL_STEPS, _JUDGED_TABLES = 500, 30
_LEAST_SECONDS = 30
# It is chosen if its error is at most this share of the teachers'.
_CLEAR_WIN = 0.8


def _train(
    model: eager.Model, datasets: Sequence[Dataset], recipe: Recipe, run: Run, frozen: Tensor | None
) -> Contents:
    train_in_two_stages("training", model, datasets, recipe, run, frozen)
    return Contents((eager.to_network(model),), tuple(dataset.schema for dataset in datasets))


PLAN = Plan(partial(tom_recipe, SHARED), prepare_apart, untrained_tom, _train)


def wins_trial(datasets: Sequence[Dataset], recipe: Recipe, run: Run) -> bool:
    """Whether a short run of it beats the default's teachers on the validation rows.

    It draws none of the run's random numbers, so a run that it loses is as it would have been.
    """
    sizes = np.array([len(dataset.train) for dataset in datasets])
    tiny = len(sizes) >= _LEAST_TABLES and np.mean(sizes <= _TINY_ROWS) >= _TINY_SHARE
    hurried = (run.steps or np.inf) < _TRIAL_STEPS or (run.time_limit or np.inf) < _LEAST_SECONDS
    if hurried or not tiny or sizes.max() > _MOST_ROWS:
        return False
    rng = np.random.default_rng([run.seed, len(datasets)])
    judged = [datasets[place] for place in rng.permutation(len(datasets))]
    judged = [d for d in judged if can_teach(d) and len(d.validation)][:_JUDGED_TABLES]
    with torch.random.fork_rng(devices=[]):
        model = untrained_tom(recipe, datasets)
        unwatched = [replace(d, validation=d.validation.part(slice(0))) for d in datasets]
        criterion = Objective(model, unwatched, recipe, rng)
        optimise(
            model,
            criterion,
            recipe,
            Cosine(_TRIAL_STEPS, None),
            before_step=lambda *_: not run.interrupted(),
        )
    errors = np.zeros(2)
    for dataset in judged:
        truth = as_answers(dataset.schema.targets, dataset.validation.targets)
        found = _answers(model, dataset), _teachers_answers(dataset, rng)
        weights = or_ones(dataset.validation.weights, len(truth))[:, None]
        errors += [np.nansum(weights * np.square(each - truth)) for each in found]
    return bool(run.processes.all_max(errors[0] < _CLEAR_WIN * errors[1]))


def _answers(model: eager.Model, dataset: Dataset) -> np.ndarray:
    targets = dataset.schema.targets
    unscaled = tuple(
        t if isinstance(t, Category) else replace(t, centre=0, scale=1) for t in targets
    )
    return answers_from(unscaled, eager.outputs(model, dataset.schema, dataset.validation.cells))


def _teachers_answers(dataset: Dataset, rng: np.random.Generator) -> np.ndarray:
    columns, train, found = dataset.schema.columns, dataset.train, []
    gapped = np.isnan(train.cells).sum(axis=0) > 0
    x, asked = (as_features(columns, rows.cells, gapped) for rows in (train, dataset.validation))
    for place, target in enumerate(dataset.schema.targets):
        known = ~np.isnan(train.targets[:, place])
        y = as_answers((target,), train.targets[known][:, [place]])
        teacher = fit_teacher(
            x[known],
            y,
            isinstance(target, Category),
            int(rng.integers(2**31)),
            weights=of_rows(dataset.train.weights, known),
        )
        found.append(teacher(asked))
    return np.hstack(found)
