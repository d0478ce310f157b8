"""`tomrt learn`: take files of later periods into a model file. It needs no PyTorch."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from tomrt.base.errors import about
from tomrt.base.locks import locked
from tomrt.base.paths import check_output
from tomrt.forecast.observed_rows import for_learning
from tomrt.formats.dialect import Dialect
from tomrt.jobs.arguments import FileArgument
from tomrt.jobs.choose_task import pick_predictor
from tomrt.jobs.predict_file import read_for
from tomrt.model.predictors import load_predictors
from tomrt.model.updating import learn
from tomrt.modelfile.writer import write_model


def learn_files(
    model: Path,
    files: Sequence[FileArgument],
    output: Path,
    dialect: Dialect,
    task: str | None = None,
    task_column: str | None = None,
    allow_missing: bool = False,
) -> list[str]:
    """Learn the files in order, write the model, and return a line of report for each file.

    If any file is refused, nothing is written.
    """
    check_output(output, [file.path for file in files])
    with locked(output):
        predictors, lines = load_predictors(model, "native"), []
        for file in files:
            predictor = for_learning(pick_predictor(predictors, task, file, task_column, dialect))
            table = read_for(predictor, file.path, dialect, allow_missing)
            with about(file.path):
                contents, learned = learn(predictors.contents, predictor, table)
            for text in learned.warnings:
                warnings.warn(f"{file.path}: {text}", stacklevel=2)
            predictors.update(contents, learned.task.name)
            lines.append(str(learned))
        write_model(predictors.contents, output)
    return lines
