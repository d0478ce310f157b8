"""scikit-learn estimators. They train in PyTorch, and predict on the compiled runtime."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from tomrt.backends.interface import Options
from tomrt.base.errors import TomrtError
from tomrt.cells.arrays import named_columns, to_array
from tomrt.cells.containers import library_of
from tomrt.cells.label_counts import count_labels
from tomrt.cells.labels import LabelCodes
from tomrt.model.loaded import Model
from tomrt.model.predictors import Predictors
from tomrt.model.task import Task, predictor_of
from tomrt.schema.fields import CONSTRAINT_NAMES
from tomrt.training.data.table import Table
from tomrt.training.fitting import fit
from tomrt.training.results.trained import contents_of

_TASK = "task"


def _spare(name: str, columns: dict[str, Any]) -> str:
    while any(column.startswith(name) for column in columns):
        name += "_"
    return name


def _weights(sample_weight: Any, rows: int) -> np.ndarray:
    weights = np.asarray(1 if sample_weight is None else sample_weight, dtype=np.float64)
    if weights.shape not in ((), (rows,)):
        raise TomrtError(f"sample_weight has the shape {weights.shape}. Give {rows:,} numbers.")
    return weights * np.ones(rows)


def _constraints(monotonic_cst: Any, columns: list[str]) -> dict[str, list[str]]:
    """Turn scikit-learn's `monotonic_cst` into the arguments `increasing` and `decreasing`."""
    if monotonic_cst is None:
        return {}
    if not isinstance(given := monotonic_cst, dict):
        if np.shape(given) != (len(columns),):
            raise TomrtError(f"monotonic_cst needs {len(columns)} numbers, one for each column.")
        given = dict(zip(columns, np.asarray(given).tolist(), strict=True))
    if not all(value in (-1, 0, 1) for value in given.values()):
        raise TomrtError("monotonic_cst holds only 1 for increasing, -1 for decreasing, and 0.")
    return {
        option: [name for name, own in given.items() if own == direction]
        for direction, option in CONSTRAINT_NAMES.items()
    }


class _TOM(BaseEstimator):  # type: ignore[misc]
    """What the classifier and the regressor share."""

    # For estimators that were pickled before there were these.
    teacher: Any = None
    teacher_rows: int | None = None
    loss: str | None = None
    quantiles: Any = None
    monotonic_cst: Any = None

    def __init__(
        self,
        *,
        preset: str = "default",
        steps: int | None = None,
        time_limit: float | None = None,
        width: int | None = None,
        depth: int | None = None,
        embedding_size: int | None = None,
        device: str | None = None,
        random_state: Any = 0,
        teacher: Any = None,
        teacher_rows: int | None = None,
        loss: str | None = None,
        quantiles: Any = None,
        monotonic_cst: Any = None,
    ) -> None:
        self.preset, self.steps, self.time_limit = preset, steps, time_limit
        self.width, self.depth, self.embedding_size = width, depth, embedding_size
        self.device, self.random_state = device, random_state
        self.teacher, self.teacher_rows = teacher, teacher_rows
        self.loss, self.quantiles, self.monotonic_cst = loss, quantiles, monotonic_cst

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def _columns(self, rows: Any, reset: bool) -> dict[str, Any]:
        """The checked columns by name.

        A DataFrame keeps its types, so that its text stays categories.
        """
        if library_of(rows) in ("pandas", "polars") and len(rows.shape) == 2 and all(rows.shape):
            validate_data(self, rows, reset=reset, skip_check_array=True)
            header, column_at = named_columns(rows)
            columns = [column_at(position) for position in range(len(header))]
        elif not reset and getattr(rows, "dtype", None) == np.dtype(object) and self._has_labels():
            # shap, for one, hands a frame's rows back as an array of objects.
            columns = list(
                validate_data(self, rows, reset=False, dtype=None, ensure_all_finite=False).T
            )
        else:
            checks = {"ensure_all_finite": "allow-nan", "ensure_min_samples": 2 if reset else 1}
            array = validate_data(self, rows, reset=reset, accept_sparse="csc", **checks)
            columns = list((array.toarray() if hasattr(array, "toarray") else array).T)
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(len(columns))])
        return dict(zip(names, columns, strict=True))

    def _has_labels(self) -> bool:
        return not predictor_of(self._task).reader.all_numbers

    def _fit(
        self, rows: Any, targets: list[NDArray[Any]], weights: np.ndarray, last_class: Any = None
    ) -> None:
        columns = self._columns(rows, reset=True)
        check_consistent_length(next(iter(columns.values())), *targets)
        name = _spare("target", columns)
        named = {f"{name}{i or ''}": values for i, values in enumerate(targets)}
        kinds: dict[str, Any] = (
            {"classification": True, "exact_labels": name}
            if last_class is not None
            else {"regression": True}
        )
        kinds |= (constraints := _constraints(self.monotonic_cst, list(columns)))
        kinds["positive"] = last_class if any(constraints.values()) else None
        target = list(named)
        kinds["weight_column"] = _spare("sample_weight", columns)
        named[kinds["weight_column"]] = weights
        frame: Any = columns | named
        if library_of(rows) == "pandas" and self.teacher is not None:
            frame = rows.set_axis(list(columns), axis=1).assign(**named)  # It keeps its dtypes.
        settings = self.get_params(deep=False)
        settings.pop("class_weight", None)
        settings.pop("monotonic_cst")
        seed = settings.pop("random_state")
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        model = fit([Table(_TASK, frame, target, **kinds)], seed, progress=False, **settings)
        if model.summary.interrupted:
            raise KeyboardInterrupt  # Else a search would go on with a half-trained candidate.
        self.model_ = model
        self._task = Model(Predictors(contents_of(model), "native", Options.checked()))[_TASK]

    def _rows(self, rows: Any) -> tuple[Task, dict[str, Any]]:
        check_is_fitted(self)
        return self._task, self._columns(rows, reset=False)


