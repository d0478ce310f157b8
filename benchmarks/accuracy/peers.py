"""A model per UCI table. LightGBM chooses its rounds on val; then all fit on train and val."""

import multiprocessing
import os
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy.tables import DATA_HELP, Part, quality, read_parts, task_files
from benchmarks.common import parser, save


def logistic_regression(train: Part, val: Part, both: Part) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(max_iter=500).fit(*both)


def random_forest(train: Part, val: Part, both: Part) -> Any:
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(200, random_state=0).fit(*both)


def lightgbm(train: Part, val: Part, both: Part) -> Any:
    from lightgbm import LGBMClassifier, early_stopping

    settings = {"n_jobs": 1, "verbose": -1, "random_state": 0}
    first = LGBMClassifier(n_estimators=300, **settings)
    first.fit(*train, eval_set=[val], callbacks=[early_stopping(30, verbose=False)])
    return LGBMClassifier(n_estimators=first.best_iteration_ or 300, **settings).fit(*both)


def catboost(train: Part, val: Part, both: Part) -> Any:
    from catboost import CatBoostClassifier

    # At its own defaults: 1,000 rounds, 254 bins, and a rate that follows from the rows.
    return CatBoostClassifier(thread_count=1, verbose=0, allow_writing_files=False).fit(*both)


PEERS = {
    "logistic regression": logistic_regression,
    "random forest": random_forest,
    "LightGBM": lightgbm,
    "CatBoost": catboost,
}


def on_table(path: Path) -> dict[str, dict[str, float]]:
    warnings.simplefilter("ignore")
    parts = read_parts(path)
    train, val, test = parts["train"], parts["val"], parts["test"]
    both = np.vstack([train[0], val[0]]), np.concatenate([train[1], val[1]])
    # LightGBM refuses to watch a class that it has not trained on.
    known = np.isin(val[1], train[1])
    found = {}
    for name, fit in PEERS.items():
        started = time.process_time()
        model = fit(train, (val[0][known], val[1][known]), both)
        seconds = time.process_time() - started
        scores = quality(model.predict_proba(test[0]), np.asarray(model.classes_), test[1])
        found[name] = {**scores, "seconds": seconds}
    return found


def main() -> None:
    args = parser(__doc__, DATA_HELP).parse_args()
    files = task_files(args.data, np.inf)
    os.environ["OMP_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool() as pool:
        tables = dict(zip(files, pool.map(on_table, files.values(), chunksize=1), strict=True))
    for name in PEERS:
        print(f"{name}: {np.mean([table[name]['accuracy'] for table in tables.values()]):.2%}")
    save(args.results / "uci_peers.json", {"tables": tables})


if __name__ == "__main__":
    main()
