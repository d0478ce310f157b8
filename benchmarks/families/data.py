"""The families' files, the ways in which they are made harder, and how a method is scored."""

from pathlib import Path

import numpy as np
import pandas as pd

DATA_HELP = "a folder of NAME.csv.gz with the columns group, split and target; see docs/accuracy.md"
RESERVED = ["group", "split", "target"]


def read_families(folder: Path, only: list[str] | None = None) -> dict[str, pd.DataFrame]:
    files = {path.name.split(".")[0]: path for path in sorted(folder.glob("*.csv.gz"))}
    return {name: pd.read_csv(files[name]) for name in only or files}


def classes_of(frame: pd.DataFrame) -> list[str] | None:
    return None if pd.api.types.is_numeric_dtype(frame.target) else sorted(set(frame.target))


def absent_columns(frame: pd.DataFrame) -> dict[str, list[str]]:
    """A random quarter of the inputs, for each task."""
    rng, inputs = np.random.default_rng(0), [c for c in frame if c not in RESERVED]
    count = round(len(inputs) / 4)
    return {task: list(rng.permutation(inputs)[:count]) for task in frame.group.unique()}


def with_gaps(frame: pd.DataFrame) -> pd.DataFrame:
    absent, gapped = absent_columns(frame), frame.copy()
    for column in frame.columns.difference(RESERVED):
        lacking = [task for task, columns in absent.items() if column in columns]
        gapped[column] = frame[column].mask(frame.group.isin(lacking))
    return gapped


def latecomers(frame: pd.DataFrame) -> list[str]:
    """The quarter of the tasks that join afterwards."""
    return list(frame.group.unique()[3::4])


def skill(frame: pd.DataFrame, predictions: np.ndarray, tasks: list[str] | None = None) -> float:
    """The share of a pooled constant's squared error that is gone on the test rows, in points.

    `predictions` are [test rows, outputs]: a number, or probabilities in the order of `classes_of`.
    """
    classes, is_test = classes_of(frame), (frame.split == "test").to_numpy()
    truth = frame.target.to_numpy()[:, None]
    truth = (truth == np.array(classes, object) if classes else truth).astype(float)
    counted = frame.group[is_test].isin(tasks or frame.group).to_numpy()
    error, constant = (
        np.square(guess - truth[is_test])[counted].sum()
        for guess in (predictions.reshape(is_test.sum(), -1), truth[~is_test].mean(axis=0))
    )
    return float(100 * (1 - error / constant))
