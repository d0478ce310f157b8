"""Two stages: train and validate at a constant rate, then finish on every row as it decays.

The first stage gives the summary its honest scores, and the second learns the validation rows too.
In each, a small table's rows give way to a teacher's soft labels.
"""

import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
from torch import Tensor

from tomrt.base.display import progress_bar
from tomrt.base.errors import about
from tomrt.network import Network
from tomrt.training.data.dataset import Dataset
from tomrt.training.loop.objective import Objective, batch_shape, chances
from tomrt.training.loop.recipe import Recipe, planned_steps
from tomrt.training.loop.run import Run
from tomrt.training.loop.schedule import Constant, LinearDecay
from tomrt.training.models import eager
from tomrt.training.plans.validation import record_teacher, record_validation, scaled_answers
from tomrt.training.teachers.distillation import (
    FIRST_SHARE,
    SECOND_SHARE,
    SoftLabels,
    can_teach,
    make_soft_labels,
)
from tomrt.training.teachers.large import boosted_labels, can_boost

# Above this, a table has more to teach than its share of one network can hold.
LARGE_ROWS = 1_000
# Beside other tables, one that will get a copy counts as this many rows: it needs only a start.
_STARTING_ROWS = 100
_FIRST_STAGE = 0.5
_GENTLY = 0.15
# Fewer steps than this could not learn from a teacher, and it would take longer than they do.
_LEAST_TAUGHT_STEPS = 50
# Under a time limit, the share of a stage that its teachers may take.
_TEACHING_TIME = 0.4
_ALL_TEACHER_CELLS = 1 << 26

S = TypeVar("S", Constant, LinearDecay)


def train_in_two_stages(
    title: str,
    model: eager.Model,
    datasets: Sequence[Dataset],
    recipe: Recipe,
    run: Run,
    frozen: Tensor | None = None,
    time_share: float = 1.0,
    unfinished: Collection[str] = (),
) -> None:
    """Two stages. The `unfinished` tasks keep their validation rows back, and get no teacher."""
    sizes = sampled_sizes(datasets, unfinished)
    steps = run.steps or planned_steps(recipe, sizes)
    first = max(1, round(_FIRST_STAGE * steps))

    def stage(
        name: str,
        tables: Sequence[Dataset],
        how: Recipe,
        kind: type[S],
        count: int,
        share: float,
        given: dict[int, SoftLabels] | None = None,
    ) -> S:
        soft_labels = given or _soft_labels(tables, sizes, how, run, count, share, unfinished)
        criterion = Objective(model, tables, how, run.rng, soft_labels, run.processes, sizes)
        schedule = kind(count, run.deadline(share), run.processes.clock)
        run.train(name, model, criterion, how, schedule, frozen)
        return schedule

    dense = replace(recipe, sparsity=0)
    watched = stage(title, datasets, dense, Constant, first, _FIRST_STAGE * time_share)
    if first == steps or run.interrupted():
        return
    network = eager.to_network(model)
    for dataset in datasets:
        if dataset.schema.name not in unfinished:
            record_validation(run, network, dataset.schema, dataset)
    whole = [d if d.schema.name in unfinished else d.with_all_rows() for d in datasets]
    second = steps - first
    untaught = len(whole) == 1 and not can_teach(whole[0], run.teaching)
    boosted = _boosted(network, datasets[0], recipe, run, second) if untaught else {}
    if untaught and not boosted and watched.levelled_off():
        # With no teacher and no validation rows, a full stage would only learn the noise.
        second = max(1, round(_GENTLY * second))
        rates = _GENTLY * recipe.learning_rate, _GENTLY * recipe.matrix_rate
        recipe = replace(recipe, learning_rate=rates[0], matrix_rate=rates[1])
    rest = (1 - _FIRST_STAGE) * time_share / (1 - _FIRST_STAGE * time_share)
    stage(f"{title}, on all rows", whole, recipe, LinearDecay, second, rest, boosted)


def _distils(recipe: Recipe, steps: int, run: Run) -> bool:
    plain = recipe.loss == "cross-entropy" and not recipe.autoencode and not recipe.subsets
    return bool(
        recipe.teacher_rows and plain and (steps >= _LEAST_TAUGHT_STEPS or run.teaching.names)
    )


def _boosted(
    network: Network, dataset: Dataset, recipe: Recipe, run: Run, steps: int
) -> dict[int, SoftLabels]:
    """Lessons for a large table's second stage, if trees know what its network does not."""
    hurried = run.cut_short or run.schedules[-1].cut_short
    if hurried or not (run.teaching.boosts and _distils(recipe, steps, run) and can_boost(dataset)):
        return {}
    rng, bounded = np.random.default_rng(run.random_key(5)), partial(run.teaching.bounded, share=1)
    lessons = boosted_labels(dataset, scaled_answers(network, dataset.schema), rng, bounded)
    if lessons:
        run.notes.append(
            f"{dataset.schema.name}: boosted trees bettered its validation score, and taught it"
        )
    return {0: lessons} if lessons else {}


def sampled_sizes(datasets: Sequence[Dataset], unfinished: Collection[str]) -> list[int]:
    """Capped, so that a table of a million rows does not starve one of fifty."""
    most = LARGE_ROWS if len(datasets) > 1 else sys.maxsize
    return [
        min(len(d.train), _STARTING_ROWS if d.schema.name in unfinished else most) for d in datasets
    ]


def _soft_labels(
    datasets: Sequence[Dataset],
    sizes: Sequence[int],
    recipe: Recipe,
    run: Run,
    steps: int,
    time_share: float,
    skipped: Collection[str],
) -> dict[int, SoftLabels]:
    """For the tables that can have a teacher, smallest first, while there is time."""
    if not _distils(recipe, steps, run) or run.saved_progress() == 1:
        return {}
    places = [
        i
        for i, d in enumerate(datasets)
        if can_teach(d, run.teaching) and d.schema.name not in skipped
    ]
    tasks, rows = batch_shape(len(datasets), recipe)
    drawn = steps * rows * np.minimum(tasks * chances(sizes, recipe), 1)
    soft_labels, deadline = {}, run.deadline(_TEACHING_TIME * time_share)
    with progress_bar("fitting teachers", run.progress and len(places) > 1) as report:
        for done, place in enumerate(sorted(places, key=lambda i: len(datasets[i].train))):
            dataset = datasets[place]
            late = deadline is not None and run.processes.clock() > deadline
            run.cut_short |= late
            if late or run.interrupted():
                break
            width = len(dataset.schema.columns) + len(dataset.schema.outputs)
            wanted = max(recipe.teacher_rows, 4 * len(dataset.train))
            count = int(min(wanted, drawn[place] / 2, _ALL_TEACHER_CELLS / (len(places) * width)))
            if count >= 2 * len(dataset.train) or any(run.teaching.covers(dataset.schema.targets)):
                share = FIRST_SHARE if len(dataset.validation) else SECOND_SHARE
                count = run.teaching.bounded(
                    max(count, min(len(dataset.train), int(drawn[place]))), share
                )
                rng = np.random.default_rng(run.random_key(2, place))
                with about(dataset.schema.name):
                    soft_labels[place] = make_soft_labels(dataset, count, rng, run.teaching)
                record_teacher(run, dataset, soft_labels[place].validated)
            report((done + 1) / len(places), f"{done + 1} of {len(places)} tables")
    return soft_labels
