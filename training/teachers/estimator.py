"""The user's own teachers: any scikit-learn classifier or regressor, or one of each."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tomrt.base.errors import TomrtError, first_line
from tomrt.base.extras import require
from tomrt.cells.containers import library_of
from tomrt.cells.labels import LabelCodes
from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Category, Field, Number
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.table import Table
from tomrt.training.data.training_rows import Members, Rows
from tomrt.training.loop.budget import Budget
from tomrt.training.teachers.frame_builder import FrameBuilder
from tomrt.training.teachers.teacher import Rng

# A network could learn nothing from fewer labelled rows.
_LEAST_ROWS = 100


@dataclass(frozen=True)
class TeacherOptions:
    """The user's own estimators, and how many rows they may label."""

    classifier: Any = None
    regressor: Any = None
    # The most rows that a table's teachers label in all.
    rows: int | None = None
    plain_text: frozenset[str] = frozenset()

    @classmethod
    def checked(cls, teacher: Any, rows: int | None, tables: Sequence[Table]) -> "TeacherOptions":
        if rows is not None and not (isinstance(rows, int | np.integer) and rows >= _LEAST_ROWS):
            raise TomrtError(f"a teacher must label at least {_LEAST_ROWS} rows, not {rows!r}.")
        given = (
            list(teacher)
            if isinstance(teacher, list | tuple)
            else [teacher] * (teacher is not None)
        )
        for each in given:
            if isinstance(each, type) or not (hasattr(each, "fit") and hasattr(each, "predict")):
                raise TomrtError(
                    f"a teacher is an estimator with fit and predict, such as SVC(), not {each!r}."
                )
        kinds = {_is_classifier(each): each for each in given}
        if len(kinds) < len(given):
            raise TomrtError("give one classifier, one regressor, or one of each as teachers.")
        frames = (t.frame for t in tables if given and library_of(t.frame) == "pandas")
        plain = {str(name) for frame in frames for name in frame.select_dtypes(exclude="category")}
        return cls(kinds.get(True), kinds.get(False), rows and int(rows), frozenset(plain))

    @property
    def names(self) -> list[str]:
        return [
            type(each).__name__ for each in (self.classifier, self.regressor) if each is not None
        ]

    def estimator_for(self, target: Field) -> Any:
        return self.classifier if isinstance(target, Category) else self.regressor

    def teacher_for(self, dataset: Dataset, target: Field) -> "Estimator | None":
        if (estimator := self.estimator_for(target)) is None:
            return None
        return Estimator(estimator, FrameBuilder(dataset, self.plain_text), target)

    def bounded(self, rows: int, share: float) -> int:
        """The number of `rows`, or this share of all that may be labelled if that is less."""
        return rows if self.rows is None else min(rows, int(share * self.rows))


class Estimator:
    """A user's estimator as a teacher.

    It is fitted once a stage, and so has no out-of-fold values.
    """

    def __init__(self, estimator: Any, frame_builder: FrameBuilder, target: Field) -> None:
        self._given, self.frame_builder, self._target = estimator, frame_builder, target

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> Float32s:
        target, frame = self._target, self.frame_builder(rows.cells, rows.members)
        self._estimator = estimator = require("sklearn.base", "train").clone(
            self._given, safe=False
        )
        if isinstance(target, Category):
            y = np.array(target.labels)[rows.targets.argmax(axis=1)]
        else:
            y = self.frame_builder.numbers(target, rows.targets[:, 0])
        self._prepared = _set_up(estimator, frame, int(rng.integers(2**31)))
        weighted = {} if rows.weights is None else {_weights_argument(estimator): rows.weights}
        with _as_teacher(estimator):
            labels = require("pandas", "train").Series(y, name=target.name)
            estimator.fit(self._prepared(frame), labels, **weighted)
        return np.full_like(rows.targets, np.nan)

    def predict(self, cells: Float32s, members: Members) -> Float32s:
        target, estimator = self._target, self._estimator
        with _as_teacher(estimator):
            asked = self._prepared(self.frame_builder(cells, members))
            if isinstance(target, Category):
                found = _probabilities(estimator, asked, target)
            else:
                numbers = np.asarray(estimator.predict(asked), dtype=np.float64).reshape(-1)
                found = (numbers[:, None] - target.centre) / target.scale
            if found.shape != (len(cells), target.size) or not np.isfinite(found).all():
                raise ValueError("its predictions are not one finite value for each row")
        is_positive = isinstance(target, Number) and target.loss
        return (found.clip(min=1e-4) if is_positive else found).astype(np.float32)


