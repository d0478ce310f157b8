"""Answer the small requests that arrived together as one batch."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from tomrt.inference.predictor import Predictor
from tomrt.server.protocols.messages import Question, Reply, Request
from tomrt.server.served import Served


class Batcher:
    """There is no timer: a batch holds what one turn of the event loop brought for one engine.

    All are parsed, then run, then encoded. That keeps each step's code in the cache, which saves
    more than the shared call to the kernel does.
    """

    def __init__(self, answered: Callable[[Served, Question], None]) -> None:
        self._predicted = answered
        self._waiting: dict[Predictor, list[tuple[Served, Request, asyncio.Future[Reply]]]] = {}

    def reply(self, task: Served, request: Request) -> asyncio.Future[Reply]:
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
                asked.append((task, request.question(task, small=True), future))
            except Exception as error:
                _settle(future, future.set_exception, error)
        together, start = None, 0
        with suppress(Exception):  # Then each runs alone below, so that only the culprit fails.
            together = engine.predictions(
                np.concatenate([question.cells for _, question, _ in asked])
            )
        for task, question, future in asked:
            rows = slice(start, start := start + len(question.cells))
            try:
                predictions = (
                    task.predictions(question.cells) if together is None else together[rows]
                )
                reply = question.finish(predictions)
            except Exception as error:
                _settle(future, future.set_exception, error)
            else:
                reply.shared = together is not None and rows.start > 0
                self._predicted(task, question)
                _settle(future, future.set_result, reply)


def _settle(future: asyncio.Future[Reply], how: Callable[..., None], value: object) -> None:
    if not future.cancelled():
        how(value)
