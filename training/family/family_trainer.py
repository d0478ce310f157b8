"""Train a family's network and its members' contexts, and add them to a model."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from tomrt.family.members import Family
from tomrt.family.naming import task_names, with_keys
from tomrt.kernels.folded import Float32s
from tomrt.modelfile import changes
from tomrt.modelfile.contents import Contents
from tomrt.schema.fields import Category, spans
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.family_rows import as_unknown_members, unknown_units
from tomrt.training.data.holdout import trained_members
from tomrt.training.data.training_rows import UNKNOWN
from tomrt.training.default.intervals import unknown_widening
from tomrt.training.default.lone_tables import scored
from tomrt.training.default.trainer import Trainer
from tomrt.training.family.frozen import FrozenNetwork
from tomrt.training.family.joining import Joiner, prior_of
from tomrt.training.loop.budget import Budget
from tomrt.training.loop.recipe import Recipe
from tomrt.training.results import scoring
from tomrt.training.results.scoring import Report
from tomrt.training.results.summary import FamilyScore
from tomrt.training.run.training_run import Run
from tomrt.training.teachers.per_member import predictions_alone

# The rows that an unknown member's interval is widened on. More only take longer.
_CALIBRATING_ROWS = 50_000


def family_from(
    dataset: Dataset,
    schema: Schema,
    contexts: Float32s,
    prior: Float32s,
    noise: tuple[float, ...],
    run: Run,
    taken: Collection[str],
) -> Family:
    """A family of the dataset's members, under names that are not `taken`.

    The run notes their rows.
    """
    long = dataset.long
    assert dataset.task_column and long
    layouts, members = long.layouts(schema), tuple(task_names(schema.name, long.labels, taken))
    places = {layout: place for place, layout in enumerate(dict.fromkeys(layouts))}
    layout_of = np.array([places[layout] for layout in layouts])
    described = dataset.task_column.name, members, tuple(places), layout_of, dataset.units
    family = Family(schema, *described, contexts, prior, noise)
    run.member_rows |= dict(zip(members, np.bincount(long.members).tolist(), strict=True))
    if not long.keys:
        return family
    known = {column.name: column for column in schema.columns if isinstance(column, Category)}
    parts = [long.parts[label] for label in long.labels]
    return with_keys(family, [known.get(key, Category(key, ())) for key in long.keys], parts)


def add_trained_family(
    contents: Contents,
    whole: Dataset,
    recipe: Recipe,
    run: Run,
    report: Report,
    budget: Budget,
    taken: Collection[str],
) -> Contents:
    """Train a family, and return the contents with it.

    A very large one is trained on a sample of its members, and the others then join it.
    """
    assert whole.task_column and whole.long
    name, count = whole.schema.name, whole.task_column.size
    fitted = trained_members(count, run.seed)
    trainer = Trainer([_of_members(whole, fitted)], recipe, run)
    (trained,) = trainer.networks(budget.take(0.97 if count == len(fitted) else 0.6))
    ((dataset, predictions, scores),) = scored(trained, report)
    network, contexts, schema = trained.final.network, trained.final.contexts, dataset.schema
    assert contexts is not None
    noise = scoring.noise(schema, dataset.validation, predictions)
    prior = prior_of(
        contexts, FrozenNetwork(network, schema), dataset.train.cells, contexts.mean(axis=0)
    )
    if count > len(fitted):
        rows, joiner = whole.whole, Joiner(network, schema, prior, noise, recipe.loss)
        others = rows.part(~np.isin(rows.members, fitted))
        everyone = joiner.contexts(others, count, budget.take(0.97, "joining").is_spent)
        everyone[fitted], contexts = contexts, everyone
    family = family_from(whole, schema, contexts, prior, noise, run, taken)
    family, members = replace(family, unknown_units=unknown_units(dataset)), family.members
    if schema.quantiles and not trained.tasks[0].teachers.teach:  # Else they taught it that.
        rng = run.generator(name, "strangers")  # The word is part of the seed.
        rows = as_unknown_members(dataset, rng).at_most(_CALIBRATING_ROWS)
        unknown = trained.final.predictions(schema, rows.cells, np.full(len(rows), UNKNOWN))
        family = replace(family, unknown_widening=unknown_widening(schema, rows, unknown))
    together = []
    for place, (score, span) in enumerate(zip(scores, spans(schema.targets), strict=True)):
        truth, alone = predictions_alone(dataset, place, run.generator(name, "alone"), budget)
        gain = scoring.sharing(dataset.validation.members, truth, predictions[:, span], alone)
        together.append(FamilyScore(score, members, gain))
    report.add_family(
        family, [members[member] for member in fitted], dataset, predictions, together
    )
    return changes.with_family(contents, network, family)


def _of_members(dataset: Dataset, members: np.ndarray) -> Dataset:
    """The dataset of these members alone, renumbered."""
    assert dataset.task_column
    some = dataset.only(np.isin(dataset.whole.members, members))
    labels = tuple(dataset.task_column.labels[member] for member in members)
    return replace(
        some,
        whole=replace(some.whole, members=members.searchsorted(some.whole.members)),
        task_column=Category(dataset.task_column.name, labels),
        units={name: units[:, members] for name, units in dataset.units.items()},
    )