class TOMClassifier(ClassifierMixin, _TOM):  # type: ignore[misc]
    """TOM on one table. The arguments are `fit`'s, and `model_` is what `fit` returns.

    `class_weight` is "balanced", or a dict by label. It multiplies any `sample_weight`.
    `monotonic_cst` has 1, -1 or 0 for each column, or is a dict of those by name. It constrains the
    probability of the second of two classes.
    """

    class_weight: Any = None

    # scikit-learn finds an estimator's arguments in its own signature.
    def __init__(
        self,
        *,
        class_weight: Any = None,
        preset: str = "default",
        steps: int | None = None,
        time_limit: float | None = None,
        width: int | None = None,
        depth: int | None = None,
        embedding_size: int | None = None,
        device: str | None = None,
        random_state: Any = 0,
        teacher: Any = None,
        teacher_rows: int | None = None,
        loss: str | None = None,
        monotonic_cst: Any = None,
    ) -> None:
        self.class_weight, self.loss, self.monotonic_cst = class_weight, loss, monotonic_cst
        self.preset, self.steps, self.time_limit = preset, steps, time_limit
        self.width, self.depth, self.embedding_size = width, depth, embedding_size
        self.device, self.random_state = device, random_state
        self.teacher, self.teacher_rows = teacher, teacher_rows

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = validate_data(self, y=y)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        # Labels that tomrt would merge, or take as missing, are trained as their positions.
        as_given = len(count_labels(to_array(classes))) == len(classes)
        labels = classes if as_given else np.arange(len(classes))
        weights = _weights(sample_weight, len(y)) * compute_sample_weight(self.class_weight, y)
        self._fit(X, [labels[codes]], weights, next(reversed(labels.tolist()), ""))
        ours = LabelCodes(list(self._task.classes or ()))
        # A class whose rows all weigh nothing is unknown to the task, and gets -1.
        self._order = [int(ours.code(label)) for label in to_array(labels).to_pylist()]
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        task, rows = self._rows(X)
        return np.asarray(task.predict_proba(rows)[:, self._order] * (np.array(self._order) >= 0))

    def predict(self, X: Any) -> NDArray[Any]:
        best = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[best])


class TOMRegressor(RegressorMixin, _TOM):  # type: ignore[misc]
    """TOM on one table. The arguments are `fit`'s, and `model_` is what `fit` returns.

    `monotonic_cst` has 1, -1 or 0 for each column, or is a dict of those by name.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = np.asarray(validate_data(self, y=y, multi_output=True, y_numeric=True), dtype=float)
        self._fit(X, list(y.reshape(len(y), -1).T), _weights(sample_weight, len(y)))
        self._target_shape = y.shape[1:]
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        task, rows = self._rows(X)
        found = task.predict(rows)
        stacked = np.column_stack(list(found.values()) if isinstance(found, dict) else [found])
        return stacked.reshape(len(stacked), *self._target_shape)

    def predict_quantiles(self, X: Any) -> NDArray[np.float64]:
        """[rows, quantiles], or [rows, targets, quantiles] if `y` had columns."""
        task, rows = self._rows(X)
        found = task.predict_quantiles(rows)
        stacked = np.stack(list(found.values()) if isinstance(found, dict) else [found], axis=1)
        return stacked.reshape(len(stacked), *self._target_shape, -1)
