"""`tomrt predict` and `tomrt evaluate`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from tomrt.base.display import number, progress_bar, text_table
from tomrt.base.errors import TomrtError, about
from tomrt.base.paths import check_output
from tomrt.cli.options import (
    FORMATS,
    AllowMissing,
    AsJson,
    BackendName,
    Dates,
    Decimal,
    Header,
    ModelPath,
    Na,
    Precision,
    Sheet,
    Source,
    TaskName,
    Threads,
    dialect,
    parse_source,
    pick_task,
)
from tomrt.model import load

_PROGRESS_FROM_BYTES = 16 << 20


def predict(
    model: ModelPath,
    file: Annotated[Path, typer.Argument(metavar="FILE", help=FORMATS)],
    task: TaskName = None,
    proba: Annotated[bool, typer.Option("--proba", help="Add a column per class.")] = False,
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
    from tomrt.jobs.predict_file import OutputOptions, predict_file
    from tomrt.jobs.predict_folder import predict_folder

    loaded = load(model, backend, threads, precision=precision)
    chosen = loaded[pick_task(list(loaded), task, Source(None, file, ""))]
    if proba and fill:
        raise TomrtError("--fill writes cells, not probabilities. Leave out --proba.")
    if proba and chosen.classes is None:
        raise TomrtError(f"task {chosen.name!r} predicts a number, not a class. Leave out --proba.")
    options, read_as = (
        OutputOptions(proba, fill, keep or (), skip_empty_rows, allow_missing),
        dialect(decimal, na, header, sheet, dates),
    )
    # A bar would break into the rows on a terminal, and a small file is done at once.
    slow = file.is_dir() or (file.is_file() and file.stat().st_size > _PROGRESS_FROM_BYTES)
    shown = slow and (output is not None or not sys.stdout.isatty())
    with progress_bar("predicting", shown) as report:
        if scheduler is not None or file.is_dir():
            counts = predict_folder(chosen, file, output, options, read_as, scheduler, report)
        else:
            if output is not None:
                check_output(output, [model, file])
            counts = predict_file(chosen, file, output, options, read_as, report)
    counts.warn()


def evaluate(
    model: ModelPath,
    files: Annotated[
        list[str], typer.Argument(metavar="[TASK=]FILE...", help="Each is named after its task.")
    ],
    task: TaskName = None,
    split_column: Annotated[
        str | None, typer.Option(help="Score only the rows where this column is test.")
    ] = None,
    as_json: AsJson = False,
    decimal: Decimal = None,
    na: Na = None,
    header: Header = None,
    sheet: Sheet = None,
    dates: Dates = None,
    allow_missing: AllowMissing = False,
    backend: BackendName = "auto",
    threads: Threads = None,
    precision: Precision = "float32",
) -> None:
    """Score the model on files that hold the right answers."""
    from tomrt.inference import scores
    from tomrt.jobs.predict_file import read_for

    loaded = load(model, backend, threads, precision=precision)
    results = {}
    for source in map(parse_source, files):
        chosen = loaded[pick_task(list(loaded), task, source)]
        if chosen.name in results:
            raise TomrtError(
                f"two files are for task {chosen.name!r}. Evaluate them one at a time."
            )
        table = read_for(
            chosen, source.path, dialect(decimal, na, header, sheet, dates), allow_missing
        )
        with about(source.path):
            results[chosen.name] = scores.evaluate(chosen, table, split_column)
    if as_json:
        print(
            json.dumps(
                {"tasks": {name: scores.as_json(r) for name, r in results.items()}}, indent=2
            )
        )
        return
    rows = [
        [name, target, found.metric, number(found.value), f"{found.rows:,}"]
        for name, result in results.items()
        for target, found in result.items()
    ]
    print(text_table(["task", "target", "metric", "score", "rows"], rows))
