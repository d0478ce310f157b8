"""`POST /predict/TASK`: rows as JSON objects in, predictions out."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.inference.shapley import shapley_values
from tomrt.kernels.folded import Floats
from tomrt.server.protocols.messages import (
    JSON,
    ParsedRequest,
    Reply,
    check_explained,
    check_size,
    decode_json,
    encode_json,
    read_cells,
)
from tomrt.server.served import ServedTask


def parse(task: ServedTask, body: bytes, header_length: str | None, small: bool) -> ParsedRequest:
    document = decode_json(body)
    rows = document.get("rows")
    if type(rows) is not list or (rows and type(rows[0]) not in (dict, list)):
        raise TomrtError('the body has no list of rows. Send {"rows": [{"column": value}]}.')
    check_size(task.predictor, len(rows), small)
    if explain := document.get("explain") is True:
        check_explained(task, len(rows), small)
    cells, counts = read_cells(task, rows, document.get("allow_missing") is True)
    finish = partial(_reply, task, counts.warning(), cells if explain else None)
    return ParsedRequest(task.for_engine(cells), counts, finish)


def _reply(
    task: ServedTask,
    warning: str | None,
    explained: Floats | None,
    predictions: NDArray[np.float64],
) -> Reply:
    predictor = task.predictor
    document = {"predictions": _by_row(predictor.decode(predictions))}
    if predictor.classifiers:
        document |= {
            "probabilities": _by_row(predictor.probabilities(predictions)),
            "classes": predictor.classes,
        }
    if predictor.with_quantiles:
        document |= {
            "quantiles": _by_row(predictor.quantiles(predictions)),
            "levels": predictor.schema.quantiles,
        }
    if explained is not None:
        found = shapley_values(task.alone(), explained)
        document["explanation"] = {"columns": predictor.columns}
        for part in ("values", "base_values"):
            each = {name: getattr(own, part) for name, own in found.items()}
            document["explanation"][part] = _by_row(each if len(each) > 1 else each.popitem()[1])
    if warning:
        document["warnings"] = [warning]
    document["checksum"] = task.model.checksum
    return Reply(200, encode_json(document), JSON, len(predictions))


def _by_row(columns: NDArray[Any] | dict[str, NDArray[Any]]) -> Any:
    if not isinstance(columns, dict):
        return columns.tolist()
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
