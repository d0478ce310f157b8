"""`tomrt bench`."""

import json
import math
from pathlib import Path
from typing import Annotated

import typer

from tomrt import modelfile
from tomrt.base.display import progress_bar
from tomrt.cli.options import AsJson

_DEFAULT_SECONDS = 110


def bench(
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", help="Time its tasks, not random networks.")
    ] = None,
    as_json: AsJson = False,
    plot: Annotated[Path | None, typer.Option(help="Draw a chart: .png, .svg or .pdf.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Every shape, with no time limit.")] = False,
    threads: Annotated[int, typer.Option(help="CPU threads for every contender.")] = 1,
) -> None:
    """Time every backend beside every installed peer, after checking their answers."""
    from tomrt.base.charts import check_chart
    from tomrt.bench import report, workloads
    from tomrt.bench.plot import draw
    from tomrt.bench.run import run

    if plot is not None:
        check_chart(plot)
    tasks = workloads.of_grid(full) if model is None else workloads.of_model(modelfile.read(model))
    rows = workloads.FULL_ROWS if full else workloads.DEFAULT_ROWS
    with progress_bar("timing") as progress:
        results = run(
            list(tasks), rows, threads, math.inf if full else _DEFAULT_SECONDS, report=progress
        )
    print(json.dumps(results, indent=1) if as_json else report.as_text(results))
    if plot is not None:
        draw(results, plot)
