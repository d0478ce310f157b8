"""The commands `tomrt train`, `add` and `remove`, which make a model and change its tasks."""

import atexit
import gc
import signal
import sys
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from tomrt.cli import options as flags
from tomrt.cli.options import (
    FORMATS,
    Dates,
    Decimal,
    Encoding,
    Header,
    ModelPath,
    Na,
    Sheet,
    dialect,
)
from tomrt.forecast.frequency import NAMED_PERIODS
from tomrt.jobs.arguments import ColumnFlags, parse_file_arguments
from tomrt.schema.likelihoods import CLASS_LOSSES, LOG_LINK_LOSSES

_SPEC = "[NAME=]FILE[:TARGETS]"

Output = Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")]
TimeLimit = Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop training by then.")]
Steps = Annotated[int | None, typer.Option(help="By default it follows from the data.")]
Seed = Annotated[int, typer.Option(help="The same seed repeats a run.")]
Device = Annotated[str | None, typer.Option(help="cpu or cuda. By default a GPU if there is one.")]


def train(
    tables: Annotated[list[str], typer.Argument(metavar=f"{_SPEC}...", help=FORMATS)],
    output: Output = Path("model.onnx"),
    target: flags.Target = None,
    task_column: flags.TaskColumn = None,
    time_column: flags.TimeColumn = None,
    holidays: Annotated[
        str | None,
        typer.Option(metavar="REGION", help="Such as US or DE-BY, or a column of those."),
    ] = None,
    available: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="It is false when nothing could be sold.")
    ] = None,
    past_only: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="They are known only afterwards.")
    ] = None,
    aggregate: Annotated[
        str | None, typer.Option(metavar="sum|mean", help="Join the rows of each period.")
    ] = None,
    period: Annotated[
        str | None, typer.Option(metavar="|".join(NAMED_PERIODS), help="For --aggregate.")
    ] = None,
    missing_periods: Annotated[
        str | None, typer.Option(metavar="zero", help="A period with no row sold nothing.")
    ] = None,
    family: flags.FamilyName = None,
    no_family: flags.NoFamily = False,
    classification: flags.Classification = None,
    regression: flags.Regression = None,
    categorical: flags.Categorical = None,
    numeric: flags.Numeric = None,
    drop: flags.Drop = None,
    increasing: flags.Increasing = None,
    decreasing: flags.Decreasing = None,
    positive: flags.Positive = None,
    split_column: flags.SplitColumn = None,
    validate_after: flags.ValidateAfter = None,
    validate_by: flags.ValidateBy = None,
    weight_column: flags.WeightColumn = None,
    decimal: Decimal = None,
    na: Na = None,
    header: Header = None,
    sheet: Sheet = None,
    dates: Dates = None,
    encoding: Encoding = None,
    exact_labels: flags.ExactLabels = None,
    time_limit: TimeLimit = None,
    steps: Steps = None,
    seed: Seed = 0,
    device: Device = None,
    tag: flags.Tags = None,
    teacher: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODULE:CLASS", help="Compile this classifier or regressor. One of each."
        ),
    ] = None,
    teacher_rows: Annotated[
        int | None, typer.Option(help="The most that it labels for a table.")
    ] = None,
    quantiles: Annotated[
        str | None, typer.Option(metavar="LEVELS", help="Also predict these, as in 0.05,0.5,0.95.")
    ] = None,
    horizon: Annotated[
        int | None,
        typer.Option(
            help="How many periods ahead predictions are wanted. By default it suits the period."
        ),
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save here. The same command then resumes.")
    ] = None,
    model: Annotated[
        str, typer.Option(help="tom, or csmtl for tasks with the same columns.")
    ] = "tom",
    context: flags.Context = None,
    preset: Annotated[
        str, typer.Option(help="default, shared for many tiny tables, or paper.")
    ] = "default",
    width: Annotated[
        int | None, typer.Option(help="Of every hidden layer. By default, the least needed.")
    ] = None,
    depth: Annotated[
        int | None, typer.Option(help="TOM's blocks, or csMTL's hidden layers.")
    ] = None,
    embedding_size: Annotated[int | None, typer.Option(help="Per variable.")] = None,
    loss: Annotated[
        str | None,
        typer.Option(
            help=f"For classes: {', '.join(CLASS_LOSSES)}. For numbers: squared-error, or with a "
            f"log link {', '.join(LOG_LINK_LOSSES)}."
        ),
    ] = None,
    autoencode: Annotated[
        bool, typer.Option("--autoencode", help="Predict the inputs too, for `predict --fill`.")
    ] = False,
    subsets: Annotated[
        bool | None, typer.Option(help="Observe random subsets of cells. On with --autoencode.")
    ] = None,
    embeddings: Annotated[
        Path | None, typer.Option(help="Known ones: a `variable` column, then numbers.")
    ] = None,
    learn_embeddings: Annotated[
        bool, typer.Option("--learn-embeddings", help="The known ones are only a start.")
    ] = False,
) -> None:
    """Train one model on all the tables.

    TARGETS and COLUMNS are names with commas between them. TASK:NAME means that task's alone.
    """
    from tomrt.jobs.train_files import is_first_process, train_files

    _spare_the_collector()
    over_time = {
        "holidays": holidays,
        "available": available,
        "past_only": ",".join(past_only) if past_only else (),
        "aggregate": aggregate,
        "period": period,
        "missing_periods": missing_periods,
    }
    stated = _column_flags(locals() | {"time_options": over_time})
    summary = train_files(
        parse_file_arguments(tables),
        output,
        stated,
        dialect(decimal, na, header, sheet, dates, encoding),
        seed=seed,
        model=model,
        preset=preset,
        time_limit=time_limit,
        steps=steps,
        width=width,
        depth=depth,
        embedding_size=embedding_size,
        loss=loss,
        autoencode=autoencode,
        subsets=subsets,
        embeddings=embeddings,
        learn_embeddings=learn_embeddings,
        teacher=teacher,
        teacher_rows=teacher_rows,
        quantiles=None if quantiles is None else quantiles.split(","),
        horizon=horizon,
        checkpoint=checkpoint,
        device=device,
        tags=flags.tags(tag),
    )
    if is_first_process():
        _report(summary, output)
    if summary.interrupted:
        raise typer.Exit(128 + signal.SIGINT)


