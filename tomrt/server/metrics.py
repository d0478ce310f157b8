"""Counts for Prometheus and Triton's statistics. The workers' counts meet in a folder."""

import os
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import orjson
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from tomrt.inference.predictor import Predictor
from tomrt.kernels.folded import Floats
from tomrt.server import drift, request_limits
from tomrt.server.protocols.inference_requests import VERSION
from tomrt.server.protocols.messages import ParsedRequest, Reply
from tomrt.server.served import OTHERS, ServedTask

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# The upper bounds of the latency histogram's buckets, in seconds.
_BOUNDS = (5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 5e-3, 0.025, 0.1, 0.5, 2.5, 10.0)
# The last places of a request entry: requests that shared a batch, rows, seconds, and the latest
# time.
_SHARED, _ROWS, _SECONDS, _LAST = range(-4, 0)
_MOST_UNCOUNTED_CELLS = 1 << 15
_PHASES = "queue", "compute_input", "compute_infer", "compute_output"


class Metrics:
    """One process's counts.

    `folder` is where it shares them with the other workers, if there are any.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._name = folder, f"{os.urandom(8).hex()}.json"
        # By task and status: a count for each bound and for the rest, and then `_SHARED` onwards.
        self._requests: dict[tuple[str, int], list[float]] = {}
        self._labels: set[str] = set()
        self._cells: Counter[tuple[str, str, str]] = Counter()
        # Counting many requests' cells at once costs far less than counting each one's.
        self._uncounted: dict[tuple[str, Predictor], list[Floats]] = {}
        self._uncounted_cells = 0
        self.swaps = {"taken": 0, "refused": 0}
        self.checksum = ""

    def count(self, label: str, reply: Reply, seconds: float) -> None:
        """Count a reply under its task's label."""
        entry = self._requests.get((label, reply.status))
        if entry is None:
            key = self._bounded(label), reply.status
            entry = self._requests.setdefault(key, [0] * (len(_BOUNDS) + 1 - _SHARED))
        entry[bisect_left(_BOUNDS, seconds)] += 1
        entry[_SHARED] += reply.shared
        entry[_ROWS] += reply.rows
        entry[_SECONDS] += seconds
        entry[_LAST] = time.time()

    def _bounded(self, label: str) -> str:
        if len(self._labels) < request_limits.LABELS:
            self._labels.add(label)
        return label if label in self._labels else OTHERS

    def note_cells(self, task: ServedTask, parsed: ParsedRequest) -> None:
        """Keep an answered request's cells, so that their odd ones are counted later in bulk."""
        self._uncounted.setdefault((task.label, task.engine), []).append(parsed.cells)
        self._uncounted_cells += parsed.cells.size + 1
        if parsed.counts.unseen:
            self.add_cells(task.label, drift.unseen_cells(task, parsed.counts))
        if (
            self._uncounted_cells > _MOST_UNCOUNTED_CELLS
            or len(self._uncounted) > request_limits.LABELS
        ):
            self._count_cells()

    def add_cells(self, label: str, tally: drift.Tally) -> None:
        for (column, kind), cells in tally.items():
            key = self._bounded(label), column, kind
            if key not in self._cells and len(self._cells) >= request_limits.LABELLED_COLUMNS:
                key = key[0], OTHERS, kind
            self._cells[key] += cells

    def _count_cells(self) -> None:
        for (label, engine), parts in self._uncounted.items():
            self.add_cells(label, drift.odd_cells(engine, parts))
        self._uncounted, self._uncounted_cells = {}, 0

    def _own(self) -> dict[str, Any]:
        self._count_cells()
        counts = {"requests": list(self._requests.items()), "cells": list(self._cells.items())}
        return counts | {"swaps": self.swaps}

    def share(self) -> None:
        """Write this process's counts where the other workers read them."""
        self._write(self._own())

    def _write(self, own: dict[str, Any]) -> None:
        if self._folder:
            with suppress(OSError):  # A full disk must not stop predictions.
                (draft := self._folder / f"{self._name}.draft").write_bytes(orjson.dumps(own))
                draft.replace(self._folder / self._name)

    def _of_all_workers(self) -> list[dict[str, Any]]:
        # What a scrape shows is shared first, so that no later scrape sees a counter fall.
        self._write(own := self._own())
        files = self._folder.glob("*.json") if self._folder else ()
        return [own, *(orjson.loads(f.read_bytes()) for f in files if f.name != self._name)]

    def text(self) -> bytes:
        """All workers' counts, in Prometheus's text format."""
        registry = CollectorRegistry(auto_describe=False)
        registry.register(self)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        workers, labels = self._of_all_workers(), ["task", "status"]
        requests = CounterMetricFamily("tomrt_requests", "Requests answered.", labels=labels)
        rows = CounterMetricFamily("tomrt_rows", "Rows predicted.", labels=["task"])
        seconds = HistogramMetricFamily("tomrt_request_seconds", "Time to answer.", labels=labels)
        for (task, status), total in _totals(workers).items():
            below = list(
                zip([*map(str, _BOUNDS), "+Inf"], accumulate(total[:_SHARED]), strict=True)
            )
            requests.add_metric([task, str(status)], below[-1][1])
            seconds.add_metric([task, str(status)], below, total[_SECONDS])
            if total[_ROWS]:
                rows.add_metric([task], total[_ROWS])
        swaps = CounterMetricFamily("tomrt_model_swaps", "New model files.", labels=["result"])
        for result in self.swaps:
            swaps.add_metric([result], sum(worker["swaps"][result] for worker in workers))
        model = GaugeMetricFamily("tomrt_model_info", "The model in use.", labels=["checksum"])
        model.add_metric([self.checksum], 1)
        yield from (requests, rows, seconds, swaps, model, *_cell_counters(workers))

    def statistics(self, label: str | None) -> list[dict[str, Any]]:
        """All workers' counts in Triton's form, for one label or for all that have had a
        request.
        """
        found = {} if label is None else {label: _no_statistics(label)}
        for (task, status), total in _totals(self._of_all_workers()).items():
            if not task or label not in (None, task):
                continue
            entry, count = found.setdefault(task, _no_statistics(task)), int(sum(total[:_SHARED]))
            duration = entry["inference_stats"]["success" if status == 200 else "fail"]
            duration["count"] += count
            duration["ns"] += int(1e9 * total[_SECONDS])
            entry["last_inference"] = max(entry["last_inference"], int(1e3 * total[_LAST]))
            if status == 200:
                entry["inference_count"] = int(total[_ROWS])
                entry["execution_count"] = count - int(total[_SHARED])
                # A request's phases are not timed apart, so all of its time is the model's.
                for phase in _PHASES:
                    ns = duration["ns"] * (phase == "compute_infer")
                    entry["inference_stats"][phase] = {"count": count, "ns": ns}
        return list(found.values())


