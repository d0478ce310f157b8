"""Shapley values as users get them: in shap's own class, which its plots insist on."""

from dataclasses import dataclass
from datetime import timedelta
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.extras import require
from tomrt.cells.dates import CLOCK
from tomrt.cells.derived_rows import DerivedRowReader
from tomrt.inference.predictor import Predictor
from tomrt.inference.shapley import shapley_values
from tomrt.kernels.folded import Floats
from tomrt.schema.fields import Category, Field


@dataclass(frozen=True)
class Explanation:
    """What stands in for `shap.Explanation` where shap is not installed."""

    values: NDArray[np.float64]
    base_values: NDArray[np.float64]
    data: NDArray[Any]
    feature_names: list[str]
    output_names: list[str] | None
    display_data: NDArray[Any] | None = None


def explain(predictor: Predictor, rows: Any, allow_missing: bool) -> Any:
    """`Task.explain`: one explanation, or a dict of them by target."""
    cells = predictor.read(rows, allow_missing)
    every, reader = shapley_values(predictor, cells), predictor.reader
    named = {target.name: target.named_positive for target in predictor.schema.targets}
    by_target = {name: own.of_class(named[name]) for name, own in every.items()}
    if isinstance(reader, DerivedRowReader):
        cells = reader.as_given(predictor.with_every_column(rows) if allow_missing else rows)
    # shap computes with `data`, and prints `display_data`.
    data, shown = cells.astype(np.float64), None
    if not reader.all_numbers:
        shown = np.column_stack(list(map(_shown, predictor.schema.given, data.T)))
    kind = require("shap", "dev").Explanation if find_spec("shap") else Explanation
    labels = {each.name: list(map(str, each.labels)) for each in predictor.classifiers}
    found = {
        name: kind(
            values=own.values,
            base_values=own.base_values,
            data=data,
            display_data=shown,
            feature_names=list(predictor.columns),
            output_names=labels.get(name) if named[name] is None else None,
        )
        for name, own in by_target.items()
    }
    return found if len(found) > 1 else found[predictor.targets[0]]


def _shown(field: Field, cells: Floats) -> NDArray[np.object_]:
    """A column's cells as people read them: as labels, dates or times."""
    if isinstance(field, Category):
        labels = np.array([*field.labels, np.nan], dtype=object)
        return labels[np.nan_to_num(cells, nan=-1).astype(np.intp)]
    if field.order == CLOCK:
        return np.array(
            [str(timedelta(seconds=round(86_400 * x))) if x == x else x for x in cells], object
        )
    if field.source:
        moments = np.round(86_400 * cells).astype("datetime64[s]")
        return np.datetime_as_string(moments, "auto").astype(object)
    return cells.astype(object)
