"""MASE, WQL, coverage and CPU seconds on public forecasting benchmarks, beside peers.

Each method is trained once, and forecasts each test window from all the periods before it. A run
replaces the saved results of the methods that it is given, and keeps the others'.
"""

import json
import time
import warnings

import numpy as np
import pandas as pd

from benchmarks.common import parser, save
from benchmarks.forecasting import data
from benchmarks.forecasting.contest_peers import PEERS, Forecast
from benchmarks.forecasting.data import DECILES, Contest
from tomrt.base.display import text_table

BASE = "Chronos-2"


def ours(contest: Contest, training: pd.DataFrame) -> Forecast:
    from benchmarks.forecasting.panels import trained

    task = trained(training, horizon=contest.horizon, quantiles=DECILES)
    learned = [training.index]

    def forecast(past: pd.DataFrame, asked: pd.DataFrame) -> np.ndarray:
        if len(new := past.index.difference(learned[-1])):
            task.learn(past.loc[new])
        learned.append(past.index)
        return task.predict_quantiles(asked.drop(columns="target"))

    return forecast


def _window_scores(
    contest: Contest, past: pd.DataFrame, asked: pd.DataFrame, deciles: np.ndarray
) -> list[float]:
    """As the fev package defines them."""
    y = asked.target.to_numpy()
    changes = past.groupby("group").target.diff(contest.season).abs()
    scaled = abs(y - deciles[:, 4]) / asked.group.map(changes.groupby(past.group).mean())
    losses = 2 * abs((y[:, None] - deciles) * ((y[:, None] <= deciles) - np.array(DECILES)))
    inside = (deciles[:, 0] <= y) & (y <= deciles[:, -1])
    return [
        scaled[np.isfinite(scaled)].mean(),
        np.nanmean(losses) / np.nanmean(abs(y)),
        inside[~np.isnan(y)].mean(),
    ]


def scores(contest: Contest, method: str) -> dict[str, float]:
    rows, windows = contest.rows, contest.window_of_rows
    started = time.process_time()
    forecast = (PEERS | {"tomrt": ours})[method](contest, rows[windows < 0])
    seconds, found = {"training": time.process_time() - started, "forecasting": 0.0}, []
    for window in range(contest.windows):
        past, asked = rows[windows < window], rows[windows == window]
        started = time.process_time()
        deciles = np.asarray(forecast(past, asked), float)
        seconds["forecasting"] += time.process_time() - started
        found.append(_window_scores(contest, past, asked, deciles))
    means = np.mean(found, axis=0).tolist()
    return dict(zip(("MASE", "WQL", "coverage"), means, strict=True)) | seconds


def show(results: dict[str, dict[str, dict[str, float]]]) -> None:
    """`results` are by contest, then by method."""
    methods = [m for m in ("tomrt", *PEERS) if all(m in own for own in results.values())]
    for metric in ("MASE", "WQL", "coverage", "training", "forecasting"):
        table = np.array([[own[m][metric] for m in methods] for own in results.values()])
        rows = dict(zip(results, table, strict=True))
        if metric in ("MASE", "WQL"):
            base = table[:, [methods.index(BASE)]] if BASE in methods else 1
            rows["geometric mean, over the base"] = np.exp(np.log(table / base).mean(axis=0))
        lines = [[name, *(f"{x:.4g}" for x in row)] for name, row in rows.items()]
        print(text_table([metric, *methods], lines), end="\n\n")


def main() -> None:
    options = parser(__doc__, "the folder of the contests; see docs/accuracy.md")
    options.add_argument("--methods", nargs="*", default=["tomrt", *PEERS])
    options.add_argument("--only", nargs="+", help="these contests")
    options.add_argument("--tuning", action="store_true", help="never read the test periods")
    args = options.parse_args()
    warnings.simplefilter("ignore")
    sets = {"known": data.known_contests(args.data)}
    if args.tuning:
        sets = {"tuning": {name: each.for_tuning() for name, each in sets["known"].items()}}
    else:
        sets["unseen"] = data.unseen_contests()
    path = args.results / "forecasting_contests.json"
    results = json.loads(path.read_text()) if path.exists() and not args.tuning else {}
    results.pop("machine", None)
    for method in args.methods:
        for kind, contests in sets.items():
            for name in (name for name in contests if name in (args.only or contests)):
                found = scores(contests[name], method)
                print(method, name, {key: round(x, 4) for key, x in found.items()}, flush=True)
                results.setdefault(kind, {}).setdefault(name, {})[method] = found
                if not args.tuning:
                    save(path, results)
    for own in results.values():
        show(own)


if __name__ == "__main__":
    main()
