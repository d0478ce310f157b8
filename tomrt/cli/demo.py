"""The command `tomrt demo`, which shows the product or writes tables to try it on."""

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
    """Forecast simulated sales week by week, then train, score and time small tables."""
    from tomrt.demo.walkthrough import run_demo, write_tables

    if tables is None:
        run_demo(output)
    else:
        write_tables(tables)
