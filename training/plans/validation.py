"""Score a run on its validation rows, and sum it up."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tomrt.backends import native
from tomrt.backends.interface import Options
from tomrt.compiler.fold import fold
from tomrt.inference.predictor import Predictor
from tomrt.modelfile import Contents
from tomrt.network import Network
from tomrt.schema import Category, Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.loop.run import Run
from tomrt.training.summary import Summary, TargetScore, target_score
from tomrt.training.trained import TrainedModel

_NEARLY = 0.85


def finish(run: Run, contents: Contents, datasets: Sequence[Dataset]) -> TrainedModel:
    steps, interrupted = sum(schedule.step for schedule in run.schedules), run.interrupted()
    if interrupted and not steps:
        raise KeyboardInterrupt
    schemas = {schema.name: schema for schema in contents.tasks}
    for dataset in datasets:
        if (schema := schemas.get(dataset.schema.name)) and schema.name not in run.scores:
            run.scores[schema.name] = validation_scores(
                contents.network_of(schema), schema, dataset
            )
    scores = [score for name in contents.names for score in run.scores.get(name, ())]
    seconds = run.processes.clock() - run.started
    hurried = run.cut_short or any(schedule.cut_short for schedule in run.schedules)
    # One stage may have had to keep to its share, and a later one have needed less than its own.
    early = hurried and not interrupted and seconds < _NEARLY * (run.time_limit or 0)
    if early:
        run.notes.append("one stage was shortened to its share of the time limit")
    summary = Summary(
        tuple(scores),
        (*(f"{d.schema.name}: {note}" for d in datasets for note in d.notes), *run.notes),
        steps,
        seconds,
        str(run.device) + f" in {run.processes.count} processes" * (run.processes.count > 1),
        hurried and not early,
        interrupted,
        tuple(run.families),
    )
    return TrainedModel(contents, summary)


def validation_scores(network: Network, schema: Schema, dataset: Dataset) -> list[TargetScore]:
    """On the compiled kernel, as the exported model will run."""
    task = fold(network, schema)
    scaled_already = np.vstack([np.zeros(len(schema.columns)), np.ones(len(schema.columns))])
    task = replace(task, column_scaling=np.vstack([scaled_already, task.column_scaling[2:]]))
    predictor = Predictor(schema, lambda _: native.open_backend(Options(1)).compile(task))
    answers, found = predictor.answers(dataset.validation.cells), []
    for index, decoder in enumerate(predictor.decoders):
        target, predicted = decoder.target, decoder.scored(answers)
        truth = dataset.validation.targets[:, index].astype(np.float64)
        known = dataset.train.targets[:, index].astype(np.float64)
        known = known[~np.isnan(known)] if not np.isnan(known).all() else np.zeros(1)
        if isinstance(target, Category):
            guess = np.bincount(known.astype(np.intp), minlength=target.size) / len(known)
        else:
            truth = truth * target.scale + target.centre
            guess = known.mean() * target.scale + target.centre
        found.append(
            target_score(
                schema.name, target, predicted, np.broadcast_to(guess, predicted.shape), truth
            )
        )
    return found
