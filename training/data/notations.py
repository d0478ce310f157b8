"""Decide how each column's text writes its numbers, and rewrite them plainly."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.arrays import is_text, matching, text_bytes
from tomrt.cells.columns import plain_numbers, try_numbers
from tomrt.cells.marks import (
    distinct_text,
    marks_shown,
    mostly_numbers,
    sole,
    two_way_rows,
    usual_unit,
)
from tomrt.cells.notation import (
    ANY_NUMBER,
    PERCENT,
    TWO_READINGS,
    Notation,
    check_mark,
    not_a_number,
)
from tomrt.cells.values import loose_name
from tomrt.schema.fields import Category, Field, Number
from tomrt.schema.tasks import Schema


class Notations:
    """Reads one table's numbers.

    A cell such as 1,234 goes by the stated mark, its column or its table.
    """

    def __init__(
        self, stated: str | None, columns: Callable[[], Iterable[pa.Array]], like: Schema | None
    ) -> None:
        """`columns` gives those that may be numbers. `like` is a task that the table joins."""
        check_mark(stated)
        self._stated, self._columns = stated or "", columns
        self._known = {loose_name(f.name): f for f in like.columns + like.targets} if like else {}
        self._shown: dict[str, set[str]] = {}
        self._units: dict[str, str] = {}

    def plainly(self, name: str, array: pa.Array, rows: NDArray[np.intp]) -> pa.Array:
        """A column of text with its numbers rewritten plainly, if it is mostly numbers."""
        known = self._known.get(loose_name(name))
        if not is_text(array) or isinstance(known, Category) or (known and known.source):
            return array
        is_plain = plain_numbers(array) is not None
        cells = array if is_plain else distinct_text(array)
        if not (is_plain or known or mostly_numbers(cells)):
            return array
        self._shown[name] = shown = marks_shown(cells, is_plain)
        is_bare = is_plain and not (known and known.unit == PERCENT)
        if is_bare and self._stated != "," and (shown or b"." not in text_bytes(array)):
            return array
        self._units[name] = unit = "" if is_plain else usual_unit(cells)
        notation = Notation.of(known) if known else Notation(unit=unit)
        if len(two_way := two_way_rows(array)) or self._stated:
            first = int(two_way[0]) if len(two_way) else 0
            if len(shown) > 1 and not self._stated:
                raise not_a_number(array[first].as_py(), name, int(rows[first]), TWO_READINGS)
            if mark := self._stated or min(shown, default="") or self._usual:
                notation = replace(notation, decimal=mark, stated=True)
        numbers = try_numbers(array, notation)
        _refuse_misfits(name, array, rows, numbers, notation)
        return pc.if_else(
            np.isinf(numbers), array, pa.array(numbers, from_pandas=True).cast(array.type)
        )

    def unit_of(self, name: str) -> str:
        return self._units.get(name, "")

    def found(self, names: Collection[str]) -> dict[str, Notation]:
        """The notation of each of these columns, once read.

        One that shows no mark takes the table's.
        """
        usual = sole(set().union(*self._shown.values()))
        return {
            name: Notation(
                self._stated or sole(self._shown.get(name, set())) or usual, self.unit_of(name)
            )
            for name in names
        }

    @cached_property
    def _usual(self) -> str:
        marks: set[str] = set()
        for array in filter(is_text, self._columns()):
            if plain_numbers(array) is not None:
                marks |= marks_shown(array, True)
            elif mostly_numbers(cells := distinct_text(array)):
                marks |= marks_shown(cells, False)
        return sole(marks)


def _refuse_misfits(
    name: str, array: pa.Array, rows: NDArray[np.intp], numbers: np.ndarray, notation: Notation
) -> None:
    """Refuse cells that are numbers, but in another currency or scale, or with two readings."""
    unread = np.flatnonzero(np.isinf(numbers))
    text = pc.utf8_trim_whitespace(array.take(unread))
    try:
        if len(misfits := unread[matching(text, ANY_NUMBER)]):
            first = int(misfits[0])
            raise notation.refusal(array[first].as_py(), name, int(rows[first]))
        if notation.unit == PERCENT:
            signed = matching(array, PERCENT)
            sizes = np.where(np.isfinite(numbers), abs(numbers), 0)
            if signed.any() and (bare := sizes > sizes[signed].max(initial=1)).any():
                first = int(bare.argmax())
                problem = "has no % sign, and other cells do. Add it."
                raise not_a_number(array[first].as_py(), name, int(rows[first]), problem)
    except TomrtError as error:
        raise TomrtError(f"{error} If the column holds labels, name it in --categorical.") from None


def agreed(each: Collection[Notation]) -> Notation:
    """The notation that several tables agree on for a column.

    Where their marks differ, it has none.
    """
    return Notation(sole({n.decimal for n in each} - {""}), sole({n.unit for n in each} - {""}))


def with_notations(fields: tuple[Field, ...], found: Mapping[str, Notation]) -> tuple[Field, ...]:
    return tuple(
        replace(f, decimal=found[f.name].decimal, unit=found[f.name].unit)
        if isinstance(f, Number) and not f.source and f.name in found
        else f
        for f in fields
    )
