"""Tasks join a family, or are fitted again. Only their own contexts and units are learned."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tomrt.base.errors import TomrtError, about, listed
from tomrt.cells.columns import to_codes
from tomrt.cells.labels import LabelCodes
from tomrt.family import SAME_UNITS, Family, Layout
from tomrt.modelfile import Contents
from tomrt.schema import Category, Number, source_of
from tomrt.training.data.family import FamilyData, MemberRows, prepare_family, spreads_of
from tomrt.training.data.members import task_names
from tomrt.training.data.stacking import LongTable, stacked
from tomrt.training.data.units import Float64s, Spreads
from tomrt.training.families import scores
from tomrt.training.families.joining import Joiner
from tomrt.training.loop.run import Run
from tomrt.training.plans import assembly
from tomrt.training.plans.add_csmtl import teach_member
from tomrt.training.table import Table, as_names

# With fewer rows, nobody can tell that a member follows rules of its own.
LEAST_JUDGED_ROWS = 60
# Under csMTL such a member changes the shared weights, in a family of up to this size.
_MOST_TAUGHT_MEMBERS = 2_000


def prepare_newcomers(family: Family, tables: Sequence[Table], run: Run) -> FamilyData:
    tables = [replace(table, na=(*family.shared.na, *as_names(table.na))) for table in tables]
    long = stacked(family.name, tables, like=family.shared)
    return prepare_family(long, _units(long, family), run.seed, like=family.shared)


def add_members(
    contents: Contents, old: Family, tables: Sequence[Table], min_skill: float | None, run: Run
) -> Contents:
    network, data = contents.network_of(old.shared), prepare_newcomers(old, tables, run)
    long, names = data.long, _names(data.long, old, contents)
    dataset, count = data.dataset, len(names)
    assert dataset.whole is not None
    joiner = Joiner(network, old.shared, old.prior, old.noise)
    whole = MemberRows.of(dataset.whole, data.members)
    contexts = joiner.contexts(whole, count, run, "joining" * (count > 100))
    family = _with_members(old, names, long.layouts(old.shared), data, contexts)

    # The summary's scores are from a second fit, without the validation rows.
    training = MemberRows.of(dataset.train, data.members[: len(dataset.train)])
    validation = MemberRows.of(dataset.validation, data.members[len(dataset.train) :])
    judged = training.take(np.isin(training.members, validation.members))
    found = joiner.frozen.answers(
        validation.cells, joiner.contexts(judged, count, run)[validation.members]
    )
    scores.record(run, family, names, training, validation, found)
    _note(run, long, old, names)
    if family.shared.targets != old.shared.targets:
        run.notes.append(
            f"{old.name}: these rows have negative targets, so any task's answers may now be"
        )

    has_enough = np.bincount(whole.members, minlength=count) >= LEAST_JUDGED_ROWS
    unsuited = joiner.unsuited(whole.take(has_enough[whole.members]), contexts)
    if network.architecture.kind == "tom" and unsuited.any():
        run.notes.append(
            f"{old.name}: the family fits {listed(np.array(names)[unsuited].tolist(), 3)} poorly. "
            "Train again with all the tables, or add with --no-family"
        )
    if (
        network.architecture.kind == "csmtl"
        and not old.shared.quantiles
        and len(family.members) <= _MOST_TAUGHT_MEMBERS
    ):
        for member in range(count) if min_skill is not None else np.flatnonzero(unsuited):
            row, rows = family.rows[names[member]], whole.take(whole.members == member)
            family.contexts[row] = old.contexts[row] if row < len(old.members) else old.prior[0]
            with about(names[member]):
                network, family = teach_member(network, family, row, rows, min_skill, run)
    return assembly.with_family(contents, network, family)


def _names(long: LongTable, family: Family, contents: Contents) -> list[str]:
    """A known member's own name, however a task column spells it, and else a new one."""
    codes = LabelCodes(family.labels)
    known = {
        label: codes.code(label) if long.task_column else family.rows.get(label, -1)
        for label in long.labels
    }
    new = [label for label, row in known.items() if not row >= 0]
    taken = {*contents.names, *(each.name for each in contents.families)}
    named = dict(zip(new, task_names(family.name, new, taken), strict=True))
    names = [named.get(label) or family.members[int(known[label])] for label in long.labels]
    if len(set(names)) < len(names):
        counts = Counter(names)
        doubled = (x for x, name in zip(long.labels, names, strict=True) if counts[name] > 1)
        raise TomrtError(
            f"{listed(doubled)} would be the same task. Spell them alike, in one table."
        )
    return names


def _units(long: LongTable, family: Family) -> dict[str, Float64s]:
    """Their own where every member has its own, or where the family's scale cannot hold them."""
    with long.locating_errors():
        spreads = spreads_of(long, family.shared)
    found = {}
    for field in family.shared.columns + family.shared.targets:
        if not isinstance(field, Number) or field.name not in spreads:
            continue
        own, (factors, shifts) = spreads[field.name], family.units.get(field.name, SAME_UNITS)
        peers = Spreads(
            np.full(len(factors), 100), (field.centre - shifts) / factors, field.scale / factors
        )
        converted = own.beyond(field) | (np.mean((factors != 1) | (shifts != 0)) > 0.5)
        if converted.any():
            units = own.units(field.centre, field.scale, peers)
            found[field.name] = np.where(converted, units, SAME_UNITS)
    return found


def _with_members(
    old: Family, names: list[str], layouts: list[Layout], data: FamilyData, contexts: np.ndarray
) -> Family:
    members = tuple(dict.fromkeys((*old.members, *names)))
    row_of = {member: row for row, member in enumerate(members)}
    rows = [row_of[name] for name in names]

    def updated(before: np.ndarray, given: object) -> np.ndarray:
        after = np.zeros((len(members), *before.shape[1:]), before.dtype)
        after[: len(before)], after[rows] = before, given
        return after

    places = {layout: place for place, layout in enumerate(dict.fromkeys((*old.layouts, *layouts)))}
    same = SAME_UNITS.repeat(len(old.members), axis=1)
    grown = replace(
        old,
        shared=replace(old.shared, targets=data.dataset.schema.targets),
        members=members,
        layouts=tuple(places),
        layout_of=updated(old.layout_of, [places[layout] for layout in layouts]),
        units={
            name: updated(old.units.get(name, same).T, data.units.get(name, SAME_UNITS).T).T
            for name in {**old.units, **data.units}
        },
        contexts=updated(old.contexts, contexts),
    )
    return grown.only(range(len(members)))  # A layout may have lost its last member.


def _note(run: Run, long: LongTable, old: Family, names: list[str]) -> None:
    notes = list(long.notes)
    if new := [name for name in names if name not in old.rows]:
        notes.append(f"{listed(new, 3)} joined")
    if known := [name for name in names if name in old.rows]:
        notes.append(f"fitted {listed(known, 3)} again, from these rows alone")
    frame, fields = long.table.frame, old.shared.columns + old.shared.targets
    read = {*map(source_of, fields), long.table.weight_column}
    if foreign := [name for name in frame if name not in read]:
        notes.append(f"left out {listed(foreign, 6)}, which the family does not read")
    labelled = (field for field in old.shared.columns if isinstance(field, Category))
    if unseen := [
        f.name for f in labelled if (to_codes(frame[f.name], LabelCodes(f.labels)) < 0).any()
    ]:
        notes.append(
            f"took new categories of {listed(unseen, 6)} as missing. Train again to learn them"
        )
    run.notes += [f"{old.name}: {note}" for note in notes]
