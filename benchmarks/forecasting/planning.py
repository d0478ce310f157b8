"""A planner's job: the intervals of totals, holidays, stock-outs, and the speed of `forecast`."""

import json
import tempfile
import warnings
from functools import partial
from pathlib import Path

import holidays
import numpy as np
import pandas as pd

import tomrt
from benchmarks import common
from benchmarks.forecasting import data
from benchmarks.forecasting.cost import seconds, train, weeks_of
from benchmarks.forecasting.panels import trained, walked
from tomrt.base.display import number, text_table
from tomrt.export import to_onnx
from tomrt.training import Table, fit

_PANEL_HORIZON, _STOCK_OUTS = 4, 0.15


def totals(folder: Path) -> dict[str, float]:
    """As `tomrt evaluate` scores them in the test periods."""
    sets = {
        name: (frame.drop(columns="split"), frame.split == "test", _PANEL_HORIZON)
        for name, frame in data.known_panels(folder / "panels").items()
    }
    for name, contest in data.known_contests(folder / "contests").items():
        sets[name] = contest.rows, contest.window_of_rows >= 0, contest.horizon
    found: dict[str, dict[str, float]] = {}
    for name, (rows, is_test, horizon) in sets.items():
        table = Table("t", rows[~is_test], "target", task_column="group", time_column="time")
        with tempfile.TemporaryDirectory() as own:
            to_onnx(fit([table], horizon=horizon, progress=False), model := Path(own, "m.onnx"))
            rows[is_test].to_parquet(file := Path(own, "t.parquet"), index=False)
            text = common.tomrt("evaluate", model, file, "--horizon", horizon, "--json")
        for kind, scores in json.loads(text)["tasks"]["t"]["totals"]["target"].items():
            found.setdefault(kind, {})[name] = scores["coverage"]
            print(name, kind, round(scores["coverage"], 3), flush=True)
    means = {f"{kind}: mean coverage": np.mean([*own.values()]) for kind, own in found.items()}
    return means | {f"{kind}: {name}": x for kind, own in found.items() for name, x in own.items()}


def on_holidays(folder: Path) -> dict[str, float]:
    """Each day of chicago_rail's last year is forecast from the day before."""
    rows = data.known_panels(folder / "panels")["chicago_rail"][["time", "group", "target"]]
    days = pd.to_datetime(rows.time)
    is_test = days > days.max() - pd.Timedelta(days=365)
    is_holiday = np.array([day in holidays.US(years=day.year) for day in days[is_test].unique()])
    is_holiday, found = is_holiday[pd.factorize(days[is_test])[0]], {}
    for name, region in {"without": None, "with": "US"}.items():
        task = trained(rows[~is_test], {"holidays": region})
        errors = walked(task, rows[is_test], 1)[:, 0] - rows.target[is_test].to_numpy()
        for kind, chosen in {"holidays": is_holiday, "other days": ~is_holiday}.items():
            found[f"RMSE on {kind}, {name} --holidays"] = np.sqrt(np.mean(errors[chosen] ** 2))
    return found


def with_stock_outs(folder: Path) -> dict[str, float]:
    """A week that ran out sold a random share of its demand. The bias is against that demand."""
    weeks, rng = weeks_of(10, 10, 130), np.random.default_rng(0)
    rows = pd.concat(weeks, ignore_index=True)
    rows = rows.assign(group=rows.store + rows.item, in_stock=rng.random(len(rows)) > _STOCK_OUTS)
    sold = (rows.sold * np.where(rows.in_stock, 1, rng.random(len(rows)) / 2)).round()
    demand, is_test = rows.sold, rows.date >= weeks[104].date[0]
    rows = rows.assign(time=rows.date, target=sold).drop(columns=["store", "item", "date", "sold"])
    found = {}
    for name, available in {"without": None, "with": "in_stock"}.items():
        own = rows if available else rows.drop(columns="in_stock")
        task, total = trained(own[~is_test], {"available": available}), 0.0
        for _, week in own[is_test].groupby("time"):
            total += task.forecast(1, future=week[["group", "time", "price", "promotion"]])[
                "target"
            ].sum()
            task.learn(week)
        found[f"bias {name} --available"] = total / demand[is_test].sum() - 1
    return found


def _grown(folder: Path, stores: int, dropped: list[str]) -> tomrt.Model:
    """The network is trained on two stores, and the rest join it."""
    weeks, path = [week.drop(columns=dropped) for week in weeks_of(2, 100, 70)], folder / "m.onnx"
    train(pd.concat(weeks), path, steps=150)
    model = tomrt.load(path, "native")
    model["sales"].learn(weeks_of(stores, 100, 1)[0].assign(date=weeks[-1].date[0]))
    return model


def speed(folder: Path) -> dict[str, float]:
    """Prices are planned by item. A million series fit in a file only with no known columns."""
    found, future = {}, pd.concat(weeks_of(1, 100, 83)[70:]).drop(columns=["store", "sold"])
    with tempfile.TemporaryDirectory() as own:
        ask = partial(_grown(Path(own), 1_000, [])["sales"].forecast, 13, future=future)
        calls = {"": ask, " with totals": partial(ask, total_by="store", total_over="month")}
        for name, call in calls.items():
            times = sorted(seconds(call) for _ in range(5))
            found[f"100,000 series{name}, from Python, s"] = times[2]
        for stores in (1_000, 10_000):
            _grown(Path(own), stores, ["price", "promotion"]).save(path := Path(own, "large.onnx"))
            time, peak = common.watch("forecast", path, "-o", Path(own, "plan.parquet"))
            count = f"{100 * stores:,} series"
            found |= {f"{count}, the command, s": time, f"{count}, the command, GB": peak / 1e9}
    return found


PARTS = {part.__name__: part for part in (totals, on_holidays, with_stock_outs, speed)}


def main() -> None:
    options = common.parser(__doc__, "the folder of panels/ and contests/; see docs/accuracy.md")
    options.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    args = options.parse_args()
    warnings.simplefilter("ignore")
    path = args.results / "forecasting_planning.json"
    for name in args.only:
        found = {what: float(x) for what, x in PARTS[name](args.data).items()}
        print(text_table([name, "measured"], [[what, number(x)] for what, x in found.items()]))
        earlier = json.loads(path.read_text()) if path.exists() else {}
        common.save(
            path, {part: earlier[part] for part in PARTS if part in earlier} | {name: found}
        )


if __name__ == "__main__":
    main()
