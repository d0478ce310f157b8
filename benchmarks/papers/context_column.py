"""csMTL on one real table split by a context column, in place of the paper's fMRI data."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.papers import harness
from tomrt.training import Table, fit

METHODS = ("csMTL", "a network per region", "one network, no region")


def run(method: str, seed: int, steps: int, data: Path) -> dict:
    frame = pd.read_csv(data)
    is_test = np.random.default_rng(seed).random(len(frame)) < 0.25
    parts = [part for _, part in frame.groupby("region")] if method == METHODS[1] else [frame]
    errors = []
    for part in parts:
        stated = {"context": "region"} if method == "csMTL" else {"drop": "region"}
        train, test = part[~is_test[part.index]], part[is_test[part.index]]
        model = fit(
            [Table("t", train, "charges", **stated)],
            seed,
            model="csmtl",
            steps=steps,
            progress=False,
        )
        errors.append(model["t"].predict(test) - test.charges.to_numpy())
    return {"score": float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))}


def main() -> None:
    args = harness.arguments(__doc__, runs=3, data="insurance.csv")
    results = harness.compare(args, run, dict.fromkeys(METHODS, 400), args.data)
    harness.report(args, "context_column", "RMSE of charges", results, {}, 0)


if __name__ == "__main__":
    main()
