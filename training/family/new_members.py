"""`add` for a family: tables join it or are fitted again.

Only their contexts and units are learned.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, about, listed
from tomrt.cells.columns import to_codes, try_numbers
from tomrt.cells.labels import LabelCodes
from tomrt.cells.names import positions
from tomrt.cells.values import MissingWords
from tomrt.family.members import SAME_UNITS, Family, Layout
from tomrt.family.naming import known_among, task_names, with_keys
from tomrt.modelfile import changes
from tomrt.modelfile.contents import Contents
from tomrt.schema.fields import Category, Field, Number, source_of
from tomrt.schema.likelihoods import Likelihoods
from tomrt.schema.network import Network
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.family_rows import moments_of, prepare_family, with_outliers_clipped
from tomrt.training.data.links import check_valid, units_by_mean
from tomrt.training.data.member_units import Float64s, Moments, are_usual
from tomrt.training.data.stacking import LongTable, stacked
from tomrt.training.data.table import Table, as_names, task_columns_of
from tomrt.training.data.table_columns import read_columns
from tomrt.training.data.training_rows import Rows
from tomrt.training.data.weights import or_ones
from tomrt.training.family.joining import Joiner
from tomrt.training.loop.budget import Budget
from tomrt.training.models.snapshot import Snapshot
from tomrt.training.results.scoring import Report, validation_scores
from tomrt.training.results.summary import FamilyScore
from tomrt.training.run.training_run import Run
from tomrt.training.teachers.choice import MOST_SMALL_ROWS, lone_teacher
from tomrt.training.teachers.per_member import SingleMemberTeacher
from tomrt.training.teachers.teacher import Problem

# With fewer rows, nobody can tell that a member follows rules of its own.
_LEAST_JUDGED_ROWS = 60
# A table stays apart if its own teacher's error is at most this share of the family's.
_CLEAR_WIN = 0.85
# A few negative targets are refunds or typos.
_MOST_NEGATIVE = 0.1


class Joining(NamedTuple):
    """Members that have just been given contexts in a family."""

    # The family before that.
    old: Family
    names: list[str]
    # Their `members` count among the `names`.
    rows: Rows
    # For each name, whether its context fits its rows poorly.
    unsuited: NDArray[np.bool_]


# Changes a family's shared weights for those members, given a least skill or none, and the loss.
Consolidate = Callable[[Network, Family, Joining, float | None, str, Run], tuple[Network, Family]]


def add_members(
    contents: Contents,
    old: Family,
    tables: Sequence[Table],
    min_skill: float | None,
    loss: str,
    consolidate: Consolidate | None,
    run: Run,
    report: Report,
) -> Contents:
    """The contents with these tables as members of the `old` family."""
    long, notes = _stacked(old, tables), list[str]()
    names = _names(long, old, contents, notes)
    changes.check_room(contents, 0, [sum(name not in old.rows for name in names)])
    network, dataset = contents.network_of(old.shared), _prepared(old, long, run)
    whole, held = dataset.whole, dataset.validation
    joiner = Joiner(network, old.shared, old.prior, old.noise, loss)
    budget = run.budget.take(0.5, f"joining {old.name}")
    contexts = joiner.contexts(whole, len(names), budget.take(0.6).is_spent)
    family = _with_members(old, names, long.layouts(old.shared), dataset, contexts)
    family = replace(family, shared=with_missing_words(old.shared, long.table.na, notes))

    # The summary's scores are from a second fit, without the validation rows.
    judged = dataset.train.part(np.isin(dataset.train.members, held.members))
    found = Snapshot(network, joiner.contexts(judged, len(names), budget.is_spent)).predictions(
        old.shared, held.cells, held.members
    )
    together = validation_scores(dataset.with_schema(quantiles=old.shared.quantiles), found)
    report.add_family(
        family, names, dataset, found, [FamilyScore(s, tuple(names)) for s in together]
    )
    _note(run, long, old, names, notes)
    count_rows(
        run, old.name, names, np.bincount(whole.members, minlength=len(names)).tolist(), False
    )

    has_enough = np.bincount(whole.members, minlength=len(names)) >= _LEAST_JUDGED_ROWS
    unsuited = joiner.unsuited(whole.part(has_enough[whole.members]), contexts)
    if network.architecture.kind == "tom" and unsuited.any():
        run.notes.append(
            f"{old.name}: the family fits {listed(np.array(names)[unsuited].tolist(), 3)} poorly. "
            "Train again with all the tables, or add with --no-family"
        )
    if consolidate:
        joining = Joining(old, names, whole, unsuited)
        network, family = consolidate(network, family, joining, min_skill, loss, run)
    return changes.with_family(contents, network, family)


def misfits(
    network: Network, family: Family, tables: Sequence[Table], loss: str, run: Run
) -> list[Table]:
    """The tables that only share a family's columns, and are better as lone tasks.

    Each gets a note.
    """
    found = []
    for table in tables:
        if table.family or table.task_column or table.name in family.rows:
            continue
        with about(table.name):
            _, targets, split = read_columns(table, [], family.shared)
            places = positions([t.name for t in family.shared.targets], [t.name for t in targets])
        if any(
            (to_codes(targets[place].array, LabelCodes(target.labels)) < 0).any()
            for target, place in zip(family.shared.targets, places, strict=True)
            if isinstance(target, Category)
        ):
            reason = "has classes that the family does not"
        elif any(
            _negative_share(target, targets[place].array) > _MOST_NEGATIVE
            for target, place in zip(family.shared.targets, places, strict=True)
        ):
            reason = "has negative targets, and the family has none"
        elif len(split) >= _LEAST_JUDGED_ROWS and _is_better_alone(
            network, family, table, loss, run
        ):
            reason = "follows other rules"
        else:
            continue
        found.append(table)
        run.notes.append(
            f"{table.name}: it has the columns of {family.name!r} but {reason}, so it stays apart"
        )
    return found


def _is_better_alone(network: Network, family: Family, table: Table, loss: str, run: Run) -> bool:
    """Whether a teacher of the table's own rows clearly beats the family on held-out ones."""
    rows = _prepared(family, _stacked(family, [table]), run).whole
    schema = family.shared
    rng = run.generator(table.name)
    rows = rows.part(rng.permutation(len(rows))[:MOST_SMALL_ROWS])
    kept, held = rows.part(slice(len(rows) // 3, None)), rows.part(slice(len(rows) // 3))
    joiner = Joiner(network, schema, family.prior, family.noise, loss)
    likelihoods = Likelihoods(schema.targets)
    if not joiner.unsuited(held, context := joiner.contexts(kept, 1))[0]:
        return False
    alone = []
    for place, target in enumerate(schema.targets):
        problem = Problem(schema.columns, target)
        (teacher := SingleMemberTeacher(problem, lone_teacher(problem, len(kept)))).fit(
            problem.labelled(kept, place), rng, Budget()
        )
        alone.append(teacher.predict(held.cells, held.members))
    found = (
        np.hstack(alone),
        Snapshot(network, context).predictions(schema, held.cells, held.members),
    )
    errors = (likelihoods.errors(each, likelihoods.encode(held.targets)) for each in found)
    ours, theirs = (or_ones(held.weights, len(held)) @ np.nansum(each, axis=1) for each in errors)
    return bool(ours < _CLEAR_WIN * theirs)


def _with_keys(table: Table, family: Family) -> Table:
    if not family.keys and len(task_columns_of(table)) <= 1:
        return table
    with about(table.name):
        positions(family.task_columns, task_columns_of(table), "Pass these as --task-column")
    return replace(table, task_column=family.task_columns)


def _stacked(family: Family, tables: Sequence[Table]) -> LongTable:
    tables = [replace(table, na=(*family.shared.na, *as_names(table.na))) for table in tables]
    tables = [replace(_with_keys(table, family), time_column=None) for table in tables]
    long = stacked(family.name, tables, like=family.shared)
    has_units = any(target.name in family.units for target in family.shared.targets)
    return with_outliers_clipped(long, family.shared, has_units)


def _prepared(family: Family, long: LongTable, run: Run) -> Dataset:
    dataset = prepare_family(long, _units(long, family), run.seed, like=family.shared)
    with long.locating_errors():
        for place, target in enumerate(family.shared.targets):
            if isinstance(target, Number):
                check_valid(dataset, place, target)
    return dataset


def _names(long: LongTable, family: Family, contents: Contents, notes: list[str]) -> list[str]:
    """The task name of each label: a known member's own, however it is spelled, and else a
    new one.
    """
    rows = known_among(family.labels, long.labels, notes)
    known = {x: family.rows.get(x, row) for x, row in zip(long.labels, rows, strict=True)}
    new = [label for label, row in known.items() if not row >= 0]
    taken = contents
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
    """Units for the joining members, where all have their own or the family's cannot hold them."""
    with long.locating_errors():
        moments = moments_of(long, family.shared)
    found = {}
    for field in family.shared.columns + family.shared.targets:
        if not isinstance(field, Number) or field.name not in moments:
            continue
        own, (factors, shifts) = moments[field.name], family.units.get(field.name, SAME_UNITS)
        peers = Moments(
            np.full(len(factors), 100), (field.centre - shifts) / factors, field.scale / factors
        )
        converted = own.beyond(field) | are_usual(np.stack([factors, shifts]))
        if converted.any() and field.loss:
            values = try_numbers(long.table.frame[field.name]).clip(min=0)
            units = units_by_mean(values, long.members, len(long.labels), field.scale)
        elif converted.any():
            units = own.units(field.centre, field.scale, peers)
        else:
            continue
        found[field.name] = np.where(converted, units, SAME_UNITS)
    return found


def _with_members(
    old: Family, names: list[str], layouts: list[Layout], dataset: Dataset, contexts: np.ndarray
) -> Family:
    """The family with these members added, or in place of those of their names."""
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
        members=members,
        layouts=tuple(places),
        layout_of=updated(old.layout_of, [places[layout] for layout in layouts]),
        units={
            name: updated(old.units.get(name, same).T, dataset.units.get(name, SAME_UNITS).T).T
            for name in {**old.units, **dataset.units}
        },
        contexts=updated(old.contexts, contexts),
    )
    if old.keys and dataset.long:
        parts = dataset.long.parts
        new = [
            parts[label]
            for label, row in zip(dataset.long.labels, rows, strict=True)
            if row >= len(old.members)
        ]
        grown = with_keys(grown, old.keys, new) if new else grown
    return grown.only(range(len(members)))  # A layout may have lost its last member.


def _negative_share(target: Field, cells: pa.Array) -> float:
    """The share of cells below zero, for a target that has never had any, and else 0."""
    return float(np.mean(try_numbers(cells) < 0)) if getattr(target, "non_negative", False) else 0


def _note(run: Run, long: LongTable, old: Family, names: list[str], notes: list[str]) -> None:
    """Add the run's notes on who joined, and on what the family could not use."""
    notes += long.notes
    notes += [
        f"some {target.name!r} are negative, and the family never predicts below 0. If they are "
        "right, train again with all the tables, or add with --no-family"
        for target in old.shared.targets
        if _negative_share(target, long.table.frame[target.name])
    ]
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


# A member is fitted again from far fewer rows if it has under this share of those that it had.
_FAR_FEWER = 0.5


def with_missing_words(task: Schema, words: Sequence[str], notes: list[str]) -> Schema:
    """The task with more words for a missing cell.

    One that is a real cell to the task gets a note instead, since it would change others'
    predictions.
    """
    for word in (word for word in words if word not in task.na):
        na = MissingWords([word])
        if any(
            any(label in na for label in column.labels)
            if isinstance(column, Category)
            else not column.source
            and any(
                column.low - 1e-5 <= (x - column.centre) / column.scale <= column.high + 1e-5
                for x in na.numbers
            )
            for column in task.columns
        ):
            notes.append(f"{word!r} is a real value to other tasks. Pass --na to predict too")
        else:
            task = replace(task, na=(*task.na, word))
    return task


def count_rows(
    run: Run, family: str, names: Sequence[str], rows: Sequence[int], is_over_time: bool
) -> None:
    """Note each member's number of rows for the model's record, and warn of any that had
    far more.
    """
    run.member_rows |= dict(zip(names, rows, strict=True))
    had = {name: run.record.member_rows.get(name) for name in names}
    shrunk = [
        n
        for n, old in had.items()
        if isinstance(old, int) and run.member_rows[n] < _FAR_FEWER * old
    ]
    if shrunk:
        cure = (
            "use `tomrt learn`"
            if is_over_time
            else "train with --time-column, and use `tomrt learn`"
        )
        warnings.warn(
            f"{family}: {listed(shrunk, 3)} forgot the past, and now rest on far fewer rows: "
            f"{run.member_rows[shrunk[0]]:,} in place of {had[shrunk[0]]:,} for the first. "
            f"Give `add` a task's whole history. To take in only new periods, {cure}.",
            stacklevel=2,
        )
