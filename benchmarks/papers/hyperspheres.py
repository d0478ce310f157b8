"""Concentric hyperspheres: 90 tasks with five training rows per class (TOM, table 3, figure 6)."""

import itertools

import numpy as np

from benchmarks.papers import harness, methods
from tomrt.base.charts import chart
from tomrt.schema.network import Architecture
from tomrt.training.loop.recipe import Recipe

PAPER = {
    "TOM": "92.90 ± 1.49",
    "oracle": "99.96 ± 0.02",
    "TOM-STL": "64.52 ± 1.83",
    "DR-STL": "42.56 ± 1.69",
    "DR-MTL": "54.42 ± 1.92",
    "SLO": "53.26 ± 1.91",
}
STEPS = {
    "TOM": 6_000,
    "oracle": 2_000,
    "TOM-STL": 120,
    "DR-STL": 120,
    "DR-MTL": 1_500,
    "SLO": 1_500,
}
RECIPE = Recipe(
    Architecture(width=48, embedding_size=2, scaled_sum=False),
    embedding_deviation=1e-3**0.5,
    size_power=0,
    tasks_per_step=12,
    rows_per_step=240,
    most_rows_per_task=32,
    knots=16,
    label_smoothing=0.1,
    learning_rate=4e-3,
    embedding_boost=3,
    weight_decay=0.2,
    dropout=0,
    hidden_cells=0,
    swapped_cells=0,
)


def generate(seed: int) -> tuple[list[harness.SplitTask], np.ndarray, np.ndarray]:
    """The tasks; each variable's true place, an origin or a class / 10; and which are classes."""
    rng = np.random.default_rng(seed)
    splits, classes, places, is_class = [], [], [], []
    for features, count in itertools.product(range(1, 11), range(2, 11)):
        origin, parts = rng.normal(size=features), []
        for rows in (5, 5, 100):
            y = np.repeat(np.arange(count), rows)
            direction = rng.normal(size=(len(y), features))
            parts.append(
                (
                    origin
                    + (y[:, None] + 1)
                    * direction
                    / np.linalg.norm(direction, axis=1, keepdims=True),
                    y,
                )
            )
        splits.append(parts)
        classes.append(count)
        places += [*origin, *np.arange(1, count + 1) / 10]
        is_class += [False] * features + [True] * count
    return harness.make_tasks(splits, classes), np.array(places), np.array(is_class)


def run(method: str, seed: int, steps: int) -> dict:
    tasks, places, _ = generate(seed)
    known = np.column_stack([places, 0 * places]) if method == "oracle" else None
    errors, embeddings = methods.train(method, tasks, RECIPE, steps, seed, known)
    return {"score": 100 * (1 - np.mean(errors)), "embeddings": embeddings}


def main() -> None:
    args = harness.arguments(__doc__, runs=2)
    results = harness.compare(args, run, STEPS)
    harness.report(args, "hyperspheres", "accuracy, %", results, PAPER, 1)
    z, (_, places, is_class) = results["TOM"]["runs"][0]["embeddings"], generate(0)
    with chart(args.results / "hyperspheres.png", 9, 3.6) as figure:
        shown = [
            (~is_class, 1, "Features, by their origin"),
            (is_class, 10, "Classes, by their radius"),
        ]
        for panel, (rows, factor, title) in zip(figure.subplots(1, 2), shown, strict=True):
            figure.colorbar(panel.scatter(*z[rows].T, c=factor * places[rows], s=10))
            panel.set_title(title)


if __name__ == "__main__":
    main()
