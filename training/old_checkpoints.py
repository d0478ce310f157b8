"""Resume a checkpoint of an older format, whose networks have older shapes and stages."""

from collections.abc import Sequence
from dataclasses import replace

from tomrt.editing import assembly
from tomrt.modelfile import Contents
from tomrt.training.data.dataset import Dataset
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.run import Run
from tomrt.training.models import eager
from tomrt.training.plan import DEFAULT, FAMILY, train_groups
from tomrt.training.scoring import Report

# Before this format, lone tables shared one network and had no links.
FIRST_WITH_OWN_NETWORKS = 3
_LARGE_ROWS, _MOST_COPIES = 1_000, 200


def recipes_of(version: int) -> tuple[Recipe, Recipe]:
    """Of lone tables, and of families."""
    shape = replace(DEFAULT.architecture, knot_offsets=False)
    sizes = (16, 2), (32, 3), (64, 3), (128, 3)
    third = replace(FAMILY, architecture=shape, sizes=sizes, most_taught_rows=6_000, effort=1)
    if version == 3:
        return third, replace(third, effort=0.6)
    shape = replace(shape, width=128, embedding_size=64, fixed_knots=version > 1)
    older = replace(third, architecture=shape, sizes=(), shares_network=True, learning_rate=3e-3)
    return older, older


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
