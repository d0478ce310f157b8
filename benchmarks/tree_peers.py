"""Each way to run boosted trees at their defaults, on one thread and on the input that suits it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import lleaves
import numpy as np
import onnxmltools
import ydf
from onnxmltools.convert.common.data_types import FloatTensorType

from tomrt.backends import sessions


@dataclass(frozen=True)
class Peer:
    # It gives numbers, the second class's probability, or every class's.
    run: Callable[[Any], Any]
    convert: Callable[[np.ndarray], Any]


def as_float32(rows: np.ndarray) -> np.ndarray:
    return rows.astype("f4")


def trees_as_onnx(booster: lightgbm.Booster) -> bytes:
    types = [("x", FloatTensorType([None, booster.num_feature()]))]
    graph = onnxmltools.convert_lightgbm(
        booster, initial_types=types, zipmap=False, target_opset=15
    )
    return graph.SerializeToString()


def lightgbm_peers(x: np.ndarray, y: np.ndarray, is_class: bool, folder: Path) -> dict[str, Peer]:
    kind = lightgbm.LGBMClassifier if is_class else lightgbm.LGBMRegressor
    booster = kind(verbose=-1).fit(x, y).booster_
    session = sessions.start(trees_as_onnx(booster), 1)
    wanted = [session.get_outputs()[-1].name]
    # lleaves was 3 to 5 times faster than TL2cgen on the tables that we tried.
    booster.save_model(folder / "trees.txt")
    compiled = lleaves.Model(str(folder / "trees.txt"))
    compiled.compile(cache=str(folder / "lleaves.o"))
    return {
        "lleaves": Peer(lambda rows: compiled.predict(rows, n_jobs=1), np.asarray),
        "trees in onnxruntime": Peer(lambda rows: session.run(wanted, {"x": rows})[0], as_float32),
        "LightGBM": Peer(lambda rows: booster.predict(rows, num_threads=1), np.asarray),
    }


def catboost_peer(x: np.ndarray, y: np.ndarray, is_class: bool) -> Peer:
    kind = catboost.CatBoostClassifier if is_class else catboost.CatBoostRegressor
    model = kind(verbose=0, allow_writing_files=False).fit(x, y)
    predict = model.predict_proba if is_class else model.predict
    return Peer(lambda rows: predict(rows, thread_count=1), lambda a: np.asfortranarray(a, "f4"))


def ydf_peer(x: np.ndarray, y: np.ndarray, is_class: bool) -> Peer:
    task = ydf.Task.CLASSIFICATION if is_class else ydf.Task.REGRESSION
    learner = ydf.GradientBoostedTreesLearner(label="y", task=task)
    # One array for all the columns is its fastest input.
    model = learner.train({"x": as_float32(x), "y": y}, verbose=0)
    order = np.argsort([int(label) for label in model.label_classes()]) if is_class else []

    def run(rows: dict) -> np.ndarray:
        found = model.predict(rows, num_threads=1)
        if len(order) == 2:
            return found if order[1] else 1 - found
        return found[:, order] if is_class else found

    return Peer(run, lambda rows: {"x": as_float32(rows)})


def tree_peers(x: np.ndarray, y: np.ndarray, is_class: bool, folder: Path) -> dict[str, Peer]:
    others = {"CatBoost": catboost_peer(x, y, is_class), "YDF": ydf_peer(x, y, is_class)}
    return lightgbm_peers(x, y, is_class, folder) | others
