"""Add a task to TOM: learn its embeddings alone, under the frozen shared weights."""

from dataclasses import replace

import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.modelfile import Contents
from tomrt.training.data.dataset import Dataset, prepare
from tomrt.training.data.knots import fixed_knots
from tomrt.training.loop.run import Run
from tomrt.training.models import eager
from tomrt.training.plans import stages
from tomrt.training.plans.default import DEFAULT
from tomrt.training.plans.plan import for_recipe, with_quantiles
from tomrt.training.table import Table, as_names

_EMBEDDINGS_ONLY = replace(
    DEFAULT, embedding_boost=60, most_rows_per_task=128, teacher_rows=5_000, effort=0.4, sparsity=0
)


def add_to_tom(contents: Contents, table: Table, run: Run) -> tuple[Contents, Dataset]:
    """No old answer can suffer, so a task is kept whatever its skill."""
    if as_names(table.context):
        raise TomrtError("a context is for csMTL, and this model is TOM. Leave it out.")
    # The shared weights only know what the old tasks asked of them, so the new one asks the same.
    first = contents.tasks[0]
    squashed = any(
        getattr(f, "squashed", False) for t in contents.tasks for f in t.columns + t.targets
    )
    loss = "binary-cross-entropy" if squashed else _EMBEDDINGS_ONLY.loss
    recipe = replace(_EMBEDDINGS_ONLY, autoencode=first.fills, subsets=first.fills, loss=loss)
    shared = contents.networks[0]
    recipe = replace(recipe, architecture=shared.architecture)
    (dataset,) = with_quantiles([for_recipe(prepare(table, 0, run.rng), recipe)], run)

    fresh = _starting_embeddings(
        contents, len(dataset.schema.inputs), len(dataset.schema.outputs), run.rng
    )
    alone = shared.with_variables(embeddings=fresh, knots=fixed_knots([dataset]))
    model = eager.from_network(alone).to(run.device)
    model.requires_grad_(False).embeddings.requires_grad_(True)
    stages.train_in_two_stages("adding", model, [dataset], recipe, run)

    old, new = shared.variables, eager.to_network(model).variables
    grown = shared.with_variables(**{name: np.vstack([old[name], new[name]]) for name in old})
    task = replace(dataset.schema, first_variable=len(old["embeddings"]))
    return Contents((grown, *contents.networks[1:]), (*contents.tasks, task)), dataset


def _starting_embeddings(
    contents: Contents, inputs: int, outputs: int, rng: np.random.Generator
) -> np.ndarray:
    """Near the old inputs' centre and the old outputs', where the shared weights were trained."""
    old = contents.networks[0].weights["embeddings"]
    tasks = [task for task in contents.tasks if task.network == 0]
    parts = []
    for count, rows in (
        (inputs, [row for task in tasks for row in task.inputs]),
        (outputs, [row for task in tasks for row in task.outputs]),
    ):
        peers = old[rows] if rows else old
        centre = peers.mean(axis=0)
        parts.append(
            centre
            + 0.3 * (peers[rng.integers(len(peers), size=count)] - centre)
            + rng.normal(0, 0.03, (count, len(centre)))
        )
    return np.vstack(parts)
