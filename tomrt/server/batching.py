"""Answer the small requests that arrived together as one batch."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from tomrt.server.protocols.messages import Question, Reply
from tomrt.task import Task


class Batcher:
    """There is no timer: a batch holds what one turn of the event loop brought.

    All are parsed, then run, then encoded. That keeps each step's code in the cache, which saves
    more than the shared call to the kernel does.
    """

    def __init__(self) -> None:
        self._waiting: dict[Task, list[tuple[Callable[[], Question], asyncio.Future[Reply]]]] = {}

    def reply(self, task: Task, parse: Callable[[], Question]) -> asyncio.Future[Reply]:
        loop = asyncio.get_running_loop()
        if task not in self._waiting:
            self._waiting[task] = []
            loop.call_soon(self._run, task)
        future = loop.create_future()
        self._waiting[task].append((parse, future))
        return future

    def _run(self, task: Task) -> None:
        asked = []
        for parse, future in self._waiting.pop(task):
            try:
                asked.append((*parse(), future))
            except Exception as error:
                _settle(future, future.set_exception, error)
        together, start = None, 0
        with suppress(Exception):  # Then each runs alone below, so that only the culprit fails.
            together = task._answers(np.concatenate([cells for cells, _, _ in asked]), 0)
        for cells, finish, future in asked:
            rows = slice(start, start := start + len(cells))
            try:
                reply = finish(task._answers(cells, 0) if together is None else together[rows])
            except Exception as error:
                _settle(future, future.set_exception, error)
            else:
                _settle(future, future.set_result, reply)


def _settle(future: asyncio.Future[Reply], how: Callable[..., None], value: object) -> None:
    if not future.cancelled():
        how(value)
