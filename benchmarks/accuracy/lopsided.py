"""A made-up table of a million rows beside eight of fifty: accuracy and memory."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import tomrt as runtime
from benchmarks.common import parser, save, watch
from tomrt.base.display import text_table

ROWS, COLUMNS, SMALL_TABLES = 1_000_000, 40, 8


def table(rule: int, rows: int, columns: int, seed: int) -> pa.Table:
    weights = np.random.default_rng(rule).normal(size=columns) / columns**0.5
    x = np.random.default_rng([rule, seed]).normal(size=(rows, columns)).round(4)
    y = x @ weights + 0.5 * x[:, 0] * x[:, 1] > 0
    return pa.table({**{f"x{i}": column for i, column in enumerate(x.T)}, "y": y.astype(int)})


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--steps", type=int, default=400, help="the same for every run")
    args = options.parse_args()
    shapes = {"large": (0, ROWS, COLUMNS), "base": (0, 10_000, COLUMNS)}
    shapes |= {f"small{rule}": (rule, 50, 5) for rule in range(1, SMALL_TABLES + 1)}
    small = list(shapes)[2:]
    runs = {"small alone": small, "large alone": ["large"], "together": ["large", *small]}
    runs["the same with 10,000 rows"] = ["base", *small]
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, shape in shapes.items():
            pyarrow.csv.write_csv(table(*shape, seed=1), Path(folder, f"{name}.csv"))
        for run, names in runs.items():
            specs, path = [f"{folder}/{name}.csv:y" for name in names], Path(folder, "m.onnx")
            _, peak = watch("train", *specs, "--steps", args.steps, "-o", path)
            scores = {}
            for name, task in runtime.load(path).items():
                test = table(shapes[name][0], 20_000, shapes[name][2], seed=2)
                right = np.mean(task.predict(test) == test["y"].to_numpy())
                scores.setdefault("small" if name in small else "large", []).append(100 * right)
            means = {kind: np.mean(values) for kind, values in scores.items()}
            found[run] = {**means, "peak MB": peak / 1e6}
    keys = ["large", "small", "peak MB"]
    rows = [
        [run, *(f"{r[key]:.1f}" if key in r else "" for key in keys)] for run, r in found.items()
    ]
    print(text_table(["", *keys], rows))
    extra = found["together"]["peak MB"] - found["the same with 10,000 rows"]["peak MB"]
    print(f"Memory above the base, over the data as float32: {extra / (4e-6 * ROWS * COLUMNS):.2f}")
    save(args.results / "lopsided.json", {"steps": args.steps, "runs": found})


if __name__ == "__main__":
    main()
