"""One-row requests to `tomrt serve`, to empty handlers and to FastAPI, taking turns in one run."""

import json
import statistics
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import tomrt as runtime
from benchmarks.common import parser, save
from benchmarks.serving.harness import TASK, running, train, wrk
from benchmarks.serving.peers import PEERS
from tomrt.base.display import text_table
from tomrt.bench.modules import RampTask
from tomrt.bench.peers import Peers
from tomrt.bench.workloads import of_model
from tomrt.modelfile.reader import read_model

CONNECTIONS = (1, 32)


def check(url: str, body: str, expected: np.ndarray) -> None:
    request = urllib.request.Request(url, body.encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        if answer := json.load(response):
            np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-4)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=5)
    options.add_argument("--seconds", type=int, default=1)
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, model = Path(name), Path(name, "m.onnx")
        rows = train(model)
        workload = next(of_model(read_model(model)))
        (folder / "plain.onnx").write_bytes(Peers(workload, 1, RampTask).export)
        bodies = [json.dumps({"rows": [row]}) for row in rows]
        commands = {
            "tomrt": ("tomrt", "serve", model, "--port"),
            "tomrt on onnxruntime": (
                "tomrt",
                "serve",
                model,
                "--backend=onnxruntime",
                "--threads=1",
                "--port",
            ),
            **{peer: ("benchmarks.serving.peers", peer, folder) for peer in PEERS},
        }
        urls = {}
        for server, command in commands.items():
            urls[server] = (
                f"http://127.0.0.1:{stack.enter_context(running(*command))[0]}/predict/{TASK}"
            )
            check(urls[server], bodies[0], runtime.load(model)[TASK].predict_proba(rows[0]))
        runs = {(server, count): [] for server in urls for count in CONNECTIONS}
        for _ in range(args.rounds):
            for (server, count), results in runs.items():
                results.append(wrk(folder, urls[server], bodies, count, args.seconds))

        large = json.dumps({"rows": rows * 30})
        check(urls["tomrt"], large, runtime.load(model)[TASK].predict_proba(rows * 30))
        with ThreadPoolExecutor(1) as pool:
            beside = pool.submit(wrk, folder, urls["tomrt"], [large], 2, 5)
            runs["tomrt, beside 17,000-row requests", 1] = [
                wrk(folder, urls["tomrt"], bodies, 1, 5)
            ]
        assert beside.result()["requests"]
    assert not any(run["refused"] or run["dropped"] for found in runs.values() for run in found)
    keys = ("p50", "p99", "per second")
    medians = [
        {"server": server, "connections": count}
        | {k: statistics.median(r[k] for r in found) for k in keys}
        for (server, count), found in runs.items()
    ]
    lines = [[r["server"], *(f"{r[key]:,.0f}" for key in list(r)[1:])] for r in medians]
    print(text_table(list(medians[0]), lines))
    save(args.results / "serving.json", {"rounds": args.rounds, "medians": medians})


if __name__ == "__main__":
    main()
