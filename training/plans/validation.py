"""Score a run on its validation rows, and sum it up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tomrt.backends import native
from tomrt.backends.interface import Options
from tomrt.compiler.fold import fold
from tomrt.inference.predictor import Predictor
from tomrt.kernels.folded import Float32s
from tomrt.modelfile import Contents
from tomrt.network import Network
from tomrt.schema import Category, Number, Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.weights import of_rows
from tomrt.training.loop.quantiles import calibrated, with_coverage
from tomrt.training.loop.run import Run
from tomrt.training.summary import Summary, TargetScore, target_score
from tomrt.training.teachers.distillation import judged_by
from tomrt.training.trained import TrainedModel

_NEARLY = 0.85


def finish(run: Run, contents: Contents, datasets: Sequence[Dataset]) -> TrainedModel:
    steps, interrupted = sum(schedule.step for schedule in run.schedules), run.interrupted()
    if interrupted and not steps:
        raise KeyboardInterrupt
    schemas = {schema.name: schema for schema in contents.tasks}
    for dataset in datasets:
        if (schema := schemas.get(dataset.schema.name)) and schema.name not in run.scores:
            record_validation(run, contents.network_of(schema), schema, dataset)
        if schema and schema.name in run.validated:
            held = dataset.validation, run.validated[schema.name]
            schemas[schema.name] = final = calibrated(schema, dataset, run.quantiles, *held)
            run.scores[schema.name] = with_coverage(run.scores[schema.name], final, *held)
    contents = replace(contents, tasks=tuple(schemas.values()))
    scores = [score for name in contents.names for score in run.scores.get(name, ())]

    def beside_its_teacher(own: TargetScore) -> TargetScore:
        theirs = run.teacher_scores.get((own.task, own.target))
        return (
            replace(own, teacher=((theirs.metric, theirs.score), *theirs.others)) if theirs else own
        )

    seconds = run.processes.clock() - run.started
    hurried = run.cut_short or any(schedule.cut_short for schedule in run.schedules)
    # One stage may have had to keep to its share, and a later one have needed less than its own.
    early = hurried and not interrupted and seconds < _NEARLY * (run.time_limit or 0)
    if early:
        run.notes.append("one stage was shortened to its share of the time limit")
    summary = Summary(
        tuple(map(beside_its_teacher, scores)),
        (*(f"{d.schema.name}: {note}" for d in datasets for note in d.notes), *run.notes),
        steps,
        seconds,
        str(run.device) + f" in {run.processes.count} processes" * (run.processes.count > 1),
        hurried and not early,
        interrupted,
        tuple(replace(f, together=beside_its_teacher(f.together)) for f in run.families),
    )
    return TrainedModel(contents, summary)


def record_validation(run: Run, network: Network, schema: Schema, dataset: Dataset) -> None:
    run.scores[schema.name] = validation_scores(network, schema, dataset)
    if dataset.error_ratios is not None:
        run.validated[schema.name] = scaled_answers(network, schema)(dataset.validation.cells)


def record_teacher(run: Run, dataset: Dataset, answers: Mapping[int, np.ndarray]) -> None:
    rows = dataset.validation.part(judged_by(run.teaching, len(dataset.validation)))
    for place, found in answers.items():
        target, own = dataset.schema.targets[place], rows.targets[:, place].astype(np.float64)
        if isinstance(target, Number):
            found, own = (y * np.float64(target.scale) + target.centre for y in (found[:, 0], own))
        name = dataset.schema.name
        run.teacher_scores[name, target.name] = target_score(
            name, target, found, found, own, rows.weights
        )


def _on_scaled_cells(network: Network, schema: Schema) -> Predictor:
    """On the compiled kernel, as the exported model will run."""
    task = fold(network, schema)
    scaled_already = np.vstack([np.zeros(len(schema.columns)), np.ones(len(schema.columns))])
    task = replace(task, column_scaling=np.vstack([scaled_already, task.column_scaling[2:]]))
    return Predictor(schema, lambda _: native.open_backend(Options(1)).compile(task))


def scaled_answers(network: Network, schema: Schema) -> Callable[[Float32s], Float32s]:
    """From a dataset's cells to probabilities and scaled numbers."""
    targets = tuple(
        replace(t, centre=0, scale=1) if isinstance(t, Number) else t for t in schema.targets
    )
    predictor = _on_scaled_cells(network, replace(schema, targets=targets))
    return lambda cells: predictor.answers(cells).astype(np.float32)


def validation_scores(network: Network, schema: Schema, dataset: Dataset) -> list[TargetScore]:
    predictor = _on_scaled_cells(network, schema)
    answers, found = predictor.answers(dataset.validation.cells), []
    for index, decoder in enumerate(predictor.decoders):
        target, predicted = decoder.target, decoder.scored(answers)
        truth = dataset.validation.targets[:, index].astype(np.float64)
        known = dataset.train.targets[:, index].astype(np.float64)
        weights = of_rows(dataset.train.weights, ~np.isnan(known))
        if not len(known := known[~np.isnan(known)]):
            known, weights = np.zeros(1), None
        if isinstance(target, Category):
            counts = np.bincount(known.astype(np.intp), weights, target.size)
            guess = counts / counts.sum()
        else:
            truth = truth * target.scale + target.centre
            guess = np.average(known, weights=weights) * target.scale + target.centre
        guessed = np.broadcast_to(guess, predicted.shape)
        found.append(
            target_score(schema.name, target, predicted, guessed, truth, dataset.validation.weights)
        )
    return found
