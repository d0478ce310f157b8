"""Which of a model's tasks a command means."""

import warnings

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.names import columns_in, has_column
from tomrt.formats.dialect import Dialect
from tomrt.inference.predictor import Predictor
from tomrt.jobs.arguments import FileArgument
from tomrt.model.predictors import Predictors
from tomrt.modelfile.contents import Contents


def pick_task(contents: Contents, asked: str | None, argument: FileArgument | None = None) -> str:
    """The task or family that was asked for, the one named after the file, or the only one."""
    families = [family.name for family in contents.families]
    if asked is not None:
        return asked
    if argument and (argument.name or argument.task in contents.names or argument.task in families):
        return argument.task
    if contents.only_task and (argument or len(contents.names) == 1):
        return contents.only_task
    subject = (
        f"{argument.path} is named after no task" if argument else "the model has several tasks"
    )
    raise TomrtError(f"{subject}. Pass --task with one of {listed([*families, *contents.names])}.")


def pick_predictor(
    predictors: Predictors,
    asked: str | None,
    argument: FileArgument,
    task_column: str | None,
    dialect: Dialect,
) -> Predictor:
    """The predictor for a file's rows. Given a `task_column`, it is a whole family's.

    A file's name chooses a member only if the file has no task column to do so.
    """
    if task_column is None:
        predictor = predictors[pick_task(predictors.contents, asked, argument)]
        schema, is_by_name = predictor.schema, asked is None and not argument.name
        if is_by_name and schema.own_labels and _has_task_columns(predictor, argument, dialect):
            return predictors[schema.shared.name]
        return predictor
    families, asked = predictors.contents.families, asked or argument.name
    if not families:
        raise TomrtError(
            "--task-column is for a family, and the model has none. Pass --task instead."
        )
    for fitting in (
        [family for family in families if asked in (None, family.name)],
        [family for family in families if not asked and family.name == argument.task],
        [f for f in families if not asked and has_column(task_column, [f.task_column])],
    ):
        if len(fitting) == 1:
            return predictors.reading(fitting[0], task_column)
    raise TomrtError(
        f"--task-column is for a family. Pass --task with one of {listed(predictors.families)}."
    )


def _has_task_columns(member: Predictor, argument: FileArgument, dialect: Dialect) -> bool:
    """Whether the file has the columns that name a row's member.

    False for a pipe, which cannot be read twice. Its rows that name another member are refused
    later.
    """
    from tomrt.formats.reading import open_table  # pyarrow takes a while to import.

    names, path = list(member.schema.own_labels), argument.path
    if not (path.is_file() or path.is_dir()):
        return False
    expected = [*member.columns, *member.targets]
    with warnings.catch_warnings(action="ignore"), open_table(path, expected, dialect) as source:
        return len(columns_in(names, source.header)) == len(names)
