"""Add the Logic tasks to a csMTL model one by one, and see how much the earlier ones lose."""

import numpy as np
import pandas as pd

from benchmarks.common import save
from benchmarks.papers import harness
from benchmarks.papers.domains import LOGIC_CLAUSES, logic
from tomrt.training import Table, add, fit

ROWS, TEST_ROWS = 300, 2_000


def run(seed: int) -> tuple[list[float], list[float]]:
    """Each task's test accuracy when it was learned, and at the end."""
    rng = np.random.default_rng(seed)
    test = rng.random((TEST_ROWS, 10))
    model, first = None, []

    def accuracy(task: int) -> float:
        return 100 * float(np.mean(model[f"T{task}"].predict(test) == logic(test)[:, task]))

    for task in range(len(LOGIC_CLAUSES)):
        x = rng.random((ROWS, 10))
        table = Table(f"T{task}", pd.DataFrame(x).add_prefix("I").assign(y=logic(x)[:, task]), "y")
        model = (
            add(model, table, seed, progress=False)
            if model
            else fit([table], seed, model="csmtl", progress=False)
        )
        first.append(accuracy(task))
    return first, [accuracy(task) for task in range(len(first))]


def main() -> None:
    args = harness.arguments(__doc__, runs=3)
    first, last = np.array(
        harness.in_parallel(run, [(seed,) for seed in range(args.runs)], args.workers)
    ).transpose(1, 0, 2)
    print(
        "when learned:",
        *first.mean(axis=0).round(1),
        "\nat the end:  ",
        *last.mean(axis=0).round(1),
    )
    lost = (first - last)[:, :-1].mean(axis=1)
    print(f"Earlier tasks lost {harness.mean_and_error(lost, 2)} points, in {args.runs} runs.")
    save(
        args.results / "lifelong_logic.json",
        {"when learned": first.tolist(), "at the end": last.tolist()},
    )


if __name__ == "__main__":
    main()
