"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tomrt.base.display import printable, tell
from tomrt.base.errors import TomrtError
from tomrt.formats.dialect import Dialect
from tomrt.jobs.arguments import EVERY_TARGET, KIND_FLAGS, Names, parse_file_arguments

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `tomrt train`.")]
TaskName = Annotated[str | None, typer.Option("--task", help="Needed if there are several.")]
BackendName = Annotated[
    str, typer.Option("--backend", help="auto, native, onnxruntime, triton or triton-full.")
]
Threads = Annotated[int | None, typer.Option(help="CPU threads. [default: every core]")]
Precision = Annotated[str, typer.Option(help="float32, or float16 on a GPU.")]
Decimal = Annotated[
    str | None, typer.Option(metavar=".|,", help="The decimal mark, where a file leaves it open.")
]
Na = Annotated[
    list[str] | None, typer.Option("--na", metavar="WORD", help="It also means a missing cell.")
]
Header = Annotated[
    bool | None, typer.Option(help="--no-header names the columns column1, column2 and so on.")
]
Sheet = Annotated[str | None, typer.Option(help="The sheet of an xlsx file.")]
Dates = Annotated[
    str | None, typer.Option(metavar="dmy|mdy", help="The order in a date such as 03/05/2024.")
]
Encoding = Annotated[
    str | None,
    typer.Option(help="Of text files that are not Unicode or Windows-1252, as in cp1251."),
]
AllowMissing = Annotated[
    bool, typer.Option("--allow-missing", help="Take an absent column as unobserved.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

FORMATS = "CSV, TSV, Parquet, JSON Lines or xlsx."


def _names(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


Classification = Annotated[Names, _names("[TARGETS]", "Take these targets, or all, as classes.")]
Regression = Annotated[Names, _names("[TARGETS]", "Take these targets, or all, as numbers.")]
Categorical = Annotated[Names, _names("COLUMNS", "Take these inputs as categories.")]
Numeric = Annotated[Names, _names("COLUMNS", "Take these inputs as numbers.")]
Drop = Annotated[Names, _names("COLUMNS", "Leave these columns out.")]
Context = Annotated[Names, _names("COLUMNS", "csMTL's context: identifiers or real values.")]
ExactLabels = Annotated[Names, _names("COLUMNS", "Keep labels apart that differ only in case.")]
Increasing = Annotated[Names, _names("COLUMNS", "No prediction ever falls as one of these rises.")]
Decreasing = Annotated[Names, _names("COLUMNS", "No prediction ever rises as one of these rises.")]
Positive = Annotated[Names, _names("LABEL", "The class that matters, such as bad.")]
Thresholds = Annotated[
    Names, _names("[LABEL=]P", "Choose that class, or the positive one, from this probability.")
]
SplitColumn = Annotated[
    str | None, typer.Option(help="Holds train, val or test. Test rows are never read.")
]
Target = Annotated[
    str | None, typer.Option(metavar="TARGETS", help="Of every file that names none itself.")
]
TaskColumn = Annotated[
    str | None,
    typer.Option(metavar="COLUMNS", help="They say which of a family's tasks a row is for."),
]
TimeColumn = Annotated[
    str | None,
    typer.Option(metavar="COLUMNS", help="Dates or periods, or their parts, as in year,month."),
]
FamilyName = Annotated[
    str | None, typer.Option("--family", metavar="NAME", help="All the tables are this family.")
]
ValidateAfter = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Validate on the latest rows by this date.")
]
ValidateBy = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Validate on whole groups of this column.")
]
WeightColumn = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="It says how much each row counts.")
]
Tags = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="KEY=VALUE", help="Your own note, for the file."),
]
NoFamily = Annotated[bool, typer.Option("--no-family", help="Keep all the tasks apart.")]


def dialect(
    decimal: Decimal, na: Na, header: Header, sheet: Sheet, dates: Dates, encoding: Encoding
) -> Dialect:
    return Dialect(decimal, tuple(na or ()), header, sheet, dates, encoding)


def tags(given: Tags) -> dict[str, str]:
    if wrong := [text for text in given or () if "=" not in text]:
        raise TomrtError(f"--tag {wrong[0]!r} has no value. Write --tag KEY=VALUE.")
    return dict(text.split("=", 1) for text in given or ())


def note(text: str) -> None:
    tell(printable(text))


def fill_bare_flags(arguments: list[str]) -> list[str]:
    """Give --classification and --regression a value where they have none, as typer wants one."""
    filled = []
    for argument, following in zip(arguments, [*arguments[1:], "-"], strict=False):
        filled.append(argument)
        if argument in KIND_FLAGS and (
            following.startswith("-") or parse_file_arguments([following])[0].path.is_file()
        ):
            filled.append(EVERY_TARGET)
    return filled
