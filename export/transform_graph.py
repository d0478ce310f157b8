"""A `Transform` as ONNX operators. Every column is a float64 tensor of [rows]."""

from collections.abc import Sequence

import numpy as np

from tomrt.compiler.graph_builder import Graph, Operand
from tomrt.kernels.formulas import NONE, Formula, Op, Program
from tomrt.kernels.transform import LAST, Transform

_F = np.float64
_ARITHMETIC = {Op.ADD: "Add", Op.SUBTRACT: "Sub", Op.MULTIPLY: "Mul", Op.DIVIDE: "Div"}
_COMPARISONS = {Op.LESS: "Less", Op.EQUAL: "Equal"}
_FUNCTIONS = {Op.FLOOR: "Floor", Op.ROUND: "Round", Op.SQRT: "Sqrt", Op.LOG: "Log", Op.EXP: "Exp"}


class TransformGraph:
    """Adds transforms to an ONNX graph. A table that two of them read is stored once."""

    def __init__(self, g: Graph) -> None:
        self._g, self._tables = g, dict[int, tuple[np.ndarray, str]]()

    def columns(
        self, transform: Transform, values: Sequence[str], cells: Sequence[str]
    ) -> list[str]:
        """Add a transform of these tensors, and return the names of the columns that it makes."""
        g, table = self._g, transform.table
        self._transform, self._values, self._cells = transform, values, cells
        self._zero = g("Where", g("IsNaN", cells[0]), _F(0), _F(0))
        # Its last row is an unknown member's.
        self._unknown = _F(len(table) - 1)
        self._members = self._find_members()
        self._first_slot = g.cast(g("Mul", self._members, _F(table.shape[1])), np.int64)
        made: dict[Formula, str] = {}
        for step in Program(transform.program.columns).steps:
            made[step] = self._step(step, *(made[operand] for operand in step.operands))
        return [made[column] for column in transform.program.columns]

    def _step(self, step: Formula, first: str = "", second: Operand = "") -> str:
        g, second = self._g, second or _F(step.number)
        if step.op in _ARITHMETIC:
            return g(_ARITHMETIC[step.op], first, second)
        if step.op in _COMPARISONS:
            return g.cast(g(_COMPARISONS[step.op], first, second), np.float64)
        if step.op in _FUNCTIONS:
            return g(_FUNCTIONS[step.op], first)
        match step.op:
            case Op.CONSTANT:
                return g("Add", self._zero, _F(step.number))
            case Op.VALUE | Op.CELL:
                return (self._values if step.op == Op.VALUE else self._cells)[step.index]
            case Op.MEMBER:
                return g("Where", g("Less", self._members, self._unknown), self._members, _F("nan"))
            case Op.SLOT:
                table = self._transform.table
                places = g("Add", self._first_slot, np.int64(step.index))
                if first:
                    places = g("Add", places, self._position(first, table.shape[1] - step.index))
                return g.cast(g("Gather", self._stored(table), places), np.float64)
            case Op.LOOKUP:
                assert step.entries is not None
                places = self._position(first, len(step.entries))
                return g("Gather", self._stored(step.entries), places)
            # Runtimes differ in what their own Min and Max make of NaN.
            case Op.MINIMUM:
                return g("Where", g("Less", second, first), second, first)
            case Op.MAXIMUM:
                return g("Where", g("Greater", second, first), second, first)
            case Op.OTHERWISE:
                return self._or(first, second)
            case Op.ONLY_IF:
                return g("Where", g("Greater", second, _F(0)), first, _F("nan"))
        return first

    def _stored(self, table: np.ndarray) -> str:
        if id(table) not in self._tables:
            self._tables[id(table)] = table, self._g.constant(table.ravel())
        return self._tables[id(table)][1]

    def _position(self, x: str, count: int) -> str:
        g = self._g
        return g.cast(g("Min", g("Max", self._or(x, _F(0)), _F(0)), _F(count - 1)), np.int64)

    def _or(self, x: str, otherwise: Operand) -> str:
        return self._g("Where", self._g("IsNaN", x), otherwise, x)

    def _find_members(self) -> str:
        g, keys, member = self._g, self._transform.keys, self._transform.member
        if not keys.columns:
            codes = self._zero if member == NONE else self._cells[-1 if member == LAST else member]
            return self._or(codes, self._unknown)
        key = g.cast(self._zero, np.int64)
        for column, stride in zip(keys.columns, keys.strides, strict=True):
            code = g.cast(self._or(self._cells[column], _F(0)), np.int64)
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
        found = g.cast(found, np.float64)
        for column in keys.columns:
            found = g("Add", found, g("Mul", self._cells[column], _F(0)))
        return self._or(found, self._unknown)
