"""The whole job on the real tables that scikit-learn bundles, through the public API."""

import statistics
import tempfile
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tomrt import Task, load, scores
from tomrt.display import number, text_table
from tomrt.export import to_onnx
from tomrt.extras import require
from tomrt.files.paths import check_output
from tomrt.training import Table, fit

_TRAINING_SECONDS = 30
_BATCH = 1_024


def run(output: Path | None, seconds: float = _TRAINING_SECONDS) -> None:
    if output is not None:
        check_output(output)
    tables = bundled_tables()
    trained = fit(tables, time_limit=seconds)
    print(trained.summary)
    with tempfile.TemporaryDirectory() as folder:
        path = output or Path(folder, "demo.onnx")
        to_onnx(trained, path)
        model = load(path, threads=1)
    rows = []
    for table in tables:
        task = model[table.name]
        (found,) = scores.evaluate(task, table.frame, "split").values()
        cells = np.column_stack([table.frame[name] for name in task.columns])
        times = [
            _microseconds_per_row(task, np.resize(cells, (n, cells.shape[1]))) for n in (1, _BATCH)
        ]
        rows.append([table.name, found.metric, number(found.value), *(f"{t:.1f}" for t in times)])
    print(f"\nOn test rows, with the {model.backend} backend and one thread:")
    print(text_table(["task", "metric", "test", "µs for one row", "µs per row in a batch"], rows))


def bundled_tables() -> list[Table]:
    require("sklearn", "train")
    from sklearn import datasets

    rng = np.random.default_rng(0)
    tables = []
    for name in ("iris", "wine", "breast_cancer", "digits", "diabetes"):
        bunch = getattr(datasets, f"load_{name}")()
        truth = bunch.target_names[bunch.target] if "target_names" in bunch else bunch.target
        split = rng.permutation(np.resize(["train"] * 3 + ["test"], len(truth)))
        columns = dict(zip(map(str, bunch.feature_names), bunch.data.T, strict=True))
        frame = pa.table({**columns, "target": truth, "split": split})
        tables.append(Table(name, frame, "target", split_column="split"))
    return tables


def _microseconds_per_row(task: Task, rows: Any) -> float:
    times = timeit.repeat(lambda: task.predict(rows), number=1, repeat=20 + 2_000 // len(rows))
    return 1e6 * statistics.median(times) / len(rows)
