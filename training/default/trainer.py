"""Train one network on a family, or on some lone tables, and find how narrow it can be.

The first stage is repeated on wider networks for as long as they gain.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch

from tomrt.schema.likelihoods import Likelihoods
from tomrt.schema.network import Architecture
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.default.knot_pruning import prune_knots
from tomrt.training.default.network_teacher import NetworkTeacher
from tomrt.training.default.stages import FIRST, LAST, Stage, TrainingTask
from tomrt.training.loop import known_embeddings
from tomrt.training.loop.budget import Budget
from tomrt.training.loop.objective import Objective, batch_shape, chances
from tomrt.training.loop.optimiser import Projection
from tomrt.training.loop.recipe import Recipe, Sizing, planned_steps
from tomrt.training.loop.schedule import Schedule
from tomrt.training.loop.untrained import new_model
from tomrt.training.models import monotone
from tomrt.training.models.family_model import FamilyModel, Student, snapshot
from tomrt.training.models.monotone import Monotone
from tomrt.training.models.snapshot import Snapshot
from tomrt.training.models.tom import TOM
from tomrt.training.run.training_run import Run
from tomrt.training.teachers.soft_labels import Teachers

# Fewer steps than this could not learn from a teacher, and it would take longer than they do.
LEAST_TAUGHT_STEPS = 100
# Nor would fewer than this gain from the slower teachers.
_LEAST_THOROUGH_STEPS = 400
# Of a constant guess's error: the least that teachers count as having removed.
_SIGNAL_FLOOR = 0.03
# About how many large products a step has. Threads meet after each.
_PRODUCTS = 10
# The most cells of soft labels that all of a network's tables may hold in memory.
_ALL_SOFT_CELLS = 1 << 25
# Past this, a lone table gains little from more made-up rows, and labelling is its largest cost.
_MANY_SOFT_ROWS = 55_000
# Of the time that is left: the first width's share, each wider one's, and within a stage the
# teachers'. What these take, the last stage lacks.
_FIRST_WIDTH_TIME, _WIDER_TIME, _TEACHING_TIME = 0.35, 0.2, 0.55
# Only the kernels for wider networks than this skip zeros, and so gain from sparsity.
_WIDEST_DENSE = 32


@dataclass(frozen=True)
class Trained:
    """A trained network, and its tasks with their places in it."""

    tasks: list[TrainingTask]
    schemas: list[Schema]
    # As the first stage left it, and at the end.
    validated: Snapshot
    final: Snapshot
    steps: int


@dataclass
class _Candidate:
    """A network of one size, which may yet lose to a wider one."""

    model: Student
    shape: Architecture
    schemas: dict[TrainingTask, Schema]
    # At most one of these binds its weights.
    keep_known: Projection | None
    monotone: Monotone | None
    steps: int = 0
    # After the first stage, if there is a size to choose.
    errors: dict[TrainingTask, float] = field(default_factory=dict)
    # Over the network of half its width. The next doubling seldom gains more.
    gains: dict[TrainingTask, float] = field(default_factory=dict)

    def may_improve(self, task: TrainingTask, sizing: Sizing, width: int) -> bool:
        """Whether a network of this `width` could gain enough for the task to be worth trying."""
        near = sizing.near_teachers[self.shape.width > 16] if task.teachers.teach else 0
        likely_gain = min(self.errors[task], self.gains.get(task, np.inf))
        return self.errors[task] > near and likely_gain > sizing.gain_needed(width)


class Trainer:
    """Trains some datasets in two stages, on the narrowest network that suits each."""

    def __init__(
        self, datasets: Sequence[Dataset], recipe: Recipe, run: Run, start: Student | None = None
    ) -> None:
        """With a `start`, it goes on from that network, in which the datasets' schemas lie."""
        self._recipe, self._run, self._start = recipe, run, start
        sizes = [len(dataset.train) for dataset in datasets]
        self._steps = run.steps or planned_steps(recipe, sizes)
        count, rows = batch_shape(len(datasets), recipe)
        drawn = self._steps * rows * np.minimum(count * chances(sizes, recipe), 1)
        by_default = bool(recipe.teacher_rows) and self._steps >= LEAST_TAUGHT_STEPS
        networks = NetworkTeacher if self._steps >= _LEAST_THOROUGH_STEPS else None
        self._tasks = []
        for dataset, own in zip(datasets, drawn, strict=True):
            real, schema = len(dataset.whole), dataset.schema
            wanted = recipe.teacher_rows * (3 if dataset.task_column else 1) + 4 * real
            wanted = wanted if dataset.task_column else min(wanted, _MANY_SOFT_ROWS + 3 * real // 2)
            room = _ALL_SOFT_CELLS / len(datasets) / (len(schema.columns) + len(schema.outputs))
            most = int(max(min(wanted, own / 4, room), 2 * min(real, own), 24))
            teachers = Teachers(
                dataset, run.teaching, by_default, recipe.most_taught_rows, networks
            )
            self._tasks.append(TrainingTask(dataset, teachers, run, most))

    def networks(self, budget: Budget) -> Iterator[Trained]:
        """Train, and give each finished network. Tasks that gain from a wider one go on to it."""
        shape, tasks = self._recipe.architecture, self._tasks
        sizes = self._recipe.sizes[
            slice(None) if self._steps >= LEAST_TAUGHT_STEPS else slice(1, 2)
        ]
        first, *wider = [replace(shape, width=w, depth=d) for w, d in sizes] or [shape]
        best = self._first_stage(
            tasks, first, budget.take(_FIRST_WIDTH_TIME), is_judged=bool(wider)
        )
        for shape in wider:
            doubtful = [
                task for task in tasks if best.may_improve(task, self._sizing(task), shape.width)
            ]
            if not doubtful or budget.status.cut_short or budget.is_spent():
                break
            tried = self._first_stage(doubtful, shape, budget.take(_WIDER_TIME), is_judged=True)
            tried.gains = {task: best.errors[task] - tried.errors[task] for task in doubtful}
            gaining = [
                t for t in doubtful if tried.gains[t] > self._sizing(t).gain_needed(shape.width)
            ]
            if not gaining:
                break
            if staying := [task for task in tasks if task not in gaining]:
                yield self._last_stage(staying, best, budget.take(len(staying) / len(tasks) / 2))
            tasks, best = gaining, tried
        yield self._last_stage(tasks, best, budget.take(1))

    def in_one_stage(self, schedule: Callable[[], Schedule], budget: Budget) -> Trained:
        """Train as the papers do: on a schedule of their own, and never on the validation rows."""
        candidate = self._candidate(self._tasks, self._recipe.architecture)
        self._train(candidate, self._tasks, FIRST, self._recipe, schedule, budget)
        network, schemas = snapshot(candidate.model), list(candidate.schemas.values())
        return Trained(self._tasks, schemas, network, network, candidate.steps)

    def _sizing(self, task: TrainingTask) -> Sizing:
        """The rule for a task's width. With no teachers, its error is on the real rows."""
        return self._recipe.sizing if task.teachers.teach else Sizing()

    def _schedule(self, stage: Stage, budget: Budget) -> Callable[[], Schedule]:
        first = max(1, round(FIRST.steps * self._steps))
        steps = first if stage is FIRST else max(1, self._steps - first)
        return partial(stage.schedule, steps, budget.deadline, self._run.processes.clock)

    def _first_stage(
        self, tasks: list[TrainingTask], shape: Architecture, budget: Budget, is_judged: bool
    ) -> _Candidate:
        candidate, recipe = self._candidate(tasks, shape), replace(self._recipe, sparsity=0)
        self._train(candidate, tasks, FIRST, recipe, self._schedule(FIRST, budget), budget)

        def errors() -> list[float]:
            network = snapshot(candidate.model)
            return [
                _error(network, candidate.schemas[task], task, self._sizing(task), budget)
                for task in tasks
            ]

        if is_judged:
            found = self._run.remembered(errors, len(tasks))
            candidate.errors = dict(zip(tasks, found, strict=True))
        return candidate

    def _last_stage(
        self, tasks: list[TrainingTask], candidate: _Candidate, budget: Budget
    ) -> Trained:
        validated, run = snapshot(candidate.model), self._run
        schemas = [candidate.schemas[task] for task in tasks]
        if self._steps == 1 or run.interrupted():
            return Trained(tasks, schemas, validated, validated, candidate.steps)
        if len(tasks) == 1 and not tasks[0].teachers.teach:
            (task,), name = tasks, schemas[0].name
            task.examples_for(FIRST, budget.take(0))
            network, own = (
                partial(validated.predictions, schemas[0]),
                budget.take(0.2, "trying trees"),
            )
            if task.teachers.add_trees(network, run.generator(name), own):
                run.notes.append(f"{name}: boosted trees bettered its validation, and taught it")

        if self._recipe.sizing.prunes_knots and self._steps >= LEAST_TAUGHT_STEPS:
            for task in tasks:
                self._prune(candidate, task, budget)

        is_dense = candidate.shape.width <= _WIDEST_DENSE
        recipe = replace(self._recipe, sparsity=0) if is_dense else self._recipe
        self._train(candidate, tasks, LAST, recipe, self._schedule(LAST, budget), budget)
        return Trained(tasks, schemas, validated, snapshot(candidate.model), candidate.steps)

    def _prune(self, candidate: _Candidate, task: TrainingTask, budget: Budget) -> None:
        model, schema = candidate.model, candidate.schemas[task]
        if not (isinstance(model, TOM) and model.shape.knot_offsets and task.teachers.teach):
            return

        # A resumed run restores the knots with its last stage's weights, if that has ended.
        if self._run.saved_progress() != 1:
            judged = task.examples_for(FIRST, budget.take(0)).judged
            prune_knots(model, schema, judged, _units_of_error(task, self._recipe.sizing))
            self._run.processes.copy_first(model.knots, model.knot_offsets)

    def _candidate(self, tasks: list[TrainingTask], shape: Architecture) -> _Candidate:
        datasets, recipe, run = [task.dataset for task in tasks], self._recipe, self._run
        schemas = [dataset.schema for dataset in datasets]
        if (model := self._start) is None:
            torch.manual_seed(int(run.generator(schemas[0].name, "weights").integers(2**62)))
            model, schemas = new_model(datasets, shape, recipe)
        model.to(run.device_for(step_work(shape, schemas, recipe)))
        shared = model.shared if isinstance(model, FamilyModel) else model
        given = known_embeddings.place(run.known, schemas, shared.embeddings) if run.known else None
        # A task with constraints has a network to itself.
        signs = monotone.of_task(shared, schemas[0]) if isinstance(shared, TOM) else None
        placed = dict(zip(tasks, schemas, strict=True))
        return _Candidate(model, shared.shape, placed, given if run.keeps_known else None, signs)

    def _train(
        self,
        candidate: _Candidate,
        tasks: list[TrainingTask],
        stage: Stage,
        recipe: Recipe,
        schedule: Callable[[], Schedule],
        budget: Budget,
    ) -> None:
        run, schemas = self._run, candidate.schemas
        is_unlabelled = any(stage not in task.examples and task.teachers.teach for task in tasks)
        teaching = budget.take(_TEACHING_TIME if is_unlabelled else 0.05)
        budget = budget.take(1, f"{stage.title} at width {candidate.shape.width}")

        threads, signs = budget.status.most_threads, candidate.monotone
        project = signs.projection() if signs else candidate.keep_known

        def objective() -> Objective:
            examples = [
                replace(task.examples_for(stage, own), schema=schemas[task])
                for task, own in teaching.each(tasks)
            ]
            return Objective(candidate.model, examples, recipe, run.rng, run.processes, threads)

        with budget.threads(step_work(candidate.shape, list(schemas.values()), recipe) / _PRODUCTS):
            done = run.train(candidate.model, objective, recipe, schedule, budget, project)
        candidate.steps += done.step


def _units_of_error(task: TrainingTask, sizing: Sizing) -> np.ndarray:
    """For each target, what a network's error is a share of."""
    constant = task.teachers.constant_errors() + 1e-9
    if not sizing.noise_floors:
        return np.asarray(constant)
    floors = [sizing.noise_floors[target.size > 1] for target in task.dataset.schema.targets]
    noise = np.minimum(task.teachers.errors() / constant, 1)
    return np.asarray(constant / (1 / (noise + floors) + 1 / (1 - noise + _SIGNAL_FLOOR)))


def _error(
    network: Snapshot, schema: Schema, task: TrainingTask, sizing: Sizing, budget: Budget
) -> float:
    """A network's error on a task's judged rows in its worst target, in `_units_of_error`."""
    examples, likelihoods = task.examples_for(FIRST, budget), Likelihoods(schema.targets)
    rows = examples.judged
    truth = rows.targets
    if not examples.are_soft:
        truth = likelihoods.encode(truth[:, : len(schema.targets)])
    errors = likelihoods.errors(network.predictions(schema, rows.cells, rows.members), truth)
    ours = np.ma.masked_invalid(errors).mean(axis=0)
    return float((ours / _units_of_error(task, sizing)).filled(0).max())


def step_work(shape: Architecture, schemas: Sequence[Schema], recipe: Recipe) -> float:
    """About the multiply-adds of one table's part of a step."""
    columns, outputs = np.mean([(len(s.columns), len(s.outputs)) for s in schemas], axis=0)
    count, rows = batch_shape(len(schemas), recipe)
    encoder = columns * (16 / rows if recipe.knots else 1) * len(shape.blocks("encoder"))
    blocks = encoder + len(shape.blocks("core")) + outputs * len(shape.blocks("decoder")[:-1])
    return float(3 * count * rows * blocks * shape.width**2)
