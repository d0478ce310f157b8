"""A simulated family at three sizes: training, the file, loading and mixed batches."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import tomrt as runtime
from benchmarks.common import medians, parser, save, watch
from tomrt.demo.simulation import simulated_shops

# Tasks, and the training rows of each.
SIZES = {"small": (100, 30), "medium": (5_000, 20), "large": (100_000, 20)}
TEST_ROWS, BATCH_ROWS = 5, 10_000


def measure(tasks: int, rows: int, folder: Path) -> dict[str, float]:
    table, path = simulated_shops(tasks, rows + TEST_ROWS), folder / "model.onnx"
    is_test = np.arange(table.num_rows) % (rows + TEST_ROWS) >= rows
    pyarrow.csv.write_csv(table.filter(~is_test), folder / "sales.csv")
    seconds, memory = watch(
        "train", f"{folder}/sales.csv:sold", "--task-column", "shop", "-o", path
    )
    started = time.perf_counter()
    model = runtime.load(path, threads=1)
    found = {
        "seconds": seconds,
        "peak GB": memory / 1e9,
        "seconds to load": time.perf_counter() - started,
    }
    test, family, member = table.filter(is_test), model["sales"], model[next(iter(model))]
    family.predict(test.slice(0, 1))
    found["seconds to load and answer a mixed batch"] = time.perf_counter() - started
    errors = family.predict(test) - test["sold"].to_numpy()
    found["skill"] = 100 * (1 - np.mean(errors**2) / np.var(test["sold"].to_numpy()))
    found["bytes"] = path.stat().st_size

    order = np.random.default_rng(0).permutation(np.resize(np.arange(test.num_rows), BATCH_ROWS))
    batch: pa.Table = test.take(order * TEST_ROWS % test.num_rows)
    frame = batch.to_pandas()
    times = medians({"mixed": (family.predict, [frame]), "one": (member.predict, [frame])}, 3)
    return found | {
        "tasks in the batch": frame.shop.nunique(),
        "µs a row, mixed": 1e6 * times["mixed"] / BATCH_ROWS,
        "µs a row, one task": 1e6 * times["one"] / BATCH_ROWS,
    }


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    args, found = options.parse_args(), {}
    for tasks, rows in (SIZES[size] for size in args.sizes):
        with tempfile.TemporaryDirectory() as folder:
            found[f"{tasks} x {rows}"] = figures = measure(tasks, rows, Path(folder))
        print(
            f"{tasks:,} tasks of {rows} rows:",
            *(f"{k}: {v:,.3f}" for k, v in figures.items()),
            sep="\n  ",
        )
    save(args.results / "families_scale.json", found)


if __name__ == "__main__":
    main()
