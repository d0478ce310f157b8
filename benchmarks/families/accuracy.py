"""Test skill on real families, from a file per task and default settings, beside the peers'.

The peers' scores are those that `python -m benchmarks.families.peers` last recorded.
"""

import json
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import tomrt
from benchmarks.common import RESULTS, parser, save
from benchmarks.families.data import (
    DATA_HELP,
    absent_columns,
    classes_of,
    latecomers,
    read_families,
    skill,
)
from benchmarks.papers.harness import in_parallel
from tomrt.backends.interface import Options
from tomrt.base.display import text_table
from tomrt.export import to_onnx
from tomrt.training import Table, TrainedModel, add, fit

# Each case, and the one of the peers' that it stands beside.
CASES = {"whole": "whole", "wide": "whole", "csmtl": "whole", "gaps": "gaps", "joining": "joining"}
OPTIONS = {"wide": {"width": 128}, "csmtl": {"model": "csmtl"}}


def tables_of(frame: pd.DataFrame, folder: Path, gaps: bool) -> dict[str, Table]:
    """Named as a family, since some have columns that only count."""
    absent, found = absent_columns(frame), {}
    for task, rows in frame.groupby("group", sort=False):
        file = folder / f"{task}.csv"
        rows.drop(columns=["group", *(absent[task] if gaps else [])]).to_csv(file, index=False)
        found[task] = Table.from_file(file, "target", split_column="split", family="family")
    return found


def answers_of(trained: TrainedModel, frame: pd.DataFrame, folder: Path) -> np.ndarray:
    to_onnx(trained, folder / "model.onnx")
    model, test = tomrt.load(folder / "model.onnx"), frame[frame.split == "test"]
    predictions = np.empty((len(test), len(classes_of(frame) or [0])))
    for task, rows in test.groupby("group").indices.items():
        predict = model[task].predict_proba if classes_of(frame) else model[task].predict
        predictions[rows] = predict(test.iloc[rows]).reshape(len(rows), -1)
    return predictions


def run(case: str, frame: pd.DataFrame, seed: int) -> dict[str, float]:
    warnings.simplefilter("ignore", tomrt.UnseenCategoryWarning)
    late = latecomers(frame) if case == "joining" else []
    with tempfile.TemporaryDirectory() as name:
        tables = tables_of(frame, Path(name), case == "gaps")
        fitted = [table for task, table in tables.items() if task not in late]
        started = time.perf_counter()
        model = fit(fitted, seed, progress=False, **OPTIONS.get(case, {}))
        found, times = {"seconds": time.perf_counter() - started}, []
        for task in late:
            started = time.perf_counter()
            model = add(model, tables[task], seed, progress=False)
            times.append(time.perf_counter() - started)
        if late:
            found["seconds to join"] = float(np.median(times))
        return found | {"skill": skill(frame, answers_of(model, frame, Path(name)), late)}


def main() -> None:
    options = parser(__doc__, DATA_HELP)
    options.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options.add_argument("--seed", type=int, default=0)
    args = options.parse_args()
    families = read_families(args.data)
    jobs = [(case, frame, args.seed) for case in args.cases for frame in families.values()]
    each = iter(in_parallel(run, jobs, Options.checked().threads))
    found = {case: {name: next(each) for name in families} for case in args.cases}
    save(args.results / "families.json", {"seed": args.seed, "cases": found})

    peers = json.loads((RESULTS / "families_peers.json").read_text())["families"]
    names = list(next(iter(peers.values())))
    for case, ours in found.items():
        rows = {f: [ours[f]["skill"], *(peers[f][p][CASES[case]] for p in names)] for f in families}
        rows["mean"] = np.mean(list(rows.values()), axis=0)
        shown = [[name, *(f"{value:.1f}" for value in row)] for name, row in rows.items()]
        print(text_table([case, "tomrt", *names], shown), end="\n\n")


if __name__ == "__main__":
    main()
