"""A user's table, and what they tell us about it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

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
    columns whose labels stay apart if they differ only in case. `dates` is "dmy" or "mdy".
    `na` are more words or numbers that mean a missing cell, here and in files that are predicted.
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


def as_names(names: Names | bool) -> list[str]:
    if isinstance(names, bool):
        return []
    return [str(names)] if isinstance(names, str | int) else [str(name) for name in names]
