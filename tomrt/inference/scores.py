"""Score predictions: accuracy for a class, root mean squared error for a number."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.columns import to_array, to_codes, to_numbers
from tomrt.cells.names import positions
from tomrt.cells.splits import TEST, read_split
from tomrt.cells.values import LabelCodes
from tomrt.inference.predictor import Predictor, undecoded
from tomrt.schema import Category, Field


@dataclass(frozen=True)
class Score:
    metric: str
    value: float  # NaN if there are no rows.
    rows: int


def score(target: Field, predicted: NDArray[Any], truth: NDArray[Any]) -> Score:
    """Both hold numbers or label codes. Rows whose truth is NaN do not count."""
    known = ~np.isnan(truth)
    errors, rows = (predicted - truth)[known], int(known.sum())
    if isinstance(target, Category):
        return Score("accuracy", float(np.mean(errors == 0)) if rows else math.nan, rows)
    return Score("rmse", math.sqrt(np.mean(errors**2)) if rows else math.nan, rows)


def evaluate(predictor: Predictor, table: Any, split_column: str | None = None) -> dict[str, Score]:
    """Each target's score on an Arrow table, or on its test rows if it has a split column."""
    names = table.column_names
    places = positions(predictor.targets, names)
    rows = np.arange(table.num_rows)
    if split_column is not None:
        split = to_array(table.column(positions([split_column], names)[0]))
        rows = np.flatnonzero(
            read_split(split, split_column, to_array(table.column(places[0]))) == TEST
        )
    try:
        answers = predictor.run(table.take(rows), undecoded)
    except TomrtError:
        predictor.run(table, undecoded)  # Raises the error with its row in the whole table.
        raise
    scores = {}
    for decoder, place in zip(predictor.decoders, places, strict=True):
        target, predicted = decoder.target, decoder.cells(answers)
        cells = to_array(table.column(place)).take(rows)
        if isinstance(target, Category):
            truth = to_codes(cells, LabelCodes(target.labels))
        else:
            truth = to_numbers(cells, target.name, rows)
        scores[target.name] = score(target, predicted, truth)
        if not scores[target.name].rows:
            kind = "row" if split_column is None else "test row"
            raise TomrtError(f"no {kind} has a value for {target.name!r}. Add rows to score.")
    return scores
