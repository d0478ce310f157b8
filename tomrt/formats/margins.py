"""Find what a report has around its data: rows of totals, and notes below."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tomrt.cells.arrays import is_text, matching, text_bytes, to_array
from tomrt.cells.columns import plain_numbers, try_numbers
from tomrt.cells.marks import distinct_text, marks_shown, mostly_numbers, usual_unit
from tomrt.cells.notation import Notation
from tomrt.cells.values import to_number

T = TypeVar("T")
# Of some rows, by column: their sum, how many are not zero, and the greatest magnitude.
_Terms = tuple[NDArray[np.float64], NDArray[np.intp], NDArray[np.float64]]

_NOTE = re.compile(r"(?i)^([*#©†\[]|[-=_]{3}|(sources?|notes?)\b|\(\w\) )|[^\W\d]: |\S (\S+ ){3}")
_SUMMARY_WORD = "((grand |sub[- ]?)?totals?|sum|average|mean|summe|gesamt):?"
_SUMMARY = re.compile(_SUMMARY_WORD, re.IGNORECASE)
_TOTAL_WORD = r"(?i)\b((sub)?totals?|sum|summe|gesamt)\b"
_LABEL_COLUMNS, _JUDGED_COLUMNS, _LAST_ROWS = 3, 40, 3
# A total with no label must add up this many numbers, or it may be chance.
_LEAST_UNLABELLED_TERMS = 5


def is_note(text: str) -> bool:
    return bool(_NOTE.search(text.strip()))


@dataclass(frozen=True)
class Margins:
    """Finds one file's totals and notes, and warns of them.

    A file that is predicted keeps its totals, so that no row shifts.
    """

    path: str
    keeps_totals: bool = False

    def rows_above_notes(self, firsts: Sequence[str]) -> int:
        """How many of a table's last rows, which hold nothing but these first cells, precede its
        notes.
        """
        for place, text in enumerate(firsts):
            set_apart = place and not firsts[place - 1] and " " in text.strip()
            if is_note(text) or (set_apart and to_number(text.replace(" ", "")) is None):
                message = f"{self.path}: left out the notes below the table, from {text[:60]!r} on."
                warnings.warn(message, stacklevel=2)
                while place and not firsts[place - 1]:
                    place -= 1
                return place
        return len(firsts)

    def without_notes(self, part: pa.Table) -> pa.Table:
        """A text file's last part without its notes, which a spreadsheet has padded to full
        rows.
        """
        if part.num_columns < 2 or not part.num_rows or part.column(1)[-1].as_py():
            return part
        filled = np.flatnonzero(filled_rows(part.columns[1:]))
        end = int(filled[-1]) + 1 if len(filled) else 0
        firsts = [(text or "").strip() for text in part.column(0)[end:].to_pylist()]
        return part[: end + self.rows_above_notes(firsts)]

    def without_totals(self, parts: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """The parts with each row of totals emptied, so that the other rows keep their numbers."""
        start, found = 0, []
        for part, is_last in with_last(parts):
            rows = _totals(part, is_last, is_whole=is_last and not start)
            found += [start + row + 1 for row in rows]
            start += part.num_rows
            if is_last and found:
                done = "They were read as data" if self.keeps_totals else "They were left out"
                where = ", ".join(map(str, found[:8])) + (" and more" if len(found) > 8 else "")
                message = f"{self.path}: these rows look like totals: {where}. {done}."
                warnings.warn(message, stacklevel=2)
            if rows and not self.keeps_totals:
                every = np.arange(part.num_rows)
                part = part.take(pa.array(every, mask=np.isin(every, rows)))
            yield part


def without_total_labels(times: pa.Array) -> pa.Array:
    """A column of times as text, with a missing cell where a row of totals has its name."""
    cells, last = text_bytes(times), times[-_LAST_ROWS:].to_pylist()
    if b"otal" in cells or b"OTAL" in cells or any(_SUMMARY.search(text or "") for text in last):
        return pc.if_else(matching(times, rf"(?i)^\s*{_SUMMARY_WORD}\s*$"), None, times)
    return times


def with_last(parts: Iterator[T]) -> Iterator[tuple[T, bool]]:
    held = next(parts, None)
    while held is not None:
        following = next(parts, None)
        yield held, following is None
        held = following


def filled_rows(columns: Sequence[pa.ChunkedArray]) -> NDArray[np.bool_]:
    """For each row, whether it holds more than dashes, which may be only a spacer."""
    filled = np.zeros(len(columns[0]), dtype=bool)
    for column in map(to_array, columns):
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if is_text(column):
            own = pc.not_equal(pc.utf8_trim(column, " \t-"), "").fill_null(False)
        else:
            own = pc.invert(column.is_null(nan_is_null=True))
        filled |= own.to_numpy(zero_copy_only=False)
        if filled.all():
            break
    return filled


def _totals(part: pa.Table, is_last: bool, is_whole: bool) -> list[int]:
    """Rows whose numbers add up those beside them, and last rows with a summary's name."""
    if part.num_rows < 3 or part.num_columns < 2:
        return []
    labels = [c for c in map(to_array, part.columns[:_LABEL_COLUMNS]) if is_text(c)]
    named, sure = set(), set()
    for column in labels:
        cells = text_bytes(column)
        # One byte is found far faster than a word, and most long columns are digits.
        if is_whole or (b"l" in cells and b"otal" in cells) or (b"L" in cells and b"OTAL" in cells):
            named |= set(np.flatnonzero(matching(column, _TOTAL_WORD)).tolist())
        for row in range(len(column) - 1, len(column) - 1 - _LAST_ROWS, -1) if is_last else ():
            text = column[row].as_py() or ""
            if _SUMMARY.fullmatch(text.strip()) and column.index(text).as_py() == row:
                # "Average" may be a grade that one row has, if ordinary rows follow it.
                sure |= {row} if row == len(column) - 1 or row + 1 in sure else set()
    # A total seldom has a number in its first cell.
    first = part.column(0)[-1].as_py()
    is_open = is_whole and (first is None or (isinstance(first, str) and to_number(first) is None))
    if not (named - sure or is_open):
        return sorted(sure)
    numbers = np.column_stack([_numbers(to_array(c)) for c in part.columns[:_JUDGED_COLUMNS]])
    marked = sorted(named | sure)
    data = numbers.copy()
    data[marked] = 0
    groups = [data[after + 1 : before] for after, before in pairwise([-1, *marked, len(data)])]
    whole = _sums(data)
    for place, row in enumerate(marked):
        if any(
            _adds_up(numbers[row], s, 2) for s in (*map(_sums, groups[place : place + 2]), whole)
        ):
            sure.add(row)
    if is_open and _adds_up(numbers[-1], _sums(data[:-1]), _LEAST_UNLABELLED_TERMS):
        sure.add(len(numbers) - 1)
    return sorted(sure)


