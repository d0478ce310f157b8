"""Train csMTL as published: its lone tasks share one plain network, and their columns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tomrt.kernels.folded import Float32s
from tomrt.modelfile import changes
from tomrt.modelfile.contents import Contents
from tomrt.schema.fields import Category
from tomrt.schema.network import Architecture, Network
from tomrt.training.data.dataset import Dataset
from tomrt.training.default import recipes
from tomrt.training.default.lone_tables import add_lone_scores
from tomrt.training.default.trainer import Trainer
from tomrt.training.loop.recipe import Recipe, planned_steps
from tomrt.training.loop.schedule import Cosine
from tomrt.training.results.scoring import Report
from tomrt.training.run.training_run import Run

CSMTL = Recipe(
    Architecture.csmtl(width=128, depth=2),
    knots=None,
    effort=2,
    learning_rate=5e-3,
    embedding_boost=3,
    dropout=0.1,
    hidden_cells=0.03,
    swapped_cells=0.03,
)
# With no encoder, its steps are cheap, and its hidden layers have more to do.
FAMILY = replace(
    recipes.FAMILY,
    effort=1,
    architecture=Architecture.csmtl(128, 3),
    sizes=(),
    learning_rate=0.03,
    embedding_boost=6,
    sparsity=0,
)


def train_csmtl(
    contents: Contents, datasets: Sequence[Dataset], recipe: Recipe, run: Run, report: Report
) -> Contents:
    """The contents with one csMTL network for all these lone datasets."""
    whole, context = datasets[0].whole, datasets[0].schema.context_columns
    is_long = len(datasets) == len(context) == 1 and not np.isnan(whole.cells[:, -1]).any()
    if is_long and isinstance(context[0], Category) and run.resumption.long_table_is_family:
        return _as_family(contents, datasets[0], context[0], recipe, run, report)
    steps = run.steps or planned_steps(recipe, [len(dataset.train) for dataset in datasets])
    schedule = partial(Cosine, steps, run.budget.deadline, run.processes.clock)
    trained = Trainer(datasets, recipe, run).in_one_stage(schedule, run.budget)
    return changes.with_network(contents, trained.final.network, add_lone_scores(trained, report))


def _as_family(
    contents: Contents, dataset: Dataset, column: Category, recipe: Recipe, run: Run, report: Report
) -> Contents:
    """Train a table whose only context names a task as a family, whose teacher curbs
    overfitting.
    """
    schema, whole = dataset.schema, dataset.whole
    rows = replace(whole, cells=whole.cells[:, :-1], members=whole.cells[:, -1].astype(np.intp))
    family = replace(dataset, whole=rows, task_column=column)
    family = family.with_schema(columns=schema.primary, context=0, first_variable=0)
    recipe = replace(FAMILY, architecture=recipe.architecture, loss=recipe.loss)
    (trained,) = Trainer([family], recipe, run).networks(run.budget)
    add_lone_scores(trained, report)
    assert trained.final.contexts is not None
    return changes.with_network(
        contents, with_contexts(trained.final.network, trained.final.contexts), [schema]
    )


def with_contexts(network: Network, contexts: Float32s) -> Network:
    """A family's network as that of one long table, whose context is the task column."""
    return network.with_variables(embeddings=np.vstack([contexts, network.weights["embeddings"]]))
