"""Answer the small requests that arrived together as one batch."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from tomrt.inference.predictor import Predictor
from tomrt.server.protocols.messages import Question, Reply


class Batcher:
    """There is no timer: a batch holds what one turn of the event loop brought.

    All are parsed, then run, then encoded. That keeps each step's code in the cache, which saves
    more than the shared call to the kernel does.
    """

    def __init__(self) -> None:
        self._waiting: dict[
            Predictor, list[tuple[Callable[[], Question], asyncio.Future[Reply]]]
        ] = {}

    def reply(self, predictor: Predictor, parse: Callable[[], Question]) -> asyncio.Future[Reply]:
        loop = asyncio.get_running_loop()
        if predictor not in self._waiting:
            self._waiting[predictor] = []
            loop.call_soon(self._run, predictor)
        future = loop.create_future()
        self._waiting[predictor].append((parse, future))
        return future

    def _run(self, predictor: Predictor) -> None:
        asked = []
        for parse, future in self._waiting.pop(predictor):
            try:
                asked.append((*parse(), future))
            except Exception as error:
                _settle(future, future.set_exception, error)
        together, start = None, 0
        with suppress(Exception):  # Then each runs alone below, so that only the culprit fails.
            together = predictor.answers(np.concatenate([cells for cells, _, _ in asked]))
        for cells, finish, future in asked:
            rows = slice(start, start := start + len(cells))
            try:
                reply = finish(predictor.answers(cells) if together is None else together[rows])
            except Exception as error:
                _settle(future, future.set_exception, error)
            else:
                _settle(future, future.set_result, reply)


def _settle(future: asyncio.Future[Reply], how: Callable[..., None], value: object) -> None:
    if not future.cancelled():
        how(value)
