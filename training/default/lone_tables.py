"""Group lone tables into networks, and calibrate and score each task once it is trained."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tomrt.kernels.folded import Float32s
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.default.intervals import calibrated
from tomrt.training.default.stages import FIRST
from tomrt.training.default.totals import with_totals
from tomrt.training.default.trainer import Trained
from tomrt.training.loop.budget import Budget
from tomrt.training.loop.recipe import Recipe
from tomrt.training.results import scoring
from tomrt.training.results.autocorrelation import autocorrelation_notes
from tomrt.training.results.scoring import Report
from tomrt.training.results.summary import TargetScore

# Past this many lone tables, several share each network, which trades some accuracy for time and
# size.
_MOST_NETWORKS = 256


def network_groups(lone: Sequence[Dataset], recipe: Recipe) -> list[Sequence[Dataset]]:
    """The lone tables that will share each network."""

    def is_apart(dataset: Dataset) -> bool:
        return bool(dataset.times or dataset.schema.constraints)

    if recipe.shares_network and lone and not any(map(is_apart, lone)):
        return [lone]
    if len(lone) <= _MOST_NETWORKS:
        return [[dataset] for dataset in lone]
    apart, lone = ([d for d in lone if is_apart(d) is own] for own in (True, False))
    if apart:
        return [*network_groups(lone, recipe), *([dataset] for dataset in apart)]
    lone = sorted(lone, key=lambda dataset: -len(dataset.train))
    alone, size = _MOST_NETWORKS // 2, -(-2 * len(lone) // _MOST_NETWORKS)
    edges = [*range(alone), *range(alone, len(lone), size), len(lone)]
    return [lone[start:end] for start, end in pairwise(edges)]


def add_lone_scores(trained: Trained, report: Report) -> list[Schema]:
    """Score each lone task into `report`, and return the tasks' schemas with calibrated
    quantiles.
    """
    found = scored(trained, report)
    report.scores |= {dataset.schema.name: scores for dataset, _, scores in found}
    return [dataset.schema for dataset, _, _ in found]


def scored(trained: Trained, report: Report) -> list[tuple[Dataset, Float32s, list[TargetScore]]]:
    """For each task: its calibrated dataset, and its predictions and scores on the
    validation rows.
    """
    report.steps += trained.steps
    found = []
    for task, schema in zip(trained.tasks, trained.schemas, strict=True):
        rows = task.dataset.validation
        predictions = trained.validated.predictions(schema, rows.cells, rows.members)
        if schema.quantiles or task.is_compared_with_teachers:
            task.examples_for(FIRST, Budget())  # A resumed run may not have needed its teachers.
        schema = calibrated(schema, rows, predictions, task.teachers.error_ratios())
        scores = scoring.validation_scores(
            dataset := replace(task.dataset, schema=schema), predictions
        )
        if task.run.teaching.names and (theirs := task.teachers_predictions) is not None:
            answered = ~np.isnan(theirs[:, 0])
            held = dataset.only(np.pad(answered, (dataset.training_rows, 0), constant_values=True))
            for place, other in enumerate(scoring.validation_scores(held, theirs[answered])):
                if task.run.teaching.estimator_for(schema.targets[place]) is not None:
                    metrics = (other.metric, other.score), *other.others
                    scores[place] = replace(scores[place], teacher=metrics)
        report.notes += autocorrelation_notes(dataset, trained.final)
        found.append((with_totals(dataset, task, trained), predictions, scores))
    return found
