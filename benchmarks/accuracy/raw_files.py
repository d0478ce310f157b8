"""Twelve files as their publishers saved them, each trained alone, against LightGBM's defaults."""

import csv
import json
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

from benchmarks.common import parser, save, tomrt
from tomrt.base.display import number, text_table

# Each file's target, and the flags for what it leaves open.
FILES = {
    "penguins.csv": ("species",),
    "penguins_raw.csv": ("Species",),
    "titanic.csv": ("survived",),
    "Heart.csv": ("AHD",),
    "credit.csv": ("default",),
    "bank.csv": ("y",),
    "crx.data": ("column16", "--no-header"),
    "winequality-red.csv": ("quality", "--regression"),
    "Auto.csv": ("mpg",),
    "insurance.csv": ("charges",),
    "concrete.csv": ("strength",),
    "abalone.csv": ("column9", "--no-header", "--regression"),
}


def lightgbm_score(frame: pd.DataFrame, test: np.ndarray, target: str, metric: str) -> float:
    x, y = frame.drop(columns=target), frame[target]
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    x.columns = [f"x{place}" for place in range(x.shape[1])]
    kind = lightgbm.LGBMRegressor if metric == "rmse" else lightgbm.LGBMClassifier
    predicted = kind(verbose=-1).fit(x[~test], y[~test]).predict(x[test])
    if metric == "rmse":
        return float(np.mean((predicted - y[test]) ** 2) ** 0.5)
    return float(np.mean(predicted == y[test]))


def read_frame(path: Path) -> pd.DataFrame:
    unnamed = "--no-header" in FILES[path.name]
    delimiter = csv.Sniffer().sniff(path.read_text().partition("\n")[0], ",;").delimiter
    frame = pd.read_csv(path, sep=delimiter, header=None if unnamed else 0, na_values="?")
    return frame.rename(columns=lambda place: f"column{place + 1}") if unnamed else frame


def one_split(path: Path, seed: int, folder: Path) -> dict:
    """A random quarter of the file's lines is held out, and the rest are trained as they are."""
    target, *flags = FILES[path.name]
    reading = [flag for flag in flags if flag == "--no-header"]
    lines = path.read_text().strip().splitlines()
    head, body = ([], lines) if reading else (lines[:1], lines[1:])
    test = np.random.default_rng(seed).permutation(len(body)) % 4 == 0
    for name, chosen in (("train.csv", ~test), ("test.csv", test)):
        (folder / name).write_text("\n".join([*head, *np.array(body)[chosen]]))
    started = time.perf_counter()
    tomrt("train", f"{folder}/train.csv:{target}", *flags, "--seed", seed, "-o", folder / "m.onnx")
    seconds = time.perf_counter() - started
    scores = json.loads(
        tomrt("evaluate", folder / "m.onnx", folder / "test.csv", *reading, "--json")
    )
    metric, ours = next(iter(scores["tasks"]["train"].items()))
    theirs = lightgbm_score(read_frame(path), test, target, metric)
    return {"metric": metric, "tomrt": ours, "LightGBM": theirs, "seconds": seconds}


def main() -> None:
    options = parser(__doc__, "a folder with the files; see docs/accuracy.md")
    options.add_argument("--splits", type=int, default=1)
    args = options.parse_args()
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in FILES:
            runs = pd.DataFrame(
                one_split(args.data / name, s, Path(folder)) for s in range(args.splits)
            )
            found[name] = {"metric": runs.metric[0], **runs.mean(numeric_only=True).to_dict()}
    rows = [[name, r["metric"], *map(number, list(r.values())[1:])] for name, r in found.items()]
    print(text_table(["file", "metric", "tomrt", "LightGBM", "seconds"], rows))
    table = pd.DataFrame(found.values())
    classes, numbers = table[table.metric == "accuracy"], table[table.metric == "rmse"]
    print(f"Mean accuracy: {classes.tomrt.mean():.2%} against {classes.LightGBM.mean():.2%}")
    print(f"RMSE over LightGBM's: {np.exp(np.log(numbers.tomrt / numbers.LightGBM).mean()):.3f}")
    save(args.results / "raw_files.json", {"splits": args.splits, "files": found})


if __name__ == "__main__":
    main()
