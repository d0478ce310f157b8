"""What the server's protocols share: requests, replies, refusals, JSON, and checks of size."""

import gzip
import io
import json
import traceback
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.rows import RowCounts
from tomrt.inference.predictor import Predictor
from tomrt.inference.shapley import check_explainable
from tomrt.kernels.folded import Floats
from tomrt.server import request_limits
from tomrt.server.logs import log
from tomrt.server.served import ServedTask

ENCODINGS = ("gzip", "x-gzip", "deflate")
JSON = {"Content-Type": "application/json"}


@dataclass(slots=True)
class Reply:
    """What is sent back for a request, by HTTP or gRPC, and what the metrics count of it."""

    status: int
    body: bytes
    headers: dict[str, str]
    rows: int = 0
    # Whether another request's call to the kernel answered it too.
    shared: bool = False


class RefusedError(Exception):
    """A request is refused, with an HTTP status and a message for the client."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)


class TooLargeForNowError(Exception):
    """The request is sound, but must go to the process for large requests."""


class ParsedRequest(NamedTuple):
    """A request's cells, and the function that makes its reply from their predictions."""

    # In its engine's layout.
    cells: Floats
    counts: RowCounts
    finish: Callable[[NDArray[np.float64]], Reply]


# From a task, a body, the length of its JSON part, and whether only a small request may go on.
Parser = Callable[[ServedTask, bytes, str | None, bool], ParsedRequest]


class Request(NamedTuple):
    """A request's body as it came, with the parser of its protocol."""

    parse: Parser
    body: bytes
    header_length: str | None = None
    encoding: str = ""

    def parsed(self, task: ServedTask, small: bool) -> ParsedRequest:
        """Unzip and parse it. With `small`, a large request raises `TooLargeForNowError`."""
        body = _unzipped(self.body, self.encoding, small) if self.encoding else self.body
        return self.parse(task, body, self.header_length, small)


def too_long() -> RefusedError:
    return RefusedError(
        413, f"the body is over {request_limits.BODY_BYTES >> 20} MiB. Send fewer rows."
    )


def too_slow() -> RefusedError:
    return RefusedError(408, "the request came too slowly. Send it at once.")


def unknown() -> RefusedError:
    """The refusal of an unknown route. It names no task, since tasks' names may be customers'."""
    return RefusedError(404, "no such route or task. Check its spelling.")


def failure(error: Exception) -> Reply:
    """The reply for any exception: its refusal, or a logged error 500."""
    if isinstance(error, RefusedError | TomrtError):
        return refusal(error)
    # The message may quote a row, so only the kind and the place are logged.
    place = traceback.extract_tb(error.__traceback__)[-1]
    log.error("%s in %s, line %s", type(error).__name__, place.name, place.lineno)
    return refusal(RefusedError(500, "the server failed. Its log says where."))


def _unzipped(body: bytes, encoding: str, small: bool) -> bytes:
    """The decompressed body. It stops at the limit, however far the body would expand."""
    most = request_limits.SMALL_BYTES if small else request_limits.BODY_BYTES
    try:
        if encoding == "deflate":
            # Some clients leave out zlib's own header.
            stream = zlib.decompressobj(
                zlib.MAX_WBITS * (1 if body[:1] and body[0] & 15 == 8 else -1)
            )
            if len(data := stream.decompress(body, most + 1)) <= most and not stream.eof:
                raise EOFError
        else:
            data = gzip.GzipFile(fileobj=io.BytesIO(body)).read(most + 1)
    except (OSError, EOFError, zlib.error):
        raise TomrtError(f"the body is cut short or is not {encoding}. Send it again.") from None
    if len(data) > most:
        raise TooLargeForNowError if small else too_long()
    return data


def encode_json(document: object) -> bytes:
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def refusal(error: RefusedError | TomrtError) -> Reply:
    status, message = error.args if isinstance(error, RefusedError) else (400, str(error))
    extra = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status, {})
    return Reply(status, json.dumps({"error": message[:2_000]}).encode(), JSON | extra)


def decode_json(body: bytes) -> dict[str, Any]:
    """The JSON object that a body holds."""
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        document = _decode_loosely(body, error)
    if type(document) is not dict:
        raise TomrtError("the body is not a JSON object. See /openapi.json.")
    return document


def _decode_loosely(body: bytes, error: orjson.JSONDecodeError) -> Any:
    """Parse what strict JSON lacks: the NaN and Infinity of Python's clients, and Windows' BOM."""
    try:
        if "depth" not in error.msg:
            return json.loads(body)
    except (ValueError, RecursionError):
        pass
    raise TomrtError(f"the body is not JSON ({error}). See /openapi.json.")


def check_size(predictor: Predictor, rows: int, small: bool) -> None:
    """Refuse too many rows, and with `small`, raise `TooLargeForNowError` for a large request."""
    predictions = rows * predictor.outputs
    if rows > request_limits.SMALL_ROWS or predictions > request_limits.SMALL_PREDICTIONS:
        most = min(request_limits.ROWS, request_limits.PREDICTIONS // predictor.outputs)
        if rows > most:
            raise RefusedError(413, f"{rows:,} rows are too many. Send at most {most:,} at a time.")
        if small and rows > 1:
            raise TooLargeForNowError


def check_explained(task: ServedTask, rows: int, small: bool) -> None:
    """Like `check_size`, with the lower limits of a request for explanations."""
    check_explainable(predictor := task.predictor)
    columns = len(predictor.columns)
    most = (
        min(request_limits.EXPLAINED_CELLS, request_limits.PREDICTIONS // predictor.outputs)
        // columns
    )
    if rows > most:
        raise RefusedError(413, f"{rows:,} rows are too many to explain. Send at most {most:,}.")
    cells = rows * columns
    is_long = (
        cells > request_limits.SMALL_EXPLAINED_CELLS
        or cells * predictor.outputs > request_limits.SMALL_ROWS
    )
    if small and (is_long or task.layout):  # A member compiles on its own for this.
        raise TooLargeForNowError


def read_cells(task: ServedTask, rows: Any, allow_missing: bool) -> tuple[Floats, RowCounts]:
    counts = RowCounts()
    if task.layout:
        task.check_own(rows)
    return task.predictor.read(rows, allow_missing, counts), counts
