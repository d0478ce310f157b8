"""Large requests go to another process. In a thread, parsing one would hold the interpreter."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager

from tomrt.backends.gpu import driver
from tomrt.base.errors import TomrtError
from tomrt.inference.predictor import Predictor
from tomrt.server import limits
from tomrt.server.protocols.messages import Question, RefusedError, Reply, refusal

Parser = Callable[[Predictor, bytes, str | None, bool], Question]


class LargeRequests:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None
        self._held = 0

    @contextmanager
    def place(self) -> Iterator[None]:
        """Held from a request's first byte to its answer's last, which bounds their memory."""
        if self._held >= limits.LARGE_REQUESTS:
            raise RefusedError(503, "too many large requests are waiting. Try again shortly.")
        self._held += 1
        try:
            yield
        finally:
            self._held -= 1

    async def reply(
        self, parse: Parser, predictor: Predictor, body: bytes, header_length: str | None
    ) -> Reply:
        context = multiprocessing.get_context("spawn")
        pool = self._pool = self._pool or ProcessPoolExecutor(
            1, context, _start, (driver.is_withheld(),)
        )
        try:
            return await asyncio.wrap_future(
                pool.submit(_reply, parse, predictor, body, header_length)
            )
        except BrokenExecutor:
            self._pool = None if self._pool is pool else self._pool
            raise RefusedError(503, "the process for large requests died. Try again.") from None

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def when_orphaned(action: Callable[[], object]) -> None:
    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            action()

    threading.Thread(target=wait, daemon=True).start()


def _start(has_the_gpu: bool) -> None:
    if not has_the_gpu:
        driver.withhold()
    # A signal to the whole group must leave it running until its worker has drained.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.nice(5)
    when_orphaned(lambda: os._exit(0))


def _reply(parse: Parser, predictor: Predictor, body: bytes, header_length: str | None) -> Reply:
    try:
        cells, finish = parse(predictor, body, header_length, False)
        return finish(predictor.answers(cells))
    except (RefusedError, TomrtError) as error:
        return refusal(error)
