"""Turn the user's tables into the datasets to train: one for each lone table, and one for each
family.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from tomrt.base.errors import TomrtError, about, listed
from tomrt.training.data.dataset import Dataset, prepare
from tomrt.training.data.family_rows import moments_of, prepare_family, with_outliers_clipped
from tomrt.training.data.grouping import Group, family_groups, split_apart
from tomrt.training.data.pooling import prepare_together
from tomrt.training.data.stacking import stacked
from tomrt.training.data.table import Table, checked_tables
from tomrt.training.default.settings import Settings
from tomrt.training.default.trials import in_best_units
from tomrt.training.loop.budget import Budget
from tomrt.training.run.training_run import Run


def with_long_tables_split(tables: Sequence[Table]) -> list[Table]:
    """The tables, with each long one that is to be no family split into a table for each task."""
    apart = [split_apart(t) if t.family is False and t.task_column else [t] for t in tables]
    return checked_tables([table for own in apart for table in own])


def lone_tables_and_families(
    tables: Sequence[Table], open_to: str, settings: Settings, run: Run, taken: Collection[str] = ()
) -> tuple[list[Table], list[Dataset]]:
    """The lone tables, and each family's dataset.

    `open_to` says which tables are a family unasked.
    """
    settings.check_tables(tables)
    families, together, groups = [], set(), family_groups(tables, open_to, taken)
    for group, budget in run.budget.take(0.04, "reading").each(groups):
        try:
            families.append(_family(group, settings, run, budget))
        except TomrtError as error:
            if group.is_stated:
                raise
            run.notes.append(f"trained {listed((t.name for t in group.tables), 3)} apart: {error}")
        else:
            together |= set(group.tables)
    lone = [table for table in tables if table not in together]
    names = {*taken, *(table.name for table in lone)}
    if doubled := [family.schema.name for family in families if family.schema.name in names]:
        raise TomrtError(f"{listed(doubled)} names both a task and a family. Rename one.")
    return lone, families


def lone_datasets(tables: Sequence[Table], settings: Settings, run: Run) -> list[Dataset]:
    if settings.model == "csmtl" and tables:
        return prepare_together(tables, run.rng)
    datasets = []
    for table in tables:
        with about(table.name):
            datasets.append(prepare(table, run.rng))
    return datasets


def _family(group: Group, settings: Settings, run: Run, budget: Budget) -> Dataset:
    long = stacked(group.name, group.tables)
    dataset = prepare_family(long, {}, run.seed)
    if not dataset.times and _has_scales(dataset):
        clean = with_outliers_clipped(long, dataset.schema, are_all_new=True)
        dataset = dataset if clean is long else prepare_family(clean, {}, run.seed)
    # A forecaster finds each member's level in its window.
    dataset = dataset if dataset.times else in_best_units(dataset, run.seed, budget)
    count = len(long.labels)
    reason = "" if group.is_stated else ", as their columns match (--no-family keeps them apart)"
    run.notes.append(f"{group.name}: a family of {count:,} task{'s' * (count > 1)}{reason}")
    if dataset.units:
        run.notes.append(
            f"{group.name}: each task has its own scale for {listed(dataset.units, 6)}"
        )
    return dataset


def _has_scales(dataset: Dataset) -> bool:
    """Whether some members' targets seem to have their own scale, as one with a typo does."""
    assert dataset.long
    return any(
        m.differ() for m in moments_of(dataset.long, replace(dataset.schema, columns=())).values()
    )
