"""RMSE while walking forward through real panels, one and four periods ahead, beside peers."""

import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import tomrt
from benchmarks.common import parser, save
from benchmarks.forecasting import data, peers
from benchmarks.papers.harness import in_parallel
from tomrt.backends.interface import Options
from tomrt.base.display import text_table
from tomrt.export import to_onnx
from tomrt.training import Table, fit

BASE = "LightGBM with lags"
PEERS = {
    BASE: peers.lagged_trees,
    "the same, retrained": partial(peers.lagged_trees, retrain_every=4),
    "MLForecast": peers.mlforecast,
    "AutoETS": peers.auto_ets,
    "last value": peers.naive,
    "last season": partial(peers.naive, seasonal=True),
}


def trained(rows: pd.DataFrame, meaning: dict | None = None, **options: object) -> tomrt.Task:
    table = Table("t", rows, "target", task_column="group", time_column="time", **(meaning or {}))
    with tempfile.TemporaryDirectory() as folder:
        to_onnx(fit([table], progress=False, **options), path := Path(folder, "model.onnx"))
        return tomrt.load(path, threads=1)["t"]


def walked(task: tomrt.Task, test: pd.DataFrame, ahead: int) -> np.ndarray:
    """[rows, 3]: the prediction, and the ends of its 90% interval."""
    found, periods = np.full((len(test), 3), np.nan), pd.factorize(test.time)[0]
    for period in range(periods.max() + 1):
        if (asked := periods == period + ahead - 1).any():
            found[asked, 0] = task.predict(test[asked])
            found[asked, 1:] = task.predict_quantiles(test[asked])[:, [0, -1]]
        task.learn(test[periods == period])
    return found


def compare(frame: pd.DataFrame, ahead: int, methods: list[str], seed: int) -> dict:
    warnings.simplefilter("ignore")
    # Training ends early enough for the first test period to be so many ahead.
    periods = pd.factorize(frame.time)[0]
    is_test = periods > periods[frame.split == "test"].min() - ahead
    frame, rows = (
        frame.assign(split=np.where(is_test, "test", "train")),
        frame.drop(columns="split"),
    )
    y, size = frame.target[is_test].to_numpy(), data.sizes(frame)[is_test]
    scored = pd.factorize(frame.time[is_test])[0] >= ahead - 1

    def result(predictions: np.ndarray, seconds: float) -> dict:
        rmse, raw = (
            np.sqrt(np.mean(np.square((predictions - y) / by)[scored])) for by in (size, 1)
        )
        return {"rmse": float(rmse), "unscaled rmse": float(raw), "seconds": seconds}

    started = time.process_time()
    task = trained(rows[~is_test], horizon=ahead, seed=seed)
    seconds = time.process_time() - started
    unknown = task.predict_quantiles(rows[is_test].assign(group="unknown"))
    ours, low, high = walked(task, rows[is_test], ahead).T
    found = {"tomrt": result(ours, seconds)}
    found["tomrt"]["coverage"] = float(np.mean(((low <= y) & (y <= high))[scored]))
    found["tomrt"]["unknown"] = float(np.mean((unknown[:, 0] <= y) & (y <= unknown[:, -1])))
    for name in methods:
        started, predictions = time.process_time(), PEERS[name](frame, ahead)
        found[name] = result(predictions, time.process_time() - started)
    return found


def show(found: dict[str, dict]) -> None:
    methods = [name for name in next(iter(found.values())) if name != BASE]
    wanted = [("tomrt", "unscaled rmse"), *((method, "rmse") for method in methods)]
    ratios = np.array([[r[m][key] / r[BASE][key] for m, key in wanted] for r in found.values()])
    others = np.array(
        [
            [*(r["tomrt"][key] for key in ("coverage", "unknown", "seconds")), r[BASE]["seconds"]]
            for r in found.values()
        ]
    )
    means = [*np.exp(np.log(ratios).mean(axis=0)), *others.mean(axis=0)]
    rows = zip([*found, "mean"], [*np.hstack([ratios, others]), means], strict=True)
    header = [
        "panel",
        "tomrt, unscaled",
        *methods,
        "coverage",
        "if unknown",
        "CPU seconds",
        "LightGBM's",
    ]
    print(text_table(header, [[name, *(f"{x:.3f}" for x in row)] for name, row in rows]))


def main() -> None:
    options = parser(__doc__, "the folder of the panels; see docs/accuracy.md")
    options.add_argument("--tuning", action="store_true", help="never read the test periods")
    options.add_argument("--ahead", type=int, nargs="+", default=[1, 4])
    options.add_argument("--seed", type=int, default=0)
    args = options.parse_args()
    sets, methods, results = {"known": data.known_panels(args.data)}, list(PEERS), {}
    if args.tuning:
        methods = [BASE]
        for name, frame in sets["known"].items():
            sets["known"][name] = data.with_test_periods(frame[frame.split == "train"], 0.2)
    else:
        sets["unseen"] = data.unseen_panels()
    for kind, panels in sets.items():
        for ahead in args.ahead:
            jobs = [(frame, ahead, methods, args.seed) for frame in panels.values()]
            each = in_parallel(compare, jobs, Options.checked().threads)
            print(f"\nThe {kind} panels, {ahead} ahead. RMSE over that of {BASE}:")
            show(results.setdefault(f"{kind}, {ahead} ahead", dict(zip(panels, each, strict=True))))
    if not args.tuning:
        save(args.results / "forecasting.json", results)


if __name__ == "__main__":
    main()
