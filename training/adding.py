"""`add`: teach a trained model more tables, with none of the old data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace as replaced

from tomrt.base.errors import TomrtError, about, listed
from tomrt.base.paths import PathLike
from tomrt.modelfile import Contents
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.grouping import recognised
from tomrt.training.families.gathering import found_families, with_long_tables_split
from tomrt.training.loop.run import Run, start
from tomrt.training.plans import assembly, csmtl, default
from tomrt.training.plans.add_csmtl import add_to_csmtl
from tomrt.training.plans.add_members import add_members
from tomrt.training.plans.add_tom import add_to_tom
from tomrt.training.plans.belonging import misfits
from tomrt.training.plans.family import train_families
from tomrt.training.plans.plan import Plan, Settings, for_recipe, with_quantiles
from tomrt.training.plans.validation import finish
from tomrt.training.records import as_changed, checked_tags
from tomrt.training.table import Table, checked_tables
from tomrt.training.trained import TrainedModel, read_contents

_PLANS = {"tom": default.PLAN, "csmtl": csmtl.PLAN}


def add(
    model: TrainedModel | PathLike,
    table: Table | Iterable[Table],
    seed: int = 0,
    *,
    replace: bool = False,
    min_skill: float | None = None,
    time_limit: float | None = None,
    steps: int | None = None,
    device: str | None = None,
    progress: bool = True,
    tags: Mapping[str, object] | None = None,
) -> TrainedModel:
    """Return a new model that also knows the tables. `model`, a file or from `fit`, is unchanged.

    A table with a family's columns joins it, and a known member is fitted again from these rows.
    So is a known lone task, with `replace`. Under TOM every other answer keeps its bits. csMTL
    raises TomrtError unless it removes `min_skill` of the old model's error on the rows.
    docs/lifelong.md has the rest.
    """
    contents, own_tags = read_contents(model), checked_tags(tags)
    record = contents.record
    tables = with_long_tables_split(checked_tables([table] if isinstance(table, Table) else table))
    kind = contents.networks[0].architecture.kind
    with start(seed, steps, time_limit, device, progress) as run:
        schemas = (*contents.tasks, *(family.shared for family in contents.families))
        run.quantiles = next((task.quantiles for task in schemas if task.quantiles), ())
        joining, others = recognised(tables, contents.families, {t.name for t in contents.tasks})
        for family in (family for family in contents.families if family.name in joining):
            own, network = joining[family.name], contents.network_of(family.shared)
            apart = misfits(network, family, own, run) if kind == "tom" else []
            others += [replaced(table, family=False) for table in apart]
            if own := [table for table in own if table not in apart]:
                contents = add_members(contents, family, own, min_skill, run)
        known = [t for t in others if t.name in contents.names and t.task_column is None]
        others = [replaced(t, family=False) if t in known else t for t in others]
        taken = {*contents.names, *(f.name for f in contents.families)} - {t.name for t in known}
        plan = _PLANS[kind]
        recipe = plan.family_recipe(Settings())
        open_to = "none" if kind == "csmtl" and contents.tasks else plan.open_to
        lone, families = found_families(others, recipe, open_to, run, taken)
        if clash := [table.name for table in lone if table.name in taken]:
            raise TomrtError(
                f"{listed(clash)} is a family. Give another name, as in NAME=FILE:TARGET."
            )
        assembly.check_room(contents, len(lone) - len(known), families)
        part, datasets = _with_lone_tables(contents, lone, plan, replace, min_skill, run)
        if lone:
            contents = assembly.with_lone_part(
                assembly.without(contents, {t.name for t in known}), part
            )
        contents = train_families(contents, families, recipe, run)
        grown = finish(run, contents, datasets + [data.dataset for data in families])
    return as_changed(grown, record, own_tags)


def _with_lone_tables(
    contents: Contents,
    tables: Sequence[Table],
    plan: Plan,
    replace: bool,
    min_skill: float | None,
    run: Run,
) -> tuple[Contents, list[Dataset]]:
    part, datasets = assembly.lone_part(contents), []
    is_tom = plan is default.PLAN
    for table in tables:
        if (
            table.name in contents.names
            and not replace
            and (is_tom or table.name not in part.names)
        ):
            raise TomrtError(
                f"{table.name}: the model has a task of this name. Pass --replace to fit it again, "
                "or give it another name, as in NAME=FILE:TARGET."
            )
    for table in tables:
        own = [task.network for task in part.tasks if task.name == table.name]
        owned_network = sum(task.network in own for task in part.tasks) == 1
        if own and replace:
            part = assembly.without(part, {table.name})
        if not part.tasks or (owned_network and replace):
            alone, dataset = _on_a_new_network(table, plan, run)
            part = assembly.beside(part, alone)
        else:
            with about(table.name):
                part, dataset = (
                    add_to_tom(part, table, run)
                    if is_tom
                    else add_to_csmtl(part, table, min_skill, run)
                )
        datasets.append(dataset)
    return part, datasets


def _on_a_new_network(table: Table, plan: Plan, run: Run) -> tuple[Contents, Dataset]:
    recipe = plan.recipe(Settings(), [table])
    (dataset,) = (for_recipe(each, recipe) for each in plan.prepare([table], run.rng))
    (dataset,) = with_quantiles([dataset], run) if plan is default.PLAN else [dataset]
    model = plan.untrained(recipe, [dataset]).to(run.device)
    return plan.train(model, [dataset], recipe, run, None), dataset
