"""Learn new periods: a task's memory takes them in, and its network stays as it is."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tomrt.base.errors import listed
from tomrt.editing import assembly
from tomrt.editing.members import with_newcomers
from tomrt.editing.observing import Observation, observe
from tomrt.editing.remembering import Observed, Walk, are_outliers
from tomrt.family import Family, Member, Mixed
from tomrt.inference.predictor import Predictor
from tomrt.memory import LAST_PERIOD, Memory
from tomrt.modelfile import Contents
from tomrt.record import Record
from tomrt.schema import Schema

_NAMED_ROWS = 3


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
        schema = self.contents.schema(self.name)
        assert schema.memory
        up_to = schema.memory.clock.shown(schema.memory.latest)
        joined = f" {listed(self.joined, 3)} joined." * bool(self.joined)
        return f"{self.name}: learned {len(self.members):,} rows, up to {up_to}.{joined}"


def learn(contents: Contents, predictor: Predictor, rows: Any, afresh: bool = False) -> Learned:
    """`afresh`, each member of these rows first forgets its past."""
    seen = observe(predictor, rows)
    grown, members = with_members_of(contents, predictor.schema, seen)
    memory = (grown.shared if isinstance(grown, Family) else grown).memory
    assert memory
    observed, places = replace(seen.observed, members=members), seen.places
    if afresh:
        memory = memory.forgetting(members)
    warnings, is_new = seen.warnings, are_new(memory, observed)
    if not is_new.all():
        warnings = [*warnings, stale_warning(int((~is_new).sum()))]
        observed, places = observed.part(is_new), places[is_new]
    if not len(places):
        return Learned(contents, grown.name, places, [], warnings)
    walk = Walk(memory, observed)
    warnings += _outlier_warnings(predictor.schema, observed, places, walk)
    memory, joined = replace(memory, table=walk.table).settled(), []
    if isinstance(grown, Family):
        joined = list(grown.members[len(contents.family(grown.name).members) :])
        families = (
            grown.remembering(memory) if f.name == grown.name else f for f in contents.families
        )
        changed = replace(contents, families=tuple(families))
    else:
        tasks = (replace(t, memory=memory) if t.name == grown.name else t for t in contents.tasks)
        changed = replace(contents, tasks=tuple(tasks))
    record = contents.record or Record()
    entry = learned_entry(memory, record.learned.get(grown.name), len(places))
    record = record.changed(learned=record.learned | {grown.name: entry})
    return Learned(replace(changed, record=record), grown.name, observed.members, joined, warnings)


def with_members_of(
    contents: Contents, schema: Schema, seen: Observation
) -> tuple[Family | Schema, np.ndarray]:
    """The lone task, or the family with any newcomers, and each row's place in its memory."""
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


def are_new(memory: Memory, observed: Observed) -> np.ndarray:
    return np.asarray(~(observed.periods <= memory.table[observed.members, LAST_PERIOD]))


def learned_entry(memory: Memory, before: object, rows: int = 0) -> dict[str, Any]:
    """For the record."""
    earlier = before.get("rows") if isinstance(before, dict) else 0
    rows += earlier if isinstance(earlier, int) else 0
    return {"up_to": memory.clock.shown(memory.latest), "rows": rows}


def stale_warning(rows: int) -> str:
    return (
        f"skipped {rows:,} rows that are no later than their task's last period. To correct the "
        "past, give `tomrt add` the task's whole history."
    )


def _outlier_warnings(
    schema: Schema, observed: Observed, places: np.ndarray, walk: Walk
) -> list[str]:
    assert schema.memory
    found = []
    for series, *far in zip(schema.memory.series, walk.distances.T, walk.factors.T, strict=True):
        if count := len(outliers := np.flatnonzero(are_outliers(series, *far))):
            worst = outliers[np.argsort(-far[0][outliers])[:_NAMED_ROWS]]
            values = observed.targets[worst, series.target]
            named = [
                f"{y:.12g} in row {row + 1}" for y, row in zip(values, places[worst], strict=True)
            ]
            found.append(
                f"{schema.targets[series.target].name!r} is far from its task's recent values in "
                f"{count:,} row{'s' * (count > 1)}, and counts for little unless the next period "
                f"agrees: {', '.join(named)}. Check that."
            )
    return found
