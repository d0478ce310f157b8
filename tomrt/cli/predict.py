"""The commands `tomrt predict` and `tomrt evaluate`, which run a model on files."""

from pathlib import Path
from typing import Annotated

import typer

from tomrt.cli.options import (
    FORMATS,
    AllowMissing,
    AsJson,
    BackendName,
    Dates,
    Decimal,
    Encoding,
    Header,
    ModelPath,
    Na,
    Positive,
    Precision,
    Sheet,
    TaskColumn,
    TaskName,
    Threads,
    Thresholds,
    WeightColumn,
    dialect,
    note,
)
from tomrt.jobs.arguments import parse_file_arguments
from tomrt.model.predictors import load_predictors


def predict(
    model: ModelPath,
    file: Annotated[Path, typer.Argument(metavar="FILE", help=FORMATS)],
    task: TaskName = None,
    task_column: TaskColumn = None,
    proba: Annotated[bool, typer.Option("--proba", help="Add a column per class.")] = False,
    threshold: Thresholds = None,
    positive: Positive = None,
    reasons: Annotated[
        int | None, typer.Option(metavar="N", help="Add the columns that count most against a row.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each column's Shapley value.")
    ] = False,
    fill: Annotated[
        bool, typer.Option("--fill", help="Write the rows with missing cells completed.")
    ] = False,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMNS", help="Copy these through, such as an ID.")
    ] = None,
    skip_empty_rows: Annotated[
        bool, typer.Option("--skip-empty-rows", help="Write nothing for a row of empty cells.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Its name gives its format. [default: standard output]"
        ),
    ] = None,
    decimal: Decimal = None,
    na: Na = None,
    header: Header = None,
    sheet: Sheet = None,
    dates: Dates = None,
    encoding: Encoding = None,
    allow_missing: AllowMissing = False,
    backend: BackendName = "auto",
    threads: Threads = None,
    precision: Precision = "float32",
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="A Dask cluster, for a folder of Parquet files."),
    ] = None,
) -> None:
    """Write one row of predictions for each row of a file, or of a folder of Parquet files."""
    from tomrt.jobs.predict_file import OutputOptions
    from tomrt.jobs.predict_path import predict_path

    asked = proba, fill, keep or (), skip_empty_rows, allow_missing, explain, reasons
    notes = predict_path(
        model,
        file,
        output,
        OutputOptions(*asked),
        dialect(decimal, na, header, sheet, dates, encoding),
        task,
        scheduler,
        task_column,
        positive or (),
        threshold or (),
        backend=backend,
        threads=threads,
        precision=precision,
    )
    for text in notes:
        note(text)


def evaluate(
    model: ModelPath,
    files: Annotated[
        list[str], typer.Argument(metavar="[TASK=]FILE...", help="Each is named after its task.")
    ],
    task: TaskName = None,
    task_column: TaskColumn = None,
    split_column: Annotated[
        str | None, typer.Option(help="Score only the rows where this column is test.")
    ] = None,
    weight_column: WeightColumn = None,
    threshold: Thresholds = None,
    positive: Positive = None,
    horizon: Annotated[
        int | None, typer.Option(help="Over time, score up to so many periods ahead.")
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Draw curves, residuals or forecasts: .png, .svg or .pdf.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Over time, write each origin's forecasts."),
    ] = None,
    as_json: AsJson = False,
    decimal: Decimal = None,
    na: Na = None,
    header: Header = None,
    sheet: Sheet = None,
    dates: Dates = None,
    encoding: Encoding = None,
    allow_missing: AllowMissing = False,
    backend: BackendName = "auto",
    threads: Threads = None,
    precision: Precision = "float32",
) -> None:
    """Score the model on files that hold the true targets.

    A task over time predicts each period and then learns it, on a copy.
    """
    from tomrt.jobs.evaluate import evaluate_files, scores_as_json, scores_as_text
    from tomrt.jobs.evaluate_over_time import BacktestOptions

    scores = evaluate_files(
        load_predictors(model, backend, threads, precision),
        parse_file_arguments(files),
        dialect(decimal, na, header, sheet, dates, encoding),
        task,
        split_column,
        allow_missing,
        task_column,
        weight_column,
        BacktestOptions(horizon, plot, output),
        positive or (),
        threshold or (),
    )
    print(scores_as_json(scores) if as_json else scores_as_text(scores))
