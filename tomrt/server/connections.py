"""Keep track of clients, so that slow or many ones cannot hold a worker's memory."""

import asyncio
import logging
from dataclasses import dataclass, field
from http import HTTPStatus
from time import monotonic
from typing import Any

from aiohttp import StreamReader, web

from tomrt.server import request_limits
from tomrt.server.protocols.messages import RefusedError, refusal, too_slow

IDLE, RECEIVING, WORKING, SENDING = range(4)

# aiohttp would log the bytes of a malformed request, and they may be someone's row.
_UNLOGGED = logging.Logger("unlogged", logging.CRITICAL + 1)
_SETTINGS: dict[str, Any] = {"logger": _UNLOGGED, "access_log": None, "keepalive_timeout": 3_600}
# aiohttp would go on unzipping a body that has been refused.
_SETTINGS["auto_decompress"] = False
# A half-closed connection is closed once it has been found idle so many times in a row.
_IDLE_LOOKS = 5


@dataclass
class Clients:
    """A worker's open connections."""

    open: set["Connection"] = field(default_factory=set)
    # Those with a request that has begun to arrive, and that no handler has taken up yet.
    arriving: set["Connection"] = field(default_factory=set)

    def are_too_many(self) -> bool:
        """Whether they pass the limit.

        One whose client has left, and is owed nothing, does not count.
        """
        return len(self.open) > request_limits.CONNECTIONS and (
            sum(each.is_busy or not each.has_ended for each in self.open)
            > request_limits.CONNECTIONS
        )


class Connection(web.RequestHandler):
    """An HTTP connection that is ended when its client is too slow, or idle for too long.

    It keeps one timestamp, which the worker sweeps. That costs a request far less than a timer
    would.
    """

    def __init__(self, server: web.Server, clients: Clients) -> None:
        super().__init__(server, loop=asyncio.get_running_loop(), **_SETTINGS)
        self._clients = clients
        # Whether the client has closed its sending side, and the body that is awaited from it.
        self.has_ended = False
        self.awaited: StreamReader | None = None
        # Whether a handler has one of its requests.
        self.is_handled = False
        self.enter(IDLE)

    @property
    def is_busy(self) -> bool:
        return self.is_handled or bool(self.transport and self.transport.get_write_buffer_size())

    def enter(self, phase: int, size: int = 0) -> None:
        """Start the clock for a phase. `size` bytes are to be sent in it."""
        self.phase, self.since, self._bytes = phase, monotonic(), size

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._clients.open.add(self)
        if self._clients.are_too_many():
            self._dismiss(RefusedError(503, "too many connections are open. Try again shortly."))

    def connection_lost(self, exc: BaseException | None) -> None:
        self._clients.open.discard(self)
        self._clients.arriving.discard(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self.phase == IDLE:
            self.phase, self.since = RECEIVING, monotonic()
            self._clients.arriving.add(self)
        self._bytes += len(data)
        web.RequestHandler.data_received(self, data)

    def eof_received(self) -> bool:  # type: ignore[override]
        """Return True, which keeps a half-closed connection open while it owes a reply."""
        self.has_ended = True
        if self.awaited is not None and not self.awaited.is_eof():
            self.awaited.set_exception(ConnectionResetError())
        self._close_once_answered(0)
        return True

    def _close_once_answered(self, idle_looks: int) -> None:
        """Poll until nothing is owed, and close.

        aiohttp does not tell whether requests are queued, but starts one within a few turns.
        """
        if self.transport is None:
            return
        if idle_looks >= _IDLE_LOOKS and not self.is_busy:
            self.transport.close()
            return
        seconds, looks = (0.05, 0) if self.is_busy else (0.002, idle_looks + 1)
        asyncio.get_running_loop().call_later(seconds, self._close_once_answered, looks)

    def finish_request(self) -> None:
        self.is_handled = False
        self.enter(IDLE)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        super().handle_error(request, status, exc, message)  # It raises if a response has begun.
        cause = "the request line or a header is malformed or too long. Check the client."
        reply = refusal(RefusedError(status, cause if status == 400 else "the server failed."))
        response = web.Response(body=reply.body, status=status, headers=reply.headers)
        response.force_close()
        return response

    def end_if_late(self, now: float) -> None:
        """Close the connection if its phase has lasted longer than the limits allow."""
        self._clients.arriving.discard(self)  # A slow client is no company for a batch.
        allowed = (
            request_limits.IDLE_SECONDS if self.phase == IDLE else request_limits.TRANSFER_SECONDS
        )
        late = now - self.since > allowed + self._bytes * request_limits.SECONDS_PER_BYTE
        if late and self.phase != WORKING and self.transport is not None:
            if self.phase == RECEIVING:
                self._dismiss(too_slow())
            else:
                self.transport.abort()

    def _dismiss(self, error: RefusedError) -> None:
        assert self.transport is not None
        reply = refusal(error)
        headers = {**reply.headers, "Content-Length": len(reply.body), "Connection": "close"}
        lines = [f"HTTP/1.1 {reply.status} {HTTPStatus(reply.status).phrase}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self.transport.write("\r\n".join([*lines, "", ""]).encode() + reply.body)
        self.transport.close()
        self.enter(SENDING)
