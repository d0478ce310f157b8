"""Rows whose cells have names: dicts, named tuples, and other libraries' records."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tomrt.cells.containers import is_column, library_of


def as_mapping(row: Any, names: Sequence[str] = ()) -> Mapping[Any, Any] | None:
    """A row as a mapping, or None if its cells have no names.

    pandas puts _1 in a named tuple for some of the `names`.
    """
    if isinstance(row, Mapping):
        return row
    if type(row) in (list, tuple):
        return None
    if library_of(row) == "pandas" and getattr(row, "ndim", 0) == 1:
        return dict(row.items()) if row.index.dtype.kind == "O" else None
    if isinstance(row, np.void) and row.dtype.names:
        return {name: row[name] for name in row.dtype.names}
    fields = getattr(row, "_fields", None) or getattr(row, "__fields__", None)  # Spark's.
    if not fields and type(row).__name__ == "Row" and hasattr(row, "keys"):  # sqlite3's.
        fields = row.keys()
    if not fields or not is_column(row):
        return None
    if len(fields) == len(names) and all(
        field == name or (re.fullmatch("_[0-9]+", field) and not re.fullmatch(r"[A-Za-z]\w*", name))
        for field, name in zip(fields, names, strict=True)
    ):
        fields = names
    return dict(zip(fields, row, strict=True))


def one_record(rows: Any, names: Sequence[str]) -> Any:
    """The rows, as a dict if they are a single row with names."""
    if library_of(rows) == "pandas" and not isinstance(rows, tuple):
        return dict(rows.items()) if rows.ndim == 1 else rows
    return as_mapping(rows, names) or rows
