"""Five minutes at 256 connections, with swaps, damaged files, awkward clients and a kill."""

import itertools
import json
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

import tomrt as runtime
from benchmarks.common import parser, save
from benchmarks.serving import faults
from benchmarks.serving.harness import TASK, ask, lua_strings, megabytes, running, train, wrk
from tomrt.base.paths import atomic_write
from tomrt.model.predictors import load_predictors
from tomrt.modelfile.reader import read_model
from tomrt.modelfile.writer import without_graph
from tomrt.server.protocols import open_inference
from tomrt.server.protocols.messages import refusal
from tomrt.server.served import ServedModel, ServedTask

SWAP_SECONDS = 3
BAD_EVERY = 10
COPIES = 300
MOST_GROWTH = 1.01


def request(index: int, cells: list[list]) -> str:
    tensor = {
        "name": "rows",
        "datatype": "FP64",
        "shape": [len(cells), len(cells[0])],
        "data": cells,
    }
    return json.dumps({"id": str(index), "inputs": [tensor]})


def right_reply(task: ServedTask, body: str) -> str:
    """It holds the request's ID or its bad cell, so one that went to another would not match."""
    try:
        cells, _, finish = open_inference.parse(task, body.encode(), None, False)
    except runtime.TomrtError as error:
        return refusal(error).body.decode()
    return finish(task.predictor.predictions(cells)).body.decode()


def with_copies(path: Path) -> bytes:
    """Its task under many names, so that some are not compiled until they are asked."""
    contents = read_model(path)
    copies = (replace(contents.tasks[0], name=f"copy{number}") for number in range(COPIES))
    return without_graph(replace(contents, tasks=(*contents.tasks, *copies)))


def replace_file(path: Path, data: bytes) -> None:
    with atomic_write(path) as file:
        file.write(data)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seconds", type=int, default=300)
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(1) as pool:
        folder, path = Path(name), Path(name, "m.onnx")
        files, tasks = [], []
        for seed in (0, 1):
            rows = [list(row.values()) for row in train(path, seed)]
            files.append(with_copies(path))
            replace_file(path, files[-1])
            tasks.append(ServedModel(load_predictors(path)).task(TASK))
        spoiled = [row if i % BAD_EVERY else [f"bad{i}", *row[1:]] for i, row in enumerate(rows)]
        bodies = [request(i, [row]) for i, row in enumerate(spoiled)]
        right = [right_reply(task, body) for task in tasks for body in bodies]
        bodies, large, middling = bodies * 20, request(-1, rows), request(-2, rows[:300])
        right += [right_reply(task, large) for task in tasks]
        judge = f"""
local right = {{}}
for _, body in ipairs({lua_strings(right)}) do right[body] = true end
wrong = 0
response = function(status, headers, body) if not right[body] then wrong = wrong + 1 end end
"""
        with running("tomrt", "serve", path, "--workers", 2, "--port") as (port, process):
            ask(port, faults.ROUTE, large)
            url, damaged = f"http://127.0.0.1:{port}{faults.ROUTE}", files[0][:-999]
            load = pool.submit(wrk, folder, url, [*bodies, large], 256, args.seconds, judge)
            sizes, failed = [], Counter()
            for turn, data in enumerate(itertools.cycle([*files, damaged]), 1):
                time.sleep(SWAP_SECONDS)
                if load.done():
                    break
                checks = faults.awkward_clients(port, bodies[1], middling, f"copy{-turn % COPIES}")
                failed.update(check for check, passed in checks.items() if not passed)
                sizes.append(megabytes(process))
                replace_file(path, data)
            # It started on the second file.
            for data in (files[0], damaged):
                replace_file(path, data)
                time.sleep(SWAP_SECONDS)
            if faults.after_a_workers_death(port, process, bodies[1]) != {tasks[0].model.checksum}:
                failed["the last good model"] += 1
    fifths = [round(float(np.median(part)), 1) for part in np.array_split(sizes, 5)]
    # The first fifth is for warming up.
    if fifths[-1] > MOST_GROWTH * fifths[1]:
        failed["level memory"] += 1
    found = load.result() | {"new files": len(sizes), "failed checks": dict(failed)}
    found["MB in each fifth"] = fifths
    print(*(f"{key}: {value}" for key, value in found.items()), sep="\n")
    save(args.results / "soak.json", {"seconds": args.seconds, **found})
    sys.exit(bool(found["wrong"] or found["dropped"] or failed))


if __name__ == "__main__":
    main()
