"""From files to a model file: `tomrt train`, `add` and `remove`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tomrt.backends import sessions
from tomrt.base.locks import locked
from tomrt.base.paths import check_output
from tomrt.export import to_onnx
from tomrt.formats.dialect import Dialect
from tomrt.formats.embedding_file import read_embeddings
from tomrt.jobs.arguments import ColumnFlags, FileArgument
from tomrt.jobs.load_tables import load_tables
from tomrt.jobs.load_teachers import load_teacher
from tomrt.modelfile.reader import read_model

if TYPE_CHECKING:
    from tomrt.training.results.summary import Summary


def train_files(
    files: Sequence[FileArgument],
    output: Path,
    flags: ColumnFlags,
    dialect: Dialect,
    embeddings: Path | None = None,
    teacher: Sequence[str] | None = None,
    **settings: Any,
) -> "Summary":
    """Train on the files, write the model, and return the summary. `settings` go to `fit`."""
    check_output(output, [*(file.path for file in files), *filter(None, [embeddings])])
    known = read_embeddings(embeddings, dialect) if embeddings else None
    tables = load_tables(files, flags, dialect)
    sessions.runtime()  # Export needs it, so find out before training.
    estimators = [load_teacher(name) for name in teacher or ()]

    from tomrt.training import fit

    trained = fit(tables, embeddings=known, teacher=estimators, **settings)
    if is_first_process():
        to_onnx(trained, output)
    return trained.summary


def add_files(
    model: Path,
    files: Sequence[FileArgument],
    output: Path,
    flags: ColumnFlags,
    dialect: Dialect,
    **settings: Any,
) -> "Summary":
    """Add the files' tasks to a model, write it, and return the summary. `settings` go to `add`."""
    read_model(model)
    check_output(output, [file.path for file in files])
    tables = load_tables(files, flags, dialect)
    sessions.runtime()

    from tomrt.training import add

    with locked(output):
        grown = add(model, tables, **settings)
        to_onnx(grown, output)
    return grown.summary


def remove_tasks(model: Path, tasks: Sequence[str], output: Path) -> "Summary":
    """Write a model without these tasks, and return its summary."""
    contents = read_model(model)
    for task in tasks:
        contents.schema(task)
    check_output(output)
    sessions.runtime()

    from tomrt.training import remove

    with locked(output):
        smaller = remove(model, tasks)
        to_onnx(smaller, output)
    return smaller.summary


def is_first_process() -> bool:
    """Whether this process writes the model. Under torchrun, all end with the same one."""
    return "LOCAL_RANK" not in os.environ or os.environ.get("RANK", "0") == "0"
