"""Run formulas on rows: the work on columns that comes before and after the network.

A date goes into its cycles, a number into the family's units, and several keys into one member. A
forecaster's features are read from its series' row of a table.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels import _native
from tomrt.kernels.folded import Floats
from tomrt.kernels.formulas import NONE, Formula, Op, Program

# In place of a column of members: the last of the cells.
LAST = -2
# float32 holds every whole number up to here.
MOST_WHOLE = 2.0**24

# From values, and the cells that name their members, to new values.
Compiled = Callable[[Floats, Floats], NDArray[np.float64]]

_UNARY = {Op.FLOOR: np.floor, Op.ROUND: np.rint, Op.SQRT: np.sqrt, Op.LOG: np.log, Op.EXP: np.exp}
_BINARY: dict[Op, Callable[[Any, Any], Any]] = {
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.MULTIPLY: np.multiply,
    Op.DIVIDE: np.divide,
    Op.MINIMUM: lambda a, b: np.where(b < a, b, a),
    Op.MAXIMUM: lambda a, b: np.where(b > a, b, a),
    Op.LESS: lambda a, b: 1.0 * (a < b),
    Op.EQUAL: lambda a, b: 1.0 * (a == b),
    Op.OTHERWISE: lambda a, b: np.where(np.isnan(a), b, a),
    Op.ONLY_IF: lambda a, b: np.where(b > 0, a, np.nan),
}


class Keys(NamedTuple):
    """A lookup of members that several columns name together.

    A row's key is the sum of its codes times `strides`.
    """

    columns: Sequence[int] = ()
    strides: Sequence[int] = ()
    # In rising order, and then whose each is.
    keys: NDArray[np.int64] = np.empty(0, np.int64)
    members: NDArray[np.int32] = np.empty(0, np.int32)


@dataclass(frozen=True)
class Transform:
    """A program, with the table of its slots and the way to each row's member."""

    program: Program
    # [members + 1, slots], of either float. The last row is for an unknown member.
    table: Floats = field(default_factory=lambda: np.empty((1, 0)))
    # Without `keys`, the cells' column of members. With NONE, every row is the first member's.
    member: int = LAST
    keys: Keys = Keys()  # noqa: RUF009

    def compiled(self, threads: int = 1) -> "_native.Transform":
        return _native.Transform(*self.program.code, self.table, self.member, self.keys, threads)

    @cached_property
    def apply(self) -> Compiled:
        return self.compiled().apply

    def members_of(self, cells: Floats) -> NDArray[np.intp]:
        """Each row's member's number, or -1 for an unknown one."""
        if not self.keys.columns:
            last = self.member == LAST
            codes = (
                cells[:, -1 if last else self.member] if self.member != NONE else 0 * cells[:, 0]
            )
            codes = np.nan_to_num(codes) if self.member == NONE else codes
            return np.where((codes >= 0) & (codes < len(self.table) - 1), codes, -1).astype(np.intp)
        codes = cells[:, list(self.keys.columns)]
        is_whole = np.asarray(((codes >= 0) & (codes < MOST_WHOLE)).all(axis=1))
        keys = np.where(is_whole[:, None], codes, 0).astype(np.int64) @ np.array(self.keys.strides)
        places = np.minimum(np.searchsorted(self.keys.keys, keys), len(self.keys.keys) - 1)
        is_known = is_whole & (self.keys.keys[places] == keys)
        return np.where(is_known, self.keys.members[places], -1).astype(np.intp)

    def reference(self, values: Floats, cells: Floats) -> NDArray[np.float64]:
        """What `apply` computes, in NumPy."""
        members, found = self.members_of(cells), dict[Formula, Any]()
        for step in self.program.steps:
            first, second, *_ = *(found[each] for each in step.operands), step.number, step.number
            if step.op in (Op.VALUE, Op.CELL):
                x = (values if step.op == Op.VALUE else cells)[:, step.index]
            elif step.op == Op.MEMBER:
                x = np.where(members < 0, np.nan, members)
            elif step.op == Op.SLOT:
                further = _position(first, self.table.shape[1] - step.index)
                x = self.table[members, step.index + further]
            elif step.entries is not None:
                x = step.entries[_position(first, len(step.entries))]
            else:
                with np.errstate(all="ignore"):
                    x = _BINARY[step.op](first, second) if step.op in _BINARY else first
                    x = _UNARY[step.op](x) if step.op in _UNARY else x
            found[step] = np.broadcast_to(x, len(values)).astype(np.float64)
        made = [found[column] for column in self.program.columns]
        return np.array(made).reshape(len(made), len(values)).T


def _position(x: Any, count: int) -> Any:
    return np.nan_to_num(x).clip(0, count - 1).astype(np.intp)


def computed(formulas: Sequence[Formula], values: Floats) -> NDArray[np.float64]:
    """The values of formulas that read nothing but `values`, as [rows, formulas]."""
    return Transform(Program(formulas), member=NONE).apply(values, values)
