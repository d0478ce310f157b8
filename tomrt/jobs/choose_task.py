"""Which of a model's tasks a command means."""

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.names import has_column
from tomrt.inference.loaded import Predictors
from tomrt.inference.predictor import Predictor
from tomrt.jobs.arguments import FileArgument
from tomrt.modelfile import Contents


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
    predictors: Predictors, asked: str | None, argument: FileArgument, task_column: str | None
) -> Predictor:
    """With a `task_column`, a family that reads its members there."""
    if task_column is None:
        return predictors[pick_task(predictors.contents, asked, argument)]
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
