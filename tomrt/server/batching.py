"""Answer the small requests that arrived together as one batch."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from tomrt.inference.predictor import Predictor
from tomrt.server.protocols.messages import ParsedRequest, Reply, Request
from tomrt.server.served import ServedTask


class Batcher:
    """Runs the requests that one turn of the event loop brought for one engine as one batch.

    There is no timer. All are parsed, then run, then encoded. That keeps each step's code in the
    cache, which saves more than the shared call to the kernel does.
    """

    def __init__(self, on_answered: Callable[[ServedTask, ParsedRequest], None]) -> None:
        self._on_answered = on_answered
        self._waiting: dict[Predictor, list[tuple[ServedTask, Request, asyncio.Future[Reply]]]] = {}

    def reply(self, task: ServedTask, request: Request) -> asyncio.Future[Reply]:
        """Queue a request, and return the future of its reply."""
        loop = asyncio.get_running_loop()
        if task.engine not in self._waiting:
            self._waiting[task.engine] = []
            loop.call_soon(self._run, task.engine)
        future = loop.create_future()
        self._waiting[task.engine].append((task, request, future))
        return future

    def _run(self, engine: Predictor) -> None:
        asked = []
        for task, request, future in self._waiting.pop(engine):
            try:
                asked.append((task, request.parsed(task, small=True), future))
            except Exception as error:
                _settle(future, future.set_exception, error)
        together, start = None, 0
        with suppress(Exception):  # Then each runs alone below, so that only the culprit fails.
            together = engine.predictions(np.concatenate([parsed.cells for _, parsed, _ in asked]))
        for task, parsed, future in asked:
            rows = slice(start, start := start + len(parsed.cells))
            try:
                predictions = task.predictions(parsed.cells) if together is None else together[rows]
                reply = parsed.finish(predictions)
            except Exception as error:
                _settle(future, future.set_exception, error)
            else:
                reply.shared = together is not None and rows.start > 0
                self._on_answered(task, parsed)
                _settle(future, future.set_result, reply)


def _settle(future: asyncio.Future[Reply], how: Callable[..., None], value: object) -> None:
    if not future.cancelled():
        how(value)
