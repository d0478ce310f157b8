"""`tomrt forecast`: write the next periods of a model's series, or their totals."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from tomrt.base.charts import check_chart
from tomrt.base.errors import TomrtError, about, listed
from tomrt.base.paths import check_output
from tomrt.cells.names import reshaping_hint
from tomrt.forecast.planning.plan import ForecastRequest, make_plan
from tomrt.forecast.planning.plan_chart import draw_plan
from tomrt.formats.dialect import Dialect
from tomrt.formats.writing import write_table
from tomrt.jobs.predict_file import read_present
from tomrt.model.predictors import Predictors

_ROWS_AT_ONCE = 1 << 18


def forecast_to_file(
    predictors: Predictors,
    model: Path,
    task: str | None,
    request: ForecastRequest,
    dialect: Dialect,
    output: Path | None,
    plot: Path | None,
) -> None:
    """Write the forecast to `output`, or to standard output. `request.future` is a file's path."""
    predictor, path = (
        predictors[_task_over_time(predictors) if task is None else task],
        request.future,
    )
    for written in filter(None, (output, plot)):
        check_output(written, [model, *filter(None, [path])])
    if plot:
        check_chart(plot)
    if path:
        request = replace(request, future=read_present(predictor, path, dialect))
    with about(path or model):
        plan = make_plan(predictor, request)
    if plot:
        draw_plan(plot, predictor, request, plan)
    write_table(as_table(plan.columns), output)
    for text in plan.warnings:
        warnings.warn(text, stacklevel=2)


def _task_over_time(predictors: Predictors) -> str:
    names = [task.name for task in predictors.contents.schemas if task.forecaster]
    if not names:
        hint = reshaping_hint([column.name for column in predictors.contents.schemas[0].given])
        raise TomrtError(
            f"the model has no time column. Train it with --time-column, or use predict.{hint}"
        )
    if len(names) > 1:
        raise TomrtError(
            f"the model has several tasks over time. Pass --task with one of {listed(names)}."
        )
    return names[0]


def as_table(columns: Mapping[str, np.ndarray]) -> Iterator[pa.Table]:
    """The columns as Arrow tables, a part at a time.

    Times that are all at midnight become dates.
    """
    columns = {name: _as_dates(values) for name, values in columns.items()}
    kinds = {
        name: pa.array(values[values == values][:1]).type if values.dtype == object else None
        for name, values in columns.items()
    }
    for start in range(0, max(len(next(iter(columns.values()))), 1), _ROWS_AT_ONCE):
        own = slice(start, start + _ROWS_AT_ONCE)
        yield pa.table(
            {name: pa.array(x[own], kinds[name], from_pandas=True) for name, x in columns.items()}
        )


def _as_dates(values: np.ndarray) -> np.ndarray:
    is_whole = values.dtype.kind == "M" and (values == values.astype("M8[D]")).all()
    return values.astype("M8[D]") if is_whole else values
