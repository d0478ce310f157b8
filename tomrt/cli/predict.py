"""`tomrt predict` and `tomrt evaluate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from tomrt.cli.common import (
    AsJson,
    BackendName,
    Decimal,
    ModelPath,
    Precision,
    Source,
    TaskName,
    Threads,
    parse_source,
    pick_task,
)
from tomrt.display import number, text_table
from tomrt.errors import TomrtError, about
from tomrt.files.paths import check_output
from tomrt.model import load


def predict(
    model: ModelPath,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV or Parquet.")],
    task: TaskName = None,
    proba: Annotated[bool, typer.Option("--proba", help="Add a column per class.")] = False,
    fill: Annotated[
        bool, typer.Option("--fill", help="Write the rows with missing cells completed.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="CSV or .parquet. [default: standard output]"),
    ] = None,
    decimal: Decimal = None,
    backend: BackendName = "auto",
    threads: Threads = None,
    precision: Precision = "float32",
) -> None:
    """Write one row of predictions for each row of a file."""
    from tomrt.files.scoring import filled_columns, predicted_columns, read_for
    from tomrt.files.writing import write_columns

    loaded = load(model, backend, threads, precision=precision)
    chosen = loaded[pick_task(list(loaded), task, Source(None, file, ""))]
    if proba and fill:
        raise TomrtError("--fill writes cells, not probabilities. Leave out --proba.")
    if proba and chosen.classes is None:
        raise TomrtError(f"task {chosen.name!r} predicts a number, not a class. Leave out --proba.")
    if output is not None:
        check_output(output, [model, file])
    table, as_written = read_for(chosen, file, decimal)
    with about(file):
        columns = (
            filled_columns(chosen, table, as_written)
            if fill
            else predicted_columns(chosen, table, proba)
        )
    write_columns(columns, output)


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
    backend: BackendName = "auto",
    threads: Threads = None,
    precision: Precision = "float32",
) -> None:
    """Score the model on files that hold the right answers."""
    from tomrt import scores
    from tomrt.files.scoring import read_for

    loaded = load(model, backend, threads, precision=precision)
    results = {}
    for source in map(parse_source, files):
        chosen = loaded[pick_task(list(loaded), task, source)]
        if chosen.name in results:
            raise TomrtError(
                f"two files are for task {chosen.name!r}. Evaluate them one at a time."
            )
        table, _ = read_for(chosen, source.path, decimal)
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
