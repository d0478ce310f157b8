"""A slow, accurate predictor of one target: trees and three kernel machines, blended.

Each member can answer for a row as if it had never seen it: the trees out of bag or fold, and the
machines by leave-one-out. Non-negative least squares on those answers gives their shares, so no row
is held out. The machines differ in how they measure the distance between rows.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from tomrt.base.extras import require
from tomrt.kernels.folded import Float32s
from tomrt.training.data.weights import Weights, of_rows, or_ones, relative
from tomrt.training.teachers.boosting import fit_boosting
from tomrt.training.teachers.kernel_ridge import JUDGED_ROWS, fit_kernel_ridge

Predict = Callable[[Float32s], Float32s]

_TREES = 64
_THREADED_ROWS = 1_000
# On fewer rows, boosting would take longer than all the rest of a run.
_LEAST_BOOSTED_ROWS, _MOST_BOOSTED_OUTPUTS = 800, 5
_KERNEL_ROWS = 4_000
# The Laplace kernel is no matrix product, so it is left out above this many cells.
_LAPLACE_CELLS = 160_000
# How hard the blend is pulled towards equal shares, in squared errors.
_PRIOR = 8.0
_SCALING_ROUNDS = 20
_MOST_BAGGED_WEIGHT = 2.0


def fit_teacher(
    x: Float32s,
    y: Float32s,
    is_class: bool,
    seed: int,
    boosts: bool = False,
    weights: Weights = None,
) -> Predict:
    """The rows are in random order. `y` is [rows, outputs], with a class as one-hot."""
    weights = None if weights is None else relative(weights)
    forest, out_of_bag, importances = _forest(x, y, is_class, seed, weights)
    members, left_out = [forest], [out_of_bag[-JUDGED_ROWS:]]
    if boosts and len(x) >= _LEAST_BOOSTED_ROWS and y.shape[1] <= _MOST_BOOSTED_OUTPUTS:
        boosted, out_of_fold = _boosting(x, y, is_class, seed, weights)
        members, left_out = [*members, boosted], [*left_out, out_of_fold[-JUDGED_ROWS:]]
    x, y = x[-_KERNEL_ROWS:], y[-_KERNEL_ROWS:]
    row_weights = torch.from_numpy(or_ones(weights, len(x))[-_KERNEL_ROWS:])
    spreads, directions = np.linalg.eigh(np.atleast_2d(np.cov(x.T, bias=True)))
    views = [
        # Blind to the columns that the trees had no use for.
        (2, np.diag(np.sqrt(importances))),
        # Whitened, so it sees small differences of columns.
        (2, directions / np.sqrt(np.maximum(spreads, 0) + 1e-3)),
    ]
    if x.size <= _LAPLACE_CELLS:
        views.append((1, np.eye(x.shape[1])))
    for norm, matrix in views:
        view = torch.tensor(matrix, dtype=torch.float32)
        machine = fit_kernel_ridge(
            torch.from_numpy(x) @ view, torch.from_numpy(y), norm, is_class, row_weights
        )
        members.append(partial(_through, view, machine.predict))
        left_out.append(machine.left_out.numpy())
    y, weights = y[-JUDGED_ROWS:], of_rows(weights, slice(-JUDGED_ROWS, None))
    shares = blend_shares(left_out, y, _PRIOR, weights)
    blend = [(share, member) for share, member in zip(shares, members, strict=True) if share > 0]

    def predict(rows: Float32s) -> Float32s:
        return np.asarray(np.sum([share * member(rows) for share, member in blend], axis=0))

    if weights is None or not is_class:
        return predict
    factors = _class_factors(np.tensordot(shares, left_out, 1), y, weights)
    return lambda rows: _scaled_odds(predict(rows), factors)


def _class_factors(left_out: Float32s, y: Float32s, weights: Float32s) -> Float32s:
    """They give each class its weighted share. A leaf of one row cannot feel that row's weight."""
    factors = np.ones(y.shape[1], dtype=np.float32)
    for _ in range(_SCALING_ROUNDS):
        factors *= (weights @ y + 1) / (weights @ _scaled_odds(left_out, factors) + 1)
    return factors


