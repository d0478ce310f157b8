"""A task as the constants that csrc/predict.h runs."""

from typing import Any

import numpy as np

from tomrt.cells.values import MissingWords
from tomrt.export.c_constants import Constants
from tomrt.kernels import _native
from tomrt.kernels.folded import Folded
from tomrt.kernels.transform import LAST, Transform
from tomrt.schema.fields import MOST_LOG_SCALE, Category, Field
from tomrt.schema.scaling import MOST_LOGARITHM
from tomrt.schema.tasks import Schema
from tomrt.schema.transforms import around_network, deriving, is_derived

# Rows in one pass: the most whose buffers fit the stack's budget, or else the last.
_BLOCK_ROWS, _STACK_BYTES = (96, 48, 16, 1), 96 << 10
# What the kernel's own frames take beside those, when a compiler inlines them all.
_FRAME_BYTES, _REGISTER_BYTES = 32 << 10, 16 << 10


def answer_names(schema: Schema) -> list[str]:
    """The name of each value that the exported function writes for a row."""
    found = []
    for target in schema.targets:
        if isinstance(target, Category):
            found += [f"{target.name}={label}" for label in target.labels]
        else:
            levels = schema.quantiles[: len(target.conformal_factors)]
            found += [target.name, *(f"{target.name} quantile {level:g}" for level in levels)]
    return found


def plan_of(task: Folded) -> dict[str, Any]:
    """The task's arrays, as the native engine lays them out."""
    return _native.Engine(task, 0, 1, "plain").plan_arrays()


def model_fields(
    constants: Constants, schema: Schema, task: Folded, plan: dict[str, Any]
) -> tuple[object, ...]:
    """The fields of the C++ `Model` struct. The arrays that it points to go into `constants`."""
    kinds = [c.size if isinstance(c, Category) else -bool(c.source) for c in schema.given]
    missing, around = MissingWords(schema.na).numbers, around_network(schema)
    before, tables = _before(schema), dict[int, str]()
    cells = [len(kinds), *(len(transform.program.columns) for transform in before)]
    first = [_transform(constants, *pair, tables) for pair in zip(before, cells, strict=False)]
    last = [_transform(constants, around.after, cells[-1], tables)] if around.after else []
    predictions = [] if schema.forecaster else [_answer(constants, t) for t in schema.targets]
    return (
        _plan(constants, task, plan),
        *(len(kinds), len(answer_names(schema)), len(predictions)),
        constants.array("int", kinds),
        *(len(missing), constants.array("double", missing)),
        *(len(first), constants.structs("Transform", first), constants.structs("Transform", last)),
        *(_widest(schema), around.passes),
        constants.structs("Answer", predictions),
        *(MOST_LOGARITHM, MOST_LOG_SCALE),
    )


def _before(schema: Schema) -> list[Transform]:
    return [*[deriving(schema)] * is_derived(schema), *around_network(schema).before]


def _widest(schema: Schema) -> int:
    """The most columns that a transform before the network makes."""
    return max((len(transform.program.columns) for transform in _before(schema)), default=0)


def block_of(schema: Schema, task: Folded, width: int) -> tuple[int, int]:
    """The rows in one pass, and the bytes of stack that it then needs."""
    around = around_network(schema)
    doubles = task.outputs * (around.passes + (around.passes > 1) + bool(around.after))
    doubles += len(schema.given) * bool(schema.na) + _widest(schema) * min(len(_before(schema)), 2)
    for rows in _BLOCK_ROWS:
        size = 4 * _native.scratch_floats(width, task.outputs, rows) + 8 * rows * doubles
        if size <= _STACK_BYTES or (rows <= 16 and 8 * rows * doubles <= _STACK_BYTES // 2):
            break
    return rows, size + _FRAME_BYTES + _REGISTER_BYTES * bool(_before(schema) or around.after)


def _plan(constants: Constants, task: Folded, plan: dict[str, Any]) -> str:
    columns = []
    for low, high, values, knots, ramps in plan["columns"]:
        fixed = knots and constants.structs("Knots", [tuple(k.tolist() for k in knots)], "float")
        kind = "Category" if not knots else "Knotted" if ramps is None else "Ramped"
        table = constants.array("float", values)
        columns.append((f"Column::k{kind}", low, high, table, fixed, None, 0, ramps or 0))
    targets = zip(task.target_sizes.tolist(), *task.target_scaling.tolist(), strict=True)
    fields = (
        *(plan["width"], len(columns), len(task.target_sizes), task.outputs),
        *(bool(task.scaled_sum), True),
        *(constants.array("double", plan[name]) for name in ("centres", "inverse_scales")),
        *(constants.structs("Column", columns, "float"), constants.structs("Target", targets)),
        *(None, constants.array("float", plan["offset"])),
        *(_blocks(constants, plan[name]) for name in ("core", "decoder")),
        *(constants.array("float", plan[name]) for name in ("linear", "rectified", "bias")),
        *(None, None, ()),
    )
    return constants.structs("Plan", [fields])


def _blocks(constants: Constants, blocks: dict[str, Any]) -> tuple[object, ...]:
    matrices = [(constants.array("float", panels), *shape) for panels, *shape in blocks["matrices"]]
    terms = (constants.array("float", blocks[name]) for name in ("gain", "shift"))
    return len(matrices), blocks["variables"], constants.structs("Matrix", matrices), *terms


def _transform(
    constants: Constants, transform: Transform, cells: int, tables: dict[int, str]
) -> tuple[object, ...]:
    """The fields of a C++ `Transform`.

    `tables` names those already written, by their arrays' ids.
    """
    table, keys, code = transform.table, transform.keys, transform.program.code
    kind = "float" if table.dtype == np.float32 else "double"
    if id(table) not in tables:
        tables[id(table)] = constants.array(kind, table if table.size else [0])
    values = tables[id(table)]
    return (
        *(len(code.instructions), code.registers, len(table) - 1, table.shape[1]),
        constants.structs("Instruction", code.instructions),
        constants.array("double", code.entries),
        *((None, values) if kind == "float" else (values, None)),
        cells - 1 if transform.member == LAST else transform.member,
        (
            *(len(keys.columns), len(keys.keys), constants.array("int", keys.columns)),
            *(constants.array("std::int64_t", each) for each in (keys.strides, keys.keys)),
            constants.array("std::int32_t", keys.members),
        ),
    )


def _answer(constants: Constants, target: Field) -> tuple[object, ...]:
    if isinstance(target, Category):
        return "Answer::kClasses", target.size, False, False, 0, 0, 0, None
    distances = target.scale * np.array(target.conformal_factors)
    return (
        "Answer::k" + ("Log" if target.loss else "Sigmoid" if target.squashed else "Identity"),
        *(1, bool(target.non_negative), bool(target.counts)),
        *(target.centre + target.scale * target.low, target.scale * (target.high - target.low)),
        *(len(distances), constants.array("double", distances)),
    )
