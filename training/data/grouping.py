"""Decide which tables are a family, by what the user says or else by their columns' names."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tomrt.base.errors import TomrtError, about
from tomrt.cells.arrays import named_columns, to_array
from tomrt.cells.label_counts import Column
from tomrt.cells.names import positions
from tomrt.cells.values import loose_name
from tomrt.family.members import Family
from tomrt.family.naming import members_of
from tomrt.schema.fields import source_of
from tomrt.training.data.table import Table, as_names, task_columns_of
from tomrt.training.data.table_columns import UNNAMED

_COUNTING = re.compile(
    r"([a-z]|col(umn)?|var(iable)?|feat(ure)?|field|attr(ibute)?|input|dim|pc)?[ _.:-]*[0-9]+"
)


@dataclass(frozen=True)
class Group:
    """Some tables that may be a family."""

    name: str
    tables: list[Table]
    # Else it was only recognised, and its tables may still be trained apart.
    is_stated: bool


def input_names(table: Table) -> frozenset[str]:
    """The names of a table's inputs, in the loose form that tables are compared by."""
    with about(table.name):
        header = [str(name) for name in named_columns(table.frame)[0]]
    reserved = [
        *as_names(table.target),
        *as_names(table.drop),
        table.split_column,
        *task_columns_of(table),
        table.weight_column,
    ]
    named = {loose_name(name) for name in header if not UNNAMED.fullmatch(name)}
    return frozenset(named - {loose_name(name) for name in reserved if name is not None})


def target_names(table: Table) -> frozenset[str]:
    return frozenset(map(loose_name, as_names(table.target)))


def telling(names: Collection[str]) -> set[str]:
    """The names without those that only count, such as x1, which unrelated tables have in
    common.
    """
    return {name for name in names if not _COUNTING.fullmatch(name)}


def stated_family(table: Table) -> str | None:
    return table.family or (table.name if table.task_column is not None else None)


def family_groups(
    tables: Sequence[Table], open_to: str, taken: Collection[str] = ()
) -> list[Group]:
    """The groups that could be families.

    `open_to` says which tables are one unasked: "matching", "all" or "none". Such a family is named
    after its target, and apart from the tables and what is `taken`.
    """
    stated: dict[str, list[Table]] = {}
    for table in tables:
        if name := stated_family(table):
            stated.setdefault(name, []).append(table)
    groups = [Group(name, own, True) for name, own in stated.items()]
    free = [
        t for t in tables if t.family is None and not stated_family(t) and not as_names(t.context)
    ]
    found = (
        []
        if open_to == "none" or len(free) < 2
        else [free]
        if open_to == "all"
        else _matching(free)
    )
    names = {*taken, *stated, *(table.name for table in tables)}
    for own in found:
        name = stem = "_".join(as_names(own[0].target))
        while name in names:
            name = f"{stem}_{len(groups) + 1}" if name == stem else f"{name}_"
        names.add(name)
        groups.append(Group(name, own, False))
    return groups


def _matching(tables: Sequence[Table]) -> list[list[Table]]:
    """Groups of tables with the same targets, most of whose columns another of them has too."""
    keys = [(target_names(table), input_names(table)) for table in tables]
    counts = Counter(keys)
    # Each cluster's tables by their columns, and for each target and column its clusters.
    clusters: list[list[tuple[frozenset[str], frozenset[str]]]] = []
    having: dict[tuple[frozenset[str], str], set[int]] = {}
    for key in sorted(counts, key=lambda key: (-counts[key], -len(key[1]))):
        targets, inputs = key
        votes = Counter(c for name in telling(inputs) for c in having.get((targets, name), ()))
        best = max(sorted(votes), key=votes.__getitem__, default=None)
        if best is None or 2 * votes[best] < max(len(inputs), len(clusters[best][0][1]) / 2):
            best = len(clusters)
            clusters.append([])
        clusters[best].append(key)
        for name in telling(inputs):
            having.setdefault((targets, name), set()).add(best)

    cluster_of = {}
    for index, cluster in enumerate(clusters):
        uses: Counter[str] = Counter()
        for key in cluster:
            uses.update(dict.fromkeys(telling(key[1]), counts[key]))
        for key in cluster:
            if 2 * sum(uses[name] > 1 for name in key[1]) > len(key[1]):
                cluster_of[key] = index
    found: dict[int, list[Table]] = {}
    for table, key in zip(tables, keys, strict=True):
        if key in cluster_of:
            found.setdefault(cluster_of[key], []).append(table)
    return [own for own in found.values() if len(own) > 1]


def recognised(
    tables: Sequence[Table], families: Sequence[Family], lone: Collection[str]
) -> tuple[dict[str, list[Table]], list[Table]]:
    """The tables that belong to each of a model's families, and the rest."""
    joining: dict[str, list[Table]] = {}
    others = []
    for table in tables:
        if (family := _family_of(table, families, lone)) is None:
            others.append(table)
            continue
        if table.task_column is None and set(map(loose_name, family.task_columns)) <= input_names(
            table
        ):
            table = replace(table, task_column=family.task_columns)
        joining.setdefault(family.name, []).append(table)
    return joining, others


def _family_of(table: Table, families: Sequence[Family], lone: Collection[str]) -> Family | None:
    """The family that a table names or has the columns of, or None."""
    if table.family is not None or as_names(table.context):
        return next((family for family in families if family.name == table.family), None)
    if table.name in lone and table.task_column is None:
        return None
    inputs, targets = input_names(table), target_names(table)
    best, most = None, 0.0
    for family in families:
        columns = {loose_name(source_of(column)) for column in family.shared.columns}
        columns -= {loose_name(name) for name in task_columns_of(table) if family.keys}
        common = inputs & columns
        if table.name == family.name or (table.name in family.rows and table.task_column is None):
            if not common:
                raise TomrtError(
                    f"{table.name}: it has none of the columns of the family {family.name!r}. "
                    "Check the file, or give it another name, as in NAME=FILE:TARGET."
                )
            return family
        # Names that only count are evidence only if they are nearly all of both sets.
        alike = inputs - {loose_name(family.task_column)} <= columns and 4 * len(common) >= 3 * len(
            columns
        )
        share = len(common if alike else telling(common)) / max(min(len(inputs), len(columns)), 1)
        fit = share + len(common) / len(columns)
        if (
            share > 0.5
            and fit > most
            and targets == {loose_name(t.name) for t in family.shared.targets}
        ):
            best, most = family, fit
    return best


def split_apart(table: Table) -> list[Table]:
    """A lone table for each label of the task column."""
    naming = task_columns_of(table)
    with about(table.name):
        header, column_at = named_columns(table.frame)
        columns = {str(name): to_array(column_at(at)) for at, name in enumerate(header)}
        filled = np.flatnonzero(np.any([column.is_valid() for column in columns.values()], axis=0))
        names = [str(header[place]) for place in positions(naming, header)]
        labels, members = members_of(
            [Column(n, columns.pop(n).take(filled), filled) for n in names], []
        )
    order = filled[np.argsort(members, kind="stable")]
    each = np.split(order, np.cumsum(np.bincount(members))[:-1])
    return [
        replace(
            table, name=label, frame={n: c.take(rows) for n, c in columns.items()}, task_column=None
        )
        for label, rows in zip(labels, each, strict=True)
    ]