def _scaled_odds(probabilities: Float32s, factors: Float32s) -> Float32s:
    found = (probabilities + 1e-6) * factors
    return np.asarray(found / found.sum(axis=1, keepdims=True))


def _through(
    view: torch.Tensor, predict: Callable[[torch.Tensor], torch.Tensor], rows: Float32s
) -> Float32s:
    return predict(torch.from_numpy(rows) @ view).numpy()


def _boosting(
    x: Float32s, y: Float32s, is_class: bool, seed: int, weights: Weights
) -> tuple[Predict, Float32s]:
    mean = y.mean(axis=0)
    predict, out_of_fold = fit_boosting(x, y - mean, np.random.default_rng(seed), weights)

    def finished(centred: Float32s) -> Float32s:
        found = (centred + mean).clip(0, 1) if is_class else centred + mean
        return np.asarray(found / found.sum(axis=1, keepdims=True) if is_class else found)

    return lambda rows: finished(predict(rows)), finished(out_of_fold)


def _forest(
    x: Float32s, y: Float32s, is_class: bool, seed: int, weights: Weights
) -> tuple[Predict, Float32s, Float32s]:
    """The forest, each row's answer from the trees that never saw it, and each column's use."""
    ensemble = require("sklearn.ensemble", "train")
    kind = ensemble.ExtraTreesClassifier if is_class else ensemble.ExtraTreesRegressor
    forest = kind(_TREES, bootstrap=True, oob_score=True, random_state=seed)
    forest.set_params(max_features=0.5 if is_class else 1.0)
    forest.set_params(n_jobs=torch.get_num_threads() if len(x) > _THREADED_ROWS else 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About tiny tables, which the blend copes with.
        bagged = None if weights is None else _capped(weights)
        forest.fit(x, y.argmax(axis=1) if is_class else y[:, 0], sample_weight=bagged)
    forest.set_params(n_jobs=1)  # Threads would add up the trees in any order.

    def as_outputs(found: Any) -> Float32s:
        outputs = np.zeros((len(found), y.shape[1]), dtype=np.float32)
        outputs[:, forest.classes_ if is_class else [0]] = np.nan_to_num(found).reshape(
            len(found), -1
        )
        return outputs

    predict = forest.predict_proba if is_class else forest.predict
    left_out = forest.oob_decision_function_ if is_class else forest.oob_prediction_
    importances = np.maximum(np.nan_to_num(forest.feature_importances_), 0)
    return lambda rows: as_outputs(predict(rows)), as_outputs(left_out), importances


def _capped(weights: Float32s) -> Float32s:
    """A heavier row would be in every tree's sample, and have no answer out of bag."""
    return weights.clip(max=_MOST_BAGGED_WEIGHT * weights.clip(max=_MOST_BAGGED_WEIGHT).mean())


def blend_shares(
    left_out: list[Float32s], y: Float32s, prior: float, weights: Weights = None
) -> Float32s:
    """The members' shares of the blend, from their answers for rows that they had not seen."""
    count, roots = len(left_out), np.sqrt(or_ones(weights, len(y)))[:, None]
    errors = np.stack([(roots * (answers - y)).ravel() for answers in left_out], axis=1).astype(
        np.float64
    )
    # The last equation holds the shares to a sum of 1. Errors are in units of a usual one.
    unit = min(1.0, 2 * np.sqrt(np.square(errors).sum(axis=0).min() / len(y)) + 1e-6)
    system = np.vstack([errors / unit, prior**0.5 * np.eye(count), np.full(count, 1e4)])
    right_side = np.concatenate([np.zeros(len(errors)), np.full(count, prior**0.5 / count), [1e4]])
    shares = require("scipy.optimize", "train").nnls(system, right_side)[0]
    return np.asarray(shares / shares.sum(), dtype=np.float32)
