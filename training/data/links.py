"""Give a numeric target a log link: a scale with no centre, and units with no shift."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.family.members import SAME_UNITS
from tomrt.schema.fields import Number
from tomrt.schema.likelihoods import likelihood_of
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.member_units import are_usual
from tomrt.training.data.outliers import inlier_range
from tomrt.training.data.targets import clipping_note
from tomrt.training.data.training_rows import Members


def check_valid(dataset: Dataset, place: int, target: Number) -> None:
    """Raise TomrtError, naming the first row, if a value does not suit the target's likelihood."""
    likelihood, values = likelihood_of(target), dataset.truth[:, place]
    if len(bad := np.flatnonzero(likelihood.is_invalid(values))):
        first = bad[dataset.origins[bad].argmin()]
        cure = "use --loss tweedie" if values[first] == 0 else "use --loss squared-error"
        raise TomrtError(
            f"column {target.name!r}, row {dataset.origins[first] + 1}: {values[first]:g} "
            f"does not suit the {target.loss} loss, which takes {likelihood.valid}. Correct it, "
            f"or {cure}."
        )


def with_log_link(dataset: Dataset, place: int, loss: str) -> Dataset:
    """The dataset with the target at this place rescaled for a `loss` that has a log link."""
    targets, members = list(dataset.schema.targets), dataset.whole.members
    old, values = targets[place], dataset.truth[:, place]
    assert isinstance(old, Number)
    check_valid(dataset, place, replace(old, loss=loss))
    if not (positive := values > 0).any():
        raise TomrtError(f"every {old.name!r} is 0. Give other rows, or leave out --loss.")
    units, clipping = dict(dataset.units), dict(dataset.clipping)
    if old.name in units:
        had = units[old.name]
        own = are_usual(had) | (had != SAME_UNITS).any(axis=0)
        units[old.name] = np.where(own, units_by_mean(values, members, len(own)), SAME_UNITS)
        values = values * units[old.name][0, members]
    # A long tail is what this link is for, so only a logarithm can be an outlier.
    most = max(np.exp(inlier_range(np.log(values[positive & (values > 0)]), is_target=True)[1]), 0)
    clipping.pop(old.name, None)
    if not dataset.times and (far := int((values > 10 * most).sum())):
        clipping[old.name] = clipping_note(old.name, far, 0, 10 * most)
    values = np.minimum(values, 10 * most)
    scale, scaled = float(np.nanmean(values)), dataset.whole.targets.copy()
    scaled[:, place] = values / scale
    targets[place] = replace(
        old,
        centre=0.0,
        scale=scale,
        low=float(np.nanmin(scaled[:, place])),
        high=float(np.nanmax(scaled[:, place])),
        loss=loss,
        counts=dataset.has_whole_numbers(place),
    )
    whole = replace(dataset.whole, targets=scaled)
    linked = replace(dataset, whole=whole, units=units, clipping=clipping)
    return linked.with_schema(targets=tuple(targets))


def units_by_mean(
    values: NDArray[np.float64], members: Members, count: int, mean: float | None = None
) -> NDArray[np.float64]:
    """Factors that give each member this mean, by default the median member's, as [2, members]."""
    known = ~np.isnan(values)
    sums, rows = (np.bincount(members[known], terms, count) for terms in (values[known], None))
    # A member with only zeros so far is small, and not nothing.
    least = values[values > 0].min(initial=1) / 2
    means = np.where(sums > 0, sums, least) / np.maximum(rows, 1)
    usual = mean or np.median(means[rows > 0])
    return np.stack([np.where(rows > 0, usual / means, 1), np.zeros(count)])
