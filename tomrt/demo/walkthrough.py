"""`tomrt demo`: train, export, predict and forecast on simulated shops and scikit-learn's
tables.
"""

import statistics
import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tomrt import Task, load
from tomrt.base.display import number, text_table
from tomrt.base.errors import TomrtError, listed
from tomrt.base.extras import require
from tomrt.base.paths import check_output, os_errors
from tomrt.demo.simulation import simulated_loans, simulated_sales, simulated_shops
from tomrt.export import to_onnx
from tomrt.formats.writing import write_table
from tomrt.inference import scores
from tomrt.model.task import predictor_of
from tomrt.training import Table, fit

_TRAINING_SECONDS = 60
_BATCH = 1_024
_LOANS = 2_000
_SHOPS, _DAYS = 40, 25
_STORES, _ITEMS, _PAST_WEEKS, _LATER_WEEKS = 6, 5, 104, 26
_HORIZON = 18
_TARGETS = {
    "iris": "species",
    "wine": "cultivar",
    "breast_cancer": "diagnosis",
    "digits": "digit",
    "diabetes": "progression",
}


def run_demo(output: Path | None, seconds: float = _TRAINING_SECONDS) -> None:
    """Print the whole demo, and write its model to `output` if that is given."""
    if output is not None:
        check_output(output)
    print("All sales here are simulated. The other tables are real.")
    _forecast(seconds / 2)
    tables = [_shops(), *bundled_tables()]
    trained = fit(tables, time_limit=seconds)
    print(trained.summary)
    with tempfile.TemporaryDirectory() as folder:
        path = output or Path(folder, "demo.onnx")
        to_onnx(trained, path)
        model = load(path, threads=1)
    rows = []
    for table in tables:
        task = model[table.name]
        found = scores.evaluate(predictor_of(task), table.frame, "split")[0].score
        columns = table.frame.select(task.columns)
        times = [_microseconds_per_row(task, columns, count) for count in (1, _BATCH)]
        rows.append([table.name, found.metric, number(found.value), *(f"{t:.2f}" for t in times)])
    print(f"\nOn test rows, with the {model.backend} backend and one thread:")
    print(text_table(["task", "metric", "test", "µs for one row", "µs per row in a batch"], rows))


def _weeks() -> tuple[pa.Table, list[pa.Table]]:
    """The simulated sales up to the end of training, and then those of each later week."""
    sales = simulated_sales(_STORES, _ITEMS, _PAST_WEEKS + _LATER_WEEKS, has_holidays=True)
    size = _STORES * _ITEMS
    starts = range(_PAST_WEEKS * size, sales.num_rows, size)
    return sales.slice(0, starts[0]), [sales.slice(start, size) for start in starts]


def _forecast(seconds: float) -> None:
    past, weeks = _weeks()
    table = Table(
        "weekly", past, "sold", task_column=["store", "item"], time_column="date", holidays="US"
    )
    with tempfile.TemporaryDirectory() as folder:
        to_onnx(
            fit([table], horizon=_HORIZON, time_limit=seconds), path := Path(folder, "weekly.onnx")
        )
        learning, fixed = (load(path, threads=1)["weekly"] for _ in range(2))
    _plan(fixed, weeks[:_HORIZON])
    errors, times, last = [], [], past["sold"].to_numpy()[-weeks[0].num_rows :]
    for week in weeks:
        found, last = (learning.predict(week), fixed.predict(week), last), week["sold"].to_numpy()
        errors.append(np.square(np.array(found) - last).mean(axis=1))
        times.append(timeit.timeit(partial(learning.learn, week), number=1))
    methods = "learning each week", "never learning", "the last value"
    rmse = map(number, np.sqrt(np.mean(errors, axis=0)))
    print(f"{_ITEMS} items in {_STORES} stores, predicted one week ahead for {len(weeks)} weeks:")
    print(text_table(["method", "rmse"], list(map(list, zip(methods, rmse, strict=True)))))
    print(f"Learning a week took {1e3 * statistics.median(times):.1f} ms.\n")


