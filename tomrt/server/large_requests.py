"""Answer large requests in a second process, so that parsing them holds up no small one.

A thread would not do, since it would hold the interpreter. The process holds one model. It is sent
each model's file once, and then only tasks' names.
"""

import asyncio
import gc
import multiprocessing
import pickle
import signal
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from typing import Any

from tomrt.backends.gpu import driver
from tomrt.base.system import STOP_SIGNALS, lower_priority
from tomrt.server import drift, heap, request_limits
from tomrt.server.current_model import CurrentModel, ModelFile
from tomrt.server.logs import start_log
from tomrt.server.protocols.messages import RefusedError, Reply, Request, failure, unknown
from tomrt.server.served import ServedModel

_LENGTH = struct.Struct("<Q")
_Job = Callable[[ServedModel], Any]


class LargeRequests:
    """A worker's handle on its process for large requests, which takes one job at a time."""

    def __init__(self, current: CurrentModel) -> None:
        self._current, self._turn = current, asyncio.Lock()
        self._process: BaseProcess | None = None
        self._sent: ModelFile | None = None
        self._held = 0

    @contextmanager
    def room(self) -> Iterator[Callable[[int], None]]:
        """Count a request's memory until the block ends.

        It yields a function, which the caller tells how many bytes the request now holds.
        """
        own = 0

        def hold(size: int) -> None:
            nonlocal own
            self._held, own = self._held + size - own, size

        try:
            yield hold
        finally:
            hold(0)

    def check_room(self) -> None:
        """Refuse a request while the waiting ones hold too much memory."""
        if self._held > request_limits.HELD_BYTES:
            raise RefusedError(503, "too many large requests are waiting. Try again shortly.")

    async def run(self, job: _Job) -> Any:
        """The result of `job` on the model that is current at its turn.

        A caller that is cancelled leaves no message half sent.
        """
        await self._turn.acquire()
        running = asyncio.ensure_future(self._in_turn(job))
        # Else asyncio would log an error that no caller is left to take.
        running.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(running)

    async def _in_turn(self, job: _Job) -> Any:
        try:
            self.check_room()
            if self._process is None or not self._process.is_alive():
                await self._start()
            file = self._current.file
            message = pickle.dumps((None if file is self._sent else file, job))
            self._sent = file
            self._writer.writelines([_LENGTH.pack(len(message)), message])
            (size,) = _LENGTH.unpack(await self._reader.readexactly(_LENGTH.size))
            return pickle.loads(await self._reader.readexactly(size))
        except (OSError, EOFError, RuntimeError):
            self.close()
            raise RefusedError(503, "the process for large requests died. Try again.") from None
        finally:
            self._turn.release()

    async def catch_up(self) -> None:
        """Start the process, or give it the new model, before a request has to wait for that."""
        with suppress(RefusedError):
            await self.run(bool)

    async def _start(self) -> None:
        self.close()
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = theirs, driver.is_withheld()
            process = multiprocessing.get_context("spawn").Process(target=_work, args=arguments)
            process.start()
        self._reader, self._writer = await asyncio.open_connection(sock=ours, limit=1 << 20)
        self._process, self._sent = process, None

    def close(self) -> None:
        if self._process:
            self._writer.close()
            self._process.kill()
            self._process.join()
            self._process = None


def answer(name: str, request: Request, model: ServedModel) -> tuple[Reply, drift.Tally, str]:
    """A request's reply, the tally of its odd cells, and the checksum of the model that gave it."""
    try:
        if name not in model:
            raise unknown()
        parsed = request.parsed(task := model.task(name), small=False)
        reply = parsed.finish(task.predictions(parsed.cells))
        tally = drift.odd_cells(task.engine, [parsed.cells])
        tally.update(drift.unseen_cells(task, parsed.counts))
        return reply, tally, model.checksum
    except Exception as error:
        return failure(error), drift.Tally(), model.checksum


def _work(connection: socket.socket, has_the_gpu: bool) -> None:
    """The process's loop: run jobs until its worker closes the connection or dies."""
    if not has_the_gpu:
        driver.withhold()
    # A signal to the whole group must leave it running until its worker has drained.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    lower_priority()
    start_log()
    connection.setblocking(True)
    current: CurrentModel | None = None
    with suppress(OSError, EOFError, pickle.UnpicklingError), connection.makefile("rwb") as stream:
        while stream.read(_LENGTH.size):
            file, job = pickle.load(stream)
            if file and current:
                current.take(file)
                heap.release()
            elif file:
                gc.freeze()
            current = current or CurrentModel(file)
            message = pickle.dumps(job(current.model))
            stream.writelines([_LENGTH.pack(len(message)), message])
            stream.flush()
