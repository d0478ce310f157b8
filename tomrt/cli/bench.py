"""The command `tomrt bench`, which times the backends beside their peers."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tomrt.cli.options import AsJson


def bench(
    model: Annotated[
        Path | None, typer.Argument(metavar="[MODEL]", help="Time its tasks, not random networks.")
    ] = None,
    as_json: AsJson = False,
    plot: Annotated[Path | None, typer.Option(help="Draw a chart: .png, .svg or .pdf.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Every shape, with no time limit.")] = False,
    threads: Annotated[int, typer.Option(help="CPU threads for every contender.")] = 1,
) -> None:
    """Time every backend beside every installed peer, after checking their predictions."""
    from tomrt.base.charts import check_chart
    from tomrt.bench import report
    from tomrt.bench.cases import benchmark
    from tomrt.bench.plot import draw_results

    if plot is not None:
        check_chart(plot)
    results = benchmark(model, full, threads)
    print(json.dumps(results, indent=1) if as_json else report.results_as_text(results))
    if plot is not None:
        draw_results(results, plot)
