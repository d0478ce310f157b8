"""Rewrite decimal commas and thousands separators as plain numbers."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from tomrt.cells import MISSING_NUMBER_WORDS, NUMBER_PATTERN
from tomrt.errors import TomrtError

_SPACES = " '\u00a0\u202f\u2019"


def _pattern(decimal: str, thousands: str) -> str:
    whole = f"([1-9][0-9]{{0,2}}([{thousands}{_SPACES}][0-9]{{3}})+|[0-9]+)"
    return f"^[-+]?({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?$"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def plain_numbers(table: pa.Table, candidates: Collection[int], decimal: str | None) -> pa.Table:
    """Rewrite those of the `candidates` columns that hold numbers. Others stay as they are.

    A column such as 1,234 reads both ways. Then `decimal` decides, or else the other columns.
    """
    if decimal not in (None, *_PATTERNS):
        raise TomrtError(f"the decimal mark is '.' or ',', not {decimal!r}. Correct --decimal.")
    texts = {
        place: pc.utf8_trim_whitespace(table.column(place))
        for place in candidates
        if pa.types.is_string(table.column(place).type)
    }
    cells = {place: _distinct_cells(text) for place, text in texts.items()}
    marks = {place: _possible_marks(found) for place, found in cells.items()}
    certain = {decimal} if decimal else {found[0] for found in marks.values() if len(found) == 1}
    for place, possible in marks.items():
        if len(possible) > 1 and len(certain) == 1:
            possible = list(certain)
        if not possible or ("." in possible and _all_match(cells[place], f"^{NUMBER_PATTERN}$")):
            continue
        commas = cells[place].filter(pc.match_substring(cells[place], ","))
        if len(possible) > 1 and len(commas):
            raise TomrtError(
                f"column {table.column_names[place]!r}: the comma in {commas[0].as_py()!r} may "
                "mark decimals or thousands. Pass --decimal , or --decimal . to say which."
            )
        separators = _SPACES + ("." if possible[0] == "," else ",")
        joined = pc.replace_substring_regex(texts[place], f"[{separators}]", "")
        table = table.set_column(place, table.field(place), pc.replace_substring(joined, ",", "."))
    return table


def _distinct_cells(text: pa.ChunkedArray) -> pa.Array:
    cells = text.unique().drop_null()
    missing = pc.is_in(pc.ascii_lower(cells), pa.array(sorted(MISSING_NUMBER_WORDS)))
    return cells.filter(pc.invert(missing))


def _possible_marks(cells: pa.Array) -> list[str]:
    """The decimal marks under which a column is numbers, but for a few mistyped cells."""
    fits = {
        mark: pc.sum(pc.match_substring_regex(cells, pattern)).as_py() or 0
        for mark, pattern in _PATTERNS.items()
    }
    best = max(fits.values())
    numbers = best and best >= 0.9 * len(cells)
    # Cells that fit only the other mark would be misread, so then nothing is rewritten.
    either = pc.sum(pc.match_substring_regex(cells, "|".join(_PATTERNS.values()))).as_py()
    return [mark for mark, count in fits.items() if numbers and count == either]


def _all_match(cells: pa.Array, pattern: str) -> bool:
    numeric = pc.match_substring_regex(cells, "|".join(_PATTERNS.values()))
    return bool(pc.all(pc.match_substring_regex(cells.filter(numeric), pattern)).as_py())
