"""`Table`: a user's table, with what they tell us about its columns."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from tomrt.base.errors import TomrtError, about, listed
from tomrt.base.limits import MAX_KEYS, MAX_MEMBERS
from tomrt.base.paths import PathLike, table_name
from tomrt.cells.arrays import named_columns
from tomrt.cells.containers import index_names, with_index
from tomrt.cells.names import task_columns_in
from tomrt.formats.dialect import Dialect
from tomrt.formats.training_file import read_training_file
from tomrt.schema.fields import Label
from tomrt.schema.tasks import Schema

Names = str | Sequence[str]


@dataclass(frozen=True, eq=False)
class Table:
    """One task to learn.

    `frame` is a pandas, Polars or Arrow table, a dict of columns or a list of dicts. `target`
    names the column or columns to predict; every other column is an input unless it is in `drop`.
    `classification` and `regression` name targets to take as classes or as numbers, or are True
    for all of them. `categorical` and `numeric` name inputs to take as categories or numbers.
    `split_column` holds train, val or test for each row; test rows are never read. `context` names
    csMTL's context columns: identifiers, such as a store, or real values. `exact_labels` names
    columns whose labels stay apart if they differ only in case. `dates` is "dmy" or "mdy", and
    `decimal` is "." or ",". `na` are more words or numbers that mean a missing cell, here and in
    every row that is predicted.

    Tables whose targets and most of whose columns match by name are a family, and learn from each
    other. `family` settles it: a family's name, or False for none. With a `task_column`, each of
    its labels is a task, in a family that is by default named after the table. Several columns may
    name a task together. With a `time_column`, each task keeps its recent periods, and goes on
    learning through `Task.learn`. Several columns may hold a time, such as a year and a month.

    Over time, `holidays` is a country, a region such as "DE-BY", or a column that holds those.
    `available` names a column that is false when nothing could be sold, and `past_only` names
    those that are known only afterwards. `aggregate` joins the rows of each `period`, which is
    "hour", "day", "week" or "month". With `missing_periods="zero"`, a period with no row sold
    nothing.

    `positive` is the class that matters, such as "bad", or one for each target. Of two, it is by
    default the second in sorted order. No number, quantile or positive class's probability ever
    falls as a column in `increasing` rises, and none rises with one in `decreasing`.

    Validation holds out random rows, or the latest by the column `validate_after`, or whole groups
    of the column `validate_by`. `weight_column` says how much each row counts, and is no input.
    """

    name: str
    frame: Any = field(repr=False)
    target: Names
    _: KW_ONLY
    classification: Names | bool = ()
    regression: Names | bool = ()
    categorical: Names = ()
    drop: Names = ()
    split_column: str | None = None
    numeric: Names = ()
    context: Names = ()
    exact_labels: Names = ()
    dates: str | None = None
    na: Names = ()
    task_column: Names | None = None
    family: str | Literal[False] | None = None
    validate_after: str | None = None
    validate_by: str | None = None
    weight_column: str | None = None
    decimal: str | None = None
    time_column: Names | None = None
    holidays: str | None = None
    available: str | None = None
    past_only: Names = ()
    aggregate: Literal["sum", "mean"] | None = None
    period: str | None = None
    missing_periods: Literal["zero"] | None = None
    increasing: Names = ()
    decreasing: Names = ()
    positive: Label | Sequence[Label] | None = None

    @classmethod
    def from_file(
        cls,
        path: PathLike,
        target: Names,
        *,
        name: str | None = None,
        decimal: str | None = None,
        header: bool | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        **fields: Any,
    ) -> "Table":
        """Read a file as `tomrt train` does. The `name` is by default the file's.

        `decimal`, `header`, `sheet` and `encoding` are that command's flags, and `fields` are any
        other arguments of `Table`. With `header=False`, a target may be "3" or "last".
        """
        unread = cls(name or table_name(path), None, target, decimal=decimal, **fields)
        dialect = Dialect(
            decimal, tuple(as_names(unread.na)), header, sheet, unread.dates, encoding
        )
        names = target if isinstance(target, str) else as_names(target)
        frame, targets = read_training_file(Path(path).expanduser(), names, dialect)
        return replace(unread, frame=frame, target=targets)


def task_columns_of(table: Table) -> list[str]:
    """The names of a table's task columns, or none."""
    if table.task_column is None:
        return []
    with about(table.name):
        found = task_columns_in(table.task_column, named_columns(table.frame)[0])
        if not 1 <= len(found) == len(set(found)) <= MAX_KEYS:
            raise TomrtError(f"name from 1 to {MAX_KEYS} task columns, and each once.")
    return found


def time_columns_of(table: Table) -> list[str]:
    return task_columns_in(
        table.time_column, named_columns(table.frame)[0] if table.time_column else []
    )


def as_names(names: Names | bool) -> list[str]:
    """An option that takes one name or several, as a list."""
    if isinstance(names, bool):
        return []
    return [str(names)] if isinstance(names, str | int) else [str(name) for name in names]


def checked_tables(given: Iterable[Table], known: Sequence[Schema] = ()) -> list[Table]:
    """The tables as a checked list.

    A pandas index becomes a column where an option names it, or a `known` task reads it.
    """
    columns = [column.name for task in known for column in task.given]
    dates = list({c.name for task in known for c in task.given if getattr(c, "source", "")})
    tables = list(given) if isinstance(given, Iterable) else []
    if not 1 <= len(tables) <= MAX_MEMBERS or not all(isinstance(t, Table) for t in tables):
        raise TomrtError(f"training takes from 1 to {MAX_MEMBERS:,} of Table(name, frame, target).")
    if not all(isinstance(table.name, str) and table.name for table in tables):
        raise TomrtError("a table has no name. Give each a name, as text.")
    for table in tables:
        if not (
            table.family is None
            or table.family is False
            or (isinstance(table.family, str) and table.family)
        ):
            raise TomrtError(f"{table.name}: a family is a name or False, not {table.family!r}.")
    if doubled := [name for name, n in Counter(table.name for table in tables).items() if n > 1]:
        raise TomrtError(
            f"more than one task is named {listed(doubled)}. Name each, as in NAME=FILE:TARGET."
        )
    return [_with_index(table, columns, dates) for table in tables]


def _with_index(table: Table, columns: Sequence[str], dates: Sequence[str]) -> Table:
    if not index_names(table.frame):
        return table
    options = (table.split_column, table.weight_column, table.validate_after, table.validate_by)
    times = task_columns_in(table.time_column, [])
    wanted = [*columns, *times, *filter(None, options), *task_columns_in(table.task_column, [])]
    for names in (table.target, table.categorical, table.numeric, table.context, table.drop):
        wanted += as_names(names)
    wanted += [*task_columns_in(table.increasing, []), *task_columns_in(table.decreasing, [])]
    return replace(table, frame=with_index(table.frame, wanted, times or dates))
