"""From a gRPC call to its response, under the same token and limits as HTTP."""

import asyncio
import json
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any

import grpc

from tomrt.base.errors import TomrtError
from tomrt.server import request_limits
from tomrt.server.protocols import descriptions, grpc_inference
from tomrt.server.protocols.grpc_inference import decoded, encoded
from tomrt.server.protocols.grpc_messages import (
    DATA_TYPES,
    HEALTH_SERVICE,
    NOT_SERVING,
    SERVICE,
    SERVICE_UNKNOWN,
    SERVING,
)
from tomrt.server.protocols.inference_requests import VERSION
from tomrt.server.protocols.messages import (
    RefusedError,
    Reply,
    Request,
    TooLargeForNowError,
    failure,
    too_long,
    too_slow,
    unknown,
)
from tomrt.server.served import ServedTask
from tomrt.server.service import Service

_PROBES = ("ServerLive", "ServerReady")
# A client cancels its call at its deadline, which the server's own clock may not have reached.
_CLOCK_SKEW_SECONDS = 0.05
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    404: grpc.StatusCode.NOT_FOUND,
    408: grpc.StatusCode.DEADLINE_EXCEEDED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    503: grpc.StatusCode.UNAVAILABLE,
}


async def start(service: Service, address: str, stopping: asyncio.Event) -> Any:
    """Start a gRPC server on `address`, and return it."""
    options = {
        "grpc.max_receive_message_length": request_limits.BODY_BYTES,
        "grpc.max_allowed_incoming_connections": request_limits.CONNECTIONS,
        "grpc.max_connection_idle_ms": int(1e3 * request_limits.IDLE_SECONDS),
        # Else it would take in messages that no call has begun to read.
        "grpc.http2.bdp_probe": 0,
        "grpc.so_reuseport": 1,
    }
    server = grpc.aio.server(
        options=list(options.items()), maximum_concurrent_rpcs=request_limits.CONNECTIONS
    )
    server.add_generic_rpc_handlers([_Calls(service).handlers(), _health(stopping)])
    server.add_insecure_port(address)
    await server.start()
    return server


def _health(stopping: asyncio.Event) -> Any:
    """The handler of gRPC's health service. It needs no token, and so says nothing of any task."""

    def status(body: bytes) -> int:
        with suppress(TomrtError):
            if decoded("Named", body).name in ("", SERVICE):
                return NOT_SERVING if stopping.is_set() else SERVING
        return SERVICE_UNKNOWN

    async def check(body: bytes, context: Any) -> bytes:
        if status(body) == SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, "no such service.")
        return encoded("Health", status=status(body))

    async def watch(body: bytes, context: Any) -> None:
        await context.write(encoded("Health", status=(first := status(body))))
        await stopping.wait()
        if status(body) != first:
            await context.write(encoded("Health", status=status(body)))

    handlers = {
        "Check": grpc.unary_unary_rpc_method_handler(check),
        "Watch": grpc.unary_stream_rpc_method_handler(watch),
    }
    return grpc.method_handlers_generic_handler(HEALTH_SERVICE, handlers)


