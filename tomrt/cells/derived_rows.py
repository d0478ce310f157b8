"""Read rows for a task whose columns are derived from the user's: from dates, keys or times."""

import copy
from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.cells.absent import with_absent
from tomrt.cells.dates import not_a_date, to_day
from tomrt.cells.rows import LATE, STALE, UNKNOWN_MEMBERS, UNTIMED, RowCounts, RowReader, Slicer
from tomrt.kernels.folded import Floats
from tomrt.schema.tasks import Schema
from tomrt.schema.transforms import deriving

# How many dates a reader caches, to spare parsing them again.
_KNOWN_DATES = 4_096


class DerivedRowReader(RowReader):
    """A `RowReader` that reads the user's columns, and then derives the network's from them."""

    def __init__(self, schema: Schema, threads: int = 1) -> None:
        super().__init__(schema, threads)
        self.all_numbers, self._derive = False, deriving(schema).compiled(threads).counted
        self._optional = schema.optional_columns

    def with_state_of(self, schema: Schema) -> "DerivedRowReader":
        """A reader for the same task once it has learned. It spares hashing the labels again."""
        reader = copy.copy(self)
        reader._schema, reader._derive = schema, deriving(schema).compiled(self.threads).counted  # noqa: SLF001
        return reader

    def at_once(self, rows: Any) -> Floats | None:
        if (given := super().at_once(self._completed(rows) if self._optional else rows)) is None:
            return None
        cells, unknown, stale, untimed, late = self._derive(given, given)
        return None if unknown or stale or untimed or late else cells

    def _completed(self, rows: Any) -> Any:
        if not self._optional:
            return rows
        return with_absent(self.names, self.with_index(rows), self._optional)

    def as_given(self, rows: Any, counts: RowCounts | None = None) -> Floats:
        """A cell for each of the user's columns.

        Unseen labels are added to `counts`, with no warning.
        """
        count, read = super()._slicer(self._completed(rows), counts or RowCounts())
        return read(0, count).reshape(-1, len(self.names))

    def as_cells(self, given: Floats) -> NDArray[np.float64]:
        """The task's own cells, from those of `as_given`."""
        return self._derive(given, given)[0]

    def _slicer(self, rows: Any, counts: RowCounts) -> tuple[int, Slicer]:
        count, read = super()._slicer(self._completed(rows), counts)

        def slicer(start: int, stop: int) -> Floats:
            given = read(start, stop).reshape(-1, len(self.names))
            cells, unknown, stale, untimed, late = self._derive(given, given)
            counts.unseen[STALE] += stale
            counts.unseen[UNTIMED] += untimed
            counts.unseen[LATE] += late
            counts.unseen[UNKNOWN_MEMBERS] += unknown
            return cells

        return count, slicer

    def _number(self, cell: object, name: str, row: int) -> float:
        if name not in self.date_orders:
            return super()._number(cell, name, row)
        if (day := to_day(cell, order := self.date_orders[name], self.zones.get(name, ""))) is None:
            raise not_a_date(cell, name, row, order)
        if isinstance(cell, str | date) and getattr(cell, "tzinfo", None) is None:
            if len(self._days[name]) >= _KNOWN_DATES:
                self._days[name].clear()
            self._days[name][cell] = day
        return day

    def _numbers(self, array: Any, name: str, rows: Sequence[int]) -> NDArray[np.float64]:
        from tomrt.cells.columns import to_days  # pyarrow takes a while to import.

        if name not in self.date_orders:
            return super()._numbers(array, name, rows)
        return to_days(array, self.date_orders[name], name, rows, self.zones.get(name, ""))
