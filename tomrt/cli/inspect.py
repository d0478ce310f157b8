"""`tomrt inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from tomrt.base.errors import TomrtError
from tomrt.cli import options as flags
from tomrt.jobs.describe import describe, describe_as_json


def inspect(
    model: Annotated[Path | None, typer.Argument(metavar="[MODEL]", show_default=False)] = None,
    plot: Annotated[
        Path | None,
        typer.Option(help="Draw the embeddings, relatedness or importance: .png, .svg or .pdf."),
    ] = None,
    relatedness: Annotated[
        bool, typer.Option("--relatedness", help="How alike a family's or csMTL's tasks are.")
    ] = False,
    importance: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="How far each column moves these rows' predictions."),
    ] = None,
    task: Annotated[
        str | None, typer.Option(help="The one to explain, or to relate the others to.")
    ] = None,
    as_json: flags.AsJson = False,
    task_column: flags.TaskColumn = None,
    decimal: flags.Decimal = None,
    na: flags.Na = None,
    header: flags.Header = None,
    sheet: flags.Sheet = None,
    dates: flags.Dates = None,
    encoding: flags.Encoding = None,
    allow_missing: flags.AllowMissing = False,
) -> None:
    """Show a model's tasks and columns, and which backends work here."""
    if as_json:
        if model is None or plot or relatedness or importance:
            raise TomrtError("--json needs a model, and no --plot, --relatedness or --importance.")
        print(describe_as_json(model))
        return
    if importance is None:
        print(describe(model, plot, relatedness, task))
        return
    if model is None or relatedness:
        raise TomrtError("--importance needs a model, and does not go with --relatedness.")
    from tomrt.jobs.importance import describe_importance

    dialect = flags.dialect(decimal, na, header, sheet, dates, encoding)
    print(describe_importance(model, importance, dialect, plot, task, task_column, allow_missing))
