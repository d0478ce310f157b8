"""Train one network on a family, or on some lone tables, and find how narrow it can be.

The first stage is repeated on wider networks for as long as they gain.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch

from tomrt.editing.frozen import Snapshot
from tomrt.likelihoods import Likelihoods
from tomrt.network import Architecture
from tomrt.schema import Schema
from tomrt.training.budget import Budget
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.knots import fixed_knots
from tomrt.training.loop import known_embeddings
from tomrt.training.loop.objective import Objective, batch_shape, chances
from tomrt.training.loop.optimiser import Bounds
from tomrt.training.loop.recipe import Recipe, planned_steps
from tomrt.training.loop.run import Run
from tomrt.training.loop.schedule import Schedule
from tomrt.training.models.family import FamilyModel, Student, snapshot, untrained
from tomrt.training.stages import FIRST, LAST, Stage, Task
from tomrt.training.teachers.soft_labels import Teachers

# Errors here are shares of a constant guess's. A wider network must remove this much more.
_LEAST_GAIN = 0.005
# At width 16, and at any other, a network this near to its teachers has nothing left to gain.
_NEAR_TEACHERS = 0.035, 0.07
# Fewer steps than this could not learn from a teacher, and it would take longer than they do.
LEAST_TAUGHT_STEPS = 100
# About how many large products a step has. Threads meet after each.
_PRODUCTS = 10
_ALL_SOFT_CELLS = 1 << 25


@dataclass(frozen=True)
class Trained:
    """A network, and its tasks as they lie on it."""

    tasks: list[Task]
    schemas: list[Schema]
    # As the first stage left it, and at the end.
    validated: Snapshot
    final: Snapshot
    steps: int


@dataclass
class _Candidate:
    model: Student
    shape: Architecture
    schemas: dict[Task, Schema]
    bounds: Bounds
    steps: int = 0
    # After the first stage, if there is a size to choose.
    errors: dict[Task, float] = field(default_factory=dict)

    def may_improve(self, task: Task) -> bool:
        enough = _NEAR_TEACHERS[self.shape.width > 16] if task.teachers.teach else _LEAST_GAIN
        return self.errors[task] > enough


class Trainer:
    def __init__(
        self, datasets: Sequence[Dataset], recipe: Recipe, run: Run, start: Student | None = None
    ) -> None:
        """It goes on from a `start`, on which the datasets' schemas lie, or else from nothing."""
        self._recipe, self._run, self._start = recipe, run, start
        sizes = [len(dataset.train) for dataset in datasets]
        self._steps = run.steps or planned_steps(recipe, sizes)
        count, rows = batch_shape(len(datasets), recipe)
        drawn = self._steps * rows * np.minimum(count * chances(sizes, recipe), 1)
        by_default = bool(recipe.teacher_rows) and self._steps >= LEAST_TAUGHT_STEPS
        self._tasks = []
        for dataset, own in zip(datasets, drawn, strict=True):
            real, schema = len(dataset.whole), dataset.schema
            wanted = recipe.teacher_rows * (3 if dataset.task_column else 1) + 4 * real
            room = _ALL_SOFT_CELLS / len(datasets) / (len(schema.columns) + len(schema.outputs))
            most = int(max(min(wanted, own / 4, room), 2 * min(real, own), 24))
            teachers = Teachers(dataset, run.teaching, by_default)
            self._tasks.append(Task(dataset, teachers, run, most))

    def networks(self, budget: Budget) -> Iterator[Trained]:
        """The tasks that gain from a wider network go on to it, and the others stay behind."""
        shape, tasks = self._recipe.architecture, self._tasks
        sizes = self._recipe.sizes[
            slice(None) if self._steps >= LEAST_TAUGHT_STEPS else slice(1, 2)
        ]
        first, *wider = [replace(shape, width=w, depth=d) for w, d in sizes] or [shape]
        best = self._first_stage(tasks, first, budget.take(0.35), is_judged=bool(wider))
        for shape in wider:
            doubtful = list(filter(best.may_improve, tasks))
            if not doubtful or budget.watch.cut_short or budget.is_spent():
                break
            tried = self._first_stage(doubtful, shape, budget.take(0.2), is_judged=True)
            gaining = [t for t in doubtful if best.errors[t] - tried.errors[t] > _LEAST_GAIN]
            if not gaining:
                break
            if staying := [task for task in tasks if task not in gaining]:
                yield self._last_stage(staying, best, budget.take(len(staying) / len(tasks) / 2))
            tasks, best = gaining, tried
        yield self._last_stage(tasks, best, budget.take(1))

    def in_one_stage(self, schedule: Callable[[], Schedule], budget: Budget) -> Trained:
        """As the papers train: on a schedule of their own, and never on the validation rows."""
        candidate = self._candidate(self._tasks, self._recipe.architecture)
        self._train(candidate, self._tasks, FIRST, self._recipe, schedule, budget)
        network, schemas = snapshot(candidate.model), list(candidate.schemas.values())
        return Trained(self._tasks, schemas, network, network, candidate.steps)

    def _schedule(self, stage: Stage, budget: Budget) -> Callable[[], Schedule]:
        first = max(1, round(FIRST.steps * self._steps))
        steps = first if stage is FIRST else max(1, self._steps - first)
        return partial(stage.schedule, steps, budget.deadline, self._run.processes.clock)

    def _first_stage(
        self, tasks: list[Task], shape: Architecture, budget: Budget, is_judged: bool
    ) -> _Candidate:
        candidate, recipe = self._candidate(tasks, shape), replace(self._recipe, sparsity=0)
        self._train(candidate, tasks, FIRST, recipe, self._schedule(FIRST, budget), budget)

        def errors() -> list[float]:
            network = snapshot(candidate.model)
            return [_error(network, candidate.schemas[task], task, budget) for task in tasks]

        if is_judged:
            found = self._run.remembered(errors, len(tasks))
            candidate.errors = dict(zip(tasks, found, strict=True))
        return candidate

    def _last_stage(self, tasks: list[Task], candidate: _Candidate, budget: Budget) -> Trained:
        validated, run = snapshot(candidate.model), self._run
        schemas = [candidate.schemas[task] for task in tasks]
        if self._steps == 1 or run.interrupted():
            return Trained(tasks, schemas, validated, validated, candidate.steps)
        if len(tasks) == 1 and not tasks[0].teachers.teach:
            (task,), name = tasks, schemas[0].name
            task.examples_for(FIRST, budget.take(0))
            network, own = partial(validated.answers, schemas[0]), budget.take(0.2, "trying trees")
            if task.teachers.add_trees(network, run.generator(name), own):
                run.notes.append(f"{name}: boosted trees bettered its validation, and taught it")

        # Only the kernels for wide networks skip zeros.
        recipe = self._recipe if candidate.shape.width > 32 else replace(self._recipe, sparsity=0)
        self._train(candidate, tasks, LAST, recipe, self._schedule(LAST, budget), budget)
        return Trained(tasks, schemas, validated, snapshot(candidate.model), candidate.steps)

    def _candidate(self, tasks: list[Task], shape: Architecture) -> _Candidate:
        datasets, recipe, run = [task.dataset for task in tasks], self._recipe, self._run
        schemas = [dataset.schema for dataset in datasets]
        if (model := self._start) is None:
            torch.manual_seed(int(run.generator(schemas[0].name, "weights").integers(2**62)))
            model, schemas = new_model(datasets, shape, recipe)
        model.to(run.device_for(step_work(shape, schemas, recipe)))
        shared = model.shared if isinstance(model, FamilyModel) else model
        given = known_embeddings.place(run.known, schemas, shared.embeddings) if run.known else {}
        placed = dict(zip(tasks, schemas, strict=True))
        return _Candidate(model, shared.shape, placed, given if run.keeps_known else {})

    def _train(
        self,
        candidate: _Candidate,
        tasks: list[Task],
        stage: Stage,
        recipe: Recipe,
        schedule: Callable[[], Schedule],
        budget: Budget,
    ) -> None:
        run, schemas = self._run, candidate.schemas
        is_unlabelled = any(stage not in task.examples and task.teachers.teach for task in tasks)
        teaching = budget.take(0.55 if is_unlabelled else 0.05)
        budget = budget.take(1, f"{stage.title} at width {candidate.shape.width}")

        threads = budget.watch.most_threads

        def objective() -> Objective:
            examples = [
                replace(task.examples_for(stage, own), schema=schemas[task])
                for task, own in teaching.each(tasks)
            ]
            return Objective(candidate.model, examples, recipe, run.rng, run.processes, threads)

        with budget.threads(step_work(candidate.shape, list(schemas.values()), recipe) / _PRODUCTS):
            done = run.train(candidate.model, objective, recipe, schedule, budget, candidate.bounds)
        candidate.steps += done.step


