"""Find from a column's own text how its numbers are written: its decimal mark and its unit."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tomrt.cells.arrays import is_text, matching, text_bytes
from tomrt.cells.columns import trimmed
from tomrt.cells.notation import ANY_NUMBER, MARKS, PATTERNS, TWO_WAY, unit_in

_GLANCED_CELLS, _JUDGED_CELLS = 32, 2_000
# Simpler than the whole grammar, and the same for a plain number.
_SURE_POINT = r"(^|[^0-9])0?\.[0-9]|[0-9]{4}\.|\.([0-9]{1,2}([^0-9]|$)|[0-9]{4})"


def distinct_text(array: pa.Array) -> pa.Array:
    """A column's distinct cells, without those that are missing."""
    return trimmed(array.unique()).drop_null()


def mostly_numbers(cells: pa.Array) -> bool:
    """Whether nearly all of these distinct cells are numbers.

    A few may be mistyped, or be words.
    """
    judged = cells[:_JUDGED_CELLS]
    if not matching(judged, "^[^0-9]{0,8}[0-9]").any():
        return False
    return bool(matching(judged, ANY_NUMBER).mean() >= 0.9)


def marks_shown(array: pa.Array, is_plain: bool) -> set[str]:
    """The decimal marks that some cell of these numbers needs. Arrow can cast a plain column."""
    data = text_bytes(array) if is_text(array) else b""
    if b"." not in data and b"," not in data:
        return set()
    if is_plain:
        parts = array[:_GLANCED_CELLS], array[_GLANCED_CELLS:]
        shown = any(matching(part, _SURE_POINT).any() for part in parts)
        return {"."} if shown else set()
    text = pc.utf8_trim_whitespace(array)
    point, comma = (matching(text, PATTERNS[mark]) for mark in MARKS)
    needs = point & ~comma, comma & ~point
    return {mark for mark, cells in zip(MARKS, needs, strict=True) if cells.any()}


def sole(shown: set[str]) -> str:
    """The mark or unit that is shown, or nothing if there are none or several."""
    return min(shown) if len(shown) == 1 else ""


def two_way_rows(array: pa.Array) -> NDArray[np.intp]:
    """The rows whose cells read two ways, as 1,234 does."""
    rows = np.flatnonzero(matching(array, "[.,][0-9]{3}([^0-9]|$)"))
    return rows[matching(pc.utf8_trim_whitespace(array.take(rows)), TWO_WAY)]


def usual_unit(cells: pa.Array) -> str:
    """The percent sign or currency that most of these numbers have, of those that have any."""
    marked = cells.filter(matching(cells, "[^-+0-9.,() ]"))[:_JUDGED_CELLS]
    marked = marked.filter(matching(marked, ANY_NUMBER))
    units = Counter(filter(None, map(unit_in, marked.to_pylist())))
    return units.most_common(1)[0][0] if units else ""
