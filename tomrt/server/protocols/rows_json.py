"""`POST /predict/TASK`: rows as JSON objects in, predictions out."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.inference.predictor import Predictor
from tomrt.inference.shapley import shapley_values
from tomrt.kernels.folded import Floats
from tomrt.server.protocols.messages import (
    JSON,
    Question,
    Reply,
    check_explained,
    check_size,
    decode,
    encode,
    read_cells,
)


def parse(predictor: Predictor, body: bytes, header_length: str | None, small: bool) -> Question:
    document = decode(body)
    rows = document.get("rows")
    if type(rows) is not list or (rows and type(rows[0]) not in (dict, list)):
        raise TomrtError('the body has no list of rows. Send {"rows": [{"column": value}]}.')
    check_size(predictor, len(rows), small)
    if explain := document.get("explain") is True:
        check_explained(predictor, len(rows), small)
    cells, warning = read_cells(predictor, rows, document.get("allow_missing") is True)
    return cells, partial(_reply, predictor, warning, cells if explain else None)


def _reply(
    predictor: Predictor,
    warning: str | None,
    explained: Floats | None,
    answers: NDArray[np.float64],
) -> Reply:
    document = {"predictions": _by_row(predictor.predictions(answers))}
    if predictor.classifiers:
        document |= {
            "probabilities": _by_row(predictor.probabilities(answers)),
            "classes": predictor.classes,
        }
    if predictor.with_quantiles:
        document |= {
            "quantiles": _by_row(predictor.quantiles(answers)),
            "levels": predictor.schema.quantiles,
        }
    if explained is not None:
        found = shapley_values(predictor, explained)
        document["explanation"] = {"columns": predictor.columns}
        for part in ("values", "base_values"):
            each = {name: getattr(own, part) for name, own in found.items()}
            document["explanation"][part] = _by_row(each if len(each) > 1 else each.popitem()[1])
    if warning:
        document["warnings"] = [warning]
    return Reply(200, encode(document), JSON, len(answers))


def _by_row(columns: NDArray[Any] | dict[str, NDArray[Any]]) -> Any:
    if not isinstance(columns, dict):
        return columns.tolist()
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
