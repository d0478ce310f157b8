"""Copies of a model's contents with more tasks, or without some.

Each keeps the rule that lone tasks' networks come before those of families.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_MEMBERS, MAX_TASKS
from tomrt.family.members import Family
from tomrt.modelfile.contents import Contents
from tomrt.schema.fields import starts
from tomrt.schema.network import Network
from tomrt.schema.tasks import Schema

EMPTY_MODEL = Contents((), ())


def check_room(contents: Contents, lone: int, families: Sequence[int]) -> None:
    """Raise TomrtError unless there is room for so many more `lone` tasks, and these families.

    `families` holds each one's number of members.
    """
    tasks = len(contents.tasks) + len(contents.families) + lone + len(families)
    members = len(contents.names) - len(contents.tasks) + sum(families)
    if tasks > MAX_TASKS or members > MAX_MEMBERS:
        raise TomrtError(
            f"a model has at most {MAX_TASKS:,} lone tasks, and {MAX_MEMBERS:,} in families. "
            "Train them in several models."
        )


def assembled(
    networks: Sequence[Network], tasks: Sequence[Schema], families: Sequence[tuple[Network, Family]]
) -> Contents:
    """Contents made of lone `tasks` on their `networks`, and of families each with its own."""
    placed = [
        replace(family, shared=replace(family.shared, network=index))
        for index, (_, family) in enumerate(families, len(networks))
    ]
    return Contents((*networks, *(network for network, _ in families)), tuple(tasks), tuple(placed))


def lone_part(contents: Contents) -> Contents:
    """The contents without any family."""
    count = min((f.shared.network for f in contents.families), default=len(contents.networks))
    return Contents(contents.networks[:count], contents.tasks)


def families_of(contents: Contents) -> list[tuple[Network, Family]]:
    return [(contents.network_of(family.shared), family) for family in contents.families]


def with_lone_part(contents: Contents, lone: Contents) -> Contents:
    """The contents with their lone tasks and those tasks' networks replaced."""
    return assembled(lone.networks, lone.tasks, families_of(contents))


def with_family(contents: Contents, network: Network, family: Family) -> Contents:
    """The contents with this family and its network, in place of any family of its name."""
    families = {each.name: (own, each) for own, each in families_of(contents)}
    families[family.name] = network, family
    return assembled(lone_part(contents).networks, contents.tasks, list(families.values()))


def with_network(contents: Contents, network: Network, tasks: Sequence[Schema]) -> Contents:
    """The contents with one more network, which keeps the variables of these lone tasks alone."""
    lone = lone_part(contents)
    network, placed = with_only(network, tasks)
    placed = [replace(task, network=len(lone.networks)) for task in placed]
    return assembled((*lone.networks, network), (*lone.tasks, *placed), families_of(contents))


def taken_out(contents: Contents, name: str) -> tuple[Network, Contents]:
    """A lone task's network with its variables alone, and the model without the task."""
    schema = contents.schema(name)
    return with_only(contents.network_of(schema), [schema])[0], without_tasks(contents, {name})


def in_order(contents: Contents, names: Sequence[str]) -> Contents:
    """The contents with the lone tasks of these names last, in this order."""
    places = {name: place for place, name in enumerate(names)}
    return replace(
        contents, tasks=tuple(sorted(contents.tasks, key=lambda t: places.get(t.name, -1)))
    )


def without_tasks(contents: Contents, names: Collection[str]) -> Contents:
    """The contents without these tasks or families. No other prediction changes."""
    families = []
    for network, family in families_of(contents):
        rows = [row for row, member in enumerate(family.members) if member not in names]
        if rows and family.name not in names:
            families.append((network, family.only(rows)))
    kept = [task for task in contents.tasks if task.name not in names]
    if len(kept) == len(contents.tasks):
        return assembled(lone_part(contents).networks, kept, families)
    networks: list[Network] = []
    tasks: dict[str, Schema] = {}
    for index, network in enumerate(lone_part(contents).networks):
        if own := [task for task in kept if task.network == index]:
            network, own = with_only(network, own)
            tasks |= {task.name: replace(task, network=len(networks)) for task in own}
            networks.append(network)
    return assembled(networks, [tasks[task.name] for task in kept], families)


def with_only(network: Network, tasks: Sequence[Schema]) -> tuple[Network, list[Schema]]:
    """The network with these tasks' variables alone, and the tasks renumbered to match."""
    if network.architecture.kind == "tom":
        shared, own = (
            range(0),
            [range(task.first_variable, task.for_network.outputs.stop) for task in tasks],
        )
    else:
        shared = range(starts(tasks[0].context_columns)[-1])
        own = [range(task.first_variable, task.first_variable + 1) for task in tasks]
    rows = [row for part in (shared, *own) for row in part]
    firsts = np.cumsum([len(part) for part in (shared, *own)])[:-1].tolist()
    placed = [
        replace(task, first_variable=first) for task, first in zip(tasks, firsts, strict=True)
    ]
    return network.with_variables(**{k: v[rows] for k, v in network.variables.items()}), placed
