"""The transposed Gaussian process: 100 tasks of ten training rows (TOM, table 3, figure 5)."""

import itertools
from dataclasses import replace

import numpy as np

from benchmarks.papers import harness, methods
from tomrt.base.charts import chart
from tomrt.schema.network import Architecture
from tomrt.training.loop.recipe import Recipe

PAPER = {
    "TOM": "0.346 ± 0.031",
    "oracle": "0.342 ± 0.026",
    "TOM-STL": "0.552 ± 0.027",
    "DR-STL": "0.373 ± 0.030",
    "DR-MTL": "0.397 ± 0.032",
    "SLO": "0.568 ± 0.028",
}
STEPS = {"TOM": 4_000, "oracle": 4_000, "TOM-STL": 80, "DR-STL": 60, "DR-MTL": 1_000, "SLO": 1_000}
RECIPE = Recipe(
    Architecture(width=48, embedding_size=2, scaled_sum=False),
    embedding_deviation=1e-3**0.5,
    size_power=0,
    rows_per_step=128,
    most_rows_per_task=16,
    learning_rate=6e-3,
    weight_decay=0.1,
    dropout=0,
    hidden_cells=0,
    swapped_cells=0,
    autoencode=True,
)
# The baselines do better with the paper's dropout.
BASELINE_RECIPE = replace(RECIPE, weight_decay=0.3, dropout=0.5)


def covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * (a[:, None] - b) ** 2)


def generate(seed: int) -> tuple[list[harness.SplitTask], np.ndarray]:
    """The tasks, and where each variable is measured."""
    rng = np.random.default_rng(seed)
    splits, places = [], []
    for inputs, outputs in itertools.product(range(1, 11), repeat=2):
        at = rng.uniform(0, 5, inputs + outputs)
        draws = rng.multivariate_normal(np.zeros(len(at)), covariance(at, at), 120, method="eigh")
        splits.append([(part[:, :inputs], part[:, inputs:]) for part in np.split(draws, [10, 20])])
        places.append(at)
    return harness.make_tasks(splits, [0] * len(splits)), np.concatenate(places)


def run(method: str, seed: int, steps: int) -> dict:
    tasks, places = generate(seed)
    known = np.column_stack([places - 2.5, 0 * places]) if method == "oracle" else None
    recipe = BASELINE_RECIPE if method in methods.BASELINES else RECIPE
    errors, embeddings = methods.train(method, tasks, recipe, steps, seed, known)
    return {"score": float(np.mean(errors)), "embeddings": embeddings}


def main() -> None:
    args = harness.arguments(__doc__, runs=2)
    results = harness.compare(args, run, STEPS)
    harness.report(args, "gaussian_process", "MSE", results, PAPER, 3)
    (tasks, places), z = generate(0), results["TOM"]["runs"][0]["embeddings"]
    task = tasks[44]
    with chart(args.results / "gaussian_process.png", 9, 3.6) as figure:
        left, right = figure.subplots(1, 2)
        at = places[task.schema.inputs.start : task.schema.outputs.stop]
        for x, y in zip(task.data.train.cells[:4], task.data.train.targets, strict=False):
            left.plot(np.sort(at), np.append(x, y)[at.argsort()], ":", color="0.5")
            left.scatter(at[: len(x)], x, facecolor="white", edgecolor="black", zorder=3)
            left.scatter(at[len(x) :], y, color="black", zorder=3)
        left.set(title="One task: inputs white, outputs black", xlabel="true place")
        figure.colorbar(right.scatter(*z.T, c=places, s=8))
        right.set_title("Learned embeddings, by true place")


if __name__ == "__main__":
    main()
