"""Shapley values as users get them: in shap's own class, which its plots insist on."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.extras import require
from tomrt.inference.predictor import Predictor
from tomrt.inference.shapley import shapley_values
from tomrt.kernels.folded import Floats
from tomrt.schema import Category, Field, source_of


@dataclass(frozen=True)
class Explanation:
    """What stands in for `shap.Explanation` where shap is not installed."""

    values: NDArray[np.float64]
    base_values: NDArray[np.float64]
    data: NDArray[Any]
    feature_names: list[str]
    output_names: list[str] | None


def explain(predictor: Predictor, rows: Any, allow_missing: bool) -> Any:
    cells = predictor.read(rows, allow_missing)
    by_target, data = shapley_values(predictor, cells), _as_read(predictor, cells)
    kind = require("shap", "dev").Explanation if find_spec("shap") else Explanation
    labels = {each.name: list(map(str, each.labels)) for each in predictor.classifiers}
    found = {
        name: kind(
            values=own.values,
            base_values=own.base_values,
            data=data,
            feature_names=list(predictor.columns),
            output_names=labels.get(name),
        )
        for name, own in by_target.items()
    }
    return found if len(found) > 1 else found[predictor.targets[0]]


def _as_read(predictor: Predictor, cells: Floats) -> NDArray[Any]:
    """The user's columns, with their labels and dates."""
    if predictor.reader.all_numbers:
        return cells.astype(np.float64)
    columns: dict[str, NDArray[Any]] = {}
    for field, own in zip(predictor.schema.columns, cells.T, strict=True):
        if source_of(field) not in columns:
            columns[source_of(field)] = _shown(field, own)
    return np.column_stack(list(columns.values()))


def _shown(field: Field, cells: Floats) -> NDArray[np.object_]:
    if isinstance(field, Category):
        labels = np.array([*field.labels, np.nan], dtype=object)
        return labels[np.nan_to_num(cells, nan=-1).astype(np.intp)]
    if field.source:
        moments = np.round(86_400 * cells).astype("datetime64[s]")
        return np.datetime_as_string(moments, "auto").astype(object)
    return cells.astype(object)
