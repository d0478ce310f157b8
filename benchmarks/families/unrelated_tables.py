"""Made-up tables that share their columns' names but not their rules, together and apart."""

import numpy as np

from benchmarks.common import parser, save
from benchmarks.papers.harness import in_parallel
from tomrt.backends.interface import Options
from tomrt.base.display import text_table
from tomrt.training import Table, fit

COLUMNS = ("age", "price", "size", "speed", "depth", "weight")
TEST_ROWS = 500
# Each case's kind, its tables, and the rows of each.
CASES = [
    ("opposite signs", 8, 150),
    ("other units", 8, 150),
    ("unrelated numbers", 8, 150),
    ("unrelated numbers", 30, 50),
    ("unrelated numbers", 2, 1_500),
    ("unrelated classes", 5, 300),
]


def generate(kind: str, task: int, rows: int, seed: int) -> dict[str, np.ndarray]:
    own, rng = np.random.default_rng([seed, task]), np.random.default_rng([seed, task, rows])
    x = rng.normal(size=(rows, len(COLUMNS)))
    a, b, c, d = x.T[own.permutation(len(COLUMNS))[:4] if "unrelated" in kind else slice(4)]
    weights = (
        own.choice([-1, 1], 3) * own.uniform(0.7, 1.5, 3) if "unrelated" in kind else (2, 1, 1)
    )
    y = np.dot(weights, [a, np.sin(2 * b), c * d]) + 0.3 * rng.normal(size=rows)
    if kind == "opposite signs":
        y = y * (-1) ** task
    if kind == "other units":
        x = (x + own.normal(0, 3, len(COLUMNS))) * 10 ** own.uniform(-2, 3, len(COLUMNS))
        y = (y + own.normal(0, 3)) * 10 ** own.uniform(-2, 3)
    return {**dict(zip(COLUMNS, x.T, strict=True)), "outcome": y > 0 if "classes" in kind else y}


def mean_skill(
    kind: str, tables: int, rows: int, together: bool, seed: int, **settings: int
) -> float:
    """Each table counts alike, against its own constant guess."""
    family = None if together else False
    given = [
        Table(str(t), generate(kind, t, rows, seed), "outcome", family=family)
        for t in range(tables)
    ]
    model, skills = fit(given, seed, progress=False, **settings), []
    assert bool(model.families) == together
    for task in range(tables):
        test, own = generate(kind, task, TEST_ROWS, seed), model[str(task)]
        found = own.predict_proba(test)[:, 1] if own.classes else own.predict(test)
        skills.append(1 - np.mean((found - test["outcome"]) ** 2) / np.var(test["outcome"]))
    return float(100 * np.mean(skills))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seed", type=int, default=0)
    args = options.parse_args()
    jobs = [(*case, together, args.seed) for case in CASES for together in (True, False)]
    skills = np.reshape(in_parallel(mean_skill, jobs, Options.checked().threads), (-1, 2)).tolist()
    found = {
        f"{kind}, {tables} x {rows}": pair
        for (kind, tables, rows), pair in zip(CASES, skills, strict=True)
    }
    print(
        text_table(
            ["skill", "together", "apart"],
            [[n, *(f"{s:.1f}" for s in p)] for n, p in found.items()],
        )
    )
    save(args.results / "families_unrelated_tables.json", {"together, apart": found})


if __name__ == "__main__":
    main()
