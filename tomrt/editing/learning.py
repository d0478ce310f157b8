"""Learn new periods: a task's forecaster takes them in, and its networks stay as they are."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tomrt.base.errors import listed
from tomrt.editing import assembly
from tomrt.editing.members import with_newcomers
from tomrt.editing.observing import Observation, observe
from tomrt.family import Family, Member, Mixed
from tomrt.forecast.interface import Forecaster, counted
from tomrt.inference.predictor import Predictor
from tomrt.modelfile import Contents
from tomrt.record import Record
from tomrt.schema import Schema


@dataclass(frozen=True)
class Learned:
    contents: Contents
    # The lone task or the family.
    name: str
    # Of each row that was learned.
    members: np.ndarray
    joined: list[str]
    warnings: list[str]

    def __str__(self) -> str:
        forecaster = next(s.forecaster for s in self.contents.schemas if s.name == self.name)
        up_to = forecaster and forecaster.learned_up_to
        joined = f" {listed(self.joined, 3)} joined." * bool(self.joined)
        return f"{self.name}: learned {counted(len(self.members))}, up to {up_to}.{joined}"


def learn(contents: Contents, predictor: Predictor, rows: Any, afresh: bool = False) -> Learned:
    """`afresh`, each member of these rows first forgets its past."""
    record = contents.record or Record()
    seen = observe(predictor, rows, record.settings.get("loss"))
    grown, members = with_members_of(contents, predictor.schema, seen)
    before = forecaster_of(grown).forgetting(members) if afresh else forecaster_of(grown)
    observed = replace(seen.observed, members=members)
    forecaster, is_learned, notes = before.updated(
        observed, predictor.targets, predictor.reader.threads
    )
    warnings, joined = seen.warnings + notes, list[str]()
    if forecaster is before:
        return Learned(contents, grown.name, members[:0], joined, warnings)
    if isinstance(grown, Family):
        joined = list(grown.members[len(contents.family(grown.name).members) :])
        family = grown.with_forecaster(forecaster)
        families = (family if f.name == grown.name else f for f in contents.families)
        changed = replace(contents, families=tuple(families))
    else:
        task = replace(grown, forecaster=forecaster)
        changed = replace(
            contents, tasks=tuple(task if t.name == task.name else t for t in contents.tasks)
        )
    entry = learned_entry(forecaster, record.learned.get(grown.name), int(is_learned.sum()))
    changed = replace(changed, record=record.changed(learned=record.learned | {grown.name: entry}))
    return Learned(changed, grown.name, members[is_learned], joined, warnings)


def forecaster_of(owner: Family | Schema) -> Forecaster:
    forecaster = (owner.shared if isinstance(owner, Family) else owner).forecaster
    assert forecaster
    return forecaster


def with_members_of(
    contents: Contents, schema: Schema, seen: Observation
) -> tuple[Family | Schema, np.ndarray]:
    """The lone task, or the family with any newcomers, and each row's member."""
    members = seen.observed.members
    if isinstance(schema, Member):
        return contents.family(schema.family.name), np.full(len(members), schema.row)
    if not isinstance(schema, Mixed):
        return schema, members
    family = contents.family(schema.name)
    if not len(new := np.flatnonzero(members < 0)):
        return family, members
    taken = {*contents.names, *(each.name for each in contents.families)}
    family, codes = with_newcomers(family, seen.keys(new), taken, seen.warnings)
    assembly.check_room(contents, 0, [len(family.members) - len(schema.family.members)])
    members = members.copy()
    members[new] = codes
    return family, members


def learned_entry(forecaster: Forecaster, before: object, rows: int = 0) -> dict[str, Any]:
    """What the record says of a task over time, after so many more rows than its entry `before`."""
    earlier = before.get("rows") if isinstance(before, dict) else 0
    rows += earlier if isinstance(earlier, int) else 0
    return {"up_to": forecaster.learned_up_to, "rows": rows}
