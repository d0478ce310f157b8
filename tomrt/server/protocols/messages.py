"""What both protocols share: replies, refusals, JSON, and rows on their way to the kernel."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.rows import RowCounts
from tomrt.inference.predictor import Predictor
from tomrt.inference.shapley import check_explainable
from tomrt.kernels.folded import Floats
from tomrt.server import limits

JSON = {"Content-Type": "application/json"}


@dataclass(slots=True)
class Reply:
    status: int
    body: bytes
    headers: dict[str, str]
    rows: int = 0


class RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)


class TooLargeForNowError(Exception):
    """The request is sound, but would hold up the others here."""


# A request's cells, and what turns their answers into its reply.
Question = tuple[Floats, Callable[[NDArray[np.float64]], Reply]]


def encode(document: object) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def refusal(error: RefusedError | TomrtError) -> Reply:
    status, message = error.args if isinstance(error, RefusedError) else (400, str(error))
    extra = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status, {})
    return Reply(status, json.dumps({"error": message[:2_000]}).encode(), JSON | extra)


def decode(body: bytes) -> dict[str, Any]:
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        document = _decode_loosely(body, error)
    if type(document) is not dict:
        raise TomrtError("the body is not a JSON object. See /openapi.json.")
    return document


def _decode_loosely(body: bytes, error: orjson.JSONDecodeError) -> Any:
    """Python's clients write NaN and Infinity, and Windows a BOM. Strict JSON has none of them."""
    try:
        if "depth" not in error.msg:
            return json.loads(body)
    except (ValueError, RecursionError):
        pass
    raise TomrtError(f"the body is not JSON ({error}). See /openapi.json.")


def check_size(predictor: Predictor, rows: int, small: bool) -> None:
    answers = rows * predictor.outputs
    if rows > limits.SMALL_ROWS or answers > limits.SMALL_ANSWERS:
        most = min(limits.ROWS, limits.ANSWERS // predictor.outputs)
        if rows > most:
            raise RefusedError(413, f"{rows:,} rows are too many. Send at most {most:,} at a time.")
        if small and rows > 1:
            raise TooLargeForNowError


def check_explained(predictor: Predictor, rows: int, small: bool) -> None:
    check_explainable(predictor)
    columns = len(predictor.columns)
    most = min(limits.EXPLAINED_CELLS, limits.ANSWERS // predictor.outputs) // columns
    if rows > most:
        raise RefusedError(413, f"{rows:,} rows are too many to explain. Send at most {most:,}.")
    cells = rows * columns
    if small and (
        cells > limits.SMALL_EXPLAINED_CELLS or cells * predictor.outputs > limits.SMALL_ROWS
    ):
        raise TooLargeForNowError


def read_cells(predictor: Predictor, rows: Any, allow_missing: bool) -> tuple[Floats, str | None]:
    """The cells, and any warning about them."""
    counts = RowCounts()
    return predictor.read(rows, allow_missing, counts), counts.warning()
