"""From tables to the families that will be trained: stacked, and in the units that suit them."""

from collections.abc import Collection, Sequence

from tomrt.base.errors import TomrtError, listed
from tomrt.training.data.family import FamilyData, prepare_family
from tomrt.training.data.grouping import Group, groups_of, stated_family
from tomrt.training.data.members import split_apart
from tomrt.training.data.stacking import stacked
from tomrt.training.families.unit_trial import in_best_units
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.run import Run
from tomrt.training.table import Table, as_names, checked_tables


def with_long_tables_split(tables: Sequence[Table]) -> list[Table]:
    """A long table that is to be no family becomes a table for each task."""
    apart = [split_apart(t) if t.family is False and t.task_column else [t] for t in tables]
    return checked_tables([table for own in apart for table in own])


def found_families(
    tables: Sequence[Table],
    recipe: Recipe | None,
    open_to: str,
    run: Run,
    taken: Collection[str] = (),
) -> tuple[list[Table], list[FamilyData]]:
    """The lone tables, and the families. Without a `recipe`, the settings allow none."""
    for table in tables:
        if stated_family(table) and (recipe is None or as_names(table.context)):
            raise TomrtError(
                f"{table.name}: a family does not take --context, --autoencode, --subsets, "
                "--embeddings, --loss or another --preset. Leave that out, or pass --no-family."
            )
    families, together = [], set()
    for group in groups_of(tables, open_to if recipe else "none", taken):
        assert recipe is not None
        try:
            families.append(prepared(group, recipe, run))
        except TomrtError as error:
            if group.is_stated:
                raise
            run.notes.append(f"trained {listed((t.name for t in group.tables), 3)} apart: {error}")
        else:
            together |= set(group.tables)
    lone = [table for table in tables if table not in together]
    names = {*taken, *(table.name for table in lone)}
    if doubled := [data.long.table.name for data in families if data.long.table.name in names]:
        raise TomrtError(f"{listed(doubled)} names both a task and a family. Rename one.")
    return lone, families


def prepared(group: Group, recipe: Recipe, run: Run) -> FamilyData:
    long = stacked(group.name, group.tables)
    data = prepare_family(long, {}, run.seed)
    schema = data.dataset.schema
    recipe.architecture.check_room(schema)
    data = in_best_units(data, run.seed)
    count = len(long.labels)
    reason = "" if group.is_stated else ", as their columns match (--no-family keeps them apart)"
    run.notes.append(f"{group.name}: a family of {count:,} task{'s' * (count > 1)}{reason}")
    if data.units:
        run.notes.append(f"{group.name}: each task has its own scale for {listed(data.units, 6)}")
    return data
