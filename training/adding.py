"""`add`: teach a trained model one more table, with none of the old data."""

from dataclasses import replace

import numpy as np

from tomrt import modelfile
from tomrt.base.errors import TomrtError, about
from tomrt.base.limits import MAX_TASKS
from tomrt.base.paths import PathLike
from tomrt.modelfile import Contents
from tomrt.training.data.dataset import prepare
from tomrt.training.data.knots import fixed_knots
from tomrt.training.fitting import checked_tables, for_recipe
from tomrt.training.loop.recipe import DEFAULT
from tomrt.training.loop.run import Run, start
from tomrt.training.models import eager
from tomrt.training.plans import add_csmtl, stages
from tomrt.training.table import Table, as_names
from tomrt.training.trained import TrainedModel

_EMBEDDINGS_ONLY = replace(
    DEFAULT, embedding_boost=60, most_rows_per_task=128, teacher_rows=5_000, effort=0.4, sparsity=0
)


def add(
    model: TrainedModel | PathLike,
    table: Table,
    seed: int = 0,
    *,
    min_skill: float | None = None,
    time_limit: float | None = None,
    steps: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> TrainedModel:
    """Return a new model that also knows the table. `model`, a file or from `fit`, is unchanged.

    TOM learns the task's embeddings alone, so every old answer keeps its bits. csMTL learns the
    task in a short-term network, and raises TomrtError unless that removes `min_skill` (0.2) of a
    constant guess's error; then it consolidates. Under csMTL, rows for a known task are practice.
    """
    contents = model._contents if isinstance(model, TrainedModel) else modelfile.read(model)
    checked_tables([table])
    if len(contents.tasks) >= MAX_TASKS:
        raise TomrtError(f"the model already has {MAX_TASKS:,} tasks. Train another one.")
    with start(seed, steps, time_limit, device, progress) as run, about(table.name):
        if contents.networks[0].architecture.kind == "csmtl":
            needed = add_csmtl.MIN_SKILL if min_skill is None else min_skill
            return add_csmtl.add_to_csmtl(contents, table, needed, run)
        return _add_to_tom(contents, table, run)


def _add_to_tom(contents: Contents, table: Table, run: Run) -> TrainedModel:
    if any(task.name == table.name for task in contents.tasks):
        raise TomrtError(
            "the model has a task of this name, and TOM never changes an old answer. "
            "Give it another, as in NAME=FILE:TARGET."
        )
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
    dataset = for_recipe(prepare(table, 0, run.rng), recipe)

    fresh = _starting_embeddings(
        contents, len(dataset.schema.inputs), len(dataset.schema.outputs), run.rng
    )
    alone = shared.with_variables(embeddings=fresh, knots=fixed_knots([dataset]))
    model = eager.from_network(alone).to(run.device)
    model.requires_grad_(False).embeddings.requires_grad_(True)
    stages.learn("adding", model, [dataset], recipe, run)

    old, new = shared.variables, eager.to_network(model).variables
    grown = shared.with_variables(**{name: np.vstack([old[name], new[name]]) for name in old})
    task = replace(dataset.schema, first_variable=len(old["embeddings"]))
    return run.finish(Contents((grown, *contents.networks[1:]), (*contents.tasks, task)), [dataset])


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
