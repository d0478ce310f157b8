"""The command `tomrt learn`, which takes new periods into a model."""

from pathlib import Path
from typing import Annotated

import typer

from tomrt.base.display import printable
from tomrt.cli import options as flags
from tomrt.jobs.arguments import parse_file_arguments


def learn(
    model: flags.ModelPath,
    files: Annotated[
        list[str], typer.Argument(metavar="[TASK=]FILE...", help="With targets, in any order.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="It may be MODEL itself.")],
    task: flags.TaskName = None,
    task_column: flags.TaskColumn = None,
    decimal: flags.Decimal = None,
    na: flags.Na = None,
    header: flags.Header = None,
    sheet: flags.Sheet = None,
    dates: flags.Dates = None,
    encoding: flags.Encoding = None,
    allow_missing: flags.AllowMissing = False,
) -> None:
    """Take in later periods, with no retraining. The model needs a time column."""
    from tomrt.jobs.learn_files import learn_files

    dialect = flags.dialect(decimal, na, header, sheet, dates, encoding)
    given = parse_file_arguments(files)
    for line in learn_files(model, given, output, dialect, task, task_column, allow_missing):
        print(printable(line))
    print(f"Wrote {output}.")
