"""`Task`, the object that users predict with: their rows in, their labels and units out."""

import warnings
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.inference.explanation import explain
from tomrt.inference.predictor import Predictor
from tomrt.schema.fields import Label


class Task:
    """One task of a model, which predicts its targets from rows of its columns.

    Rows are a NumPy array in the order of `columns`, a pandas, Polars or Arrow table, or dicts.
    With one target the result is an array with one entry per row. With several, it is a dict of
    such arrays by target name. An absent column is an error, unless `allow_missing` takes it as
    unobserved.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    @property
    def name(self) -> str:
        return self._predictor.name

    @property
    def columns(self) -> list[str]:
        return list(self._predictor.columns)

    @property
    def targets(self) -> list[str]:
        return list(self._predictor.targets)

    @property
    def classes(self) -> list[Label] | dict[str, list[Label]] | None:
        """The labels, in the order of `predict_proba`. None if no target is a class."""
        return self._predictor.classes

    @property
    def positive(self) -> Label | dict[str, Label] | None:
        """The class that matters: the one that training named, or else the second of two."""
        codes = ((each, each.target.positive_code) for each in self._predictor.classifiers)
        found = {each.name: each.labels[code] for each, code in codes if code is not None}
        return found.get(self.targets[0]) if len(self.targets) == 1 else found or None

    @property
    def constraints(self) -> dict[str, int]:
        """Each monotone column's direction: 1 if no prediction falls as it rises, -1 if
        none rises.
        """
        return self._predictor.schema.constraints

    @property
    def quantiles(self) -> list[float]:
        """The quantile levels that it was trained with, in the order of `predict_quantiles`."""
        return list(self._predictor.schema.quantiles)

    @property
    def members(self) -> list[str]:
        """The names of a family's tasks, or none. The last of `columns` says which a row is for."""
        return list(self._predictor.schema.members)

    def predict(self, rows: Any, *, allow_missing: bool = False) -> Any:
        """Each row's most likely label, or its number."""
        predictor = self._predictor
        return predictor.run(rows, predictor.decode, allow_missing)

    def predict_proba(self, rows: Any, *, allow_missing: bool = False) -> Any:
        """Each row's probability of each class, as [rows, classes]."""
        predictor = self._predictor
        if not predictor.classifiers:
            raise TomrtError(
                f"task {self.name!r} predicts a number, so it has no probabilities. Use predict."
            )
        return predictor.run(rows, predictor.probabilities, allow_missing)

    def predict_quantiles(self, rows: Any, *, allow_missing: bool = False) -> Any:
        """Each row's number at each of `quantiles`, as [rows, quantiles]. They never cross."""
        predictor = self._predictor
        if not predictor.with_quantiles:
            raise TomrtError(
                f"task {self.name!r} has no quantiles. Train it on a number, with --quantiles."
            )
        return predictor.run(rows, predictor.quantiles, allow_missing)

    def explain(self, rows: Any, *, allow_missing: bool = False) -> Any:
        """Shapley values, as `.values` of [rows, columns] and `.base_values` of [rows].

        They add up to the prediction. For a class both have one more axis, and add up to the
        probabilities. If training named a `positive` class, they are of that class alone. It is a
        `shap.Explanation` if shap is installed.
        """
        return explain(self._predictor, rows, allow_missing)

    def fill(self, rows: Any) -> dict[str, NDArray[Any]]:
        """Every column and target by name, with each missing cell predicted from the row's others.

        The task must have been trained with `autoencode`. The targets are optional in `rows`.
        """
        from tomrt.inference.filling import fill  # It imports pyarrow, which takes a while.

        return fill(self._predictor, rows)[0]

    def forecast(
        self,
        periods: int | None = None,
        *,
        future: Any = None,
        total_by: str | Sequence[str] | None = None,
        total_over: str | None = None,
        explain: bool = False,
    ) -> dict[str, NDArray[Any]]:
        """The next periods of every series, as columns by name. By default, the trained horizon.

        `future` is a table of the columns that are known in advance. `total_by` keeps these task
        columns and sums over the rest. `total_over` sums periods into a "week", "month", "quarter",
        "year" or "all". `explain` adds the parts that each forecast is the sum of.
        """
        from tomrt.forecast.planning.plan import ForecastRequest, make_plan  # It imports pyarrow.

        plan = make_plan(
            self._predictor, ForecastRequest(periods, future, total_by, total_over, explain)
        )
        for text in plan.warnings:
            warnings.warn(text, stacklevel=2)
        return plan.columns

    def learn(self, rows: Any) -> None:
        """Take in rows with their targets, in place and in any order. It needs a time column.

        An unknown member joins, and a row with no target is skipped. A warning names the rows that
        corrected a period, were too old, or look mistyped. If it raises, nothing has changed.
        """
        raise TomrtError("only a loaded model learns. Write it with to_onnx, and use tomrt.load.")

    def __repr__(self) -> str:
        return f"<Task {self.name!r}: {len(self.columns)} columns -> {', '.join(self.targets)}>"


def predictor_of(task: Task) -> Predictor:
    """A task's predictor, for the public functions that are handed a task."""
    return task._predictor  # noqa: SLF001
