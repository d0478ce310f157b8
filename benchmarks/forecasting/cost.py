"""What a period costs: learning it, predicting it, and the peers' ways to take it in."""

import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import tomrt
from benchmarks import common
from benchmarks.forecasting import peers
from benchmarks.forecasting.contest_peers import chronos_pipeline
from benchmarks.forecasting.data import DECILES
from tomrt.base.display import number, text_table
from tomrt.demo.simulation import simulated_sales
from tomrt.export import to_onnx
from tomrt.modelfile.reader import read_model
from tomrt.training import Table, fit

KEYS = ["store", "item"]


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def weeks_of(stores: int, items: int, weeks: int) -> list[pd.DataFrame]:
    sales = simulated_sales(stores, items, weeks).to_pandas(date_as_object=False)
    return [week.reset_index(drop=True) for _, week in sales.groupby("date")]


def train(
    rows: pd.DataFrame, path: Path, time_column: str | None = "date", **options: object
) -> None:
    table = Table("sales", rows, "sold", task_column=KEYS, time_column=time_column)
    to_onnx(fit([table], progress=False, **options), path)


def of_a_small_panel(folder: Path) -> dict[str, float]:
    *past, week, last = weeks_of(10, 10, 102)
    rows, path = pd.concat(past), folder / "small.onnx"
    found = {"train on 10,000 rows, s": seconds(lambda: train(rows, path))}
    contents = read_model(path)
    shape, schema = contents.networks[0].architecture, contents.families[0].shared
    same = {"width": shape.width, "depth": shape.depth, "quantiles": schema.quantiles}
    train(rows, folder / "plain.onnx", None, steps=100, **same)
    tasks = {
        name: tomrt.load(file, "native", 1)["sales"]
        for name, file in {"over time": path, "with no time": folder / "plain.onnx"}.items()
    }
    week = week.drop(columns="sold")
    inputs = {
        "one row": week.astype({"date": str}).to_dict("records"),
        "1,000 rows": [pd.concat([week] * 10)],
    }
    inputs["100,000 rows"] = [pd.concat([week] * 1_000)]
    for label, parts in inputs.items():
        timed = common.medians({name: (task.predict, parts) for name, task in tasks.items()})
        found |= {f"predict {label} {name}, µs": 1e6 * s for name, s in timed.items()}
    found["100 members: tomrt learns, s"] = seconds(
        lambda: tasks["over time"].learn(past[-1].assign(date=last.date))
    )
    return found | of_the_peers(pd.concat([*past, last.assign(date=week.date)]))


def of_the_peers(rows: pd.DataFrame) -> dict[str, float]:
    """Each takes in the last period, and is then ready to answer for the next."""
    frame = pd.DataFrame({"group": rows.store + rows.item, "time": rows.date, "target": rows.sold})
    frame = frame.assign(price=rows.price, split="train").reset_index(drop=True)
    grid = peers.on_a_grid(frame)
    old, new = grid[grid.ds < grid.ds.max()], grid[grid.ds == grid.ds.max()]
    trees = peers.mlforecast_model(52).fit(old, static_features=[], dropna=False)
    series, ets = grid[["unique_id", "ds", "y"]], peers.auto_ets_model(52)
    fitted = ets.fit(series[series.ds < series.ds.max()]).fitted_[:, 0]
    histories = [own.y.to_numpy() for _, own in series.groupby("unique_id")]
    calls = {
        "MLForecast updates its lags": lambda: trees.update(new),
        "AutoETS runs its states forward": lambda: [
            model.forward(y, h=1) for model, y in zip(fitted, histories, strict=True)
        ],
        "AutoETS fits again": lambda: ets.fit(series),
        "LightGBM with lags trains again": lambda: peers.lagged_trees(
            frame.assign(split=frame.split.where(frame.time < frame.time.max(), "test")), 1
        ),
    }
    return {f"100 members: {name}, s": seconds(call) for name, call in calls.items()}


