"""A `Transform` as ONNX operators. Every column is a float64 tensor of [rows]."""

import math
from collections.abc import Sequence

import numpy as np

from tomrt.compiler.graph_builder import Graph, Operand
from tomrt.kernels.transform import (
    IS_LATER,
    LAST,
    LOG_GAP,
    MEMBER,
    MOST_PERIODS,
    NONE,
    ROUNDING,
    Step,
    Transform,
)

_F = np.float64


class TransformGraph:
    def __init__(self, g: Graph, transform: Transform, cells: Sequence[str]) -> None:
        self._g, self._transform, self._cells = g, transform, cells
        self._zero = g("Where", g("IsNaN", cells[0]), _F(0), _F(0))
        # Its last row is an unknown member's.
        self._unknown = _F(len(transform.table) - 1)
        self._members = self._find_members()
        self._table = g.constant(transform.table.ravel()) if transform.table.size else ""
        self._periods = self._find_periods() if transform.timing.column != NONE else ""

    def columns(self, values: Sequence[str]) -> list[str]:
        return [self.column(step, values) for step in self._transform.steps]

    def column(self, step: Step, values: Sequence[str]) -> str:
        g, x = self._g, self._source(step, values)
        if step.period:
            x = self._remainder(g("Floor", x) if step.period > 1 else x, step.period)
        x = x if step.weight == 1 else g("Mul", x, _F(step.weight))
        x = x if step.factor == NONE else g("Mul", x, self._slot(_F(step.factor)))
        x = x if step.shift == NONE else g("Add", x, self._slot(_F(step.shift)))
        x = g("Add", x, _F(step.offset)) if step.offset else x
        if step.extra != NONE:
            extra = self._or(self._cells[step.extra], 0)
            x = g("Add", x, g("Mul", extra, _F(step.extra_weight)))
        if step.limit < math.inf:
            x = g("Where", g("Less", x, _F(step.limit)), x, _F("nan"))
        return x

    def _source(self, step: Step, values: Sequence[str]) -> str:
        g, periods = self._g, self._periods
        if step.seasons:
            places = self._remainder(self._or(periods, 0), step.seasons)
            return g("Add", self._slot(g("Add", places, _F(step.slot))), g("Mul", periods, _F(0)))
        if step.slot != NONE:
            return self._slot(_F(step.slot))
        if step.source == MEMBER:
            return g("Where", g("Less", self._members, self._unknown), self._members, _F("nan"))
        if step.source == LOG_GAP:
            gaps = g("Sub", periods, last := self._slot(_F(0)))
            return g("Where", g("Greater", gaps, _F(1)), g("Log", gaps), g("Mul", last, _F(0)))
        if step.source == IS_LATER:
            # A row with no time counts as later.
            latest = self._transform.timing.latest
            return g.cast(g("Greater", self._or(periods, math.inf), _F(latest)), np.float64)
        return self._zero if step.source == NONE else values[step.source]

    def _slot(self, slot: Operand) -> str:
        g, slots = self._g, _F(self._transform.table.shape[1])
        places = g.cast(g("Add", g("Mul", self._members, slots), slot), np.int64)
        return g.cast(g("Gather", self._table, places), np.float64)

    def _or(self, x: str, otherwise: float) -> str:
        return self._g("Where", self._g("IsNaN", x), _F(otherwise), x)

    def _whole(self, x: str, divisor: float) -> str:
        return self._g("Floor", self._g("Div", x, _F(divisor)))

    def _remainder(self, x: str, divisor: float) -> str:
        return self._g("Sub", x, self._g("Mul", self._whole(x, divisor), _F(divisor)))

    def _sum(self, *terms: tuple[float, str]) -> str:
        total = self._zero
        for factor, x in terms:
            total = self._g("Add", total, self._g("Mul", x, _F(factor)))
        return total

    def _find_members(self) -> str:
        g, keys, member = self._g, self._transform.keys, self._transform.member
        if not keys.columns:
            codes = self._zero if member == NONE else self._cells[-1 if member == LAST else member]
            return self._or(codes, self._unknown)
        key = g.cast(self._zero, np.int64)
        for column, stride in zip(keys.columns, keys.strides, strict=True):
            code = g.cast(self._or(self._cells[column], 0), np.int64)
            key = g("Add", key, g("Mul", code, np.int64(stride)))
        found = g(
            "LabelEncoder",
            key,
            domain="ai.onnx.ml",
            keys_int64s=keys.keys.tolist(),
            values_floats=keys.members.astype(float).tolist(),
            default_float=float("nan"),
        )
        # NaN if any key is missing.
        gaps = self._sum(*((0, self._cells[column]) for column in keys.columns))
        return self._or(g("Add", g.cast(found, np.float64), gaps), self._unknown)

    def _find_periods(self) -> str:
        g, timing = self._g, self._transform.timing
        times = (
            self._months(self._cells[timing.column])
            if timing.monthly
            else self._cells[timing.column]
        )
        steps = g("Div", g("Sub", times, _F(timing.origin)), _F(timing.step))
        periods = g("Floor", g("Add", steps, _F(ROUNDING)))
        periods = g("Where", g("Greater", periods, _F(MOST_PERIODS)), _F(MOST_PERIODS), periods)
        return g("Where", g("Less", periods, _F(-MOST_PERIODS)), _F(-MOST_PERIODS), periods)

    def _months(self, days: str) -> str:
        """As transform.h counts them."""
        g, whole = self._g, self._whole
        day = g("Add", g("Floor", days), _F(719_468))
        era, day = whole(day, 146_097), self._remainder(day, 146_097)
        leaps = (-1, whole(day, 1_460)), (1, whole(day, 36_524)), (-1, whole(day, 146_096))
        year = whole(self._sum((1, day), *leaps), 365)
        day = self._sum((1, day), (-365, year), (-1, whole(year, 4)), (1, whole(year, 100)))
        month = whole(g("Add", self._sum((5, day)), _F(2)), 153)
        return g("Add", self._sum((4_800, era), (12, year), (1, month)), _F(2 - 12 * 1_970))
