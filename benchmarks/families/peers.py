"""What one would use for a family without tomrt. Each runs on one thread, at its own defaults."""

import multiprocessing
import os
import time
import warnings

import numpy as np
import pandas as pd

from benchmarks.common import parser, save
from benchmarks.families.data import (
    DATA_HELP,
    classes_of,
    latecomers,
    read_families,
    skill,
    with_gaps,
)


def catboost(x: pd.DataFrame, y: np.ndarray, test: pd.DataFrame, classes: int) -> np.ndarray:
    from catboost import CatBoostClassifier, CatBoostRegressor

    labels = list(x.select_dtypes("category"))
    x, test = (f.assign(**{name: f[name].cat.codes for name in labels}) for f in (x, test))
    kind = CatBoostClassifier if classes else CatBoostRegressor
    model = kind(thread_count=1, verbose=0, allow_writing_files=False, cat_features=labels)
    model.fit(x, y)
    return model.predict_proba(test) if classes else model.predict(test)


def lightgbm(
    x: pd.DataFrame, y: np.ndarray, test: pd.DataFrame, classes: int, **options: str
) -> np.ndarray:
    """Its rounds are chosen on a fifth of the training rows."""
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    x, test = (f.set_axis([f"c{i}" for i in range(f.shape[1])], axis=1) for f in (x, test))
    kind, held = LGBMClassifier if classes else LGBMRegressor, np.arange(len(x)) % 5 == 4
    settings = {"n_jobs": 1, "verbose": -1, "learning_rate": 0.05, **options}
    first = kind(n_estimators=1_000, **settings)
    watch = {"eval_set": [(x[held], y[held])], "callbacks": [early_stopping(50, verbose=False)]}
    rounds = first.fit(x[~held], y[~held], **watch).best_iteration_
    model = kind(n_estimators=rounds, **settings).fit(x, y)
    return model.predict_proba(test) if classes else model.predict(test)


def gpboost(x: pd.DataFrame, y: np.ndarray, test: pd.DataFrame, classes: int) -> np.ndarray:
    """A random intercept for each task, and rounds as above. Over two classes are one each."""
    import gpboost as gp

    groups, test_groups = (f.group.cat.codes.to_numpy() for f in (x, test))
    x, test = (pd.get_dummies(f.drop(columns="group")).to_numpy(float) for f in (x, test))
    held, settings = np.arange(len(x)) % 5 == 4, {"learning_rate": 0.05, "verbose": -1}

    def effects(rows: np.ndarray) -> gp.GPModel:
        likelihood = "bernoulli_probit" if classes else "gaussian"
        return gp.GPModel(group_data=groups[rows], likelihood=likelihood)

    def one_output(truth: np.ndarray) -> np.ndarray:
        watched, first = effects(~held), gp.Dataset(x[~held], truth[~held])
        watched.set_prediction_data(group_data_pred=groups[held])
        valid = [gp.Dataset(x[held], truth[held], reference=first)]
        watch = {"valid_sets": valid, "early_stopping_rounds": 50, "verbose_eval": False}
        rounds = gp.train(settings, first, 1_000, watched, **watch).best_iteration
        model = gp.train(settings, gp.Dataset(x, truth), rounds, effects(held | ~held))
        return model.predict(test, group_data_pred=test_groups)["response_mean"]

    if classes == 2:
        return one_output(y)[:, None] * [-1, 1] + [1, 0]
    if not classes:
        # Its steps are in units of the noise, so it learns slowly on large numbers.
        return one_output((y - y.mean()) / y.std()) * y.std() + y.mean()
    each = np.column_stack([one_output((y == code) * 1.0) for code in range(classes)])
    return each / each.sum(axis=1, keepdims=True)


def forests(x: pd.DataFrame, y: np.ndarray, test: pd.DataFrame, classes: int) -> np.ndarray:
    """Leaves of three rows, since the default of one overfits so few."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    predictions = np.zeros((len(test), classes or 1))
    rows, asked = (pd.get_dummies(f.drop(columns="group")).to_numpy(float) for f in (x, test))
    for task in test.group.unique():
        own, wanted = (x.group == task).to_numpy(), np.flatnonzero(test.group == task)
        kind = RandomForestClassifier if classes else RandomForestRegressor
        forest = kind(min_samples_leaf=3, random_state=0).fit(rows[own], y[own])
        if classes:
            predictions[wanted[:, None], forest.classes_] = forest.predict_proba(asked[wanted])
        else:
            predictions[wanted, 0] = forest.predict(asked[wanted])
    return predictions


PEERS = {
    "CatBoost": catboost,
    "LightGBM": lightgbm,
    "GPBoost": gpboost,
    "a forest per task": forests,
}


def answers_of(peer: str, frame: pd.DataFrame) -> np.ndarray:
    classes, is_test = classes_of(frame) or [], frame.split == "test"
    x = frame.drop(columns=["split", "target"])
    x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
    y = frame.target.map(classes.index) if classes else frame.target
    return PEERS[peer](x[~is_test], y[~is_test].to_numpy(), x[is_test], len(classes))


def on_family(frame: pd.DataFrame, peers: list[str]) -> dict[str, dict[str, float]]:
    warnings.simplefilter("ignore")
    found = {}
    for peer in peers:
        started = time.process_time()
        predictions = answers_of(peer, frame)
        found[peer] = {
            "seconds": time.process_time() - started,
            "whole": skill(frame, predictions),
            "joining": skill(frame, predictions, latecomers(frame)),
            "gaps": skill(frame, answers_of(peer, with_gaps(frame))),
        }
    return found


def main() -> None:
    options = parser(__doc__, DATA_HELP)
    options.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    args = options.parse_args()
    families = read_families(args.data)
    os.environ["OMP_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        found = pool.starmap(on_family, [(f, args.peers) for f in families.values()], chunksize=1)
    for peer in args.peers:
        print(f"{peer}: {np.mean([family[peer]['whole'] for family in found]):.1f}")
    save(
        args.results / "families_peers.json", {"families": dict(zip(families, found, strict=True))}
    )


if __name__ == "__main__":
    main()
