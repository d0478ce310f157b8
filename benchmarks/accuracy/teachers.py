"""How much of another model's skill the network keeps, on the raw files' test rows."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.accuracy.raw_files import FILES, read_frame
from benchmarks.common import parser, save
from benchmarks.papers.harness import in_parallel
from tomrt.backends.interface import Options
from tomrt.base.display import text_table
from tomrt.training import Table, fit

NUMBERS = ("winequality-red.csv", "Auto.csv", "insurance.csv", "concrete.csv", "abalone.csv")
# RealMLP takes minutes on the larger files.
SMALL = ("Heart.csv", "crx.data", "Auto.csv", "insurance.csv")


def catboost(is_class: bool, labels: list[str]) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    kind = CatBoostClassifier if is_class else CatBoostRegressor
    return kind(thread_count=1, verbose=0, allow_writing_files=False, cat_features=labels)


def pipeline(is_class: bool, labels: list[str]) -> Any:
    from sklearn.compose import make_column_transformer
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    forest = (RandomForestClassifier if is_class else RandomForestRegressor)(random_state=0)
    return make_pipeline(
        make_column_transformer((encoder, labels), remainder="passthrough"), forest
    )


def real_mlp(is_class: bool, labels: list[str]) -> Any:
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    return (RealMLP_TD_Classifier if is_class else RealMLP_TD_Regressor)(
        n_threads=1, random_state=0
    )


TEACHERS: dict[str, Callable] = {
    "CatBoost": catboost,
    "a forest's pipeline": pipeline,
    "RealMLP": real_mlp,
}


def skills(name: str, path: Path) -> list[float]:
    """The teacher's, fitted by itself, and the network's. Gaps are filled, for RealMLP's sake."""
    warnings.simplefilter("ignore")
    frame, is_class = read_frame(path), path.name not in NUMBERS
    y = frame.pop(FILES[path.name][0])
    text = frame.select_dtypes(exclude="number")
    frame = frame.drop(
        columns=[c for c in frame if "Unnamed" in c or (c in text and text[c].nunique() > 20)]
    )
    labels = [column for column in frame if column in text]
    frame = (
        frame.fillna(frame.median(numeric_only=True))
        .fillna("none")
        .astype(dict.fromkeys(labels, "category"))
    )
    test = np.random.default_rng(0).permutation(len(frame)) % 4 == 0
    kind = {"classification" if is_class else "regression": True}
    table = Table(
        "t",
        frame[~test].assign(target=y),
        "target",
        numeric=list(frame.select_dtypes("number")),
        categorical=labels,
        **kind,
    )
    network = fit([table], teacher=TEACHERS[name](is_class, labels), progress=False)["t"]
    teacher = TEACHERS[name](is_class, labels)
    teacher.fit(frame[~test], y[~test])
    truth = (pd.get_dummies(y) if is_class else y.to_frame()).to_numpy(float)
    whole = np.square(truth[test] - truth[~test].mean(axis=0)).sum()
    found = ((m.predict_proba if is_class else m.predict)(frame[test]) for m in (teacher, network))
    return [
        100 * (1 - np.square(f.reshape(test.sum(), -1) - truth[test]).sum() / whole) for f in found
    ]


def main() -> None:
    args = parser(__doc__, "a folder with the raw files; see docs/accuracy.md").parse_args()
    names = [file for file in FILES if file != "penguins_raw.csv"]
    cases = [(name, file) for name in TEACHERS for file in (SMALL if name == "RealMLP" else names)]
    results = in_parallel(
        skills, [(name, args.data / file) for name, file in cases], Options.checked().threads
    )
    found: dict[str, dict[str, list[float]]] = {name: {} for name in TEACHERS}
    for (name, file), pair in zip(cases, results, strict=True):
        found[name][file] = pair
    rows = [
        [n, str(len(own)), *(f"{s:.1f}" for s in np.mean(list(own.values()), axis=0))]
        for n, own in found.items()
    ]
    print(text_table(["mean skill", "files", "teacher", "network"], rows))
    save(args.results / "teachers.json", {"teacher, network": found})


if __name__ == "__main__":
    main()
