"""Quantiles are a prediction plus multiples of its spread. Held-out rows set the multiples."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_QUANTILES
from tomrt.inference.decoding import NumberDecoder, decoders_of
from tomrt.inference.scores import interval_scores
from tomrt.kernels.folded import Float32s
from tomrt.schema import MOST_LOG_SPREAD, Number, Schema, starts
from tomrt.training.data.dataset import Dataset, Rows
from tomrt.training.data.family import MemberRows
from tomrt.training.data.weights import resampled
from tomrt.training.summary import TargetScore

# A few validation rows tell the errors' size, but not their shape. For that, the errors of trees
# on all the rows count as this many of the network's own.
_SHAPE_ROWS = 150


def checked_levels(given: Iterable[float] | None) -> tuple[float, ...]:
    try:
        levels = () if given is None else tuple(float(level) for level in np.ravel(given))  # type: ignore[call-overload]
    except (TypeError, ValueError):
        levels = (np.nan,)
    if (
        not all(0 < level < 1 for level in levels)
        or len(levels) > MAX_QUANTILES
        or list(levels) != sorted(set(levels))
    ):
        raise TomrtError(
            f"quantiles are up to {MAX_QUANTILES} rising numbers between 0 and 1, "
            "as in 0.05,0.5,0.95."
        )
    return levels


def calibrated(
    schema: Schema,
    dataset: Dataset,
    levels: tuple[float, ...],
    rows: Rows | MemberRows,
    answers: Float32s,
) -> Schema:
    """The task without its spreads as targets. The scaled `answers` are for held-out `rows`."""
    if dataset.error_ratios is None:
        return schema
    assert dataset.whole is not None
    targets = list(schema.targets[: -dataset.error_ratios.shape[1]])
    outputs = starts(schema.targets)
    numbers = [(place, each) for place, each in enumerate(targets) if isinstance(each, Number)]
    for index, (place, number) in enumerate(numbers):
        spreads = np.exp(
            answers[:, outputs[len(targets) + index]].clip(-MOST_LOG_SPREAD, MOST_LOG_SPREAD)
        )
        held = (rows.targets[:, place] - answers[:, outputs[place]]) / spreads
        multiples = _multiples(
            resampled(held, rows.weights),
            resampled(dataset.error_ratios[:, index], dataset.whole.weights),
            levels,
        )
        targets[place] = replace(number, multiples=multiples)
    return replace(schema, targets=tuple(targets), quantiles=levels)


def with_coverage(
    scores: Sequence[TargetScore], schema: Schema, rows: Rows | MemberRows, answers: Float32s
) -> list[TargetScore]:
    """The scores of the task's own targets, with how often the outer quantiles hold the truth."""
    scaled = tuple(
        replace(t, scale=1.0, non_negative=False) if isinstance(t, Number) else t
        for t in schema.targets
    )
    found = []
    for own, decoder, y in zip(scores, decoders_of(scaled), rows.targets.T, strict=False):
        if isinstance(decoder, NumberDecoder) and schema.quantiles:
            more = interval_scores(schema.quantiles, decoder.quantiles(answers), y, rows.weights)
            own = replace(own, others=own.others + more[:-1])
        found.append(own)
    return found


def _multiples(
    held: np.ndarray, others: np.ndarray, levels: tuple[float, ...]
) -> tuple[float, ...]:
    held, others = (ratios[~np.isnan(ratios)].astype(np.float64) for ratios in (held, others))
    found = np.quantile(others, levels) if len(others) else np.zeros(len(levels))
    if len(held):
        # A couple of rows that agree with the trees keep a lucky few from claiming certainty.
        usual = np.abs(others).mean() + 1e-12
        found *= (np.abs(held).sum() + 2 * usual) / (len(held) + 2) / usual
        found += (
            len(held)
            / (len(held) + _SHAPE_ROWS)
            * (np.quantile(held, levels, method="weibull") - found)
        )
    return tuple(np.maximum.accumulate(found).tolist())
