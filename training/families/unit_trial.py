"""Choose the numbers that members get their own scales for, by how well a quick process does."""

import numpy as np
import torch

from tomrt.cells.columns import try_numbers
from tomrt.family import SAME_UNITS
from tomrt.schema import Number
from tomrt.training.data.family import FamilyData, MemberRows, prepare_family, spreads_of
from tomrt.training.teachers.distillation import as_outputs
from tomrt.training.teachers.features import Features
from tomrt.training.teachers.process import fit_process, search

_TRIAL_ROWS, _TRIAL_OWN_ROWS, _TRIAL_SEARCH = 1_200, 120, (14, 400)
_MOST_TRIAL_FEATURES = 1_500
_CLEAR_GAIN = 0.03


# Up to this share of the members, those that are far from the rest may be converted alone.
_FEW = 0.34


def in_best_units(data: FamilyData, seed: int) -> FamilyData:
    """A column such as a latitude also differs by member, yet means the same in all."""
    long, errors = data.long, None
    far_only, everyone = {}, {}
    for name, spreads in spreads_of(long, data.dataset.schema).items():
        if spreads.differ():
            everyone[name] = spreads.units(*spreads.usual())
            if (far := spreads.far_from(*spreads.usual())).mean() <= _FEW:
                far_only[name] = np.where(far, everyone[name], SAME_UNITS)
    inputs = {
        name: units
        for name, units in (everyone | far_only).items()
        if name not in long.table.target
    }
    of_targets = [
        {n: units for n, units in each.items() if n not in inputs} for each in (far_only, everyone)
    ]
    # Inputs and targets are also tried at once, as neither may help while the other is wrong.
    for tried in (*of_targets, inputs, inputs and (everyone | far_only)):
        if tried and not all(data.units.get(name) is units for name, units in tried.items()):
            errors = _trial(data, seed) if errors is None else errors
            other = prepare_family(long, {**data.units, **tried}, seed)
            found = _trial(other, seed)
            if errors is not None and found is not None and _are_lower(found, errors):
                data, errors = other, found
    return data


def _trial_rows(data: FamilyData, rng: np.random.Generator) -> np.ndarray:
    """Some rows of some members, by their places in the table, so that every trial has the same."""
    assert data.dataset.origins is not None
    order = np.argsort(data.dataset.origins)[rng.permutation(len(data.members))]
    turns = rng.permutation(len(data.long.labels))[data.members[order]]
    order, turns = order[np.argsort(turns, kind="stable")], np.sort(turns)
    ranks = np.arange(len(order)) - np.searchsorted(turns, turns)
    most = min(_TRIAL_OWN_ROWS, max(30, _TRIAL_ROWS // len(data.long.labels)))
    chosen = order[ranks < most][:_TRIAL_ROWS]
    return chosen[np.argsort(data.members[chosen], kind="stable")]


def _trial(data: FamilyData, seed: int) -> np.ndarray | None:
    """A quick process's squared errors, in the members' own units, as [members, targets]."""
    schema, rng = data.dataset.schema, np.random.default_rng(seed)
    assert data.dataset.whole is not None and data.dataset.origins is not None
    chosen = _trial_rows(data, rng)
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
        process = fit_process(kernel, x[known], members, (y - mean) / spread, rng)
        guess = (process.left_out * spread + mean).numpy()
        errors = np.square(guess - y.numpy()).sum(axis=1)
        if isinstance(target, Number):
            errors = _in_own_units(data, target, chosen[known], guess[:, 0])
        found.append(np.bincount(members, errors, len(data.long.labels)))
    return np.column_stack(found)


def _in_own_units(
    data: FamilyData, target: Number, rows: np.ndarray, guess: np.ndarray
) -> np.ndarray:
    """Squared errors against the table's own cells, which no scale has clipped."""
    assert data.dataset.origins is not None
    members, same = data.members[rows], SAME_UNITS.repeat(len(data.long.labels), axis=1)
    factors, shifts = data.units.get(target.name, same)[:, members]
    truth = try_numbers(data.long.table.frame[target.name])[data.dataset.origins[rows]]
    errors = (guess.astype(np.float64) * target.scale + target.centre - shifts) / factors - truth
    # A member's own shift has seen the row that is left out, which flatters a small one.
    sizes = np.bincount(data.members)[members]
    flattery = np.where(shifts != 0, (sizes + 1) / np.maximum(sizes - 1, 1), 1)
    return np.asarray(np.square(errors) * flattery * (sizes > 2))


def _are_lower(errors: np.ndarray, others: np.ndarray) -> bool:
    """In the mean of two views: of the family's error as a whole, and of each member's own."""
    if errors.shape != others.shape:
        return False
    tried = (errors > 0) & (others > 0)
    each = np.log(errors[tried] / others[tried]).mean() if tried.any() else 0
    whole = np.log((errors.sum(axis=0) + 1e-300) / (others.sum(axis=0) + 1e-300)).mean()
    return bool((each + whole) / 2 < -_CLEAR_GAIN)
