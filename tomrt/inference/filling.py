"""Complete missing cells with an autoencoding task."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.arrays import named_columns, to_array
from tomrt.cells.columns import to_codes, without
from tomrt.cells.containers import is_column
from tomrt.cells.labels import LabelCodes
from tomrt.cells.names import columns_in, positions
from tomrt.cells.records import one_record
from tomrt.cells.rows import RowCounts
from tomrt.inference.predictor import Predictor
from tomrt.schema.fields import Category


def fill(
    predictor: Predictor, rows: Any, counts: RowCounts | None = None
) -> tuple[dict[str, NDArray[Any]], NDArray[np.bool_]]:
    """Every field by name with its gaps filled, and which cells those were.

    Targets may be absent.
    """
    autoencoder = predictor.autoencoder
    given = _by_name(list(autoencoder.columns), len(predictor.columns), rows)
    cells = autoencoder.read(given, counts=counts)
    missing = np.isnan(cells)
    filled = autoencoder.decode(autoencoder.predictions(cells))
    for field, column, gaps in zip(autoencoder.schema.columns, cells.T, missing.T, strict=True):
        values = filled[field.name]
        if not isinstance(field, Category):
            values[~gaps] = column[~gaps]
            continue
        values[~gaps] = np.array(field.labels, dtype=values.dtype)[column[~gaps].astype(np.intp)]
        # A category that training never saw is no gap: the network ignores it, and it stays.
        array = without(autoencoder.reader.na, to_array(given[field.name]))
        if (unseen := to_codes(array, LabelCodes(field.labels)) < 0).any():
            filled[field.name] = values.astype(object)
            filled[field.name][unseen] = array.filter(unseen).to_pylist()
            gaps[unseen] = False
    return filled, missing


def _by_name(names: list[str], required: int, rows: Any) -> dict[str, Any]:
    if isinstance(rows, np.ndarray) and not rows.dtype.names:
        columns = list(np.atleast_2d(rows).T)
        if len(columns) not in (required, len(names)):
            raise TomrtError(
                f"the array needs {required} columns, or {len(names)} with the targets."
            )
        rows = dict(zip(names, columns, strict=False))
    rows = one_record(rows, names)
    if isinstance(rows, Mapping) and not any(map(is_column, rows.values())):
        rows = [rows]
    header, column_at = named_columns(rows)
    present = list(dict.fromkeys(names[:required] + columns_in(names, header)))
    given = dict(zip(present, map(column_at, positions(present, header)), strict=True))
    return {name: given.get(name, [None] * len(given[names[0]])) for name in names}
