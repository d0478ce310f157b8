"""Keep track of clients, so that slow or many ones cannot hold a worker's memory."""

import asyncio
import logging
import math
from http import HTTPStatus
from time import monotonic
from typing import Any

from aiohttp import web

from tomrt.server import limits
from tomrt.server.messages import RefusedError, refusal

IDLE, RECEIVING, WORKING, SENDING = range(4)

# aiohttp would log the bytes of a malformed request, and they may be someone's row.
_UNLOGGED = logging.Logger("unlogged", logging.CRITICAL + 1)
_SETTINGS: dict[str, Any] = {"logger": _UNLOGGED, "access_log": None, "keepalive_timeout": 3_600}


class Connection(web.RequestHandler):
    """One timestamp and a sweep each second cost a request far less than a timer would."""

    def __init__(self, server: web.Server, everyone: set["Connection"]) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(server, loop=loop, **_SETTINGS)
        self._everyone = everyone
        self.enter(IDLE)

    def enter(self, phase: int, size: int = 0) -> None:
        self.phase = phase
        if phase == WORKING:
            self.deadline = math.inf
        else:
            allowed = limits.IDLE_SECONDS if phase == IDLE else limits.TRANSFER_SECONDS
            self.deadline = monotonic() + allowed + size * limits.SECONDS_PER_BYTE

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._everyone.add(self)
        if len(self._everyone) > limits.CONNECTIONS:
            self._dismiss(RefusedError(503, "too many connections are open. Try again shortly."))

    def connection_lost(self, exc: BaseException | None) -> None:
        self._everyone.discard(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self.phase == IDLE:
            self.enter(RECEIVING)
        self.deadline += len(data) * limits.SECONDS_PER_BYTE
        super().data_received(data)

    def end_if_late(self, now: float) -> None:
        if now > self.deadline and self.transport is not None:
            if self.phase == RECEIVING:
                self._dismiss(RefusedError(408, "the request came too slowly. Send it at once."))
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
