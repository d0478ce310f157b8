"""Take the columns that some rows lack as unobserved."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tomrt.cells.containers import is_column
from tomrt.cells.names import columns_in, positions
from tomrt.cells.records import as_mapping, one_record


def with_absent(names: Sequence[str], rows: Any, optional: Sequence[str] | None = None) -> Any:
    """The rows, with each of these columns that they lack added as missing cells.

    If only some are `optional`, rows that lack any other stay as they are.
    """
    rows = one_record(rows, names)
    if isinstance(rows, list | tuple):
        named = ((row, as_mapping(row, names)) for row in rows)
        return [row if own is None else with_absent(names, own, optional) for row, own in named]
    if isinstance(rows, Mapping):
        header, values = list(rows), list(rows.values())
        column_at = values.__getitem__
    elif hasattr(rows, "columns") or getattr(getattr(rows, "dtype", None), "names", None):
        from tomrt.cells.arrays import named_columns  # pyarrow takes a while to import.

        header, column_at = named_columns(rows)  # type: ignore[assignment]
    else:
        return rows
    present = columns_in(names, header)
    absent = set(names) - set(present)
    if optional is not None and not (absent and absent <= set(optional)):
        return rows
    if header and not present:
        positions(names, header)  # With none of our columns, it is surely the wrong table.
    given = dict(zip(present, map(column_at, positions(present, header)), strict=True))
    first = next(iter(given.values()), None)
    nothing = np.full(len(first), np.nan) if first is not None and is_column(first) else None
    return {name: given.get(name, nothing) for name in names}
