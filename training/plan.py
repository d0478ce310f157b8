"""The default recipe, and the way from datasets to the networks and scores of a model."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tomrt.base.errors import about, listed
from tomrt.editing import assembly
from tomrt.editing.frozen import Frozen
from tomrt.editing.joining import Joiner, prior_of
from tomrt.editing.members import task_names, with_keys
from tomrt.editing.rows import UNKNOWN, by_member
from tomrt.family import Family
from tomrt.kernels.folded import Float32s
from tomrt.modelfile import Contents
from tomrt.network import Architecture
from tomrt.schema import Category, Schema, spans
from tomrt.training import scoring
from tomrt.training.budget import Budget
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.family import for_strangers, unknown_units
from tomrt.training.data.holdout import trained_members
from tomrt.training.data.links import with_totals
from tomrt.training.forecast.fitting import train_forecaster
from tomrt.training.intervals import calibrated, unknown_widening
from tomrt.training.loop.recipe import NARROW_NETWORK, Recipe, Sizing, planned_steps
from tomrt.training.loop.run import Run
from tomrt.training.models.family import Student
from tomrt.training.scoring import Report
from tomrt.training.stages import FIRST
from tomrt.training.streaks import streaks
from tomrt.training.summary import FamilyScore, TargetScore
from tomrt.training.teachers.members import answers_alone
from tomrt.training.trainer import Trained, Trainer

DEFAULT = replace(
    NARROW_NETWORK,
    architecture=Architecture(32, 3, 32, shared_decoder=True, fixed_knots=True, knot_offsets=True),
    sizes=((16, 2), (32, 2), (64, 2), (128, 3)),
    sizing=Sizing((0.02, 0.1), (0.04, 0.06), 0.015, gain_power=1.3, prunes_knots=True),
    shares_network=False,
    teacher_rows=30_000,
    small_table_steps=1_000,
    # More would blur what it learns of whole rows.
    least_hidden_cells=0.004,
    sparsity=0.001,
)
# Its teachers are smooth, and its members teach each other. One that joins may need any knot.
FAMILY = replace(
    DEFAULT,
    sizing=Sizing(),
    teacher_rows=12_000,
    effort=0.8,
    small_table_steps=0,
    least_hidden_cells=0.01,
)
# Past this many lone tables, several share each network.
_MOST_NETWORKS = 256
_CALIBRATING_ROWS = 50_000


def groups_of(lone: Sequence[Dataset], recipe: Recipe) -> list[Sequence[Dataset]]:
    """The lone tables that will share each network."""

    def is_apart(dataset: Dataset) -> bool:
        return bool(dataset.times or dataset.schema.constraints)

    if recipe.shares_network and lone and not any(map(is_apart, lone)):
        return [lone]
    if len(lone) <= _MOST_NETWORKS:
        return [[dataset] for dataset in lone]
    apart, lone = ([d for d in lone if is_apart(d) is own] for own in (True, False))
    if apart:
        return [*groups_of(lone, recipe), *([dataset] for dataset in apart)]
    lone = sorted(lone, key=lambda dataset: -len(dataset.train))
    alone, size = _MOST_NETWORKS // 2, -(-2 * len(lone) // _MOST_NETWORKS)
    edges = [*range(alone), *range(alone, len(lone), size), len(lone)]
    return [lone[start:end] for start, end in pairwise(edges)]


def train_groups(
    contents: Contents,
    groups: Sequence[tuple[Sequence[Dataset], Recipe]],
    run: Run,
    report: Report,
    budget: Budget,
    start: Student | None = None,
) -> Contents:
    """The model with a network for each group too, or several where its tasks differ in need."""
    taken = {*contents.names, *(f.name for f in contents.families)}
    taken |= {dataset.schema.name for datasets, _ in groups for dataset in datasets}
    costs = [planned_steps(recipe, [len(d.train) for d in datasets]) for datasets, recipe in groups]
    for (datasets, recipe), own in budget.each(groups, costs):
        names = [dataset.schema.name for dataset in datasets]
        if run.interrupted():
            run.notes.append(f"{listed(names, 3)} was not trained, and is not in the model")
        elif datasets[0].times:
            own.title = names[0]
            contents = _with_forecaster(contents, datasets[0], recipe, run, report, own, taken)
            taken |= contents.names.keys()
        elif datasets[0].task_column:
            own.title = names[0]
            contents = _with_family(contents, datasets[0], recipe, run, report, own, taken)
            taken |= contents.names.keys()
        else:
            own.title = names[0] if len(names) == 1 else f"{len(names):,} tables"
            for trained in Trainer(datasets, recipe, run, start).networks(own):
                tasks = add_lone_scores(trained, report)
                contents = assembly.with_network(contents, trained.final.network, tasks)
    return contents


def add_lone_scores(trained: Trained, report: Report) -> list[Schema]:
    """It gives their calibrated schemas."""
    found = scored(trained, report)
    report.scores |= {dataset.schema.name: scores for dataset, _, scores in found}
    return [dataset.schema for dataset, _, _ in found]


def scored(trained: Trained, report: Report) -> list[tuple[Dataset, Float32s, list[TargetScore]]]:
    """Each task with its calibrated schema, and its answers and scores on the validation rows."""
    report.steps += trained.steps
    found = []
    for task, schema in zip(trained.tasks, trained.schemas, strict=True):
        rows = task.dataset.validation
        answers = trained.validated.answers(schema, rows.cells, rows.members)
        if schema.quantiles or task.run.teaching.names:
            task.examples_for(FIRST, Budget())  # A resumed run may not have needed its teachers.
        schema = calibrated(schema, rows, answers, task.teachers.error_ratios())
        scores = scoring.validation_scores(dataset := replace(task.dataset, schema=schema), answers)
        if (theirs := task.teachers_answers) is not None:
            answered = ~np.isnan(theirs[:, 0])
            held = dataset.only(np.pad(answered, (dataset.training_rows, 0), constant_values=True))
            for place, other in enumerate(scoring.validation_scores(held, theirs[answered])):
                if task.run.teaching.estimator_for(schema.targets[place]) is not None:
                    metrics = (other.metric, other.score), *other.others
                    scores[place] = replace(scores[place], teacher=metrics)
        report.notes += streaks(dataset, trained.final)
        found.append((with_totals(dataset, trained.final), answers, scores))
    return found


def _with_forecaster(
    contents: Contents,
    dataset: Dataset,
    recipe: Recipe,
    run: Run,
    report: Report,
    budget: Budget,
    taken: Collection[str],
) -> Contents:
    """A lone task or a family over time."""
    name = dataset.schema.name
    with about(name):
        trained = train_forecaster(dataset, recipe, run, budget)
    schema, network, validation = trained.schema, trained.network, trained.validation
    report.steps += trained.steps
    report.notes += [f"{name}: {note}" for note in trained.notes]
    if not dataset.task_column:
        report.scores[name], run.member_rows[name] = validation.scores(name), len(dataset.whole)
        return assembly.with_network(contents, network, [schema])
    # Members differ by their windows, from which the history network makes their contexts.
    zeros = np.zeros((dataset.member_count, network.architecture.width), np.float32)
    family = _family_of(dataset, schema, zeros, zeros[:1], (1.0,) * len(schema.targets), run, taken)
    report.families += [FamilyScore(score, family.members) for score in validation.scores(name)]
    rows_of = dict(by_member(validation.members))
    for member in trained_members(dataset.member_count, run.seed).tolist():
        own = validation.scores(family.members[member], rows_of.get(member, np.empty(0, np.intp)))
        spellings = zip(own, family.layouts[family.layout_of[member]].targets, strict=True)
        report.scores[family.members[member]] = [replace(s, target=t) for s, t in spellings]
    return assembly.with_family(contents, network, family)


def _family_of(
    dataset: Dataset,
    schema: Schema,
    contexts: Float32s,
    prior: Float32s,
    noise: tuple[float, ...],
    run: Run,
    taken: Collection[str],
) -> Family:
    """With the dataset's members, under names that are not `taken`. The run notes their rows."""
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