def _is_classifier(estimator: Any) -> bool:
    with suppress(AttributeError):  # It has no tags of scikit-learn's.
        if require("sklearn.base", "train").is_classifier(estimator):
            return True
    return hasattr(estimator, "predict_proba")


def _weights_argument(estimator: Any) -> str:
    """The keyword that an estimator's `fit` takes weights by.

    A pipeline hands them to its last step, which under metadata routing must ask for them.
    """
    if isinstance(estimator, require("sklearn.pipeline", "train").Pipeline):
        name, last = estimator.steps[-1]
        own = _weights_argument(last)
        if not require("sklearn", "train").get_config()["enable_metadata_routing"]:
            return f"{name}__{own}"
        routing = require("sklearn.utils.metadata_routing", "train").get_routing_for_object(last)
        if not routing.consumes("fit", [own]) and hasattr(last, "set_fit_request"):
            last.set_fit_request(sample_weight=True)
        for _, step in estimator.steps[:-1]:
            with suppress(AttributeError, KeyError):  # It takes no weights.
                if step.get_metadata_routing().fit.requests[own] is None:
                    step.set_fit_request(sample_weight=False)
        return own
    taken = inspect.signature(estimator.fit).parameters
    if "sample_weight" not in taken and all(p.kind != p.VAR_KEYWORD for p in taken.values()):
        raise TomrtError(
            f"the teacher {type(estimator).__name__} takes no sample_weight. "
            "Choose one that does, or leave out the weights."
        )
    return "sample_weight"


def _set_up(estimator: Any, frame: Any, seed: int) -> Callable[[Any], Any]:
    """Seed an estimator that has no seed, and return the function that prepares its frames."""
    settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
    unseeded = [k for k, value in settings.items() if k.endswith("random_state") and value is None]
    if unseeded:
        estimator.set_params(**dict.fromkeys(unseeded, seed))
    library = type(estimator).__module__.partition(".")[0]
    if library in ("lightgbm", "xgboost") or settings.get("categorical_features") == "from_dtype":
        # These take labels only as categories, which must be the same in every frame.
        texts = frame.select_dtypes(exclude=["number", "datetime", "bool", "category"])
        kinds = {name: texts[name].astype("category").dtype for name in texts}
        dates = list(frame.select_dtypes("datetime"))
        return lambda frame: _with_days(frame, dates).assign(
            **{
                c: frame[c].where(frame[c].isin(kind.categories)).astype(kind)
                for c, kind in kinds.items()
            }
        )
    if library != "catboost":
        return lambda frame: frame
    # CatBoost must be told which columns are categories, and takes no gaps there, nor dates.
    labels = list(frame.select_dtypes(exclude=["number", "datetime", "bool"]))
    dates = list(frame.select_dtypes("datetime"))
    if not settings.get("cat_features"):
        estimator.set_params(cat_features=labels)
    estimator.set_params(allow_writing_files=settings.get("allow_writing_files", False))
    return lambda frame: _with_days(frame, dates).assign(
        **{c: frame[c].astype(object).fillna("").astype(str) for c in labels}
    )


def _with_days(frame: Any, dates: Sequence[str]) -> Any:
    return frame.assign(
        **{c: (frame[c] - np.datetime64(0, "s")) / np.timedelta64(1, "D") for c in dates}
    )


@contextmanager
def _as_teacher(estimator: Any) -> Iterator[None]:
    """Within it, what an estimator prints stays out of the summary, and what it raises names it."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        raise TomrtError(
            f"the teacher {type(estimator).__name__} failed: {first_line(error).rstrip('.')}. "
            "It gets a DataFrame with your labels, dates and gaps, so it may need a pipeline."
        ) from error


def _probabilities(estimator: Any, frame: Any, target: Category) -> np.ndarray:
    codes, found = LabelCodes(target.labels), np.zeros((len(frame), target.size))

    def places(labels: Any) -> list[int]:
        known = [codes.code(label) for label in np.ravel(labels).tolist()]
        if not all(code >= 0 for code in known):
            raise ValueError("it predicts classes that it was not given")
        return list(map(int, known))

    if hasattr(estimator, "predict_proba"):
        found[:, places(estimator.classes_)] = estimator.predict_proba(frame)
    else:
        found[np.arange(len(frame)), places(estimator.predict(frame))] = 1
    return found
