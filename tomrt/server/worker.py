"""One process that serves: its event loop, its chores, and its orderly end."""

import asyncio
import gc
import logging
import signal
import socket
from pathlib import Path
from time import monotonic

import uvloop
from aiohttp import web

from tomrt.backends.gpu import driver
from tomrt.server import limits
from tomrt.server.connections import IDLE, Clients, Connection
from tomrt.server.large_requests import when_orphaned
from tomrt.server.metrics import Metrics
from tomrt.server.routes import Routes
from tomrt.server.watched_model import WatchedModel

BACKLOG = 2_048
_SWEEP_SECONDS = 0.5
# A request may be on its way on a connection that looks idle.
_GRACE_SECONDS = 0.25


def start_log() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s [%(process)d] %(message)s")
    logging.getLogger("tomrt").setLevel(logging.INFO)


def run(
    listener: socket.socket, watched: WatchedModel, token: str | None, folder: Path | None
) -> None:
    """`folder` is where workers share their metrics."""
    start_log()
    # A CUDA context takes hundreds of megabytes, so a worker and its process for large requests
    # have one between them. Under `auto` only large requests could gain from it.
    if watched.backend == "auto":
        driver.withhold()
    gc.freeze()  # So that the collection after a swap has little to look through.
    watched.start()
    uvloop.run(_serve(listener, watched, token, Metrics(folder)))


async def _serve(
    listener: socket.socket, watched: WatchedModel, token: str | None, counts: Metrics
) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop.set)
    when_orphaned(lambda: loop.call_soon_threadsafe(stop.set))
    clients = Clients()
    routes = Routes(watched.model, token, counts, clients)

    def on_change(taken: bool) -> None:
        counts.swaps["taken" if taken else "refused"] += 1
        routes.serve(watched.model)

    async def sweep() -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = monotonic()
            for connection in list(clients.open):
                connection.end_if_late(now)
            counts.share()

    server = web.Server(routes.handle)
    acceptor = await loop.create_server(
        lambda: Connection(server, clients), sock=listener, backlog=BACKLOG
    )
    chores = [asyncio.create_task(chore) for chore in (sweep(), watched.follow(on_change))]
    await stop.wait()

    acceptor.close()
    routes.draining, deadline = True, monotonic() + limits.DRAIN_SECONDS
    await asyncio.sleep(_GRACE_SECONDS)
    while monotonic() < deadline and any(c.phase != IDLE for c in clients.open):
        await asyncio.sleep(0.02)
    server.pre_shutdown()
    await server.shutdown(1)
    for chore in chores:
        chore.cancel()
    routes.large.close()
