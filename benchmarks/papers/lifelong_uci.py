"""Add 15 small UCI tables to a TOM model of the other 62, against training all 77 jointly.

The joint scores are those that `python -m benchmarks.accuracy.uci` last recorded.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import tomrt as runtime
from benchmarks.accuracy.tables import DATA_HELP, task_files
from benchmarks.common import RESULTS, parser, save, tomrt
from tomrt.base.display import text_table

FLAGS = ("--split-column", "split", "--classification")


def main() -> None:
    options = parser(__doc__, DATA_HELP)
    options.add_argument("--base", type=Path, help="a model of the 62, if there is one already")
    args = options.parse_args()
    files = task_files(args.data, 1_000)
    left_out = list(files)[2::5]
    with tempfile.TemporaryDirectory() as name:
        base, grown = args.base or Path(name, "base.onnx"), Path(name, "grown.onnx")
        if not base.exists():
            tomrt(
                "train",
                *(f"{f}:label" for t, f in files.items() if t not in left_out),
                *FLAGS,
                "-o",
                base,
            )
        seconds = {}
        for task in left_out:
            started = time.perf_counter()
            tomrt("add", grown if seconds else base, f"{files[task]}:label", *FLAGS, "-o", grown)
            seconds[task] = time.perf_counter() - started
        after = runtime.load(grown)
        for task, before in runtime.load(base).items():
            rows = pd.read_csv(files[task])
            np.testing.assert_array_equal(
                after[task].predict_proba(rows), before.predict_proba(rows)
            )
        scores = tomrt("evaluate", grown, *(files[t] for t in left_out), *FLAGS[:2], "--json")
    added = json.loads(scores)["tasks"]
    together = json.loads((RESULTS / "uci77.json").read_text())["tables"]
    results = {
        t: {
            "added": 100 * added[t]["accuracy"],
            "joint": 100 * together[t]["accuracy"],
            "seconds": seconds[t],
        }
        for t in left_out
    }
    results["mean"] = {
        key: statistics.mean(r[key] for r in results.values()) for key in results[left_out[0]]
    }
    print(
        text_table(
            ["", *results["mean"]],
            [[t, *(f"{v:.1f}" for v in r.values())] for t, r in results.items()],
        )
    )
    print("Every old answer is bit-identical.")
    save(args.results / "lifelong_uci.json", {"tables": results})


if __name__ == "__main__":
    main()
