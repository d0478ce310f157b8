"""Put a model's parts together, and take tasks out of it. Lone tasks' networks come first."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_MEMBERS, MAX_TASKS
from tomrt.family import Family
from tomrt.modelfile import Contents
from tomrt.network import Network
from tomrt.schema import Schema, starts
from tomrt.training.data.family import FamilyData

NOTHING = Contents((), ())


def check_room(contents: Contents, lone: int, families: Sequence[FamilyData]) -> None:
    tasks = len(contents.tasks) + len(contents.families) + lone + len(families)
    members = len(contents.names) - len(contents.tasks) + sum(len(f.long.labels) for f in families)
    if tasks > MAX_TASKS or members > MAX_MEMBERS:
        raise TomrtError(
            f"a model has at most {MAX_TASKS:,} lone tasks, and {MAX_MEMBERS:,} in families. "
            "Train them in several models."
        )


def assembled(
    networks: Sequence[Network], tasks: Sequence[Schema], families: Sequence[tuple[Network, Family]]
) -> Contents:
    """`networks` are those of the lone `tasks`."""
    placed = [
        replace(family, shared=replace(family.shared, network=index))
        for index, (_, family) in enumerate(families, len(networks))
    ]
    return Contents((*networks, *(network for network, _ in families)), tuple(tasks), tuple(placed))


def lone_part(contents: Contents) -> Contents:
    count = min((f.shared.network for f in contents.families), default=len(contents.networks))
    return Contents(contents.networks[:count], contents.tasks)


def families_of(contents: Contents) -> list[tuple[Network, Family]]:
    return [(contents.network_of(family.shared), family) for family in contents.families]


def with_lone_part(contents: Contents, lone: Contents) -> Contents:
    return assembled(lone.networks, lone.tasks, families_of(contents))


def with_family(contents: Contents, network: Network, family: Family) -> Contents:
    """In place of the family of its name, if there is one."""
    families = {each.name: (own, each) for own, each in families_of(contents)}
    families[family.name] = network, family
    return assembled(lone_part(contents).networks, contents.tasks, list(families.values()))


def beside(first: Contents, second: Contents) -> Contents:
    """Both sets of lone tasks, each on the networks that it had."""
    moved = (replace(task, network=task.network + len(first.networks)) for task in second.tasks)
    return Contents(first.networks + second.networks, (*first.tasks, *moved))


def without(contents: Contents, names: Collection[str]) -> Contents:
    """All that is these tasks' or families' own is gone, and no other answer changes."""
    families = []
    for network, family in families_of(contents):
        rows = [row for row, member in enumerate(family.members) if member not in names]
        if rows and family.name not in names:
            families.append((network, family.only(rows)))
    kept = [task for task in contents.tasks if task.name not in names]
    if len(kept) == len(contents.tasks):
        return assembled(lone_part(contents).networks, kept, families)
    networks: list[Network] = []
    tasks = {}
    for index, network in enumerate(lone_part(contents).networks):
        own = [task for task in kept if task.network == index]
        # The first is where tables are added, even when every task has a copy of it.
        if own or (kept and not index and not any(task.network == 0 for task in contents.tasks)):
            network, firsts = _with_only(network, own) if own else (network, [])
            for task, first in zip(own, firsts, strict=True):
                tasks[task.name] = replace(task, network=len(networks), first_variable=first)
            networks.append(network)
    return assembled(networks, [tasks[task.name] for task in kept], families)


def _with_only(network: Network, tasks: Sequence[Schema]) -> tuple[Network, list[int]]:
    """The network with these tasks' variables alone, and each task's first."""
    if network.architecture.kind == "tom":
        shared, own = range(0), [range(task.first_variable, task.outputs.stop) for task in tasks]
    else:
        shared = range(starts(tasks[0].context_columns)[-1])
        own = [range(task.first_variable, task.first_variable + 1) for task in tasks]
    rows = [row for part in (shared, *own) for row in part]
    firsts = np.cumsum([len(part) for part in (shared, *own)])[:-1].tolist()
    return network.with_variables(**{k: v[rows] for k, v in network.variables.items()}), firsts
