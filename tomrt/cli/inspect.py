"""`tomrt inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from tomrt.jobs.describe import describe


def inspect(
    model: Annotated[Path | None, typer.Argument(metavar="[MODEL]", show_default=False)] = None,
    plot: Annotated[
        Path | None,
        typer.Option(help="Draw the embeddings, or the relatedness: .png, .svg or .pdf."),
    ] = None,
    relatedness: Annotated[
        bool, typer.Option("--relatedness", help="How alike a family's or csMTL's tasks are.")
    ] = False,
    task: Annotated[
        str | None, typer.Option(help="The one to relate the others to. [default: the first]")
    ] = None,
) -> None:
    """Show a model's tasks and columns, and which backends work here."""
    print(describe(model, plot, relatedness, task))
