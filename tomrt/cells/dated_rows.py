"""Rows for a task that has dates. Each date column becomes a trend and its cycles."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.cells.dates import in_cycle, not_a_date, to_day
from tomrt.cells.rows import RowCounts, RowReader
from tomrt.kernels.folded import Floats
from tomrt.schema import Number, Schema, source_of


class DatedRowReader(RowReader):
    def __init__(self, schema: Schema) -> None:
        sources = {source_of(c): replace(c, name=source_of(c)) for c in schema.columns}
        super().__init__(replace(schema, columns=tuple(sources.values())))
        self.date_orders = {
            n: c.order for n, c in sources.items() if isinstance(c, Number) and c.source
        }
        self._places = [self.names.index(source_of(column)) for column in schema.columns]
        self._periods = [c.period if isinstance(c, Number) else 0 for c in schema.columns]
        # Neither shortcut knows dates: a bare number in their place must be refused.
        self.all_numbers = self._takes_arrays = False
        self._read_records = lambda rows: None

    def at_once(self, rows: Any) -> None:
        return None

    def in_chunks(
        self, rows: Any, counts: RowCounts | None = None
    ) -> tuple[int, Iterator[tuple[int, Floats]]]:
        count, chunks = super().in_chunks(rows, counts)
        return count, ((start, self._derived(cells)) for start, cells in chunks)

    def _derived(self, cells: Floats) -> NDArray[np.float64]:
        """From a column for each source, with dates as days, to one for each field."""
        days = cells.reshape(-1, len(self.names)).astype(np.float64, copy=False)
        pairs = zip(self._places, self._periods, strict=True)
        return np.stack([in_cycle(days[:, place], period) for place, period in pairs]).T

    def _number(self, cell: object, name: str, row: int) -> float:
        if name not in self.date_orders:
            return super()._number(cell, name, row)
        if (day := to_day(cell, self.date_orders[name])) is None:
            raise not_a_date(cell, name, row)
        return day

    def _numbers(self, array: Any, name: str, rows: Sequence[int]) -> NDArray[np.float64]:
        from tomrt.cells.columns import to_days  # pyarrow takes a while to import.

        if name not in self.date_orders:
            return super()._numbers(array, name, rows)
        return to_days(array, self.date_orders[name], name, rows)
