"""The command `tomrt inspect`, which describes a model and the backends that work here."""

from pathlib import Path
from typing import Annotated

import typer

from tomrt.base.errors import TomrtError
from tomrt.cli import options as flags
from tomrt.jobs.describe import describe_as_json, describe_model


def inspect(
    model: Annotated[Path | None, typer.Argument(metavar="[MODEL]", show_default=False)] = None,
    plot: Annotated[
        Path | None,
        typer.Option(help="Draw the embeddings, or what else is asked for: .png, .svg or .pdf."),
    ] = None,
    relatedness: Annotated[
        bool, typer.Option("--relatedness", help="How alike a family's or csMTL's tasks are.")
    ] = False,
    effects: Annotated[
        bool, typer.Option("--effects", help="How the predictions move with each column.")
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
    views = {"--json": as_json, "--effects": effects, "--importance": importance}
    asked = [flag for flag, given in (views | {"--relatedness": relatedness}).items() if given]
    if len(asked) > 1 or (as_json and plot):
        raise TomrtError(f"{asked[0]} does not go with {[*asked, '--plot'][1]}. Leave one out.")
    if not any(views.values()):
        print(describe_model(model, plot, relatedness, task))
    elif model is None:
        raise TomrtError(f"{asked[0]} needs a model. Name its file.")
    elif importance:
        from tomrt.jobs.importance import describe_importance

        dialect = flags.dialect(decimal, na, header, sheet, dates, encoding)
        print(
            describe_importance(model, importance, dialect, plot, task, task_column, allow_missing)
        )
    elif effects:
        from tomrt.jobs.effects import describe_effects

        print(describe_effects(model, plot, task))
    else:
        print(describe_as_json(model))
