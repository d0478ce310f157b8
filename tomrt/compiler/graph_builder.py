"""Write an ONNX graph one operator at a time."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

# Fixed, because the onnx package's own defaults run ahead of onnxruntime.
IR_VERSION = 9
OPSETS = {"": 18, "ai.onnx.ml": 3}

Operand = str | NDArray[Any] | np.generic
Shape = Sequence[int | str]


def ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, dtype=np.int64)


def element(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """An ONNX graph being built.

    Call it with an operator's name to add a node, and get its output.
    """

    def __init__(self, reserved: Collection[str] = ()) -> None:
        """No name made up here is one of `reserved`."""
        self._names = (name for i in itertools.count() if (name := f"_{i}") not in reserved)
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._initializers: list[onnx.TensorProto] = []

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, element(dtype), shape))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Shape) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, element(dtype), shape))

    def constant(self, value: NDArray[Any] | np.generic, name: str | None = None) -> str:
        name = name or next(self._names)
        self._initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        return self.several(operator, 1, *operands, **attributes)[0]

    def several(
        self, operator: str, count: int, *operands: Operand, **attributes: Any
    ) -> list[str]:
        inputs = [o if isinstance(o, str) else self.constant(o) for o in operands]
        outputs = [next(self._names) for _ in range(count)]
        # onnxruntime before 1.22 fails where it fuses nodes that have no names.
        self._nodes.append(helper.make_node(operator, inputs, outputs, outputs[0], **attributes))
        return outputs

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self("Cast", value, to=element(dtype))

    def branch(self) -> "Graph":
        """A graph for one side of an If, which sees this graph's values."""
        inner = Graph()
        inner._names = self._names
        return inner

    def as_branch(self, value: str, dtype: DTypeLike, shape: Shape) -> onnx.GraphProto:
        self.output(next(self._names), value, dtype, shape)
        return self._proto(next(self._names))

    def model(self, name: str, properties: Mapping[str, str] | None = None) -> bytes:
        domains = sorted({""} | {node.domain for node in self._nodes})
        model = helper.make_model(
            self._proto(name),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid(domain, OPSETS[domain]) for domain in domains],
            producer_name="tomrt",
        )
        helper.set_model_props(model, dict(properties or {}))
        data: bytes = model.SerializeToString()
        return data

    def _proto(self, name: str) -> onnx.GraphProto:
        return helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._initializers)
