"""Learn new periods: they are written into a forecaster's state, and no network changes."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.label_counts import Column
from tomrt.family.members import Family, Layout
from tomrt.family.naming import known_among, members_of, task_names, with_keys
from tomrt.family.schemas import FamilySchema
from tomrt.forecast.forecaster import NEW_MEMBER, counted
from tomrt.forecast.observed_rows import Observation
from tomrt.inference.predictor import Predictor
from tomrt.schema.fields import source_of
from tomrt.schema.tasks import Schema


@dataclass(frozen=True)
class Learned:
    """What came of learning some rows."""

    # The lone task or the whole family, as it is now.
    task: Schema
    has_changed: bool
    # The member of each row that was learned, and the names of those that joined.
    members: NDArray[np.intp]
    joined: list[str]
    warnings: list[str]

    def __str__(self) -> str:
        up_to = self.task.forecaster and self.task.forecaster.learned_up_to
        joined = f" {listed(self.joined, 3)} joined." * bool(self.joined)
        return f"{self.task.name}: learned {counted(len(self.members))}, up to {up_to}.{joined}"


def learn_rows(
    task: Schema,
    predictor: Predictor,
    seen: Observation,
    taken: Container[str],
    afresh: bool = False,
) -> Learned:
    """Take rows that a `predictor` has read into its lone `task`, or into its whole family.

    `taken` are the model's names. With `afresh`, each member of the rows first forgets its past.
    """
    series = seen.observed.members
    members = np.where(series < 0, -1, predictor.schema.series[series])
    grown, members = with_unknown_joined(task, members, seen, taken)
    assert grown.forecaster
    before = grown.forecaster.forgetting(members) if afresh else grown.forecaster
    forecaster, is_learned, warnings = before.updated(
        replace(seen.observed, members=members), predictor.targets, predictor.reader.threads
    )
    if forecaster is before:
        return Learned(task, False, members[:0], [], seen.warnings + warnings)
    joined, changed = list(grown.members[len(task.members) :]), grown.with_forecaster(forecaster)
    return Learned(changed, True, members[is_learned], joined, seen.warnings + warnings)


def with_unknown_joined(
    task: Schema, members: NDArray[np.intp], seen: Observation, taken: Container[str]
) -> tuple[Schema, NDArray[np.intp]]:
    """The task with the rows' unknown `members`, which are -1, and then each row's member."""
    if not task.family or not len(new := np.flatnonzero(members < 0)):
        return task, members
    family, codes = with_new_members(task.family, seen.keys(new), taken, seen.warnings)
    members = members.copy()
    members[new] = codes
    return FamilySchema.of(family), members


def with_new_members(
    family: Family, columns: Sequence[Column], taken: Container[str], notes: list[str]
) -> tuple[Family, NDArray[np.intp]]:
    """The family with the members that these task columns name, and each row's member.

    They have all its columns, the usual context and no past.
    """
    parts, members = members_of(columns, notes)
    known_among(family.labels, list(parts), notes)
    names, old, shared = (
        task_names(family.name, list(parts), taken),
        len(family.members),
        family.shared,
    )
    assert shared.forecaster
    sources = dict.fromkeys(map(source_of, shared.columns))
    layout = Layout(
        tuple(zip(sources, sources, strict=True)), tuple(t.name for t in shared.targets)
    )
    layouts = tuple(dict.fromkeys((*family.layouts, layout)))
    grown = replace(
        family,
        shared=replace(
            shared, forecaster=shared.forecaster.only([*range(old), *[NEW_MEMBER] * len(names)])
        ),
        members=(*family.members, *names),
        layouts=layouts,
        layout_of=np.append(family.layout_of, [layouts.index(layout)] * len(names)),
        contexts=np.vstack([family.contexts, np.tile(family.prior[0], (len(names), 1))]),
    )
    if len(set(grown.labels)) < len(grown.labels):
        raise TomrtError(f"a new task of {family.name!r} is spelled as a known one. Rename it.")
    return with_keys(
        grown, family.keys, list(parts.values())
    ) if family.keys else grown, old + members
