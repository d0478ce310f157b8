"""Score predictions: accuracy for a class and RMSE for a number, each with others beside it."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.arrays import distinct, to_array
from tomrt.cells.columns import to_codes, to_numbers, to_weights
from tomrt.cells.labels import UNSEEN, LabelCodes
from tomrt.cells.names import positions
from tomrt.cells.splits import TEST, read_split
from tomrt.inference.class_scores import ClassScores, class_scores, events_of
from tomrt.inference.decisions import Decisions
from tomrt.inference.decoding import Decoder, NumberDecoder
from tomrt.inference.predictor import Predictor, undecoded
from tomrt.schema.fields import Category, Field, Number
from tomrt.schema.likelihoods import deviance

# Else one confident mistake would make a log loss infinite.
_LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Score:
    """One target's main metric, with the others beside it."""

    metric: str
    value: float  # NaN if there are no rows.
    rows: int
    # log_loss and auc, or mae, r2, wape, bias and deviance.
    # One that the rows cannot give is left out.
    others: tuple[tuple[str, float], ...] = ()

    @property
    def metrics(self) -> dict[str, float]:
        return dict([(self.metric, self.value), *self.others])


@dataclass(frozen=True)
class Evaluation:
    """One target's scores, and the rows that count: their predictions, truth and weights."""

    target: Field
    score: Score
    found: NDArray[Any]
    truth: NDArray[Any]
    weights: NDArray[np.float64]
    # Only for a class.
    classes: ClassScores | None


def score(
    target: Field, found: NDArray[Any], truth: NDArray[Any], weights: NDArray[Any] | None = None
) -> Score:
    """Score `found`, which is [rows, classes] of probabilities or [rows] of numbers.

    `truth` holds numbers or label codes. A NaN does not count, and an unknown label is a mistake.
    """
    known, shares = _counted(truth, weights)
    found, truth, is_class = found[known], truth[known], isinstance(target, Category)
    if not len(truth):
        return Score("accuracy" if is_class else "rmse", math.nan, 0)

    def mean(values: NDArray[Any]) -> float:
        return float(np.average(values, weights=shares))

    if is_class:
        is_true = truth[:, None] == np.arange(target.size)
        likelihood = np.maximum((found * is_true).sum(axis=1), _LEAST_PROBABILITY)
        others = {"log_loss": -mean(np.log(likelihood)), "auc": _auc(found, truth, shares)}
        main = "accuracy", mean(found.argmax(axis=1) == truth)
    else:
        squared, variance = mean(np.square(found - truth)), mean(np.square(truth - mean(truth)))
        others = {
            "mae": mean(np.abs(found - truth)),
            "r2": 1 - squared / variance if variance and np.ptp(truth) else math.nan,
        }
        if size := mean(np.abs(truth)):
            others |= {"wape": others["mae"] / size, "bias": mean(found - truth) / size}
        if isinstance(target, Number) and (each := deviance(target, found, truth)) is not None:
            others["deviance"] = mean(each)
        main = "rmse", math.sqrt(squared)
    return Score(*main, len(truth), tuple((k, v) for k, v in others.items() if not np.isnan(v)))


