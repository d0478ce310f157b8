"""A teacher for a table that is too large for the usual blend: boosted trees, with the network.

The network first trains on the table's own rows. Trees then teach it only if they mend its errors
on the validation rows, as they do where there are sharp thresholds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tomrt.base.extras import require
from tomrt.kernels.folded import Float32s
from tomrt.schema import Category, Field, spans
from tomrt.training.data.dataset import Dataset, Rows
from tomrt.training.data.weights import of_rows, or_ones
from tomrt.training.teachers.blend import Predict
from tomrt.training.teachers.distillation import SoftLabels, as_answers, disturbed

_MOST_ROWS, _MOST_COLUMNS, _MOST_OUTPUTS = 200_000, 512, 12
_LEAST_VALIDATION_ROWS = 200
# The trees must remove this share of the network's error, and have this share of the blend.
_LEAST_GAIN, _LEAST_SHARE = 0.02, 0.4
_MOST_CATEGORIES = 255
_LESSONS_PER_ROW, _MOST_CELLS = 6, 1 << 24


def can_boost(dataset: Dataset) -> bool:
    schema = dataset.schema
    return (
        len(dataset.train) <= _MOST_ROWS
        and len(schema.columns) <= _MOST_COLUMNS
        and len(schema.outputs) <= _MOST_OUTPUTS
        and (~np.isnan(dataset.validation.targets)).sum(axis=0).min() >= _LEAST_VALIDATION_ROWS
    )


def boosted_labels(
    dataset: Dataset, network: Predict, rng: np.random.Generator, bounded: Callable[[int], int]
) -> SoftLabels | None:
    """`network` has not seen the validation rows. None if the trees add too little to it."""
    assert dataset.whole is not None
    schema, held, seed = dataset.schema, dataset.validation, int(rng.integers(2**31))
    trees = _fit_trees(dataset, dataset.train, seed)
    ours = network(held.cells)
    roots = np.sqrt(or_ones(held.weights, len(held)))[:, None]
    errors = roots * np.nan_to_num(as_answers(schema.targets, held.targets) - ours)
    changes = roots * (trees(held.cells) - ours) * (errors != 0)
    shares = np.zeros(len(schema.outputs), dtype=np.float32)
    for span in spans(schema.targets):
        along, size = (errors * changes)[:, span].sum(), np.square(changes[:, span]).sum()
        shares[span] = np.clip(along / (size + 1e-12), 0, 1)
    left = np.square(errors - shares * changes).sum()
    if shares.max() < _LEAST_SHARE or left > (1 - _LEAST_GAIN) * np.square(errors).sum():
        return None

    real, trees = dataset.whole.cells, _fit_trees(dataset, dataset.whole, seed)
    count = bounded(max(len(real), min(_LESSONS_PER_ROW * len(real), _MOST_CELLS // real.shape[1])))
    origins = np.resize(rng.permutation(len(real)), count)
    # The rows are many already, so the made-up ones stay near them.
    distance = np.square(rng.random((count, 1), dtype=np.float32))
    cells = disturbed(schema.columns, real, origins, distance, rng, shaken=False)
    ours = network(cells)
    weights = of_rows(dataset.whole.weights, origins)
    return SoftLabels(cells, ours + shares * (trees(cells) - ours), weights=weights)


def _fit_trees(dataset: Dataset, rows: Rows, seed: int) -> Predict:
    ensemble, schema = require("sklearn.ensemble", "train"), dataset.schema
    labels = [isinstance(c, Category) and c.size <= _MOST_CATEGORIES for c in schema.columns]
    models = []
    for target, y in zip(schema.targets, rows.targets.T, strict=True):
        is_class, known = isinstance(target, Category), ~np.isnan(y)
        kind = (
            ensemble.HistGradientBoostingClassifier
            if is_class
            else ensemble.HistGradientBoostingRegressor
        )
        model = kind(
            max_iter=500,
            learning_rate=0.08,
            l2_regularization=1,
            max_features=0.5,
            random_state=seed,
        )
        model.set_params(categorical_features=labels if any(labels) else None, early_stopping=True)
        # Its own holdout is stratified, and so needs two rows of every class.
        used = np.flatnonzero(known)
        if is_class:
            used = np.append(
                used, used[np.bincount(y[known].astype(int))[y[known].astype(int)] < 2]
            )
        models.append(
            model.fit(rows.cells[used], y[used], sample_weight=of_rows(rows.weights, used))
        )

    def answers(target: Field, model: Any, cells: Float32s) -> Float32s:
        found = np.zeros((len(cells), target.size), dtype=np.float32)
        if isinstance(target, Category):
            found[:, model.classes_.astype(int)] = model.predict_proba(cells)[
                :, : len(model.classes_)
            ]
        else:
            found[:, 0] = model.predict(cells)
        return found

    return lambda cells: np.hstack(
        [answers(*pair, cells) for pair in zip(schema.targets, models, strict=True)]
    )