def _totals(workers: list[dict[str, Any]]) -> dict[tuple[str, int], list[float]]:
    entries: dict[tuple[str, int], list[list[float]]] = {}
    for (task, status), entry in (pair for worker in workers for pair in worker["requests"]):
        entries.setdefault((task, status), []).append(entry)
    columns = {key: list(zip(*parts, strict=True)) for key, parts in entries.items()}
    return {key: [*map(sum, own[:_LAST]), max(own[_LAST])] for key, own in columns.items()}


def _cell_counters(workers: list[dict[str, Any]]) -> list[Metric]:
    totals: Counter[tuple[str, ...]] = Counter()
    for key, cells in (pair for worker in workers for pair in worker["cells"]):
        totals[tuple(key)] += cells
    counters = {
        kind: CounterMetricFamily(f"tomrt_{kind}_cells", text, labels=["task", "column"])
        for kind, text in drift.KINDS.items()
    }
    for (task, column, kind), cells in (+totals).items():
        counters[kind].add_metric([task, column], cells)
    return list(counters.values())


def _no_statistics(name: str) -> dict[str, Any]:
    counts = dict.fromkeys(("last_inference", "inference_count", "execution_count"), 0)
    kinds = "success", "fail", *_PHASES, "cache_hit", "cache_miss"
    durations = {kind: {"count": 0, "ns": 0} for kind in kinds}
    unmeasured: dict[str, Any] = {"response_stats": {}, "batch_stats": [], "memory_usage": []}
    return {"name": name, "version": VERSION, **counts, "inference_stats": durations, **unmeasured}
