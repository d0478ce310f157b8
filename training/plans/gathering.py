"""From tables to the families that will be trained: stacked, and in the units that suit them."""

from collections.abc import Collection, Sequence

import numpy as np
import torch

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.columns import try_numbers
from tomrt.family import SAME_UNITS
from tomrt.schema import Number
from tomrt.training.data.family import FamilyData, MemberRows, prepare_family, spreads_of
from tomrt.training.data.grouping import Group, groups_of, stated_family
from tomrt.training.data.members import split_apart
from tomrt.training.data.stacking import stacked
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.run import Run
from tomrt.training.table import Table, as_names, checked_tables
from tomrt.training.teachers.distillation import as_outputs
from tomrt.training.teachers.features import Features
from tomrt.training.teachers.process import fit_process, search

_TRIAL_ROWS, _TRIAL_OWN_ROWS, _TRIAL_SEARCH = 1_200, 120, (14, 400)
_MOST_TRIAL_FEATURES = 1_500
_CLEAR_GAIN = 0.03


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
    units = {
        name: spreads.units(*spreads.usual())
        for name, spreads in spreads_of(long, schema).items()
        if spreads.differ()
    }
    of_targets = {name: units[name] for name in units if name in long.table.target}
    of_inputs = {name: units[name] for name in units if name not in of_targets}
    errors = None
    for tried in (of_inputs, of_targets):
        if tried and (errors := _trial(data, run.seed) if errors is None else errors) is not None:
            other = prepare_family(long, {**data.units, **tried}, run.seed)
            if (found := _trial(other, run.seed)) is not None and _are_lower(found, errors):
                data, errors = other, found
    count = len(long.labels)
    reason = "" if group.is_stated else ", as their columns match (--no-family keeps them apart)"
    run.notes.append(f"{group.name}: a family of {count:,} task{'s' * (count > 1)}{reason}")
    if data.units:
        run.notes.append(f"{group.name}: each task has its own scale for {listed(data.units, 6)}")
    return data


def _trial(data: FamilyData, seed: int) -> np.ndarray | None:
    """A quick process's squared errors, in the members' own units, as [members, targets]."""
    schema, rng = data.dataset.schema, np.random.default_rng(seed)
    assert data.dataset.whole is not None and data.dataset.origins is not None
    # Chosen by their places in the table, so that every trial has the same rows.
    order = np.argsort(data.dataset.origins)
    order = order[rng.permutation(len(order))]
    order = order[
        np.argsort(rng.permutation(len(data.long.labels))[data.members[order]], kind="stable")
    ]
    edges = np.flatnonzero(np.diff(data.members[order], prepend=-1))
    rank = np.arange(len(order)) - np.repeat(edges, np.diff(edges, append=len(order)))
    most = min(_TRIAL_OWN_ROWS, max(30, _TRIAL_ROWS // len(edges)))
    chosen = order[rank < most][:_TRIAL_ROWS]
    chosen = chosen[np.argsort(data.members[chosen], kind="stable")]
    rows = MemberRows(
        data.dataset.whole.cells[chosen], data.dataset.whole.targets[chosen], data.members[chosen]
    )
    features = Features(schema.columns, rows.cells)
    if features.plain > _MOST_TRIAL_FEATURES:
        return None
    x = torch.from_numpy(features(rows.cells)[:, : features.plain])
    groups, found = torch.from_numpy(features.groups[: features.plain]), []
    for target, truth in list(zip(schema.targets, rows.targets.T, strict=True))[:4]:
        known = ~np.isnan(truth)
        if known.sum() < 4:
            return None
        members, y = rows.members[known], torch.from_numpy(as_outputs(target, truth[known]))
        mean, spread = y.mean(dim=0), float(y.var(dim=0).mean().sqrt()) or 1.0
        kernel = search(x[known], members, (y - mean) / spread, groups, rng, *_TRIAL_SEARCH)
        guess = (
            fit_process(kernel, x[known], members, (y - mean) / spread, rng).left_out * spread
            + mean
        ).numpy()
        errors = guess - y.numpy()
        if isinstance(target, Number):
            factors, shifts = data.units.get(
                target.name, SAME_UNITS.repeat(len(data.long.labels), 1)
            )[:, members]
            own = (guess[:, 0].astype(np.float64) * target.scale + target.centre - shifts) / factors
            errors = (
                own
                - try_numbers(data.long.table.frame[target.name])[
                    data.dataset.origins[chosen[known]]
                ]
            )[:, None]
        found.append(np.bincount(members, np.square(errors).sum(axis=1), len(data.long.labels)))
    return np.column_stack(found)


def _are_lower(errors: np.ndarray, others: np.ndarray) -> bool:
    """In the mean of two views: of the family's error as a whole, and of each member's own."""
    if errors.shape != others.shape:
        return False
    tried = (errors > 0) & (others > 0)
    each = np.log(errors[tried] / others[tried]).mean() if tried.any() else 0
    whole = np.log((errors.sum(axis=0) + 1e-300) / (others.sum(axis=0) + 1e-300)).mean()
    return bool((each + whole) / 2 < -_CLEAR_GAIN)
