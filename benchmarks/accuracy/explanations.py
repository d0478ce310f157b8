"""Shapley values of made-up rules whose own are known, beside shap's permutation explainer."""

import math
import time
from collections.abc import Callable
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tomrt
from benchmarks.common import parser, save
from tomrt.base.display import number, text_table
from tomrt.export import to_onnx
from tomrt.training import Table, fit

Rule = Callable[[np.ndarray], np.ndarray]

# Each reads the first four columns, of so many in all, which are correlated by so much.
RULES: dict[str, tuple[Rule, int, float]] = {
    "linear": (lambda x: 3 * x[0] - 2 * x[1] + x[2], 6, 0),
    "curves": (lambda x: 2 * np.sin(2 * x[0]) + x[1] ** 2 + 2 * (x[2] > 0.4) + abs(x[3]), 8, 0),
    "pairs": (lambda x: 2 * x[0] * x[1] + 2 * x[2] * (x[3] > 0) + x[0], 10, 0),
    "triple": (lambda x: 2 * x[0] * x[1] * x[2] + 2 * x[3], 8, 0),
    "correlated": (lambda x: x[0] * x[1] + 2 * x[2] - x[3], 10, 0.6),
    "wide": (lambda x: 2 * x[0] * x[1] + 2 * x[2] - x[3], 30, 0),
}
TRAINING_ROWS, EXPLAINED_ROWS = 3_000, 100
# shap gets as many background rows as a model keeps, and one permutation, which is its least.
BACKGROUND_ROWS, DRAWS = 32, 3


def known_values(rule: Rule, rows: np.ndarray, background: np.ndarray) -> np.ndarray:
    def worth(chosen: tuple[int, ...]) -> np.ndarray:
        return rule(
            [rows[:, [c]] if c in chosen else background[None, :, c] for c in range(4)]
        ).mean(1)

    values = np.zeros(rows.shape)
    for column in range(4):
        for size in range(4):
            for others in combinations({0, 1, 2, 3} - {column}, size):
                values[:, column] += (
                    (worth((*others, column)) - worth(others)) / 4 / math.comb(3, size)
                )
    return values


def measure(rule: Rule, columns: int, correlation: float) -> dict[str, float]:
    import shap

    rng = np.random.default_rng(0)
    count = TRAINING_ROWS + EXPLAINED_ROWS
    x = rng.uniform(-1.7, 1.7, (count, columns)) * (1 - correlation) ** 0.5
    x += rng.uniform(-1.7, 1.7, (count, 1)) * correlation**0.5
    train, rows = x[:TRAINING_ROWS], x[TRAINING_ROWS:]
    frame = {f"x{i}": column for i, column in enumerate(train.T)}
    frame["y"] = rule(train.T) + rng.normal(0, 0.1, len(train))
    with TemporaryDirectory() as folder:
        to_onnx(fit([Table("t", frame, "y")], progress=False), path := Path(folder, "m.onnx"))
        task = tomrt.load(path, "native", threads=1)["t"]
    truth = known_values(rule, rows, train)

    def tried(explain: Callable[[np.ndarray], "shap.Explanation"]) -> tuple[float, float]:
        explain(rows[:2])  # shap compiles its loops on their first call.
        started, values = time.perf_counter(), explain(rows).values
        seconds = (time.perf_counter() - started) / len(rows)
        return float(np.linalg.norm(values - truth) / np.linalg.norm(truth)), seconds

    def peer() -> tuple[float, float]:
        masker = shap.maskers.Independent(rng.permutation(train)[:BACKGROUND_ROWS])
        explainer = shap.PermutationExplainer(task.predict, masker, seed=0)
        return tried(lambda x: explainer(x, max_evals=2 * columns + 1, silent=True))

    error, seconds = np.median([tried(task.explain) for _ in range(9)], axis=0)
    their_error, their_seconds = np.median([peer() for _ in range(DRAWS)], axis=0)
    return {
        "columns": columns,
        "error": error,
        "microseconds": 1e6 * seconds,
        "shap's error": their_error,
        "its microseconds": 1e6 * their_seconds,
        "times faster": their_seconds / seconds,
    }


def main() -> None:
    args = parser(__doc__).parse_args()
    found = {name: measure(*rule) for name, rule in RULES.items()}
    rows = [[name, *map(number, own.values())] for name, own in found.items()]
    print(text_table(["rule", *found["linear"]], rows))
    save(args.results / "explanations.json", {"rules": found})


if __name__ == "__main__":
    main()
