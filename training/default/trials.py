"""Short trials that choose a target's link, and whether members get units of their own.

Each compares the errors of a quick Gaussian process with and without.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from tomrt.base.errors import about
from tomrt.family.members import SAME_UNITS
from tomrt.schema.fields import Number
from tomrt.schema.likelihoods import LOG_LINK_LOSSES, Likelihoods, Tweedie
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.family_rows import moments_of, prepare_family
from tomrt.training.data.links import with_log_link
from tomrt.training.default.settings import Settings
from tomrt.training.default.trainer import LEAST_TAUGHT_STEPS
from tomrt.training.loop.budget import Budget
from tomrt.training.run.training_run import Run
from tomrt.training.teachers.choice import MOST_INPUTS, inputs_of
from tomrt.training.teachers.process import GaussianProcess
from tomrt.training.teachers.teacher import Problem

# A trial's rows in all and of each member, and the targets tried. Its cost grows with the cube of
# the rows.
_TRIAL_ROWS, _TRIAL_OWN_ROWS, _MOST_TARGETS = 1_200, 120, 4
# Units, and a link, are taken only if they lower the logarithm of the error by more than chance
# would.
_CLEAR_GAIN, _LINK_GAIN = 0.03, 0.04
# Up to this share of the members, those that are far from the rest may be converted alone.
_FEW = 0.34
# A link hardly matters to a number whose standard deviation is below this share of its mean.
_LEAST_VARIATION, _LEAST_LINK_ROWS = 0.3, 40


def in_best_units(dataset: Dataset, seed: int, budget: Budget) -> Dataset:
    """The family's dataset in whichever members' units predict best.

    It takes a trial, since a column such as a latitude also differs by member, yet means the same
    in all.
    """
    assert dataset.long
    long, errors, far_only, everyone = dataset.long, None, {}, {}
    for name, moments in moments_of(long, dataset.schema).items():
        if moments.differ():
            everyone[name] = moments.units(*moments.usual())
            if (far := moments.far_from(*moments.usual())).mean() <= _FEW:
                far_only[name] = np.where(far, everyone[name], SAME_UNITS)
    inputs = {n: units for n, units in (everyone | far_only).items() if n not in long.table.target}
    of_targets = [
        {n: u for n, u in each.items() if n not in inputs} for each in (far_only, everyone)
    ]
    # Inputs and targets are also tried at once, as neither may help while the other is wrong.
    for tried in (*of_targets, inputs, inputs and (everyone | far_only)):
        is_new = not all(dataset.units.get(name) is units for name, units in tried.items())
        if (
            is_new
            and inputs_of(dataset.schema) <= MOST_INPUTS
            and not (errors is not None and budget.is_spent())
        ):
            errors = _members_errors(dataset, seed, budget) if errors is None else errors
            other = prepare_family(long, {**dataset.units, **tried}, seed)
            if _are_lower(found := _members_errors(other, seed, budget), errors):
                dataset, errors = other, found
    return dataset


def with_links(dataset: Dataset, loss: str | None, seed: int, budget: Budget) -> Dataset:
    """The dataset with the `loss` for each number.

    With none, each gets a log link if that is better.
    """
    for place, target in enumerate(dataset.schema.targets):
        if not isinstance(target, Number) or target.squashed:
            continue
        if loss in LOG_LINK_LOSSES:
            with dataset.long.locating_errors() if dataset.long else nullcontext():
                dataset = with_log_link(dataset, place, loss)
        elif (
            loss is None
            and place < _MOST_TARGETS
            and _may_gain(dataset, place)
            and not budget.is_spent()
        ):
            chosen = "poisson" if dataset.has_whole_numbers(place) else "tweedie"
            other = with_log_link(dataset, place, chosen)
            linked, plain = (_link_errors(each, place, seed, budget) for each in (other, dataset))
            if np.log(np.divide(linked, plain)).mean() < -_LINK_GAIN:
                note = f"{target.name!r} has a log link and the {chosen} loss, which validated "
                note += "better (--loss squared-error declines that)"
                dataset = replace(other, notes=(*other.notes, note))
    return dataset


def _may_gain(dataset: Dataset, place: int) -> bool:
    """Whether a target is skewed and never negative, so that a log link is worth a trial."""
    if dataset.times:  # A forecaster's scale suits counts as it is.
        return False
    y = dataset.known_truth(place)
    if len(y) < _LEAST_LINK_ROWS or y.min() < 0 or inputs_of(dataset.schema) > MOST_INPUTS:
        return False
    return bool(
        y.std() > _LEAST_VARIATION * y.mean() > 0
        and np.median(y) < y.mean()
        and len(np.unique(y)) > 2
    )


def _link_errors(dataset: Dataset, place: int, seed: int, budget: Budget) -> list[float]:
    """The squared error and the Poisson deviance, in the members' own units."""
    rows, found = _left_out(dataset, place, seed, budget)
    truth, weights = dataset.truth[rows, place], dataset.whole.part(rows).weights
    found = found.clip(min=truth.mean() / 100)
    errors = np.square(found[:, 0] - truth), Tweedie(1).error(found, truth[:, None])
    return [float(np.average(each, weights=weights)) + 1e-300 for each in errors]


