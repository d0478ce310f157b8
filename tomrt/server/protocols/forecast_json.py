"""`POST /forecast/TASK`: the next periods of all series or of named ones, as JSON."""

from typing import Any

import msgspec
import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.cells.rows import RowCounts
from tomrt.server import request_limits
from tomrt.server.protocols.messages import (
    JSON,
    ParsedRequest,
    RefusedError,
    Reply,
    TooLargeForNowError,
    decode_json,
    encode_json,
)
from tomrt.server.served import ServedTask


class Body(msgspec.Struct, forbid_unknown_fields=True):
    """The fields of a request."""

    periods: int | None = None
    future: list[dict[str, Any]] | None = None
    total_by: list[str] | None = None
    total_over: str | None = None
    explain: bool = False
    series: list[str | int] | None = None


def parse(task: ServedTask, body: bytes, header_length: str | None, small: bool) -> ParsedRequest:
    """Make the forecast, and return it as a request with no cells left to predict.

    A short body may ask for a million values, so it always goes to the process for large requests.
    """
    if small:
        raise TooLargeForNowError
    from tomrt.forecast.planning.plan import (  # It imports pyarrow.
        ForecastRequest,
        TooManyRowsError,
        make_plan,
    )

    try:
        asked = msgspec.convert(decode_json(body if body.strip() else b"{}"), Body)
    except msgspec.ValidationError as error:
        raise TomrtError(f"the body is wrong: {error}. See /openapi.json.") from None
    if len(asked.future or ()) > request_limits.ROWS:
        raise RefusedError(
            413, f"the future has too many rows. Send at most {request_limits.ROWS:,}."
        )
    try:
        plan = make_plan(
            task.alone(),
            ForecastRequest(**msgspec.structs.asdict(asked)),
            request_limits.FORECAST_ROWS,
        )
    except TooManyRowsError as error:
        raise RefusedError(413, str(error)) from None
    if (rows := len(next(iter(plan.columns.values())))) * len(
        plan.columns
    ) > request_limits.PREDICTIONS:
        raise RefusedError(
            413, f"{rows:,} rows are too many to send. Ask for totals, or name fewer series."
        )
    document: dict[str, Any] = {"forecast": {name: _plain(x) for name, x in plan.columns.items()}}
    document |= {"warnings": plan.warnings} if plan.warnings else {}
    reply = Reply(200, encode_json(document | {"checksum": task.model.checksum}), JSON, rows)
    return ParsedRequest(
        np.empty((0, len(task.engine.schema.columns))), RowCounts(), lambda _: reply
    )


def _plain(values: np.ndarray) -> Any:
    return (np.datetime_as_string(values, "auto") if values.dtype.kind == "M" else values).tolist()
