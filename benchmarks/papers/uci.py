"""UCI tables of at most 1,000 rows, with the paper's five metrics (TOM, table 4b, figure 6c)."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.manifold import TSNE

from benchmarks.accuracy.tables import DATA_HELP, task_files
from benchmarks.common import save
from benchmarks.papers import harness, methods
from tomrt.base.charts import chart
from tomrt.base.display import text_table
from tomrt.schema.scaling import scale_cells
from tomrt.training.data.dataset import prepare
from tomrt.training.data.table import Table
from tomrt.training.data.training_rows import Rows
from tomrt.training.loop.recipe import Recipe

STEPS = {"TOM": 3_000, "TOM-STL": 150, "DR-STL": 150, "SLO": 2_000, "DR-MTL": 2_000}
MAX_ROWS = 1_000


def load(data: Path) -> list[harness.SplitTask]:
    tasks, rng = [], np.random.default_rng(0)
    for name, file in task_files(data, MAX_ROWS).items():
        frame = pd.read_csv(file)
        table = Table(name, frame, "label", classification=True, split_column="split")
        first = tasks[-1].schema.outputs.stop if tasks else 0
        dataset = prepare(table, rng).with_schema(first_variable=first)
        test, schema = frame[frame.split == "test"], dataset.schema
        cells = scale_cells(schema.columns, test[[c.name for c in schema.columns]].to_numpy(float))
        codes = pd.Index(schema.targets[0].labels).get_indexer(test.label)
        tasks.append(
            harness.SplitTask(
                dataset,
                Rows(cells[codes >= 0], codes[codes >= 0, None].astype("f4")),
                np.mean(codes >= 0),
            )
        )
    return tasks


def run(method: str, seed: int, steps: int, data: Path) -> dict:
    tasks = load(data)
    errors, embeddings = methods.train(method, tasks, Recipe(), steps, seed)
    accuracy = {
        t.schema.name: 100 * (1 - e) * t.answerable for t, e in zip(tasks, errors, strict=True)
    }
    return {"accuracy": accuracy, "embeddings": embeddings}


def five_metrics(accuracy: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each metric for every task and method, from accuracies with a row per task."""
    accuracy = accuracy.round(3)
    best, worst = accuracy.max(axis=1), accuracy.min(axis=1)
    is_best = accuracy.eq(best, axis=0)
    return {
        "win %": 100.0 * is_best.mul(is_best.sum(axis=1) == 1, axis=0),
        "best %": 100.0 * is_best,
        "mean rank": accuracy.rank(axis=1, ascending=False, method="min") - 1,
        "normalised accuracy": (100 * accuracy.sub(worst, axis=0).div(best - worst, axis=0)).fillna(
            100
        ),
        "mean accuracy": accuracy,
    }


def show(title: str, accuracy: pd.DataFrame, steps: dict[str, str]) -> None:
    metrics = five_metrics(accuracy)
    rows = [
        [
            method,
            *(
                harness.mean_and_error(m[method].tolist(), 2 if "rank" in name else 1)
                for name, m in metrics.items()
            ),
            steps.get(method, ""),
        ]
        for method in STEPS
    ]
    print(text_table([f"{title}, {len(accuracy)} tables", *metrics, "steps"], rows), end="\n\n")


def main() -> None:
    args = harness.arguments(__doc__, runs=1, data=DATA_HELP)
    results = harness.compare(args, run, STEPS, args.data)
    ours = pd.DataFrame(
        {
            m: pd.DataFrame([r["accuracy"] for r in found["runs"]]).mean()
            for m, found in results.items()
        }
    )
    show(
        f"ours, runs: {args.runs}", ours, {m: f"{found['steps']:,}" for m, found in results.items()}
    )
    if (published := args.data / "paper_results.csv").exists():
        paper = pd.read_csv(published, index_col="task")
        show("paper", paper[paper.index.isin(ours.index)], {})
    steps = {method: found["steps"] for method, found in results.items()}
    save(
        args.results / "uci_paper.json",
        {"runs": args.runs, "steps": steps, "accuracy": ours.round(2).to_dict()},
    )

    points = TSNE(random_state=0).fit_transform(results["TOM"]["runs"][0]["embeddings"])
    is_class = np.isin(
        np.arange(len(points)), [v for t in load(args.data) for v in t.schema.outputs]
    )
    with chart(args.results / "uci_embeddings.png", 5, 4) as figure:
        panel = figure.subplots()
        for rows, label in ((~is_class, "features"), (is_class, "classes")):
            panel.scatter(*points[rows].T, s=5, label=label)
        panel.set(title="Embeddings, by t-SNE", xticks=[], yticks=[])
        panel.legend(frameon=False)


if __name__ == "__main__":
    main()
