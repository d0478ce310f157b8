"""Turn the caller's rows into cells: [rows, columns] of numbers, label codes and NaN."""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, UnseenCategoryWarning, listed
from tomrt.base.zones import is_named
from tomrt.cells._readers import Columns, RecordReader, TableReader
from tomrt.cells.containers import is_column, library_of, on_host, with_index
from tomrt.cells.labels import UNSEEN, LabelCodes
from tomrt.cells.names import positions
from tomrt.cells.notation import PERCENT, Notation
from tomrt.cells.records import as_mapping, one_record
from tomrt.cells.values import MissingWords
from tomrt.kernels.folded import Floats
from tomrt.schema.fields import Category, Number
from tomrt.schema.tasks import Schema

# Up to here, going cell by cell beats going column by column.
_FEW_ROWS = 32
_CELLS_PER_CHUNK = 1 << 21
_ARRAY = np.ndarray
# No column has these names. They count unknown members, rows from a period that is learned, rows
# with no time, rows past the stored holidays, and the unseen labels of keys, whose rows are among
# the first.
UNKNOWN_MEMBERS, STALE, UNTIMED, LATE, KEYS = "", " ", "   ", "    ", "  "
# Those that count rows whose time is odd, and no cells.
ODD_TIMES = STALE, UNTIMED, LATE
PAST_HOLIDAYS = "past the last year whose holidays the model knows. Train it again"
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))

Slicer = Callable[[int, int], Floats]


@dataclass
class RowCounts:
    """Counts rows and odd cells across the parts of one long input, for row numbers and one
    warning.
    """

    rows: int = 0
    unseen: defaultdict[str, int] = field(default_factory=partial(defaultdict, int))

    def warning(self) -> str | None:
        if not self.unseen:
            return None
        unseen, parts = {name: cells for name, cells in self.unseen.items() if cells}, []
        if unknown := unseen.pop(UNKNOWN_MEMBERS, 0):
            parts.append(f"rows of unknown tasks got the family's own prediction: {unknown:,}")
        if stale := unseen.pop(STALE, 0):
            parts.append(f"rows from periods that are already learned are no forecasts: {stale:,}")
        if untimed := unseen.pop(UNTIMED, 0):
            parts.append(f"rows with no proper time were answered for the next period: {untimed:,}")
        if late := unseen.pop(LATE, 0):
            parts.append(f"{late:,} rows are {PAST_HOLIDAYS}")
        unseen.pop(KEYS, None)
        if where := ", ".join(f"{cells:,} in {name!r}" for name, cells in unseen.items()):
            parts.append(f"categories not seen in training were taken as missing: {where}")
        return "; ".join(parts) or None

    def warn(self) -> None:
        if message := self.warning():
            is_unseen = any(cells for name, cells in self.unseen.items() if name not in ODD_TIMES)
            kind = UnseenCategoryWarning if is_unseen else UserWarning
            warnings.warn(message, kind, stacklevel=6)


def notations_of(schema: Schema) -> dict[str, Notation]:
    """How each numeric column and target is read from text, by name."""
    sized = not (schema.forecaster or (schema.family and schema.family.units))
    fields = schema.given + schema.targets
    return {f.name: Notation.of(f, sized) for f in fields if isinstance(f, Number) and not f.source}


