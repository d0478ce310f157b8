"""`tomrt predict`: a model file's predictions for a file, or for a folder of them."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tomrt.base.display import progress_bar
from tomrt.base.errors import TomrtError
from tomrt.base.paths import check_output
from tomrt.formats.dialect import Dialect
from tomrt.inference.decisions import decisions_for, what_counts_against
from tomrt.inference.shapley import check_explainable
from tomrt.jobs.arguments import FileArgument
from tomrt.jobs.choose_task import pick_predictor
from tomrt.jobs.predict_file import OutputOptions, predict_file
from tomrt.jobs.predict_folder import predict_folder
from tomrt.model.predictors import load_predictors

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
    positive: Sequence[str] = (),
    thresholds: Sequence[str] = (),
    **backend: Any,
) -> list[str]:
    """Write the predictions to `output`, or to standard output, and return notes for the user.

    The notes say which classes the thresholds and reasons were of. `backend` holds the arguments of
    `load`.
    """
    predictors = load_predictors(model, **backend)
    predictor = pick_predictor(predictors, task, FileArgument(None, path, ""), task_column, dialect)
    if options.proba and options.fill:
        raise TomrtError("--fill writes cells, not probabilities. Leave out --proba.")
    if options.proba and not predictor.classifiers:
        raise TomrtError(
            f"task {predictor.name!r} predicts a number, not a class. Leave out --proba."
        )
    if options.fill and (options.explain or options.reasons or thresholds):
        raise TomrtError("--fill writes cells. Leave out --explain, --reasons and --threshold.")
    if options.explain or options.reasons:
        check_explainable(predictor)
    decisions = decisions_for(predictor.schema.targets, positive, thresholds)
    options, notes = replace(options, decisions=decisions), list(decisions.notes)
    if options.reasons is not None:
        if options.reasons < 1:
            raise TomrtError(f"--reasons is a number of columns from 1 up, not {options.reasons}.")
        raised = " and ".join(map(what_counts_against, decisions.targets))
        notes.append(f"The reasons are the columns that most raise {raised}.")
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
    return notes
