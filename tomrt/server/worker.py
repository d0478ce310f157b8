"""One process that serves: its event loop, its chores, and its orderly end."""

import asyncio
import gc
import importlib
import socket
import threading
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from time import monotonic, sleep

from aiohttp import web

from tomrt.backends.gpu import driver
from tomrt.base.display import printable
from tomrt.base.errors import TomrtError
from tomrt.base.system import EVENT_LOOP, on_stop_signal
from tomrt.server import heap, request_limits
from tomrt.server.connections import IDLE, Clients, Connection
from tomrt.server.current_model import CurrentModel, ModelFile
from tomrt.server.logs import log, start_log
from tomrt.server.metrics import Metrics
from tomrt.server.routes import Routes
from tomrt.server.service import Service
from tomrt.server.watcher import POLL_SECONDS, Watcher

BACKLOG = 2_048
_SWEEP_SECONDS = 0.5
# A request may be on its way on a connection that looks idle.
_GRACE_SECONDS = 0.25


@dataclass(frozen=True)
class Endpoints:
    """Where a worker listens, and the token that its clients must send."""

    listener: socket.socket
    grpc_address: str | None
    token: str | None


def run_supervised(endpoints: Endpoints, files: Pipe, folder: Path) -> None:
    """Run one of several workers, whose models come from the supervisor through `files`.

    `folder` is where workers share their metrics.
    """
    start_log()
    with suppress(EOFError):
        run_worker(endpoints, files.recv(), files, folder)


def run_worker(
    endpoints: Endpoints, file: ModelFile, files: Watcher | Pipe, folder: Path | None = None
) -> None:
    """Serve `file`, and then each newer model from `files`, until a stop signal."""
    # A CUDA context takes hundreds of megabytes, so a worker and its process for large requests
    # have one between them. Under `auto` only large requests could gain from it.
    if file.backend == "auto":
        driver.withhold()
    gc.collect()
    gc.freeze()  # So that the collection after a swap has little to look through.
    service = Service(CurrentModel(file), endpoints.token, Metrics(folder))
    service.counts.checksum = service.current.model.checksum
    try:
        importlib.import_module(EVENT_LOOP).run(_serve(endpoints, service, files))
    finally:
        service.counts.share()


def _follow(
    service: Service, files: Watcher | Pipe, loop: asyncio.AbstractEventLoop, stop: asyncio.Event
) -> None:
    """Swap in each new model. It runs in a thread, since checking and compiling a model block."""

    def take(file: ModelFile) -> None:
        service.current.take(file)
        service.counts.checksum = checksum = service.current.model.checksum
        service.counts.swaps["taken"] += 1
        log.info(printable(f"{file.path} changed, and the new model is serving: {checksum}"))
        loop.call_soon_threadsafe(lambda: asyncio.ensure_future(_after_a_swap(service)))

    with suppress(RuntimeError):  # The loop has closed.
        try:
            while isinstance(files, Watcher):
                sleep(POLL_SECONDS)
                if files.has_changed():
                    files.offer(take, service.counts)
            while True:
                take(files.recv())
        except (EOFError, OSError, TomrtError, MemoryError):
            # The supervisor is gone, or will start a worker that serves what the others do.
            loop.call_soon_threadsafe(stop.set)


async def _after_a_swap(service: Service) -> None:
    await service.large.catch_up()
    service.counts.share()  # It lets go of the old model's cells.
    heap.release()


async def _serve(endpoints: Endpoints, service: Service, files: Watcher | Pipe) -> None:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    on_stop_signal(loop, stop.set)
    threading.Thread(target=_follow, args=(service, files, loop, stop), daemon=True).start()
    clients = Clients()
    routes = Routes(service, clients)

    async def sweep() -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = monotonic()
            for connection in list(clients.open):
                connection.end_if_late(now)
            service.counts.share()

    chores = [asyncio.create_task(chore) for chore in (sweep(), service.large.catch_up())]
    try:
        others = []
        if endpoints.grpc_address:
            from tomrt.server import grpc_routes  # gRPC takes a while to import.

            others.append(await grpc_routes.start(service, endpoints.grpc_address, stop))
        server = web.Server(routes.handle)
        acceptor = await loop.create_server(
            lambda: Connection(server, clients), sock=endpoints.listener, backlog=BACKLOG
        )
        await stop.wait()

        acceptor.close()
        stopping = asyncio.gather(*(other.stop(request_limits.DRAIN_SECONDS) for other in others))
        routes.draining, deadline = True, monotonic() + request_limits.DRAIN_SECONDS
        await asyncio.sleep(_GRACE_SECONDS)
        while monotonic() < deadline and any(c.phase != IDLE for c in clients.open):
            await asyncio.sleep(0.02)
        server.pre_shutdown()
        await server.shutdown(1)
        await stopping
    finally:
        for chore in chores:
            chore.cancel()
        service.large.close()
