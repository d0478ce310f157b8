"""From an HTTP request to its response."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tomrt.base.errors import TomrtError
from tomrt.server import metrics, request_limits
from tomrt.server.connections import SENDING, WORKING, Clients, Connection
from tomrt.server.protocols import descriptions, forecast_json, open_inference, openapi, rows_json
from tomrt.server.protocols.inference_requests import VERSION
from tomrt.server.protocols.messages import (
    ENCODINGS,
    JSON,
    Parser,
    RefusedError,
    Reply,
    Request,
    TooLargeForNowError,
    encode_json,
    failure,
    refusal,
    too_long,
    unknown,
)
from tomrt.server.protocols.open_inference import HEADER_LENGTH
from tomrt.server.served import ServedModel, ServedTask
from tomrt.server.service import Service

CHECKSUM_HEADER = "Tomrt-Checksum"
_PROBES = {"/v2/health/live": {"live": True}, "/v2/health/ready": {"ready": True}}
_INDEX, _ALL_STATISTICS = "/v2/repository/index", "/v2/models/stats"
_ACTIONS = ("/infer", "/ready", "/config", "/stats", "")
_PARSERS: dict[str, Parser] = {
    "/predict": rows_json.parse,
    "/forecast": forecast_json.parse,
    "/infer": open_inference.parse,
}


def _task_route(model: ServedModel, path: str) -> tuple[ServedTask | None, str]:
    """The task that a path names, or None, and what is asked of it. A name may hold slashes."""
    if path.startswith(("/predict/", "/forecast/")):
        action, _, name = path[1:].partition("/")
        return model.task(name) if name in model else None, f"/{action}"
    if path.startswith("/v2/models/"):
        rest = path.removeprefix("/v2/models/")
        for action in filter(rest.endswith, _ACTIONS):
            start = rest.removesuffix(action)
            for name in (start, start.removesuffix(f"/versions/{VERSION}")):
                if name in model:
                    return model.task(name), action
    return None, ""


class Routes:
    """The handler of a worker's HTTP requests."""

    def __init__(self, service: Service, clients: Clients) -> None:
        self._service, self._arriving = service, clients.arriving
        self.draining = False

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        """The response to any request. A small one keeps the model that it began with."""
        connection: Connection = request.protocol  # type: ignore[assignment]
        self._arriving.discard(connection)
        connection.is_handled = True
        service, started, path = self._service, perf_counter(), request.raw_path
        model, label, checksum, response = service.current.model, "", None, None
        if path[:1] != "/":  # A whole URL, as a proxy sends.
            path = request.rel_url.raw_path
        if "%" in path or "?" in path or path[-1:] == "/":
            path = unquote(path.partition("?")[0].removesuffix("/"))
        try:
            if path not in _PROBES:
                if service.token:
                    service.authorise(request.headers.get("Authorization", ""))
                checksum = model.checksum
            task, action = _task_route(model, path)
            if task is None or request.method != "POST" or action not in _PARSERS:
                reply = await self._other(request, path, task, action)
            else:
                label, content, headers = task.label, request.content, request.headers
                encoding = (
                    _encoding(headers["Content-Encoding"]) if "Content-Encoding" in headers else ""
                )
                if content.is_eof():
                    body = content.read_nowait()
                else:
                    body = await _read(request, b"", request_limits.SMALL_BYTES)
                asked = Request(_PARSERS[action], body, headers.get(HEADER_LENGTH), encoding)
                try:
                    if len(body) > request_limits.SMALL_BYTES or not content.at_eof():
                        raise TooLargeForNowError
                    if task.engine.runner is None:
                        connection.enter(WORKING)
                        await service.compile(task.engine)
                    if self._arriving:
                        reply = await service.batcher.reply(task, asked)
                    else:
                        reply = service.answer_now(task, asked)
                except TooLargeForNowError:
                    reply, response = await self._large(request, task, asked)
        except Exception as error:
            reply = failure(error)
        service.counts.count(label, reply, perf_counter() - started)
        connection.finish_request()
        return self._response(reply, checksum) if response is None else response

    async def _large(
        self, request: web.BaseRequest, task: ServedTask, asked: Request
    ) -> tuple[Reply, web.Response]:
        connection: Connection = request.protocol  # type: ignore[assignment]
        large = self._service.large
        if (request.content_length or 0) > request_limits.BODY_BYTES:
            raise too_long()
        with large.room() as hold:

            def grown(size: int) -> None:
                hold(size)
                large.check_room()

            grown(len(asked.body))
            asked = asked._replace(
                body=await _read(request, asked.body, request_limits.BODY_BYTES, grown)
            )
            if len(asked.body) > request_limits.BODY_BYTES:
                raise too_long()
            connection.enter(WORKING)
            reply, checksum = await self._service.answer_large(task, asked)
            hold(len(asked.body) + len(reply.body))
            connection.enter(SENDING, len(reply.body))
            response = self._response(reply, checksum)
            try:
                await response.prepare(request)
                await response.write_eof()
            except ConnectionError:
                response.force_close()
            return reply, response

    def _response(self, reply: Reply, checksum: str | None) -> web.Response:
        response = web.Response(body=reply.body, status=reply.status, headers=reply.headers)
        if checksum:
            response.headers[CHECKSUM_HEADER] = checksum
        if self.draining:
            response.force_close()
        return response

    async def _other(
        self, request: web.BaseRequest, path: str, task: ServedTask | None, action: str
    ) -> Reply:
        service = self._service
        if task is None and path not in (
            *_PROBES,
            "/v2",
            "/metrics",
            "/openapi.json",
            _INDEX,
            _ALL_STATISTICS,
        ):
            raise unknown()
        allowed = ("POST",) if action in _PARSERS or path == _INDEX else ("GET", "HEAD")
        if request.method not in allowed:
            reply = refusal(RefusedError(405, f"this route takes {', '.join(allowed)}."))
            return Reply(405, reply.body, JSON | {"Allow": ", ".join(allowed)})
        if path == "/metrics":
            return Reply(200, service.counts.text(), {"Content-Type": metrics.CONTENT_TYPE})
        if path in (_INDEX, "/openapi.json"):
            request.protocol.enter(WORKING)  # type: ignore[attr-defined]
            describe = partial(openapi.openapi_document, service.token is not None)
            write = descriptions.repository_index if path == _INDEX else describe
            return Reply(200, await service.document(path, write), JSON)
        return Reply(200, encode_json(self._description(path, task, action)), JSON)

    def _description(self, path: str, task: ServedTask | None, action: str) -> object:
        if action == "/stats" or (task is None and path == _ALL_STATISTICS):
            return {"model_stats": self._service.counts.statistics(task.label if task else None)}
        if task is None:
            return _PROBES.get(path) or descriptions.server_metadata(self._service.current.model)
        if action == "/ready":
            return {"name": task.name, "ready": True}
        return descriptions.model_config(task) if action else descriptions.model_metadata(task)


def _encoding(header: str) -> str:
    if (encoding := header.strip().lower()) not in ("", "identity", *ENCODINGS):
        raise RefusedError(415, "its Content-Encoding is unknown. Send gzip, deflate or none.")
    return encoding.replace("identity", "")


async def _read(
    request: web.BaseRequest, start: bytes, most: int, grown: Callable[[int], None] | None = None
) -> bytes:
    """Read on to the body's end, or until it is, or says that it will be, over `most` bytes."""
    connection: Connection = request.protocol  # type: ignore[assignment]
    content = connection.awaited = request.content
    try:
        if connection.has_ended and not content.is_eof():
            content.set_exception(ConnectionResetError())
        if (request.content_length or 0) > most:
            return start
        waits = request.headers.get("Expect", "").lower() == "100-continue"
        if waits and not start and not content.is_eof():
            await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            request.writer.output_size = 0
        parts, size = [start], len(start)
        while size <= most and (part := await content.readany()):
            parts.append(part)
            size += len(part)
            if grown:
                grown(size)
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise TomrtError("the body is cut short or wrongly encoded. Send it again.") from None
    finally:
        connection.awaited = None
    return b"".join(parts)
