"""Score predictions: accuracy for a class, root mean squared error for a number."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.columns import to_array, to_codes, to_numbers
from tomrt.cells.names import positions
from tomrt.cells.splits import TEST, read_split
from tomrt.cells.values import LabelCodes
from tomrt.schema import Category, Field
from tomrt.task import Task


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


def evaluate(task: Task, table: Any, split_column: str | None = None) -> dict[str, Score]:
    """Each target's score on an Arrow table, or on its test rows if it has a split column."""
    names = table.column_names
    places = positions(task.targets, names)
    rows = np.arange(table.num_rows)
    if split_column is not None:
        split = to_array(table.column(positions([split_column], names)[0]))
        rows = np.flatnonzero(
            read_split(split, split_column, to_array(table.column(places[0]))) == TEST
        )
    try:
        found = task.predict(table.take(rows))
    except TomrtError:
        task.predict(table)  # Raises the error with its row in the whole table.
        raise
    scores = {}
    for target, place in zip(task._schema.targets, places, strict=True):
        predicted = found[target.name] if isinstance(found, dict) else found
        cells = to_array(table.column(place)).take(rows)
        if isinstance(target, Category):
            codes = LabelCodes(target.labels)
            predicted, truth = to_codes(to_array(predicted), codes), to_codes(cells, codes)
        else:
            truth = to_numbers(cells, target.name, rows)
        scores[target.name] = score(target, predicted, truth)
        if not scores[target.name].rows:
            kind = "row" if split_column is None else "test row"
            raise TomrtError(f"no {kind} has a value for {target.name!r}. Add rows to score.")
    return scores


def as_json(scores: Mapping[str, Score]) -> dict[str, Any]:
    """A task's entry: its metric, averaged if it has several targets, and then each target's."""
    entry: dict[str, Any] = {}
    for metric in dict.fromkeys(found.metric for found in scores.values()):
        entry[metric] = float(np.mean([s.value for s in scores.values() if s.metric == metric]))
    if len(scores) > 1:
        entry["targets"] = {name: {s.metric: s.value} for name, s in scores.items()}
    return entry
