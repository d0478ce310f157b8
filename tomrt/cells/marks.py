"""What a column's own text shows about how its numbers are written."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from tomrt.cells.arrays import is_text, text_bytes
from tomrt.cells.notation import MARKS, PATTERNS, TWO_WAY, unit_in
from tomrt.cells.values import MISSING_NUMBER_WORDS

_GLANCED_CELLS, _JUDGED_CELLS = 32, 2_000
_MISSING = pa.array(sorted(MISSING_NUMBER_WORDS))
# Simpler than the whole grammar, whose compiling would outweigh a small column.
_SURE_POINT = r"(^|[^0-9])0?\.[0-9]|[0-9]{4}\.|\.([0-9]{1,2}([^0-9]|$)|[0-9]{4})"


def distinct_text(array: pa.Array) -> pa.Array:
    """Without the cells that are missing."""
    cells = pc.utf8_trim_whitespace(array.unique()).drop_null()
    return cells.filter(pc.invert(pc.is_in(pc.ascii_lower(cells), _MISSING)))


def mostly_numbers(cells: pa.Array) -> bool:
    """Of distinct cells. A few may be mistyped, or be words."""
    judged = cells[:_JUDGED_CELLS]
    if not pc.any(pc.match_substring_regex(judged, "^[^0-9]{0,8}[0-9]")).as_py():
        return False
    fits = pc.match_substring_regex(judged, "|".join(PATTERNS.values()))
    return bool(fits.true_count >= 0.9 * len(judged))


def marks_shown(array: pa.Array, is_plain: bool) -> set[str]:
    """The decimal marks that some cell of these numbers needs. Arrow can cast a plain column."""
    data = text_bytes(array) if is_text(array) else b""
    if b"." not in data and b"," not in data:
        return set()
    if is_plain:
        parts = array[:_GLANCED_CELLS], array[_GLANCED_CELLS:]
        shown = any(pc.match_substring_regex(part, _SURE_POINT).true_count for part in parts)
        return {"."} if shown else set()
    text = pc.utf8_trim_whitespace(array)
    point, comma = (pc.match_substring_regex(text, PATTERNS[mark]) for mark in MARKS)
    needs = pc.and_not(point, comma), pc.and_not(comma, point)
    return {mark for mark, cells in zip(MARKS, needs, strict=True) if cells.true_count}


def two_way_rows(array: pa.Array) -> pa.Array:
    """Where the cells are that read two ways, as 1,234 does."""
    if not pc.match_substring_regex(array, "[.,][0-9]{3}([^0-9]|$)").true_count:
        return pa.array([], pa.int64())
    return pc.indices_nonzero(pc.match_substring_regex(pc.utf8_trim_whitespace(array), TWO_WAY))


def usual_unit(cells: pa.Array) -> str:
    """The percent sign or currency that most of these numbers have, of those that have any."""
    marked = cells.filter(pc.match_substring_regex(cells, "[^-+0-9.,() ]"))[:_JUDGED_CELLS]
    marked = marked.filter(pc.match_substring_regex(marked, "|".join(PATTERNS.values())))
    units = Counter(filter(None, map(unit_in, marked.to_pylist())))
    return units.most_common(1)[0][0] if units else ""