def _error(network: Snapshot, schema: Schema, task: Task, budget: Budget) -> float:
    """On the judged rows, over a constant guess's on the real ones, in the worst target."""
    examples, likelihoods = task.examples_for(FIRST, budget), Likelihoods(schema.targets)
    rows, real = examples.judged, likelihoods.answers(task.dataset.whole.at_most(5_000).targets)
    truth = rows.targets
    if not examples.are_soft:
        truth = likelihoods.answers(truth[:, : len(schema.targets)])
    errors = likelihoods.errors(network.answers(schema, rows.cells, rows.members), truth)
    usual = likelihoods.errors(np.nanmean(real, axis=0), real)
    ours, constant = (np.ma.masked_invalid(each).mean(axis=0) for each in (errors, usual))
    return float((ours / (constant + 1e-9)).filled(0).max())


def new_model(
    datasets: Sequence[Dataset], shape: Architecture, recipe: Recipe
) -> tuple[Student, list[Schema]]:
    """An untrained one, and the datasets' schemas as they lie on it."""
    schemas: list[Schema] = []
    for schema in (dataset.schema for dataset in datasets):
        first = schemas[-1].outputs.stop if schemas else 0
        schemas.append(replace(schema, first_variable=first) if shape.kind == "tom" else schema)
    model = untrained(shape, schemas, recipe.embedding_deviation, recipe.skip_init)
    if shape.fixed_knots:
        model.knots = torch.from_numpy(fixed_knots(datasets))
    if task_column := datasets[0].task_column:
        return FamilyModel(model, task_column.size, len(schemas[0].columns)), schemas
    return model, schemas


def step_work(shape: Architecture, schemas: Sequence[Schema], recipe: Recipe) -> float:
    """About the multiply-adds of one table's part of a step."""
    columns, outputs = np.mean([(len(s.columns), len(s.outputs)) for s in schemas], axis=0)
    count, rows = batch_shape(len(schemas), recipe)
    encoder = columns * (16 / rows if recipe.knots else 1) * len(shape.blocks("encoder"))
    blocks = encoder + len(shape.blocks("core")) + outputs * len(shape.blocks("decoder")[:-1])
    return float(3 * count * rows * blocks * shape.width**2)
