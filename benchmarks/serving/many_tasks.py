"""Requests spread over a family's members, beside one task and MLServer with a model each."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

import tomrt as runtime
from benchmarks.common import parser, save
from benchmarks.serving.harness import ask, free_port, megabytes, running, started, wrk
from tomrt.demo.simulation import simulated_shops
from tomrt.export import to_onnx
from tomrt.training import Table, fit, remove

TASKS, DAYS, CONNECTIONS = 10_000, 20, 32
PEER_TASKS = (100, 1_000)
COLUMNS = ["temperature", "rain", "price", "promotion", "day"]


def tensor(rows: list[list[float]]) -> str:
    shape = [len(rows), len(COLUMNS)]
    return json.dumps(
        {
            "inputs": [
                {"name": "x", "datatype": "FP64", "shape": shape, "data": np.ravel(rows).tolist()}
            ]
        }
    )


def route(task: str) -> str:
    return f"/v2/models/{task}/infer"


def load(
    folder: Path, port: int, sales: pd.DataFrame, seconds: int, task: str | None = None
) -> dict:
    """One-row requests in a random order, each for its own shop unless all are for `task`."""
    rows = (
        sales.groupby("shop")
        .head(max(1, TASKS // sales.shop.nunique()))
        .sample(frac=1, random_state=0)
    )
    bodies = [tensor([row]) for row in rows[COLUMNS].to_numpy().tolist()]
    paths = [route(task or shop) for shop in rows.shop]
    found = wrk(folder, f"http://127.0.0.1:{port}", bodies, CONNECTIONS, seconds, paths=paths)
    assert not found["refused"] and not found["dropped"], found
    return found


def medians(runs: list[dict]) -> dict[str, float]:
    return {
        key: statistics.median(run[key] for run in runs) for key in ("per second", "p50", "p99")
    }


def milliseconds(port: int, path: str, body: str | None) -> float:
    begun = time.perf_counter()
    assert ask(port, path, body)[0] == 200
    return 1e3 * (time.perf_counter() - begun)


def spread(folder: Path, sales: pd.DataFrame, rounds: int, seconds: int) -> dict:
    path, row = folder / "m.onnx", sales[COLUMNS].iloc[-1].tolist()
    last = sales.shop.iloc[-1]
    to_onnx(remove(path, "shop2"), folder / "smaller.onnx")
    with (
        running("tomrt", "serve", path, "--port") as (port, process),
        ThreadPoolExecutor(1) as pool,
    ):
        answer = json.loads(ask(port, route(last), tensor([row]))[1])["outputs"][0]["data"]
        np.testing.assert_allclose(answer, runtime.load(path)[last].predict(row), rtol=1e-5)
        sizes = {}
        for count in (1, 64, 256, 257, 1_024, 4_096):
            body = tensor([row] * count)
            sizes[count] = statistics.median(
                milliseconds(port, route(last), body) for _ in range(99)
            )
        runs = {"one task": [], "all tasks": []}
        for _ in range(rounds):
            for name, task in zip(runs, ("shop1", None), strict=True):
                runs[name].append(load(folder, port, sales, seconds, task))

        def longest_wait(action: object) -> float:
            pool.submit(action)
            until, waits = time.monotonic() + 2, []
            while time.monotonic() < until:
                waits.append(milliseconds(port, route(last), tensor([row])))
            return max(waits)

        waits = {
            "nothing": longest_wait(bool),
            "the description": longest_wait(lambda: ask(port, "/openapi.json")),
            "a member leaves": longest_wait(lambda: (folder / "smaller.onnx").replace(path)),
        }
        assert ask(port, route("shop2"), tensor([row]))[0] == 404
        return {name: medians(own) for name, own in runs.items()} | {
            "ms by rows": sizes,
            "longest ms beside": waits,
            "MB": megabytes(process),
            "metrics' bytes": len(ask(port, "/metrics")[1]),
        }


def mlserver_folder(folder: Path, sales: pd.DataFrame, port: int) -> Path:
    """LightGBM's defaults, but for leaves small enough that a shop's rows grow any tree."""
    for shop, own in sales.groupby("shop"):
        (home := folder / "mlserver" / shop).mkdir(parents=True, exist_ok=True)
        model = lightgbm.LGBMRegressor(min_child_samples=5, n_jobs=1, verbose=-1)
        model.fit(own[COLUMNS].to_numpy(), own.sold).booster_.save_model(home / "model.bst")
        settings = {"name": shop, "implementation": "mlserver_lightgbm.LightGBMModel"}
        (home / "model-settings.json").write_text(
            json.dumps(settings | {"parameters": {"uri": "./model.bst"}})
        )
    # With no inference workers it is quickest for small models, and holds each only once.
    settings = {"host": "127.0.0.1", "debug": False, "parallel_workers": 0, "http_port": port}
    settings |= {"grpc_port": free_port(), "metrics_port": free_port()}
    (folder / "mlserver" / "settings.json").write_text(json.dumps(settings))
    return folder / "mlserver"


def side_by_side(
    folder: Path, sales: pd.DataFrame, mlserver: Path, rounds: int, seconds: int
) -> dict:
    port, found, body = free_port(), {}, tensor([sales[COLUMNS].iloc[0].tolist()])
    commands = {
        "tomrt": [sys.executable, "-m", "tomrt", "serve", folder / "m.onnx", "--port", str(port)],
        "MLServer": [mlserver, "start", mlserver_folder(folder, sales, port)],
    }
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder}
    for name, command in commands.items():
        begun = time.perf_counter()
        with started(command, port, env=os.environ | {"OMP_NUM_THREADS": "1"}, **quiet) as process:
            for shop in sales.shop.unique()[[0, -1]]:
                while ask(port, route(shop), body)[0] != 200:
                    time.sleep(0.05)
            ready = time.perf_counter() - begun
            with suppress(AssertionError):  # Others of its models may still be loading.
                load(folder, port, sales, seconds)
            runs = [load(folder, port, sales, seconds) for _ in range(rounds)]
            found[name] = {"seconds to start": ready, "MB": megabytes(process), **medians(runs)}
    return found


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--mlserver", type=Path, default=Path("build/mlserver/bin/mlserver"))
    options.add_argument("--rounds", type=int, default=7)
    options.add_argument("--seconds", type=int, default=2)
    args, found = options.parse_args(), {}
    # Numbers alone, so that both servers take the very same requests.
    sales = simulated_shops(TASKS, DAYS).to_pandas()
    sales = sales.assign(day=sales.day.factorize()[0], promotion=sales.promotion.factorize()[0])
    for count in (*PEER_TASKS, TASKS):
        own = sales[: count * DAYS][["shop", *COLUMNS, "sold"]]
        with tempfile.TemporaryDirectory() as name:
            folder, timing = Path(name), (args.rounds, args.seconds)
            to_onnx(
                fit([Table("sales", own, "sold", task_column="shop")], progress=False),
                folder / "m.onnx",
            )
            if count == TASKS:
                found[f"{count} tasks"] = spread(folder, own, *timing)
            else:
                found[f"{count} tasks"] = side_by_side(
                    folder, own, args.mlserver.resolve(), *timing
                )
        print(f"{count:,} tasks:", json.dumps(found[f"{count} tasks"], indent=1), flush=True)
    save(args.results / "many_tasks.json", found)


if __name__ == "__main__":
    main()
