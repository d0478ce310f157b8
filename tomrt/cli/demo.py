"""`tomrt demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Keep the model here.")
    ] = None,
) -> None:
    """Train on scikit-learn's bundled tables, export, then score and time the predictions."""
    from tomrt.demo import run

    run(output)
