"""Checkpoints of formats 1 and 2 hold other networks than today's. Their runs finish on those."""

from collections.abc import Sequence
from dataclasses import replace

from tomrt.editing import assembly
from tomrt.modelfile import Contents
from tomrt.training.data.dataset import Dataset
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.run import Run
from tomrt.training.models import eager
from tomrt.training.plan import DEFAULT, train_groups
from tomrt.training.scoring import Report

_LARGE_ROWS, _MOST_COPIES = 1_000, 200


def recipe_of(version: int) -> Recipe:
    shape = replace(DEFAULT.architecture, width=128, embedding_size=64, fixed_knots=version > 1)
    return replace(DEFAULT, architecture=shape, sizes=(), shares_network=True, learning_rate=3e-3)


def with_copies(
    contents: Contents, lone: Sequence[Dataset], recipe: Recipe, run: Run, report: Report
) -> Contents:
    """Each large table went on from the shared network, on a copy of its own."""
    for dataset in sorted(lone, key=lambda dataset: -len(dataset.train))[:_MOST_COPIES]:
        if len(dataset.train) > _LARGE_ROWS and len(lone) > 1 and not run.interrupted():
            copy, rest = assembly.taken_out(contents, dataset.schema.name)
            contents = train_groups(
                rest,
                [([dataset], recipe)],
                run,
                report,
                run.budget.take(0.3),
                eager.from_network(copy),
            )
    return contents
