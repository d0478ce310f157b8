"""Train each family on a network of its own.

A very large family is founded by a sample of its members. The others then join it.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from tomrt.family import Family
from tomrt.modelfile import Contents
from tomrt.network import Network
from tomrt.schema import Category, Schema
from tomrt.training.data.family import FamilyData, MemberRows
from tomrt.training.data.holdout import MOST_FOUNDERS
from tomrt.training.data.members import task_names
from tomrt.training.families import scores
from tomrt.training.families.founding import Founding, planned_steps
from tomrt.training.families.joining import Joiner, prior_of
from tomrt.training.loop.quantiles import calibrated, with_coverage
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.run import Run
from tomrt.training.models.frozen import Frozen
from tomrt.training.plans.assembly import with_family
from tomrt.training.teachers.frames import Owners
from tomrt.training.teachers.spreads import with_spreads

_FOUNDING_TIME = 0.7


def train_families(
    contents: Contents,
    families: Sequence[FamilyData],
    recipe: Recipe | None,
    run: Run,
    taken: Collection[str] = (),
    other_steps: int = 0,
) -> Contents:
    """The model with these too. Lone tables still to come have the `taken` names and the steps."""
    names = {*taken, *contents.names, *(f.name for f in contents.families)}
    names |= {data.long.table.name for data in families}
    steps = [
        planned_steps(len(f.members) * min(1, MOST_FOUNDERS / len(f.long.labels))) for f in families
    ]
    for done, data in enumerate(families):
        if run.interrupted():
            run.notes.append(f"{data.long.table.name} was not trained, and is not in the model")
            continue
        assert recipe is not None
        network, family = _train(
            data, recipe, run, names, steps[done] / (sum(steps[done:]) + other_steps)
        )
        contents = with_family(contents, network, family)
        names |= set(family.members)
    return contents


def _train(
    data: FamilyData, recipe: Recipe, run: Run, taken: Collection[str], time_share: float
) -> tuple[Network, Family]:
    if run.quantiles:
        data = replace(data, dataset=with_spreads(data.dataset, run.seed, data.members))
    long, schema, count = data.long, data.dataset.schema, len(data.long.labels)
    members = tuple(task_names(schema.name, long.labels, taken))
    founders = np.sort(np.random.default_rng(run.seed).permutation(count)[:MOST_FOUNDERS])
    task_column = long.task_column or _spare_name(schema)
    labels = Category(task_column, tuple(long.labels[member] for member in founders))
    owners = Owners(labels, {name: units[:, founders] for name, units in data.units.items()})
    founding = Founding(data.dataset, data.members, founders, owners, recipe, run)
    founding.train(time_share * (1 if count == len(founders) else _FOUNDING_TIME))

    network, contexts = founding.model.network(), founding.model.all_contexts()
    validated = founding.first_answers(founding.validation)
    noise = scores.noise(schema, founding.validation, validated)
    prior = prior_of(
        contexts, Frozen(network, schema), founding.training.cells, contexts.mean(axis=0)
    )
    if count > len(founders):
        assert data.dataset.whole is not None
        rows = MemberRows.of(data.dataset.whole, data.members)
        rows = rows.take(~np.isin(rows.members, founders))
        everyone = Joiner(network, schema, prior, noise).contexts(rows, count, run, "joining")
        everyone[founders], contexts = contexts, everyone
    held = founding.validation, validated
    schema = calibrated(schema, data.dataset, run.quantiles, *held)
    noise, layouts = noise[: len(schema.targets)], long.layouts(schema)
    places = {layout: place for place, layout in enumerate(dict.fromkeys(layouts))}
    layout_of = np.array([places[layout] for layout in layouts])
    family = Family(
        schema, task_column, members, tuple(places), layout_of, data.units, contexts, prior, noise
    )
    names = [members[member] for member in founders]
    scores.record(
        run, family, names, founding.training, founding.validation, validated, founding.alone
    )
    own = run.families[-len(schema.targets) :]
    covered = with_coverage([each.together for each in own], schema, *held)
    run.families[-len(own) :] = [replace(a, together=b) for a, b in zip(own, covered, strict=True)]
    return network, family


def _spare_name(schema: Schema) -> str:
    name, fields = "task", schema.columns + schema.targets
    while any(field.name.casefold().split(" (")[0].strip() == name for field in fields):
        name += "_"
    return name
