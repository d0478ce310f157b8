"""Read a file's numbers and dates as its flags say, and else as training did.

A file's other rows never change what a cell means. They can show that it would be misread, and
then it is refused. Only where training saw no order of dates do they settle one.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tomrt.base.errors import TomrtError
from tomrt.cells.arrays import distinct, is_text, to_array
from tomrt.cells.columns import plain_numbers, to_days, to_numbers, try_numbers, without
from tomrt.cells.dates import order_of, stated_order
from tomrt.cells.marks import marks_shown, sole, two_way_rows
from tomrt.cells.names import columns_in, positions
from tomrt.cells.notation import MARKS, TWO_READINGS, Notation, not_a_number
from tomrt.cells.rows import RowReader
from tomrt.cells.values import MissingWords
from tomrt.formats.dialect import Dialect
from tomrt.formats.margins import without_total_labels

_JUDGED_DATES = 20_000


class FileCells:
    """Reads the numbers and dates in a file's parts, taken in order. The mappings are by column."""

    def __init__(
        self,
        notations: Mapping[int, Notation],
        orders: Mapping[int, str],
        dialect: Dialect,
        delimiter: str = "",
        zones: Mapping[int, str] | None = None,
        times: Collection[int] = (),
    ) -> None:
        self._zones, self._times = zones or {}, {*times, *orders}
        self._notations, self._orders, self._dialect = notations, dict(orders), dialect
        self._delimiter, self._na, self._rows = delimiter, MissingWords(dialect.na), 0
        self._shown: dict[int, set[str]] = {place: set() for place in notations}
        # By a column and a decimal mark, the error for a cell that it would read otherwise.
        self._doubts: dict[tuple[int, str], TomrtError] = {}

    @property
    def decimal_mark(self) -> str:
        """The file's own mark as far as it has been read, or "" if it shows none or both."""
        return self._dialect.decimal or sole(set().union(*self._shown.values()))

    def __call__(self, table: pa.Table) -> pa.Table:
        names, rows = table.column_names, range(self._rows, self._rows + table.num_rows)
        columns = [without(self._na, to_array(c)) if self._na else c for c in table.columns]
        texts = {}
        for place in (*self._notations, *self._orders):
            array = to_array(columns[place])
            if is_text(array := array.dictionary_decode() if hasattr(array, "indices") else array):
                texts[place] = without_total_labels(array) if place in self._times else array
        plain = {place: plain_numbers(texts[place]) for place in self._notations if place in texts}
        for place, numbers in plain.items():
            if numbers is None or "." not in self._shown[place]:
                self._shown[place] |= marks_shown(texts[place], numbers is not None)
        usual = self.decimal_mark
        for place, numbers in plain.items():
            notation = self._notation(place, usual)
            # Most columns are plain numbers, under a mark that the file has borne out.
            sure = numbers is not None and self._shown[place] == {"."} and notation.decimal != ","
            if not sure or notation.unit or (abs(numbers) < notation.least_with_point).any():  # type: ignore[arg-type]
                numbers = self._numbers(place, texts[place], names[place], rows, notation)
            columns[place] = pa.array(numbers)
        for (place, mark), error in self._doubts.items():
            if mark in (self._shown[place] or {usual}):
                raise error
        for place in self._orders.keys() & texts.keys():
            columns[place] = self._dates(place, texts[place], names[place], rows)
        self._rows += table.num_rows
        return pa.table(columns, names=names)

    def _notation(self, place: int, usual: str) -> Notation:
        own = self._notations[place]
        if self._dialect.decimal:
            return replace(own, decimal=self._dialect.decimal, stated=True)
        if self._delimiter == ";":  # It stands between cells because commas are decimal.
            return replace(own, decimal="," if own.decimal == "," else ".,")
        return replace(own, decimal=".") if not own.decimal and usual == "." else own

    def _numbers(
        self, place: int, array: pa.Array, name: str, rows: range, notation: Notation
    ) -> np.ndarray:
        numbers = to_numbers(array, name, rows, notation)
        if not notation.stated and len(two_way := two_way_rows(array)):
            for mark in MARKS:
                if (place, mark) in self._doubts:
                    continue
                other = try_numbers(
                    array.take(two_way), replace(notation, decimal=mark, stated=True)
                )
                if len(differ := two_way[other != numbers[two_way]]):
                    cell, row = array[int(differ[0])].as_py(), rows[int(differ[0])]
                    self._doubts[place, mark] = not_a_number(cell, name, row, TWO_READINGS)
        return np.where(np.isin(numbers, self._na.numbers), np.nan, numbers)

    def _dates(self, place: int, array: pa.Array, name: str, rows: range) -> pa.Array:
        if not self._orders[place] and not rows.start:
            self._orders[place] = order_of(distinct(array[:_JUDGED_DATES])[0])
        order = stated_order(self._orders[place], self._dialect.dates)
        days = to_days(array, order, name, rows, self._zones.get(place, ""))
        return (
            pa.array(np.round(days * 86_400e6), from_pandas=True)
            .cast(pa.int64(), safe=False)
            .cast(pa.timestamp("us"))
        )


def cells_reader(
    reader: RowReader,
    notations: Mapping[str, Notation],
    header: Sequence[str],
    dialect: Dialect,
    delimiter: str = "",
) -> FileCells:
    """A `FileCells` for those of a task's dates, and of the numbers in `notations`, that a file
    has.
    """
    present = columns_in([*reader.names, *(n for n in notations if n not in reader.names)], header)
    found = dict(zip(positions(present, header), present, strict=True))

    def by_place(named: Mapping[str, Any]) -> dict[int, Any]:
        return {place: named[name] for place, name in found.items() if name in named}

    return FileCells(
        by_place(notations),
        by_place(reader.date_orders),
        dialect,
        delimiter,
        by_place(reader.zones),
        by_place(dict.fromkeys(reader.time_columns)),
    )