def _counted(
    truth: NDArray[Any], weights: NDArray[Any] | None
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Which rows count, and their weights."""
    weights = np.ones(len(truth)) if weights is None else weights.astype(np.float64)
    known = ~np.isnan(truth) & (weights > 0)
    return known, weights[known]


def interval_scores(
    levels: Sequence[float],
    quantiles: NDArray[Any],
    truth: NDArray[Any],
    weights: NDArray[Any] | None = None,
) -> tuple[tuple[str, float], ...]:
    """The coverage between the first and the last quantile, and the mean pinball loss, by name."""
    known, shares = _counted(truth, weights)
    if not len(errors := (truth[:, None] - quantiles)[known]):
        return ()
    losses = (errors * (np.array(levels) - (errors < 0))).mean(axis=1)
    inside = (errors[:, 0] >= 0) & (errors[:, -1] <= 0)
    pinball = ("pinball", float(np.average(losses, weights=shares)))
    coverage = ("coverage", float(np.average(inside, weights=shares)))
    return (coverage, pinball) if len(levels) > 1 else (pinball,)


def _auc(found: NDArray[Any], truth: NDArray[Any], weights: NDArray[Any]) -> float:
    """The mean AUC of the classes that occur, each against the rest. A tie counts half."""
    each = [own for event in events_of(found, truth, weights) if not math.isnan(own := event.auc)]
    return float(np.mean(each)) if each else math.nan


def scored_rows(
    predictor: Predictor, table: Any, split_column: str | None, weight_column: str | None
) -> tuple[NDArray[np.intp], NDArray[np.float64] | None]:
    """The rows of an Arrow table to score, which with a split column are its test rows, and
    weights.
    """
    names = table.column_names
    places, rows = positions(predictor.targets, names), np.arange(table.num_rows)
    if split_column is not None:
        split = to_array(table.column(positions([split_column], names)[0]))
        rows = np.flatnonzero(
            read_split(split, split_column, to_array(table.column(places[0]))) == TEST
        )
    if weight_column is None:
        return rows, None
    # An empty row has no weight, and needs none.
    own = table.select([*places, *positions([weight_column], names)]).columns
    rows = rows[~np.all([c.is_null(nan_is_null=True).to_numpy() for c in own], axis=0)[rows]]
    return rows, to_weights(to_array(own[-1]).take(rows), weight_column, rows) if len(
        rows
    ) else None


def score_predictions(
    predictor: Predictor,
    decoder: Decoder,
    predictions: NDArray[Any],
    truth: NDArray[Any],
    weights: NDArray[Any] | None,
) -> Score:
    """One target's score, with those of its intervals if it has any."""
    found = score(decoder.target, decoder.scored(predictions), truth, weights)
    if not (isinstance(decoder, NumberDecoder) and (levels := predictor.schema.quantiles)):
        return found
    more = interval_scores(levels, decoder.quantiles(predictions), truth, weights)
    return replace(found, others=found.others + more)


def evaluate(
    predictor: Predictor,
    table: Any,
    split_column: str | None = None,
    weight_column: str | None = None,
    decisions: Decisions = Decisions(),  # noqa: B008
) -> list[Evaluation]:
    """Each target's scores on the `scored_rows`."""
    rows, weights = scored_rows(predictor, table, split_column, weight_column)
    try:
        predictions = predictor.run(table.take(rows), undecoded)
    except TomrtError:
        predictor.run(table, undecoded)  # Raises the error with its row in the whole table.
        raise
    evaluations, places = [], positions(predictor.targets, table.column_names)
    for decoder, place in zip(predictor.decoders, places, strict=True):
        target, cells = decisions.target(decoder.target), to_array(table.column(place)).take(rows)
        if isinstance(target, Category):
            truth = to_codes(cells, LabelCodes(target.labels))
            _name_unknown_labels(target, cells, truth)
        else:
            truth = to_numbers(cells, target.name, rows)
        if not (own := score_predictions(predictor, decoder, predictions, truth, weights)).rows:
            kind = "row" if split_column is None else "test row"
            raise TomrtError(f"no {kind} has a value for {target.name!r}. Add rows to score.")
        known, shares = _counted(truth, weights)
        counted, classes = (decoder.scored(predictions)[known], truth[known], shares), None
        if isinstance(target, Category):
            classes = class_scores(target, *counted, decisions.thresholds.get(target.name))
        evaluations.append(Evaluation(target, own, *counted, classes))
    return evaluations


def _name_unknown_labels(target: Category, cells: Any, codes: NDArray[np.float64]) -> None:
    """Warn of true labels that the model lacks, or raise TomrtError if all are such."""
    if not (unknown := codes == UNSEEN).any():
        return
    text = (
        f"{unknown.sum():,} rows of {target.name!r} have labels that the model does not know: "
        f"{listed(distinct(cells.filter(unknown).cast(pa.string()))[0][:-1], 6)}. "
        f"Its classes are {listed(target.labels)}."
    )
    if not (codes >= 0).any():
        raise TomrtError(f"{text} Spell the labels as in training.")
    warnings.warn(f"{text} They count as mistakes.", stacklevel=2)