def _plan(task: Task, weeks: list[pa.Table]) -> None:
    """Print each month's forecast total and its parts, beside what was then sold."""
    later = pa.concat_tables(weeks)
    plan = task.forecast(
        future=later.drop_columns("sold"), total_by=[], total_over="month", explain=True
    )
    weekly = [week["sold"].to_numpy().sum() for week in weeks]
    sold = np.add.reduceat(weekly, np.cumsum(plan["periods"]) - plan["periods"])
    shown = {name.removeprefix("sold_"): x for name, x in plan.items() if name.startswith("sold_")}
    shown = {"weeks": plan["periods"], "sold": sold, "forecast": plan["sold"]} | shown
    months = np.datetime_as_string(plan["date"], "M").tolist()
    rows = [[month, *(f"{x[i]:,.0f}" for x in shown.values())] for i, month in enumerate(months)]
    print(f"A plan for all stores, made {len(weeks)} weeks before its end, and its parts:")
    print(text_table(["month", *shown], rows), end="\n\n")


def write_tables(folder: Path) -> None:
    """Write the demo's tables into a folder as CSV files, to try the other commands on."""
    sales = simulated_shops(_SHOPS + 1, _DAYS + 1)
    is_today = np.arange(sales.num_rows) % (_DAYS + 1) == _DAYS
    past = sales.filter(~is_today)
    files = {
        folder / "sales.csv": past.slice(0, _SHOPS * _DAYS),
        folder / f"shop{_SHOPS + 1}.csv": past.slice(_SHOPS * _DAYS).drop_columns("shop"),
        folder / "today.csv": sales.filter(is_today).slice(0, _SHOPS).drop_columns("sold"),
    }
    history, weeks = _weeks()
    files |= {
        folder / "weekly.csv": history,
        folder / "next_week.csv": weeks[0].drop_columns("sold"),
        folder / "planned_prices.csv": pa.concat_tables(weeks[:_HORIZON]).drop_columns("sold"),
        folder / "last_week.csv": weeks[0],
        folder / "later.csv": pa.concat_tables(weeks[1:]),
        folder / "loans.csv": simulated_loans(_LOANS),
        folder / "later_loans.csv": simulated_loans(_LOANS, seed=1),
    }
    simulated = listed(map(str, files))
    files |= {folder / f"{t.name}.csv": t.frame.drop_columns("split") for t in bundled_tables()}
    with os_errors(folder, "make the folder"):
        folder.mkdir(parents=True, exist_ok=True)
    if taken := [str(path) for path in files if path.exists()]:
        raise TomrtError(f"{listed(taken)} would be overwritten. Choose another folder.")
    for path, frame in files.items():
        write_table(iter([frame]), path)
    print(f"Wrote {listed(map(str, files))}. Of those, {simulated} are simulated.")


def _shops() -> Table:
    sales = simulated_shops(_SHOPS, 2 * _DAYS)
    split = np.resize(["train", "test"], sales.num_rows)
    return Table(
        "sales",
        sales.append_column("split", [split]),
        "sold",
        split_column="split",
        task_column="shop",
    )


def bundled_tables() -> list[Table]:
    """The real tables that come with scikit-learn, each with a column that marks test rows."""
    datasets, rng = require("sklearn.datasets", "train"), np.random.default_rng(0)
    tables = []
    for name, target in _TARGETS.items():
        bunch = getattr(datasets, f"load_{name}")()
        truth = bunch.target_names[bunch.target] if "target_names" in bunch else bunch.target
        split = rng.permutation(np.resize(["train"] * 3 + ["test"], len(truth)))
        names = [
            str(column).removesuffix(" (cm)").replace(" ", "_") for column in bunch.feature_names
        ]
        frame = pa.table(
            {**dict(zip(names, bunch.data.T, strict=True)), target: truth, "split": split}
        )
        tables.append(Table(name, frame, target, split_column="split"))
    return tables


def _microseconds_per_row(task: Task, table: pa.Table, count: int) -> float:
    table = table.take(np.arange(count) % table.num_rows)
    rows: Any = table.to_pylist() if task.members else np.column_stack(table.columns)
    times = timeit.repeat(lambda: task.predict(rows), number=1, repeat=20 + 2_000 // len(rows))
    return 1e6 * statistics.median(times) / len(rows)