def _numbers(array: pa.Array) -> NDArray[np.float64]:
    """A column's numbers, with zero for each cell that is none."""
    numbers = plain_numbers(array)
    if numbers is None and is_text(array) and mostly_numbers(cells := distinct_text(array)):
        mark = min(marks_shown(cells, False), default=".")
        numbers = try_numbers(array, Notation(mark, usual_unit(cells)))
    return np.zeros(len(array)) if numbers is None else np.where(abs(numbers) < 1e300, numbers, 0)


def _adds_up(row: NDArray[np.float64], terms: _Terms, least: int) -> bool:
    """Whether a row sums the terms in at least half of its numbers. It may hold a mean too."""
    totals, counts, greatest = terms
    # Cells that were rounded for show add up only roughly. Counts add up exactly.
    slack = np.where((row == row.round()) & (totals == totals.round()), 0, 1e-3) * abs(row)
    # Terms of both signs may add up to an ordinary cell by chance.
    fits = (abs(row) > greatest) & (abs(row - totals) <= slack) & (counts >= least)
    return bool(fits.any() and 2 * fits.sum() >= np.count_nonzero(row))


def _sums(rows: NDArray[np.float64]) -> _Terms:
    return rows.sum(axis=0), np.count_nonzero(rows, axis=0), abs(rows).max(axis=0, initial=0)
