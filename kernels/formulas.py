"""Arithmetic on whole columns, written once and run by C++, NumPy and ONNX alike.

A `Formula` is an expression such as `(value(0) - slot(3)).clip(-8, 8)`. Every number is a float64,
and NaN is a missing cell. A `Program` lists some formulas' steps in the order that they are run.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

NONE = -1


class Op(IntEnum):
    """The operations of a formula, in the order of csrc/transform.h."""

    CONSTANT = 0
    VALUE = auto()
    CELL = auto()
    MEMBER = auto()
    SLOT = auto()
    LOOKUP = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MINIMUM = auto()
    MAXIMUM = auto()
    LESS = auto()
    EQUAL = auto()
    OTHERWISE = auto()
    ONLY_IF = auto()
    FLOOR = auto()
    ROUND = auto()
    SQRT = auto()
    LOG = auto()
    EXP = auto()
    STORE = auto()
    COUNT = auto()


@dataclass(frozen=True, eq=False, slots=True)
class Formula:
    """One operation on earlier formulas. One that takes two, and has one, takes `number` too."""

    op: Op
    operands: tuple["Formula", ...] = ()
    number: float = 0.0
    # Of a column or a slot.
    index: int = 0
    # What LOOKUP reads.
    entries: NDArray[np.float64] | None = None

    def _with(self, op: Op, other: "Operand") -> "Formula":
        if isinstance(other, Formula):
            return Formula(op, (self, other))
        return Formula(op, (self,), float(other))

    def __add__(self, other: "Operand") -> "Formula":
        return self if other == 0 else self._with(Op.ADD, other)

    def __sub__(self, other: "Operand") -> "Formula":
        return self if other == 0 else self._with(Op.SUBTRACT, other)

    def __mul__(self, other: "Operand") -> "Formula":
        return self if other == 1 else self._with(Op.MULTIPLY, other)

    def __truediv__(self, other: "Operand") -> "Formula":
        return self if other == 1 else self._with(Op.DIVIDE, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Formula":
        return self * -1 + other

    def minimum(self, other: "Operand") -> "Formula":
        """The smaller of the two.

        A missing value stays missing, and a missing `other` is ignored.
        """
        return self._with(Op.MINIMUM, other)

    def maximum(self, other: "Operand") -> "Formula":
        """The larger of the two, with missing values as in `minimum`."""
        return self._with(Op.MAXIMUM, other)

    def clip(self, low: float, high: float) -> "Formula":
        return self.maximum(low).minimum(high)

    def less(self, other: "Operand") -> "Formula":
        """1 where it is below `other` and else 0, as it is where either is missing."""
        return self._with(Op.LESS, other)

    def equals(self, other: "Operand") -> "Formula":
        """1 where it equals `other` and else 0, as it is where either is missing."""
        return self._with(Op.EQUAL, other)

    def is_missing(self) -> "Formula":
        return 1 - self.equals(self)

    def otherwise(self, other: "Operand") -> "Formula":
        """Itself, with `other` in place of a missing value."""
        return self._with(Op.OTHERWISE, other)

    def only_if(self, condition: "Formula") -> "Formula":
        """Itself where the condition is above 0, and else missing."""
        return self._with(Op.ONLY_IF, condition)

    def floor(self) -> "Formula":
        return Formula(Op.FLOOR, (self,))

    def round(self) -> "Formula":
        """The nearest whole number. A half goes to the even side."""
        return Formula(Op.ROUND, (self,))

    def sqrt(self) -> "Formula":
        return Formula(Op.SQRT, (self,))

    def log(self) -> "Formula":
        return Formula(Op.LOG, (self,))

    def exp(self) -> "Formula":
        return Formula(Op.EXP, (self,))

    def remainder(self, divisor: float) -> "Formula":
        return self - (self / divisor).floor() * divisor

    def in_cycle(self, period: float) -> "Formula":
        """The formula of the function `in_cycle`."""
        return (self.floor() if period > 1 else self).remainder(period) if period else self


Operand = Formula | float


def constant(number: float) -> Formula:
    return Formula(Op.CONSTANT, number=float(number))


def value(column: int) -> Formula:
    """A column of the array that is being transformed."""
    return Formula(Op.VALUE, index=column)


def cell(column: int) -> Formula:
    """A column of the second array, which also names each row's member."""
    return Formula(Op.CELL, index=column)


def member() -> Formula:
    """The row's member's number. It is missing for an unknown one."""
    return Formula(Op.MEMBER)


def slot(index: int, further: Formula | None = None) -> Formula:
    """Entry `index + further` of the member's row of the table. A missing `further` counts as 0."""
    return Formula(Op.SLOT, () if further is None else (further,), index=index)


def lookup(entries: NDArray[np.number], position: Formula) -> Formula:
    """The entry at each position. One that is missing or outside gives the first or the last."""
    return Formula(Op.LOOKUP, (position,), entries=np.asarray(entries, np.float64))


def missing() -> Formula:
    return constant(math.nan)


def total(terms: Iterable[Formula]) -> Formula:
    first, *others = [*terms] or [constant(0)]
    return sum(others, first)


def in_cycle(days: NDArray[np.float64], period: float) -> NDArray[np.float64]:
    """Each time's place in a cycle of `period` days, or the time itself if the period is 0.

    A cycle of several days moves a whole day at a time.
    """
    if not period:
        return days
    time = np.floor(days) if period > 1 else days
    return np.asarray(time - period * np.floor(time / period))


class Instruction(NamedTuple):
    """A formula on numbered registers. LOOKUP has `number` entries, from `place` on."""

    op: int
    result: int
    first: int
    second: int
    place: int
    number: float


class Code(NamedTuple):
    """A program in the form that the C++ kernel runs."""

    instructions: list[Instruction]
    registers: int
    entries: NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Program:
    """The formulas of some new columns, and conditions whose rows are to be counted."""

    columns: Sequence[Formula]
    counted: Sequence[Formula] = ()

    @cached_property
    def steps(self) -> list[Formula]:
        """Each formula once, after its operands. A STORE or a COUNT follows each that is wanted."""
        wanted = [Formula(Op.STORE, (x,), index=i) for i, x in enumerate(self.columns)]
        wanted += [Formula(Op.COUNT, (x,), index=i) for i, x in enumerate(self.counted)]
        done: dict[Formula, None] = {}
        waiting = wanted[::-1]
        while waiting:
            if needed := [each for each in waiting[-1].operands if each not in done]:
                waiting.append(needed[0])
            else:
                done[waiting.pop()] = None
        return list(done)

    @cached_property
    def code(self) -> Code:
        """The steps on numbered registers.

        One is reused once its formula has been read for the last time.
        """
        last_reader = {operand: step for step in self.steps for operand in step.operands}
        held: dict[Formula, int] = {}
        free, registers, instructions, entries = list[int](), 0, [], np.empty(0)
        for step in self.steps:
            if not free:
                free, registers = [registers], registers + 1
            result = held[step] = free.pop()
            first, second, *_ = *(held[each] for each in step.operands), NONE, NONE
            index, number = step.index, step.number
            if step.entries is not None:
                index, number = len(entries), float(len(step.entries))
                entries = np.append(entries, step.entries)
            instructions.append(Instruction(int(step.op), result, first, second, index, number))
            read = dict.fromkeys((*step.operands, step))
            free += [held[each] for each in read if last_reader.get(each, step) is step]
        return Code(instructions, max(registers, 1), entries)