def _with_family(
    contents: Contents,
    whole: Dataset,
    recipe: Recipe,
    run: Run,
    report: Report,
    budget: Budget,
    taken: Collection[str],
) -> Contents:
    """A very large family is trained on a sample of its members. The others then join it."""
    assert whole.task_column and whole.long
    name, count = whole.schema.name, whole.task_column.size
    fitted = trained_members(count, run.seed)
    trainer = Trainer([_of_members(whole, fitted)], recipe, run)
    (trained,) = trainer.networks(budget.take(0.97 if count == len(fitted) else 0.6))
    ((dataset, answers, scores),) = scored(trained, report)
    network, contexts, schema = trained.final.network, trained.final.contexts, dataset.schema
    assert contexts is not None
    noise = scoring.noise(schema, dataset.validation, answers)
    prior = prior_of(contexts, Frozen(network, schema), dataset.train.cells, contexts.mean(axis=0))
    if count > len(fitted):
        rows, joiner = whole.whole, Joiner(network, schema, prior, noise, recipe.loss)
        others = rows.part(~np.isin(rows.members, fitted))
        everyone = joiner.contexts(others, count, budget.take(0.97, "joining").is_spent)
        everyone[fitted], contexts = contexts, everyone
    family = _family_of(whole, schema, contexts, prior, noise, run, taken)
    family, members = replace(family, unknown_units=unknown_units(dataset)), family.members
    if schema.quantiles and not trained.tasks[0].teachers.teach:  # Else they taught it that.
        rows = for_strangers(dataset, run.generator(name, "strangers")).at_most(_CALIBRATING_ROWS)
        unknown = trained.final.answers(schema, rows.cells, np.full(len(rows), UNKNOWN))
        family = replace(family, unknown_widening=unknown_widening(schema, rows, unknown))
    together = []
    for place, (score, span) in enumerate(zip(scores, spans(schema.targets), strict=True)):
        truth, alone = answers_alone(dataset, place, run.generator(name, "alone"), budget)
        gain = scoring.sharing(dataset.validation.members, truth, answers[:, span], alone)
        together.append(FamilyScore(score, members, gain))
    report.add_family(family, [members[member] for member in fitted], dataset, answers, together)
    return assembly.with_family(contents, network, family)


def _of_members(dataset: Dataset, members: np.ndarray) -> Dataset:
    assert dataset.task_column
    some = dataset.only(np.isin(dataset.whole.members, members))
    labels = tuple(dataset.task_column.labels[member] for member in members)
    return replace(
        some,
        whole=replace(some.whole, members=members.searchsorted(some.whole.members)),
        task_column=Category(dataset.task_column.name, labels),
        units={name: units[:, members] for name, units in dataset.units.items()},
    )