def of_many_members(folder: Path) -> dict[str, float]:
    """The network is trained on a few stores for long enough to have seasons. The rest join it."""
    path, weeks = folder / "large.onnx", weeks_of(1_000, 100, 5)
    train(pd.concat(weeks_of(2, 100, 70)), path, steps=150)
    model, start = tomrt.load(path, "native"), weeks[0].date[0] + pd.Timedelta(weeks=70)
    found = {
        "100,000 members join, s": seconds(
            lambda: model["sales"].learn(weeks[0].assign(date=start))
        )
    }
    # A full window costs more to read than a short one.
    compact = [week.astype(dict.fromkeys([*KEYS, "promotion"], "category")) for week in weeks]
    dates = start + pd.to_timedelta(7 * np.arange(1, 118), "D")
    for part in np.split(np.arange(112), 4):
        model["sales"].learn(pd.concat([compact[i % 5].assign(date=dates[i]) for i in part]))
    weeks = [week.assign(date=date) for week, date in zip(weeks, dates[112:], strict=True)]
    times = sorted(seconds(lambda week=week: model["sales"].learn(week)) for week in weeks[:3])
    found["100,000 members learn, µs a row"] = 1e6 * times[1] / len(weeks[1])
    model.save(path)
    weeks[4].to_csv(file := folder / "week.csv", index=False)
    command = "learn", path, file, "-o", folder / "learned.onnx"
    times = sorted(seconds(lambda: common.tomrt(*command)) for _ in range(3))
    found["100,000 members: the command, s"] = times[1]
    return found


def of_a_weekly_series(folder: Path) -> dict[str, float]:
    """The growth of the file for each series that has five known columns, and then each year."""
    rows, path = pd.concat(weeks_of(2, 5, 260)), folder / "five.onnx"
    rows = rows.assign(
        **{
            name: np.random.default_rng(0).normal(size=len(rows)) + i
            for i, name in enumerate("abc")
        }
    )
    past, later = (rows[(rows.date < "2028") == is_past] for is_past in (True, False))
    train(past, path, steps=10)
    model, sizes = tomrt.load(path), [path.stat().st_size]
    for new in (pd.concat([past.assign(store=past.store + f"-{n}") for n in range(10)]), later):
        model["sales"].learn(new)
        model.save(path)
        sizes.append(path.stat().st_size)
    return {
        "a weekly series with five known columns, bytes": (sizes[1] - sizes[0]) / 100,
        "the file's growth in a year, bytes": sizes[2] - sizes[1],
    }


def beside_a_foundation_model(folder: Path) -> dict[str, float]:
    """Each takes in a week of 10,000 series and gives quantiles for 13 more, on one thread."""
    import torch

    weeks, path = (
        [week.drop(columns=["price", "promotion"]) for week in weeks_of(100, 100, 120)],
        folder / "many.onnx",
    )
    train(pd.concat([week[:200] for week in weeks[:104]]), path, horizon=13, quantiles=DECILES)
    task, times = tomrt.load(path, "native", 1)["sales"], []
    task.learn(pd.concat(weeks[:104]))
    for at in range(104, 107):
        asked = pd.concat(weeks[at + 1 : at + 14]).drop(columns="sold")
        times.append(
            seconds(
                lambda at=at, asked=asked: (task.learn(weeks[at]), task.predict_quantiles(asked))
            )
        )
    torch.set_num_threads(1)
    bolt = chronos_pipeline("chronos-bolt-tiny")
    histories = torch.tensor(
        np.column_stack([week.sold for week in weeks[:105]]), dtype=torch.float32
    )
    theirs = seconds(
        lambda: [bolt.predict_quantiles(own, 13, list(DECILES)) for own in histories.split(256)]
    )
    return {
        "10,000 series, a week and 13 ahead: tomrt, s": sorted(times)[1],
        "the same: Chronos-Bolt-tiny, s": theirs,
    }


def main() -> None:
    args = common.parser(__doc__).parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        parts = of_a_small_panel, of_many_members, of_a_weekly_series, beside_a_foundation_model
        found = {name: x for part in parts for name, x in part(Path(folder)).items()}
    print(text_table(["what", "measured"], [[name, number(x)] for name, x in found.items()]))
    common.save(args.results / "forecasting_cost.json", found)


if __name__ == "__main__":
    main()
