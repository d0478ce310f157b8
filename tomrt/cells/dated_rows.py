"""Rows for a task that has dates. Each date column becomes a trend and its cycles."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.cells.dates import not_a_date, to_day
from tomrt.cells.rows import RowCounts, RowReader, Slicer
from tomrt.kernels.folded import Floats
from tomrt.kernels.transform import Transform
from tomrt.schema import Schema, date_steps, source_of

_KNOWN_DATES = 4_096


class DatedRowReader(RowReader):
    def __init__(self, schema: Schema, threads: int = 1) -> None:
        sources = {source_of(c): replace(c, name=source_of(c)) for c in schema.columns}
        super().__init__(replace(schema, columns=tuple(sources.values())), threads)
        self._derive = Transform(date_steps(schema)).compiled(threads)

    def at_once(self, rows: Any) -> Floats | None:
        cells = super().at_once(rows)
        return None if cells is None else self._derive(cells, cells)

    def _slicer(self, rows: Any, counts: RowCounts) -> tuple[int, Slicer]:
        count, read = super()._slicer(rows, counts)

        def slicer(start: int, stop: int) -> Floats:
            cells = read(start, stop).reshape(-1, len(self.names))
            return self._derive(cells, cells)

        return count, slicer

    def _number(self, cell: object, name: str, row: int) -> float:
        if name not in self.date_orders:
            return super()._number(cell, name, row)
        if (day := to_day(cell, self.date_orders[name])) is None:
            raise not_a_date(cell, name, row)
        if isinstance(cell, str | date) and getattr(cell, "tzinfo", None) is None:
            if len(self._days[name]) >= _KNOWN_DATES:
                self._days[name].clear()
            self._days[name][cell] = day
        return day

    def _numbers(self, array: Any, name: str, rows: Sequence[int]) -> NDArray[np.float64]:
        from tomrt.cells.columns import to_days  # pyarrow takes a while to import.

        if name not in self.date_orders:
            return super()._numbers(array, name, rows)
        return to_days(array, self.date_orders[name], name, rows)
