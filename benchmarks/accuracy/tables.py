"""The UCI tables, and how any method's probabilities for their test rows are scored."""

import csv
from pathlib import Path

import numpy as np
import pyarrow.csv
from numpy.typing import NDArray

DATA_HELP = "a folder with index.csv and TASK.csv.gz; see docs/accuracy.md"
SMALL_ROWS = 1_000

Part = tuple[NDArray[np.float64], NDArray[np.int64]]

# A forest can give the true class exactly 0, and one such row would decide a mean of logarithms.
_LEAST_PROBABILITY = 1e-3
_BINS = 10


def task_files(data: Path, max_rows: float) -> dict[str, Path]:
    with (data / "index.csv").open() as index:
        tasks = [row["task"] for row in csv.DictReader(index) if int(row["rows"]) <= max_rows]
    return {task: data / f"{task}.csv.gz" for task in tasks}


def read_parts(path: Path) -> dict[str, Part]:
    """Inputs and labels of "train", "val" and "test"."""
    table = pyarrow.csv.read_csv(path)
    split, labels = np.array(table["split"].to_pylist()), table["label"].to_numpy()
    inputs = np.column_stack([column.to_numpy() for column in table.columns[1:-1]]).astype(float)
    return {part: (inputs[split == part], labels[split == part]) for part in np.unique(split)}


def quality(
    probabilities: NDArray[np.float64], classes: NDArray[np.int64], truth: NDArray[np.int64]
) -> dict[str, float]:
    """Accuracy, log-loss, and the expected calibration error over ten bins of confidence."""
    right = classes[probabilities.argmax(axis=1)] == truth
    of_truth = (probabilities * (classes == truth[:, None])).sum(axis=1)
    confidence = probabilities.max(axis=1)
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return {
        "accuracy": float(right.mean()),
        "log_loss": float(-np.log(np.maximum(of_truth, _LEAST_PROBABILITY)).mean()),
        "calibration": float(np.abs(np.bincount(bins, confidence - right)).sum() / len(truth)),
    }
