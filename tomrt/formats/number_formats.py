"""Normalise a file's cells: its own words for missing, decimal commas, thousands marks."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from tomrt.base.errors import TomrtError
from tomrt.cells.columns import is_text, text_bytes, to_array, without
from tomrt.cells.values import MISSING_NUMBER_WORDS, NUMBER_PATTERN
from tomrt.formats.dialect import Dialect

_SPACES = " '\u00a0\u202f\u2019"
_SEPARATOR_BYTES = [b",", b" ", b"'", b"\xc2", b"\xe2"]
_JUDGED_CELLS = 2_000


def _pattern(decimal: str, thousands: str) -> str:
    marks = f"[{thousands}{_SPACES}]"
    # India groups by two above the first thousand.
    grouped = (
        f"[1-9][0-9]{{0,2}}({marks}[0-9]{{3}})+|[1-9][0-9]?({marks}[0-9]{{2}})+{marks}[0-9]{{3}}"
    )
    whole = f"({grouped}|[0-9]+)"
    return f"^[-+\u2212]?({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?$"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_EITHER = "|".join(_PATTERNS.values())


class NumberNormaliser:
    """Takes a file's parts in order, and reads each column the same way in all of them.

    A column such as 1,234 reads both ways. Then --decimal decides, or else the other columns.
    """

    def __init__(self, candidates: Collection[int], dialect: Dialect, typed: bool = False) -> None:
        """Only the `candidates` columns may be rewritten as numbers."""
        if dialect.decimal not in (None, *_PATTERNS):
            raise TomrtError(
                f"the decimal mark is '.' or ',', not {dialect.decimal!r}. Correct --decimal."
            )
        self._candidates, self._dialect, self._typed = candidates, dialect, typed
        # The columns whose cells allow only one mark, and the mark taken for those that allow both.
        self._proven: dict[int, str] = {}
        self._assumed: dict[int, tuple[str, str]] = {}

    def __call__(self, table: pa.Table) -> pa.Table:
        columns = table.columns
        if self._dialect.na:
            columns = [without(self._dialect.na, to_array(column)) for column in columns]
        doubtful = {}
        for place in self._candidates:
            if is_text(columns[place]) and (cells := self._to_judge(place, columns[place])):
                doubtful[place] = cells, _possible_marks(cells)
                if len(doubtful[place][1]) == 1:
                    self._proven.setdefault(place, doubtful[place][1][0])
        for place, (cells, possible) in doubtful.items():
            mark = self._mark(place, table.column_names[place], cells, possible)
            if mark == "," or (mark and not _all_match(cells, f"^{NUMBER_PATTERN}$")):
                columns[place] = _rewritten(columns[place], mark)
        for place, (mark, example) in self._assumed.items():
            if (self._proven.get(place) or self._usual() or mark) != mark:
                raise _ambiguous(table.column_names[place], example)
        return pa.table(columns, names=table.column_names)

    def _usual(self) -> str | None:
        marks = set(self._proven.values())
        return self._dialect.decimal or (marks.pop() if len(marks) == 1 else None)

    def _to_judge(self, place: int, column: pa.ChunkedArray) -> pa.Array | None:
        """Its distinct cells, or None if a glance at its bytes shows nothing to decide."""
        data = b"".join(map(text_bytes, getattr(column, "chunks", [column])))
        if not any(mark in data for mark in _SEPARATOR_BYTES):
            if self._typed or b"." not in data or self._proven.get(place) == ".":
                return None
            head = _distinct_cells(column[:_JUDGED_CELLS])
            if _possible_marks(head) == ["."]:
                return head
        return _distinct_cells(column)

    def _mark(self, place: int, name: str, cells: pa.Array, possible: list[str]) -> str | None:
        """None leaves the column as it is."""
        if place in self._proven:
            # Cells that fit only the other mark are then not numbers, and are refused as such.
            return self._proven[place] if possible else None
        marked = cells.filter(pc.match_substring_regex(cells, "^[-+]?[0-9]+[.,][0-9]"))
        if not possible or not len(marked):
            return possible[0] if possible else None
        commas = marked.filter(pc.match_substring(marked, ","))
        if self._usual() is None and len(commas):
            raise _ambiguous(name, commas[0].as_py())
        mark = self._usual() or "."
        if self._assumed.setdefault(place, (mark, marked[0].as_py()))[0] != mark:
            raise _ambiguous(name, marked[0].as_py())
        return mark


def _ambiguous(name: str, cell: str) -> TomrtError:
    return TomrtError(
        f"column {name!r}: the mark in {cell!r} may be for decimals or thousands. "
        "Pass --decimal , or --decimal . to say which is the decimal mark."
    )


def _rewritten(column: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
    """A cell that does not fit the mark stays, and is marked if it could pass for a number."""
    text = pc.utf8_trim_whitespace(column)
    separators = _SPACES + ("." if mark == "," else ",")
    normalised = pc.replace_substring(
        pc.replace_substring_regex(text, f"[{separators}]", ""), ",", "."
    )
    fits, other = (
        pc.match_substring_regex(text, pattern) for pattern in (_PATTERNS[mark], _EITHER)
    )
    misfit = pc.replace_substring_regex(text, "$", f" (among decimals with {mark})")
    return pc.if_else(fits, normalised, pc.if_else(other, misfit, text))


def _distinct_cells(column: pa.ChunkedArray) -> pa.Array:
    cells = pc.utf8_trim_whitespace(column.unique()).drop_null()
    missing = pc.is_in(pc.ascii_lower(cells), pa.array(sorted(MISSING_NUMBER_WORDS)))
    return cells.filter(pc.invert(missing))


def _possible_marks(cells: pa.Array) -> list[str]:
    """The decimal marks under which a column is numbers, but for a few mistyped cells."""
    either = pc.sum(pc.match_substring_regex(cells, _EITHER)).as_py()
    if not either or either < 0.9 * len(cells):
        return []
    # Cells that fit only the other mark would be misread, so then nothing is rewritten.
    return [
        mark
        for mark, pattern in _PATTERNS.items()
        if pc.sum(pc.match_substring_regex(cells, pattern)).as_py() == either
    ]


def _all_match(cells: pa.Array, pattern: str) -> bool:
    numeric = pc.match_substring_regex(cells, _EITHER)
    return bool(pc.all(pc.match_substring_regex(cells.filter(numeric), pattern)).as_py())