class RowReader:
    """Reads one task's rows from any container, in C++ where the cells are ordinary."""

    def __init__(self, schema: Schema, threads: int = 1) -> None:
        self.threads, given = threads, schema.given
        self.names = tuple(column.name for column in given)
        self._codes = [
            LabelCodes(c.labels, c.name in schema.task_columns) if isinstance(c, Category) else None
            for c in given
        ]
        self.date_orders = {c.name: c.order for c in given if isinstance(c, Number) and c.source}
        self.zones = {c.name: c.zone for c in given if isinstance(c, Number) and c.zone}
        self.time_columns = schema.time_columns
        self._tallies = dict(zip(self.names, self.names, strict=True))
        keys = schema.task_columns
        self._tallies |= dict.fromkeys(keys, KEYS)
        # Several keys are looked up later, together.
        self._ends_in_member = len(keys) == 1
        self.na, self._schema = MissingWords(schema.na), schema
        percents = any(isinstance(c, Number) and c.unit == PERCENT for c in given)
        # Whether a number is always just that number, so that an array needs no look.
        trusting = not (percents or self.na.numbers)
        self.all_numbers = not (any(self._codes) or self.date_orders)
        self._takes_arrays = self.all_numbers and trusting
        self._one_row = (1, len(self.names)) if self._takes_arrays else None
        # The dates that it has met, which the C++ reader then looks up as it does labels.
        self._days: dict[str, dict[object, float]] = {name: {} for name in self.date_orders}
        exact = tuple(
            codes.exact if codes else self._days.get(name)
            for name, codes in zip(self.names, self._codes, strict=True)
        )
        self._read_records: Callable[[Any], Floats | None] = RecordReader(self.names, exact).read
        if not trusting:
            self._read_records = partial(self._if_ordinary, self._read_records)
        if self._ends_in_member:
            self._read_records = partial(self._if_named, self._read_records)
        self._row_cells = len(schema.columns) + schema.prediction_count
        if schema.forecaster:
            design = schema.forecaster.design
            self._row_cells += design.passes * len(design.features)
        self._chunk_rows = self._rows_in(_CELLS_PER_CHUNK)
        self._known_header: tuple[list[Any], list[int] | None] = (list(self.names), None)

    @cached_property
    def _notations(self) -> dict[str, Notation]:
        return notations_of(self._schema)

    @cached_property
    def _kinds(self) -> list[str | list[str]]:
        """What the C++ reader may take each column for."""
        kinds: list[str | list[str]] = []
        for name, codes in zip(self.names, self._codes, strict=True):
            if codes:
                kinds.append("" if self.na else codes.written)
            elif name in self.date_orders:
                kinds.append("" if is_named(self.zones.get(name, "")) else "date")
            else:
                is_plain = not self.na.numbers and self._notations[name].unit != PERCENT
                kinds.append("number" if is_plain else "")
        return kinds

    @cached_property
    def _table_reader(self) -> TableReader:
        return TableReader(self._kinds)

    def _rows_in(self, cells: int) -> int:
        return max(256, cells // self._row_cells)

    @cached_property
    def _greatest(self) -> NDArray[np.float64]:
        return np.array([self._notations.get(n, Notation()).most_without_sign for n in self.names])

    def _if_ordinary(self, read: Callable[[Any], Floats | None], rows: Any) -> Floats | None:
        if (cells := read(rows)) is None or (abs(cells) > self._greatest).any():
            return None
        return None if any((cells == code).any() for code in self.na.numbers) else cells

    @staticmethod
    def _if_named(read: Callable[[Any], Floats | None], rows: Any) -> Floats | None:
        if (cells := read(rows)) is None:
            return None
        return (
            None if math.isnan(cells[0, -1] if len(cells) == 1 else cells[:, -1].sum()) else cells
        )

    def with_index(self, rows: Any) -> Any:
        """The rows with a pandas index as columns, where the task wants it."""
        return with_index(rows, self.names, list(self.date_orders))

    def at_once(self, rows: Any) -> Floats | None:
        """The cells of a small, ordinary call. None means that `in_chunks` must read it."""
        kind = type(rows)
        if kind is _ARRAY:
            if rows.shape == self._one_row and rows.dtype in _FLOATS:
                return rows  # type: ignore[no-any-return]
            if rows.ndim == 1 and len(rows) and not rows.dtype.names:
                rows = rows[None]
            if rows.ndim != 2 or rows.shape[1] != len(self.names):
                return None
            if self._takes_arrays and rows.dtype in _FLOATS:
                return rows if len(rows) <= self._chunk_rows else None
            few = len(rows) <= _FEW_ROWS and rows.dtype.kind in "Oiufb"
            return self._read_records(rows.tolist()) if few else None
        if kind is dict or (kind is list and len(rows) <= self._chunk_rows):
            return self._read_records(rows)
        if kind.__name__ == "DataFrame" and len(rows) <= _FEW_ROWS:
            return self._small_frame(rows)
        return None

    def _small_frame(self, frame: Any) -> Floats | None:
        library = library_of(frame)
        if library == "pandas":
            frame = self.with_index(frame)
            header, rows = frame.columns.tolist(), frame.to_numpy(object).tolist()
        elif library == "polars":
            header, rows = frame.columns, [list(row) for row in frame.rows()]
        else:
            return None
        if (order := self._order(header)) is not None:
            rows = [[row[position] for position in order] for row in rows]
        return self._read_records(rows)

    def _order(self, header: list[Any]) -> list[int] | None:
        """Where the task's columns stand in a header, or None if in its own order.

        The last is cached.
        """
        known, order = self._known_header
        if header != known:
            order = positions(self.names, header)
            self._known_header = (header, order)
        return order

    def in_chunks(
        self,
        rows: Any,
        counts: RowCounts | None = None,
        expect: Callable[[int], int] = lambda rows: 0,
    ) -> tuple[int, Iterator[tuple[int, Floats]]]:
        """The number of rows, and each chunk's first row and cells. There is at least one chunk.

        With `counts`, the rows go on from those that it has counted, and its owner warns. `expect`
        is told that number, and gives the fewest cells that it wants in a chunk.
        """
        own = counts or RowCounts()
        count, slicer = self._slicer(rows, own)
        size = max(self._chunk_rows, self._rows_in(expect(count)))

        def chunks() -> Iterator[tuple[int, Floats]]:
            for start in range(0, max(count, 1), size):
                yield start, slicer(start, min(start + size, count))
            own.rows += count
            if counts is None:
                own.warn()

        return count, chunks()

    def _slicer(self, rows: Any, counts: RowCounts) -> tuple[int, Slicer]:
        count, read = self._by_container(rows, counts)

        def slicer(start: int, stop: int) -> Floats:
            cells = read(start, stop)
            counts.unseen[UNKNOWN_MEMBERS] += int(np.isnan(cells[..., -1:]).sum())
            return cells

        return count, slicer if self._ends_in_member else read

    def _by_container(self, rows: Any, counts: RowCounts) -> tuple[int, Slicer]:
        rows = one_record(self.with_index(rows), self.names)
        if isinstance(rows, Mapping):
            values = list(rows.values())
            ours = [values[position] for position in positions(self.names, list(rows))]
            if not any(map(is_column, ours)):
                return self._from_records([ours], counts)
            rows = dict(zip(self.names, ours, strict=True))
        if isinstance(rows, list | tuple):
            flat = rows and not any(map(is_column, rows))
            return self._from_records([rows] if flat else rows, counts)
        if library_of(rows) == "torch":
            rows = on_host(rows)
        if hasattr(rows, "__dlpack__") and not isinstance(rows, np.ndarray):
            rows = np.from_dlpack(rows)
        if isinstance(rows, np.ndarray) and not rows.dtype.names:
            return self._from_array(rows, counts)
        return self._from_table(rows, counts)

    def _from_records(self, records: Sequence[Any], counts: RowCounts) -> tuple[int, Slicer]:
        def slicer(start: int, stop: int) -> Floats:
            cells = self._read_records(list(records[start:stop]))
            if cells is None:
                cells = np.array(
                    [self._record(records[i], counts.rows + i, counts) for i in range(start, stop)]
                )
            return cells

        return len(records), slicer

    def _record(self, record: Any, row: int, counts: RowCounts) -> list[float]:
        """One row's cells. It is the reference for `RecordReader`, and takes every unusual cell."""
        if (named := as_mapping(record, self.names)) is not None:
            try:
                order = self._order(list(named))
            except TomrtError as error:
                raise TomrtError(f"row {row + 1}: {error}") from None
            values = list(named.values())
            record = values if order is None else [values[position] for position in order]
        if not is_column(record) or len(record) != len(self.names):
            raise self._wrong_width(f"row {row + 1} has {len(record) if is_column(record) else 1}")
        cells = []
        if library_of(record) == "torch":
            record = on_host(record)
        for cell, name, codes in zip(record, self.names, self._codes, strict=True):
            if self.na and cell in self.na:
                cell = None
            if not codes:
                cells.append(self._number(cell, name, row))
                continue
            if isinstance(cell, list | dict):
                raise TomrtError(
                    f"column {name!r}, row {row + 1}: it holds several values. Give one."
                )
            counts.unseen[self._tallies[name]] += (code := codes.code(cell)) == UNSEEN
            cells.append(np.nan if code == UNSEEN else code)
        return cells

    def _number(self, cell: object, name: str, row: int) -> float:
        notation = self._notations[name]
        if math.isinf(number := notation.attempt(cell)):
            raise notation.refusal(cell, name, row)
        return math.nan if number in self.na.numbers else number

    def _numbers(self, array: Any, name: str, rows: Sequence[int]) -> NDArray[np.float64]:
        from tomrt.cells.columns import to_numbers

        numbers = to_numbers(array, name, rows, self._notations[name])
        if self.na.numbers:
            return np.where(np.isin(numbers, self.na.numbers), np.nan, numbers)
        return numbers

    def _from_array(self, array: Any, counts: RowCounts) -> tuple[int, Slicer]:
        array = array if np.ma.isMaskedArray(array) else np.asarray(array)
        if array.ndim == 1:
            array = array[None] if len(array) else array.reshape(0, len(self.names))
        if array.ndim != 2 or array.shape[1] != len(self.names):
            raise self._wrong_width(f"the array's shape is {array.shape}")
        if self._takes_arrays and type(array) is np.ndarray and array.dtype.kind in "iufb":
            dtype = array.dtype if array.dtype in _FLOATS else np.float64
            return len(array), lambda start, stop: array[start:stop].astype(dtype, copy=False)
        columns = list(array.T)
        return len(array), self._by_column(Columns(columns), columns.__getitem__, counts)

    def _from_table(self, table: Any, counts: RowCounts) -> tuple[int, Slicer]:
        from tomrt.cells.arrays import named_columns  # pyarrow takes a while to import.
        from tomrt.cells.zero_copy import columns_of

        header, column_at = named_columns(table)
        places = self._order(list(header)) or list(range(len(self.names)))
        are_numbers = [kind == "number" for kind in self._kinds]
        count, columns, column_at = columns_of(table, places, column_at, are_numbers)
        return count, self._by_column(columns, column_at, counts)

    def _by_column(
        self, columns: Columns, column_at: Callable[[int], Any], counts: RowCounts
    ) -> Slicer:
        def slicer(start: int, stop: int) -> Floats:
            cells, unread = self._table_reader.read(columns, start, stop, self.threads)
            for place in unread:
                column = column_at(place)
                if stop - start < len(column):
                    column = getattr(column, "iloc", column)[start:stop]
                rows = range(counts.rows + start, counts.rows + stop)
                cells[place] = self._column(column, place, rows, counts)
            return cells.T

        return slicer

    def _column(self, column: Any, place: int, rows: range, counts: RowCounts) -> Floats:
        """One column's cells.

        It is the reference for `TableReader`, and takes every unusual column.
        """
        from tomrt.cells.arrays import to_array
        from tomrt.cells.columns import to_codes, without

        array, name = without(self.na, to_array(column)), self.names[place]
        if not (codes := self._codes[place]):
            return self._numbers(array, name, rows)
        found = to_codes(array, codes)
        counts.unseen[self._tallies[name]] += int(np.count_nonzero(found == UNSEEN))
        return np.where(found == UNSEEN, np.nan, found)

    def _wrong_width(self, found: str) -> TomrtError:
        return TomrtError(
            f"each row needs {len(self.names)} cells, but {found}. "
            f"Give them in this order: {listed(self.names)}."
        )
