"""From an HTTP request to its response."""

import asyncio
import hmac
import logging
import traceback
from collections.abc import Callable
from functools import partial
from time import perf_counter
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tomrt.base.errors import TomrtError, listed
from tomrt.inference.loaded import Predictors
from tomrt.inference.predictor import Predictor
from tomrt.server import limits, metrics
from tomrt.server.batching import Batcher
from tomrt.server.connections import IDLE, SENDING, WORKING, Clients, Connection
from tomrt.server.large_requests import LargeRequests, Parser
from tomrt.server.protocols import open_inference, openapi, rows_json
from tomrt.server.protocols.messages import (
    JSON,
    RefusedError,
    Reply,
    TooLargeForNowError,
    encode,
    refusal,
)
from tomrt.server.protocols.open_inference import HEADER_LENGTH

_PROBES = {"/v2/health/live": {"live": True}, "/v2/health/ready": {"ready": True}}

log = logging.getLogger("tomrt")


class Routes:
    def __init__(
        self, model: Predictors, token: str | None, counts: metrics.Metrics, clients: Clients
    ) -> None:
        self._token = None if token is None else token.encode(errors="surrogateescape")
        self._counts, self._batcher = counts, Batcher()
        self._arriving = clients.arriving
        self.large = LargeRequests()
        self.draining = False
        self.serve(model)

    def serve(self, model: Predictors) -> None:
        """A request that has begun keeps the task that it began with."""
        self._model = model
        self._posts: dict[str, tuple[Parser, str]] = {}
        self._gets: dict[str, Callable[[], object]] = {
            **{path: answer.copy for path, answer in _PROBES.items()},
            "/v2": open_inference.server_metadata,
            "/openapi.json": lambda: openapi.describe(model, self._token is not None),
        }
        for name in (*model.families, *model):
            self._add_task(model, name)

    def _add_task(self, model: Predictors, name: str) -> None:
        self._posts[f"/predict/{name}"] = rows_json.parse, name
        for path in (f"/v2/models/{name}", f"/v2/models/{name}/versions/{open_inference.VERSION}"):
            self._posts[f"{path}/infer"] = open_inference.parse, name
            self._gets[path] = lambda: open_inference.model_metadata(model[name])
            self._gets[f"{path}/ready"] = {"name": name, "ready": True}.copy

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection: Connection = request.protocol  # type: ignore[assignment]
        self._arriving.discard(connection)
        started, path, name, response = perf_counter(), request.raw_path, "", None
        if "%" in path or "?" in path or path[-1:] == "/":
            path = unquote(path.partition("?")[0].removesuffix("/"))
        try:
            if self._token is not None and path not in _PROBES:
                self._authorise(request, self._token)
            if request.method != "POST" or path not in self._posts:
                reply = self._other(request.method, path)
            else:
                parse, name = self._posts[path]
                predictor, content = self._model[name], request.content
                header_length = (
                    None if parse is rows_json.parse else request.headers.get(HEADER_LENGTH)
                )
                if content.is_eof():
                    body = content.read_nowait()
                else:
                    body = await _read(request, b"", limits.SMALL_BYTES)
                try:
                    if len(body) > limits.SMALL_BYTES or not content.at_eof():
                        raise TooLargeForNowError
                    if predictor.runner is None:
                        connection.enter(WORKING)
                        await asyncio.to_thread(predictor.compiled)
                    if self._arriving:
                        question = partial(parse, predictor, body, header_length, True)
                        reply = await self._batcher.reply(predictor, question)
                    else:
                        cells, finish = parse(predictor, body, header_length, True)
                        reply = finish(predictor.answers(cells))
                except TooLargeForNowError:
                    reply, response = await self._large(request, parse, predictor, body)
        except (RefusedError, TomrtError) as error:
            reply = refusal(error)
        except Exception as error:
            # The message may quote a row, so only the kind and the place are logged.
            place = traceback.extract_tb(error.__traceback__)[-1]
            log.error("%s in %s, line %s", type(error).__name__, place.name, place.lineno)
            reply = refusal(RefusedError(500, "the server failed. Its log says where."))
        self._counts.count(name, reply.status, reply.rows, perf_counter() - started)
        connection.enter(IDLE)
        return self._response(reply) if response is None else response

    async def _large(
        self, request: web.BaseRequest, parse: Parser, predictor: Predictor, body: bytes
    ) -> tuple[Reply, web.Response]:
        connection: Connection = request.protocol  # type: ignore[assignment]
        too_long = RefusedError(
            413, f"the body is over {limits.BODY_BYTES >> 20} MiB. Send fewer rows."
        )
        if (request.content_length or 0) > limits.BODY_BYTES:
            raise too_long
        with self.large.place():
            body = await _read(request, body, limits.BODY_BYTES)
            if len(body) > limits.BODY_BYTES:
                raise too_long
            connection.enter(WORKING)
            reply = await self.large.reply(
                parse, predictor, body, request.headers.get(HEADER_LENGTH)
            )
            connection.enter(SENDING, len(reply.body))
            response = self._response(reply)
            try:
                await response.prepare(request)
                await response.write_eof()
            except ConnectionError:
                response.force_close()
            return reply, response

    def _response(self, reply: Reply) -> web.Response:
        response = web.Response(body=reply.body, status=reply.status, headers=reply.headers)
        if self.draining:
            response.force_close()
        return response

    def _other(self, method: str, path: str) -> Reply:
        readable = path in self._gets or path == "/metrics"
        if readable and method in ("GET", "HEAD"):
            if path == "/metrics":
                return Reply(200, self._counts.text(), {"Content-Type": metrics.CONTENT_TYPE})
            return Reply(200, encode(self._gets[path]()), JSON)
        if readable or path in self._posts:
            allowed = "GET, HEAD" if readable else "POST"
            reply = refusal(RefusedError(405, f"this route takes {allowed}."))
            return Reply(405, reply.body, JSON | {"Allow": allowed})
        tasks = listed(self._model)
        raise RefusedError(404, f"no such route or task. The tasks are {tasks}; see /openapi.json.")

    @staticmethod
    def _authorise(request: web.BaseRequest, token: bytes) -> None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        right = hmac.compare_digest(given.strip().encode(errors="surrogateescape"), token)
        if scheme.lower() != "bearer" or not right:
            raise RefusedError(401, "send the header `Authorization: Bearer TOKEN`.")


async def _read(request: web.BaseRequest, start: bytes, most: int) -> bytes:
    """Read on to the body's end, or until it is, or says that it will be, over `most` bytes."""
    content = request.content
    try:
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
    except (ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise TomrtError("the body is cut short or wrongly encoded. Send it again.") from None
    return b"".join(parts)
