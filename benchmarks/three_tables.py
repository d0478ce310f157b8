"""The README's three-table command against LightGBM's defaults, on rows that neither has seen."""

import json
import statistics
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.common import parser, save, tomrt

TARGETS = {"penguins": "species", "titanic": "survived", "Auto": "mpg"}


def lightgbm_score(frame: pd.DataFrame, target: str, metric: str) -> float:
    x, y, test = frame.drop(columns=[target, "split"]), frame[target], frame.split == "test"
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    kind = lightgbm.LGBMRegressor if metric == "rmse" else lightgbm.LGBMClassifier
    predicted = kind(verbose=-1).fit(x[~test], y[~test]).predict(x[test])
    return float(
        np.mean((predicted - y[test]) ** 2) ** 0.5
        if metric == "rmse"
        else np.mean(predicted == y[test])
    )


def one_split(data: Path, seed: int, folder: Path) -> dict:
    rng, frames = np.random.default_rng(seed), {}
    for name in TARGETS:
        frame = pd.read_csv(data / f"{name}.csv", na_values="?")
        frames[name] = frame.assign(
            split=rng.permutation(np.resize(["train"] * 3 + ["test"], len(frame)))
        )
        frames[name].to_csv(folder / f"{name}.csv", index=False)
    files, split = [folder / f"{name}.csv" for name in TARGETS], ("--split-column", "split")
    started = time.perf_counter()
    tomrt(
        "train",
        *(f"{f}:{TARGETS[f.stem]}" for f in files),
        *split,
        "--seed",
        seed,
        "-o",
        folder / "m.onnx",
    )
    found = {"seconds": time.perf_counter() - started}
    for name, entry in json.loads(tomrt("evaluate", folder / "m.onnx", *files, *split, "--json"))[
        "tasks"
    ].items():
        ((metric, score),) = entry.items()
        found[f"{name} {metric}, tomrt"] = score
        found[f"{name} {metric}, LightGBM"] = lightgbm_score(frames[name], TARGETS[name], metric)
    return found


def main() -> None:
    options = parser(__doc__, "a folder with penguins.csv, titanic.csv and Auto.csv")
    options.add_argument("--splits", type=int, default=3)
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        runs = [one_split(args.data, seed, Path(folder)) for seed in range(args.splits)]
    means = {name: statistics.mean(run[name] for run in runs) for name in runs[0]}
    print(*(f"{name}: {value:.3f}" for name, value in means.items()), sep="\n")
    save(args.results / "three_tables.json", {"means": means, "runs": runs})


if __name__ == "__main__":
    main()
