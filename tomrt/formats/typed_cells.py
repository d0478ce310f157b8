"""Rows of JSON's or a workbook's cells as Arrow tables. A column of one type keeps it."""

import datetime
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from tomrt.cells.notation import as_sure_text
from tomrt.formats.source import PART_CELLS, from_rows

_LARGE, _MIDNIGHT, _FINE = "large", "midnight", "fine"
# The first entry that holds all of a column's kinds of cell gives its type.
_TYPES: list[tuple[set[object], pa.DataType]] = [
    (set(), pa.string()),
    ({int, _LARGE}, pa.int64()),
    ({int, float}, pa.float64()),
    ({bool}, pa.bool_()),
    ({_MIDNIGHT}, pa.date32()),
    ({_MIDNIGHT, datetime.datetime}, pa.timestamp("s")),
    ({_MIDNIGHT, datetime.datetime, _FINE}, pa.timestamp("us")),
]


def kind_of(cell: object) -> object:
    if type(cell) is int and abs(cell) > 2**53:
        return _LARGE if abs(cell) < 2**63 else str
    if type(cell) is datetime.datetime:
        if cell.time() == datetime.time():
            return _MIDNIGHT
        return _FINE if cell.microsecond else datetime.datetime
    if type(cell) is datetime.timedelta:
        return float
    return _MIDNIGHT if type(cell) is datetime.date else type(cell)


def cell_as_text(cell: object) -> str:
    """A cell as text, with a number written so that no mark in it reads as one for thousands."""
    if type(cell) is str:
        return cell
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return as_sure_text(cell)
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        cell = cell.date()
    if isinstance(cell, dict | list):
        return json.dumps(cell)
    return "" if cell is None else str(cell)


def text_parts(rows: Iterator[Sequence[object]], header: Sequence[str]) -> Iterator[pa.Table]:
    texts = ([cell_as_text(cell) for cell in row] for row in rows)
    while part := list(itertools.islice(texts, max(1, PART_CELLS // len(header)))):
        yield from_rows(part, header)


def with_types(part: pa.Table, kinds: Iterable[set[object]]) -> pa.Table:
    """A part of text with each column in the type that holds all its `kinds` in the whole file."""
    types = (
        next((kind for fit, kind in _TYPES if own - {type(None)} <= fit), pa.string())
        for own in kinds
    )
    columns = [column.cast(kind) for column, kind in zip(part.columns, types, strict=True)]
    return pa.table(columns, names=part.column_names)
