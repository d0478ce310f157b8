"""`tomrt predict`: a model file's predictions for a file, or for a folder of them."""

import sys
from pathlib import Path
from typing import Any

from tomrt.base.display import progress_bar
from tomrt.base.errors import TomrtError
from tomrt.base.paths import check_output
from tomrt.formats.dialect import Dialect
from tomrt.inference.loaded import load_predictors
from tomrt.inference.shapley import check_explainable
from tomrt.jobs.arguments import FileArgument
from tomrt.jobs.choose_task import pick_predictor
from tomrt.jobs.predict_file import OutputOptions, predict_file
from tomrt.jobs.predict_folder import predict_folder

_PROGRESS_FROM_BYTES = 16 << 20


def predict_path(
    model: Path,
    path: Path,
    output: Path | None,
    options: OutputOptions,
    dialect: Dialect,
    task: str | None = None,
    scheduler: str | None = None,
    task_column: str | None = None,
    **backend: Any,
) -> None:
    """With no `output`, to standard output. `backend` holds the arguments of `load`."""
    predictors = load_predictors(model, **backend)
    predictor = pick_predictor(predictors, task, FileArgument(None, path, ""), task_column, dialect)
    if options.proba and options.fill:
        raise TomrtError("--fill writes cells, not probabilities. Leave out --proba.")
    if options.proba and not predictor.classifiers:
        raise TomrtError(
            f"task {predictor.name!r} predicts a number, not a class. Leave out --proba."
        )
    if options.explain:
        check_explainable(predictor)
        if options.fill:
            raise TomrtError("--fill writes cells, not Shapley values. Leave out --explain.")
    if options.threshold is not None:
        if not 0 <= options.threshold <= 1:
            raise TomrtError(f"--threshold is a probability, from 0 to 1, not {options.threshold}.")
        if options.fill or not any(len(each.labels) == 2 for each in predictor.classifiers):
            raise TomrtError("--threshold is for predicting a target of two classes. Leave it out.")
    # A bar would break into the rows on a terminal, and a small file is done at once.
    slow = path.is_dir() or (path.is_file() and path.stat().st_size > _PROGRESS_FROM_BYTES)
    shown = slow and (output is not None or not sys.stdout.isatty())
    with progress_bar("predicting", shown) as report:
        if scheduler is not None or path.is_dir():
            counts = predict_folder(predictor, path, output, options, dialect, scheduler, report)
        else:
            if output is not None:
                check_output(output, [model, path])
            counts = predict_file(predictor, path, output, options, dialect, report)
    counts.warn()
