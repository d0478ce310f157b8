"""`POST /predict/TASK`: rows as JSON objects in, predictions out."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.schema import Category
from tomrt.server.protocols.messages import (
    JSON,
    Question,
    Reply,
    check_size,
    decode,
    encode,
    read_cells,
)
from tomrt.task import Task


def parse(task: Task, body: bytes, header_length: str | None, small: bool) -> Question:
    document = decode(body)
    rows = document.get("rows")
    if type(rows) is not list or (rows and type(rows[0]) not in (dict, list)):
        raise TomrtError('the body has no list of rows. Send {"rows": [{"column": value}]}.')
    check_size(task, len(rows), small)
    cells, warning = read_cells(task, rows, document.get("allow_missing") is True)
    return cells, partial(_reply, task, warning)


def _reply(task: Task, warning: str | None, answers: NDArray[np.float64]) -> Reply:
    targets = task._schema.targets
    document: dict[str, Any]
    if len(targets) > 1:
        document = {"predictions": _by_row(task._decide(answers))}
        if task._classifies:
            probabilities = _by_row(task._probabilities(answers))
            document |= {"probabilities": probabilities, "classes": task.classes}
    elif isinstance(targets[0], Category):
        # For a few rows, lists are quicker than NumPy.
        labels, rows = targets[0].labels, answers.tolist()
        predictions = [labels[row.index(max(row))] for row in rows]
        document = {"predictions": predictions, "probabilities": rows, "classes": labels}
    else:
        document = {"predictions": task._decide(answers).tolist()}
    if warning:
        document["warnings"] = [warning]
    return Reply(200, encode(document), JSON, len(answers))


def _by_row(columns: dict[str, NDArray[Any]]) -> list[dict[str, Any]]:
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
