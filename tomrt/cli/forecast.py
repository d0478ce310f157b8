"""The command `tomrt forecast`, which writes the next periods of every series."""

from pathlib import Path
from typing import Annotated

import typer

from tomrt.cli import options as flags
from tomrt.model.predictors import load_predictors


def forecast(
    model: flags.ModelPath,
    periods: Annotated[
        int | None, typer.Option(help="How many. By default, the trained horizon.")
    ] = None,
    future: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The columns that are known in advance.")
    ] = None,
    total_by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMNS", help='Keep these task columns, and sum over the rest. "" keeps none.'
        ),
    ] = None,
    total_over: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Sum periods into a week, month, quarter, year or all."),
    ] = None,
    explain: Annotated[
        bool,
        typer.Option(
            "--explain", help="Add the level, trend, season, holidays and each known column."
        ),
    ] = False,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the total or the largest series: .png, .svg or .pdf.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Its name gives its format. [default: standard output]"
        ),
    ] = None,
    task: flags.TaskName = None,
    decimal: flags.Decimal = None,
    na: flags.Na = None,
    sheet: flags.Sheet = None,
    dates: flags.Dates = None,
    encoding: flags.Encoding = None,
    backend: flags.BackendName = "auto",
    threads: flags.Threads = None,
    precision: flags.Precision = "float32",
) -> None:
    """Write the next periods of every series, or their totals. The model needs a time column."""
    from tomrt.forecast.planning.plan import ForecastRequest
    from tomrt.jobs.forecast_file import forecast_to_file

    forecast_to_file(
        load_predictors(model, backend, threads, precision),
        model,
        task,
        ForecastRequest(periods, future, total_by, total_over, explain),
        flags.dialect(decimal, na, None, sheet, dates, encoding),
        output,
        plot,
    )
