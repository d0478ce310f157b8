"""Prometheus metrics. A request only adds to a list; the workers' lists meet in a folder."""

import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import orjson
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_BOUNDS = (5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 5e-3, 0.025, 0.1, 0.5, 2.5, 10.0)
_ROWS, _SECONDS = -2, -1


class Metrics:
    def __init__(self, folder: Path | None) -> None:
        self._folder, self._name = folder, f"{os.urandom(8).hex()}.json"
        # By task and status: a count for each bound and for the rest, then rows and seconds.
        self._requests: dict[tuple[str, int], list[float]] = {}
        self.swaps = {"taken": 0, "refused": 0}

    def count(self, task: str, status: int, rows: int, seconds: float) -> None:
        entry = self._requests.get((task, status))
        if entry is None:
            entry = self._requests[task, status] = [0] * (len(_BOUNDS) + 3)
        entry[bisect_left(_BOUNDS, seconds)] += 1
        entry[_ROWS] += rows
        entry[_SECONDS] += seconds

    def _own(self) -> dict[str, Any]:
        return {"requests": list(self._requests.items()), "swaps": self.swaps}

    def share(self) -> None:
        if self._folder:
            with suppress(OSError):  # A full disk must not stop predictions.
                (draft := self._folder / f"{self._name}.draft").write_bytes(
                    orjson.dumps(self._own())
                )
                draft.replace(self._folder / self._name)

    def text(self) -> bytes:
        # What a scrape shows is shared first, so that no later scrape sees a counter fall.
        self.share()
        registry = CollectorRegistry(auto_describe=False)
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        files = self._folder.glob("*.json") if self._folder else ()
        workers = [
            self._own(),
            *(orjson.loads(f.read_bytes()) for f in files if f.name != self._name),
        ]
        entries: dict[tuple[str, str], list[list[float]]] = {}
        for (task, status), entry in (pair for worker in workers for pair in worker["requests"]):
            entries.setdefault((task, str(status)), []).append(entry)
        labels = ["task", "status"]
        requests = CounterMetricFamily("tomrt_requests", "Requests answered.", labels=labels)
        rows = CounterMetricFamily("tomrt_rows", "Rows predicted.", labels=["task"])
        seconds = HistogramMetricFamily("tomrt_request_seconds", "Time to answer.", labels=labels)
        for key, parts in entries.items():
            total = [sum(column) for column in zip(*parts, strict=True)]
            below = list(zip([*map(str, _BOUNDS), "+Inf"], accumulate(total[:_ROWS]), strict=True))
            requests.add_metric(key, below[-1][1])
            seconds.add_metric(key, below, total[_SECONDS])
            if total[_ROWS]:
                rows.add_metric(key[:1], total[_ROWS])
        swaps = CounterMetricFamily("tomrt_model_swaps", "New model files.", labels=["result"])
        for result in self.swaps:
            swaps.add_metric([result], sum(worker["swaps"][result] for worker in workers))
        yield from (requests, rows, seconds, swaps)