class _Calls:
    """The handlers of the inference service's methods."""

    def __init__(self, service: Service) -> None:
        # The messages that are on their way, oldest first, and when each began.
        self._service, self._arriving = service, dict[asyncio.Timeout, float]()

    def handlers(self) -> Any:
        """All of them, as streams, so that the token is checked before a message is read.

        On the wire, a stream of one message is a plain call.
        """
        names = "ServerMetadata ModelReady ModelMetadata ModelInfer ModelConfig ModelStatistics"
        return grpc.method_handlers_generic_handler(
            SERVICE,
            {
                name: grpc.stream_stream_rpc_method_handler(partial(self._handle, name))
                for name in (*_PROBES, *names.split(), "RepositoryIndex")
            },
        )

    async def _handle(self, method: str, _: object, context: Any) -> None:
        service, started, label = self._service, perf_counter(), ""
        with service.large.room() as hold:
            try:
                if method in _PROBES:
                    reply = Reply(200, encoded("Flag", value=True), {})
                else:
                    service.authorise(dict(context.invocation_metadata()).get("authorization", ""))
                    hold(len(body := await self._message(context)))
                    if method == "ModelInfer":
                        label = (task := self._task(body)).label
                        reply = await self._infer(task, body)
                    else:
                        reply = Reply(200, await self._description(method, body), {})
            except asyncio.CancelledError:  # Its deadline has passed, or its client has left.
                status = 408 if _is_past_deadline(context) else 499
                service.counts.count(label, Reply(status, b"", {}), perf_counter() - started)
                raise
            except Exception as error:
                reply = failure(error)
            service.counts.count(label, reply, perf_counter() - started)
            if reply.status != 200:
                code = _CODES.get(reply.status, grpc.StatusCode.INTERNAL)
                await context.abort(code, json.loads(reply.body)["error"][:1_000])
            hold(len(reply.body))
            with suppress(TimeoutError):
                async with asyncio.timeout(_seconds_for(len(reply.body))):
                    await context.write(reply.body)

    async def _message(self, context: Any) -> bytes:
        """Wait for a call's message, and return it.

        No call waits for another. When too many are arriving, the oldest must end soon.
        """
        try:
            async with asyncio.timeout(_seconds_for(request_limits.BODY_BYTES)) as patience:
                self._arriving[patience] = asyncio.get_running_loop().time()
                if len(self._arriving) > request_limits.ARRIVING_MESSAGES:
                    began = self._arriving.pop(oldest := next(iter(self._arriving)))
                    if not oldest.expired():
                        oldest.reschedule(began + request_limits.CROWDED_SECONDS)
                try:
                    body = await context.read()
                finally:
                    self._arriving.pop(patience, None)
        except TimeoutError:
            raise too_slow() from None
        if body is grpc.aio.EOF:
            if _is_past_deadline(context):
                raise too_slow()
            raise too_long()  # gRPC has dropped the message.
        return bytes(body)

    def _task(self, body: bytes) -> ServedTask:
        """The task that a message is about. Every such message starts with its name and version."""
        named, model = decoded("Named", body), self._service.current.model
        if named.name not in model or named.version not in ("", VERSION):
            raise unknown()
        return model.task(named.name)

    async def _infer(self, task: ServedTask, body: bytes) -> Reply:
        service, request = self._service, Request(grpc_inference.parse, body)
        if len(body) <= request_limits.SMALL_BYTES:
            if task.engine.runner is None:
                await service.compile(task.engine)
            with suppress(TooLargeForNowError):
                return await service.batcher.reply(task, request)
        service.large.check_room()
        return (await service.answer_large(task, request))[0]

    async def _description(self, method: str, body: bytes) -> bytes:
        service = self._service
        match method:
            case "ServerMetadata":
                found = descriptions.server_metadata(service.current.model)
                return encoded(
                    method, **{key: found[key] for key in ("name", "version", "extensions")}
                )
            case "RepositoryIndex":
                return await service.document(method, grpc_inference.repository_index)
            case "ModelReady":
                with suppress(RefusedError):
                    return encoded("Flag", value=bool(self._task(body)))
                return encoded("Flag", value=False)
            case "ModelStatistics":
                label = self._task(body).label if decoded("Named", body).name else None
                # A message leaves out what is empty.
                each = [
                    {k: v for k, v in own.items() if v} for own in service.counts.statistics(label)
                ]
                return encoded("StatisticsResponse", model_stats=each)
            case "ModelConfig":
                config = descriptions.model_config(self._task(body))
                for tensor in config["input"] + config["output"]:
                    tensor["data_type"] = DATA_TYPES[tensor["data_type"]]
                return encoded("ConfigResponse", config=config)
        return encoded(method, **descriptions.model_metadata(self._task(body)))


def _is_past_deadline(context: Any) -> bool:
    left = context.time_remaining()
    return left is not None and left < _CLOCK_SKEW_SECONDS


def _seconds_for(size: int) -> float:
    return request_limits.TRANSFER_SECONDS + size * request_limits.SECONDS_PER_BYTE
