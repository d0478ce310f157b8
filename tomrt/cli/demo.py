"""`tomrt demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Keep the model here.")
    ] = None,
    tables: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Only write the tables here, as CSV.")
    ] = None,
) -> None:
    """Train on simulated shops and scikit-learn's tables, export, then score and time them."""
    from tomrt.demo import run, write_tables

    if tables is None:
        run(output)
    else:
        write_tables(tables)
