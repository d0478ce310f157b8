"""Run the small requests that arrived together as one batch."""

import asyncio
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from tomrt.schema import Floats
from tomrt.task import Task

Answers = NDArray[np.float64]


class Batcher:
    """There is no timer: a batch holds what one turn of the event loop brought, be it one row."""

    def __init__(self) -> None:
        self._waiting: dict[Task, list[tuple[Floats, asyncio.Future[Answers]]]] = {}

    def answers(self, task: Task, cells: Floats) -> asyncio.Future[Answers]:
        loop = asyncio.get_running_loop()
        if task not in self._waiting:
            self._waiting[task] = []
            loop.call_soon(self._run, task)
        future = loop.create_future()
        self._waiting[task].append((cells, future))
        return future

    def _run(self, task: Task) -> None:
        waiting = [
            (cells, future) for cells, future in self._waiting.pop(task) if not future.done()
        ]
        try:
            together = task._answers(np.concatenate([cells for cells, _ in waiting]), 0)
        except Exception:
            for cells, future in waiting:  # One by one, so that only the culprit fails.
                try:
                    future.set_result(task._answers(cells, 0))
                except Exception as error:
                    future.set_exception(error)
            return
        edges = pairwise(accumulate((len(cells) for cells, _ in waiting), initial=0))
        for (_, future), (start, stop) in zip(waiting, edges, strict=True):
            future.set_result(together[start:stop])