def add(
    model: ModelPath,
    tables: Annotated[list[str], typer.Argument(metavar=f"{_SPEC}...", help=FORMATS)],
    output: Output,
    target: flags.Target = None,
    task_column: flags.TaskColumn = None,
    time_column: flags.TimeColumn = None,
    family: flags.FamilyName = None,
    no_family: flags.NoFamily = False,
    classification: flags.Classification = None,
    regression: flags.Regression = None,
    categorical: flags.Categorical = None,
    numeric: flags.Numeric = None,
    drop: flags.Drop = None,
    increasing: flags.Increasing = None,
    decreasing: flags.Decreasing = None,
    positive: flags.Positive = None,
    context: flags.Context = None,
    split_column: flags.SplitColumn = None,
    validate_after: flags.ValidateAfter = None,
    validate_by: flags.ValidateBy = None,
    weight_column: flags.WeightColumn = None,
    decimal: Decimal = None,
    na: Na = None,
    header: Header = None,
    sheet: Sheet = None,
    dates: Dates = None,
    encoding: Encoding = None,
    exact_labels: flags.ExactLabels = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Fit a known lone task again.")
    ] = False,
    min_skill: Annotated[
        float | None, typer.Option(help="csMTL: the share of the old model's error to remove.")
    ] = None,
    time_limit: TimeLimit = None,
    steps: Steps = None,
    seed: Seed = 0,
    device: Device = None,
    tag: flags.Tags = None,
) -> None:
    """Teach a model more tables, with none of its old data. A known member is fitted again."""
    from tomrt.jobs.train_files import add_files

    _spare_the_collector()
    stated = _column_flags(locals())
    summary = add_files(
        model,
        parse_file_arguments(tables),
        output,
        stated,
        dialect(decimal, na, header, sheet, dates, encoding),
        seed=seed,
        replace=replace,
        min_skill=min_skill,
        time_limit=time_limit,
        steps=steps,
        device=device,
        tags=flags.tags(tag),
    )
    _report(summary, output)


def remove(
    model: ModelPath,
    tasks: Annotated[
        list[str], typer.Argument(metavar="TASK...", help="Tasks, or whole families.")
    ],
    output: Output,
) -> None:
    """Take tasks out of a model. No other prediction changes."""
    from tomrt.jobs.train_files import remove_tasks

    _spare_the_collector()
    print(f"{remove_tasks(model, tasks, output)}\nWrote {output}.")


def _report(summary: object, output: Path) -> None:
    print(summary)
    print(f"Wrote {output}. If a target is the wrong kind, pass --classification or --regression.")


def _column_flags(variables: Mapping[str, Any]) -> ColumnFlags:
    """The flags about columns, from a command's variables of the same names."""
    names = (field.name for field in fields(ColumnFlags))
    return ColumnFlags(**{name: variables[name] for name in names if name in variables})


def _spare_the_collector() -> None:
    """Collect garbage seldom: PyTorch and scikit-learn import a million objects to look through."""
    gc.set_threshold(100_000)
    # Triton reports its objects as leaks if they are not collected at exit.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
