"""The paper's 90 hypersphere tasks as a user's tables, by default and with each recipe."""

import time
from unittest import mock

import numpy as np

from benchmarks.common import parser, save
from benchmarks.papers.harness import in_parallel
from benchmarks.papers.hyperspheres import generate
from tomrt.backends.interface import Options
from tomrt.training import Table, fit
from tomrt.training.data.training_rows import Rows
from tomrt.training.default import tiny_tables

CASES = ("teachers, with no trial", "default", "--preset shared")


def as_tables(seed: int) -> list[tuple[Table, dict[str, np.ndarray]]]:
    """Each task with its test rows."""

    def columns(*parts: Rows) -> dict[str, np.ndarray]:
        cells, labels = np.vstack([p.cells for p in parts]), np.vstack([p.targets for p in parts])
        return {f"x{i}": x for i, x in enumerate(cells.T, 1)} | {"label": labels[:, 0].astype(int)}

    return [
        (Table(t.schema.name, columns(t.data.train, t.data.validation), "label"), columns(t.test))
        for t in generate(seed)[0]
    ]


def run(case: str, seed: int) -> dict[str, float]:
    (tables, tests), started = zip(*as_tables(seed), strict=True), time.perf_counter()
    trial = (lambda *_: False) if case == CASES[0] else tiny_tables.wins_trial
    with mock.patch.object(tiny_tables, "wins_trial", trial):
        model = fit(
            tables, seed, preset="shared" if case == CASES[2] else "default", progress=False
        )
    seconds = time.perf_counter() - started
    right = [model[t.name].predict(x) == x["label"] for t, x in zip(tables, tests, strict=True)]
    return {"accuracy": 100 * float(np.mean([each.mean() for each in right])), "seconds": seconds}


def main() -> None:
    args = parser(__doc__).parse_args()
    found = in_parallel(run, [(case, 0) for case in CASES], Options.checked().threads)
    for case, figures in zip(CASES, found, strict=True):
        print(f"{case}: {figures['accuracy']:.1f}% in {figures['seconds']:.0f} s")
    save(args.results / "tiny_tables.json", dict(zip(CASES, found, strict=True)))


if __name__ == "__main__":
    main()