def _members_errors(dataset: Dataset, seed: int, budget: Budget) -> np.ndarray:
    """Squared errors against the table's own unclipped cells, as [members, targets]."""
    assert dataset.task_column
    each, sizes = [], np.bincount(dataset.whole.members, minlength=dataset.task_column.size)
    for place, target in enumerate(dataset.schema.targets[:_MOST_TARGETS]):
        rows, found = _left_out(dataset, place, seed, budget)
        members = dataset.whole.members[rows]
        truth = Likelihoods([target]).encode(dataset.truth[rows][:, [place]])
        errors, own = np.square(found - truth).sum(axis=1), sizes[members]
        if isinstance(target, Number):
            # A member's own shift has seen the row that is left out, which flatters a small one.
            is_shifted = dataset.units_of(target.name, members)[1] != 0
            errors *= np.where(is_shifted, (own + 1) / np.maximum(own - 1, 1), 1) * (own > 2)
        each.append(np.bincount(members, errors, len(sizes)))
    return np.column_stack(each)


def _left_out(
    dataset: Dataset, place: int, seed: int, budget: Budget
) -> tuple[np.ndarray, np.ndarray]:
    """A sample of rows, and a prediction in own units for each from a process that had not
    seen it.
    """
    rng = np.random.default_rng(seed)
    target = dataset.schema.targets[place]
    members = dataset.whole.members
    # By their places in the table, so that every trial has the same rows.
    order = np.argsort(dataset.origins)[rng.permutation(len(members))]
    order = order[~np.isnan(dataset.whole.targets[order, place])]
    turns = rng.permutation(count := int(members.max()) + 1)[members[order]]
    order, turns = order[np.argsort(turns, kind="stable")], np.sort(turns)
    most = min(_TRIAL_OWN_ROWS, max(30, _TRIAL_ROWS // count)) if count > 1 else _TRIAL_ROWS
    chosen = order[np.arange(len(order)) - np.searchsorted(turns, turns) < most][:_TRIAL_ROWS]
    problem = Problem(dataset.schema.columns, target)
    rows = problem.labelled(dataset.whole.part(chosen), place)
    found = (
        GaussianProcess(problem, quick=True).fit(rows, rng, budget.take(0.25))
        if len(rows) > 3
        else rows.targets
    )
    if isinstance(target, Number):
        found = dataset.in_own_units(target, found[:, 0], rows.members)[:, None]
    return chosen, found


def _are_lower(errors: np.ndarray, others: np.ndarray) -> bool:
    """Whether errors are clearly below the others, for the whole family and member by
    member alike.
    """
    if errors.shape != others.shape:
        return False
    tried = (errors > 0) & (others > 0)
    each = np.log(errors[tried] / others[tried]).mean() if tried.any() else 0
    whole = np.log((errors.sum(axis=0) + 1e-300) / (others.sum(axis=0) + 1e-300)).mean()
    return bool((each + whole) / 2 < -_CLEAR_GAIN)


def linked(datasets: Sequence[Dataset], settings: Settings, run: Run) -> list[Dataset]:
    """The datasets with a log link where it is asked for, or where the default finds it better."""
    # csMTL's lone tasks share one scale, and so would have to share a link.
    is_open = (settings.model, settings.preset) == ("tom", "default")
    is_open &= run.resumption.chooses_links
    is_open &= not settings.autoencode and settings.loss in (None, "cross-entropy")
    is_open &= (run.steps or LEAST_TAUGHT_STEPS) >= LEAST_TAUGHT_STEPS
    loss = None if is_open else settings.loss or "squared-error"
    found = []
    for dataset, own in run.budget.take(0.05, "choosing links").each(datasets):
        with nullcontext() if dataset.long else about(dataset.schema.name):
            found.append(with_links(dataset, loss, run.seed, own))
    return found
