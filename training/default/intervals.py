"""Conformal prediction intervals.

A quantile is a prediction plus its error scale times a factor, which held-out rows calibrate.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_QUANTILES
from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import MOST_LOG_SCALE, Number, starts
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.training_rows import Rows
from tomrt.training.data.weights import resampled

# A table over time has these unless it is given others.
FORECAST_LEVELS = (0.05, 0.5, 0.95)
# A few validation rows tell the errors' size, but not their shape. For that, a teacher's errors on
# all the rows count as this many of the network's own.
_SHAPE_ROWS = 150
# From this share of zeros, counts over time get whole quantiles.
_INTERMITTENT_ZEROS = 0.1
# Less than this is within chance, and would only make the file need a newer reader.
_LEAST_WIDENING = 1.1


def checked_levels(given: Iterable[float] | None) -> tuple[float, ...]:
    """The user's quantile levels as a tuple. Raises TomrtError unless they rise between 0 and 1."""
    try:
        levels = () if given is None else tuple(float(level) for level in np.ravel(given))  # type: ignore[call-overload]
    except (TypeError, ValueError):
        levels = (np.nan,)
    is_rising = list(levels) == sorted(set(levels))
    if not (is_rising and all(0 < level < 1 for level in levels) and len(levels) <= MAX_QUANTILES):
        raise TomrtError(
            f"quantiles are up to {MAX_QUANTILES} rising numbers between 0 and 1, "
            "as in 0.05,0.5,0.95."
        )
    return levels


def with_quantiles(dataset: Dataset, levels: tuple[float, ...]) -> Dataset:
    """The dataset with an output for each number's error scale.

    Factors are 0 until `calibrated`.
    """
    targets = dataset.schema.targets
    if not any(isinstance(target, Number) for target in targets):
        return dataset
    zeros = (0.0,) * len(levels)
    marked = (
        replace(t, conformal_factors=zeros, counts=t.counts or _is_intermittent(dataset, place))
        if isinstance(t, Number)
        else t
        for place, t in enumerate(targets)
    )
    return dataset.with_schema(targets=tuple(marked), quantiles=levels)


def _is_intermittent(dataset: Dataset, place: int) -> bool:
    """Whether a target is counts over time with many zeros, which a lower bound of 0.01
    would miss.
    """
    if not (dataset.times and dataset.has_whole_numbers(place)):
        return False
    return bool(np.mean(dataset.known_truth(place) == 0) >= _INTERMITTENT_ZEROS)


def calibrated(
    schema: Schema, rows: Rows, predictions: Float32s, ratios: Sequence[np.ndarray]
) -> Schema:
    """The schema with conformal factors, from the `predictions` for held-out `rows`.

    `ratios` are each teacher's errors over their scales.
    """
    targets, outputs = list(schema.targets), starts(schema.targets)
    numbers = [(place, each) for place, each in enumerate(targets) if isinstance(each, Number)]
    for index, ((place, number), others) in enumerate(zip(numbers, ratios, strict=False)):
        scales = np.exp(predictions[:, outputs[-1] + index].clip(-MOST_LOG_SCALE, MOST_LOG_SCALE))
        held = resampled(
            (rows.targets[:, place] - predictions[:, outputs[place]]) / scales, rows.weights
        )
        factors = _conformal_factors(
            held[~np.isnan(held)].astype(np.float64), others, schema.quantiles
        )
        targets[place] = replace(number, conformal_factors=factors)
    return replace(schema, targets=tuple(targets))


def unknown_widening(schema: Schema, rows: Rows, predictions: Float32s) -> dict[str, float]:
    """By target, how much wider its interval must be to cover these rows, if that is needed.

    The `predictions` are for a member that the family does not know.
    """
    found, levels, outputs = dict[str, float](), schema.quantiles, starts(schema.targets)
    numbers = [(place, t) for place, t in enumerate(schema.targets) if isinstance(t, Number)]
    for index, (place, number) in enumerate(numbers if len(levels) > 1 else ()):
        scales = np.exp(predictions[:, outputs[-1] + index].clip(-MOST_LOG_SCALE, MOST_LOG_SCALE))
        ratios = (rows.targets[:, place] - predictions[:, outputs[place]]) / scales
        low, *_, high = number.conformal_factors
        if low < 0 < high and not np.isnan(ratios).all():
            needed = np.nanquantile(np.maximum(ratios / low, ratios / high), levels[-1] - levels[0])
            found |= {number.name: min(float(needed), 1e6)} if needed > _LEAST_WIDENING else {}
    return found


def _conformal_factors(
    held: np.ndarray, others: np.ndarray, levels: tuple[float, ...]
) -> tuple[float, ...]:
    """The errors' quantiles: the teacher's `others`, moved towards the `held` ones by their
    number.
    """
    found = np.quantile(others.astype(np.float64), levels, method="weibull")
    if len(held):
        # A couple of rows that agree with the teacher keep a lucky few from claiming certainty.
        usual = np.abs(others).mean() + 1e-12
        found *= (np.abs(held).sum() + 2 * usual) / (len(held) + 2) / usual
        own = np.quantile(held, levels, method="weibull")
        found += len(held) / (len(held) + _SHAPE_ROWS) * (own - found)
    return tuple(np.maximum.accumulate(found).tolist())
