"""Five minutes at 256 connections, with model swaps, damaged files, and bad and large requests."""

import itertools
import json
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import tomrt as runtime
from benchmarks.common import memory, parser, save
from benchmarks.serving.harness import TASK, lua_strings, running, train, wrk
from tomrt.base.paths import atomic_write
from tomrt.server.protocols import open_inference
from tomrt.server.protocols.messages import refusal
from tomrt.task import predictor_of

SWAP_SECONDS = 3
BAD_EVERY = 10


def request(index: int, cells: list[list]) -> str:
    tensor = {
        "name": "rows",
        "datatype": "FP64",
        "shape": [len(cells), len(cells[0])],
        "data": cells,
    }
    return json.dumps({"id": str(index), "inputs": [tensor]})


def right_reply(task: runtime.Task, body: str) -> str:
    """It holds the request's ID or its bad cell, so one that went to another would not match."""
    try:
        cells, finish = open_inference.parse(predictor_of(task), body.encode(), None, False)
    except runtime.TomrtError as error:
        return refusal(error).body.decode()
    return finish(task.predict_proba(cells)).body.decode()


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seconds", type=int, default=300)
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(1) as pool:
        folder, path = Path(name), Path(name, "m.onnx")
        files, tasks = [], []
        for seed in (0, 1):
            rows = [list(row.values()) for row in train(path, seed)]
            files.append(path.read_bytes())
            tasks.append(runtime.load(path)[TASK])
        spoiled = [row if i % BAD_EVERY else [f"bad{i}", *row[1:]] for i, row in enumerate(rows)]
        bodies = [request(i, [row]) for i, row in enumerate(spoiled)]
        right = [right_reply(task, body) for task in tasks for body in bodies]
        bodies, large = bodies * 20, request(-1, rows)
        right += [right_reply(task, large) for task in tasks]
        judge = f"""
local right = {{}}
for _, body in ipairs({lua_strings(right)}) do right[body] = true end
wrong = 0
response = function(status, headers, body) if not right[body] then wrong = wrong + 1 end end
"""
        with running("tomrt", "serve", path, "--port") as (port, process):
            url = f"http://127.0.0.1:{port}/v2/models/{TASK}/infer"
            urllib.request.urlopen(url, large.encode()).close()
            load = pool.submit(wrk, folder, url, [*bodies, large], 256, args.seconds, judge)
            megabytes = []
            for data in itertools.cycle([*files, files[0][:-999]]):
                time.sleep(SWAP_SECONDS)
                if load.done():
                    break
                megabytes.append(memory(process, "VmRSS") / 1e6)
                with atomic_write(path) as file:
                    file.write(data)
    found = load.result() | {"new files": len(megabytes)}
    found["MB in each fifth"] = [
        round(max(part.tolist()), 1) for part in np.array_split(megabytes, 5)
    ]
    print(*(f"{key}: {value}" for key, value in found.items()), sep="\n")
    save(args.results / "soak.json", {"seconds": args.seconds, **found})
    sys.exit(bool(found["wrong"] or found["dropped"]))


if __name__ == "__main__":
    main()
