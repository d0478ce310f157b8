"""A task as the constants that csrc/predict.h runs."""

from typing import Any

import numpy as np

from tomrt.cells.values import MissingWords
from tomrt.export.c_constants import Constants
from tomrt.kernels import _native
from tomrt.kernels.folded import Folded
from tomrt.kernels.transform import LAST, Transform
from tomrt.schema import MOST_LOG_SCALE, MOST_LOGARITHM, Category, Field, Schema
from tomrt.transforms import around_network, at_level, deriving, is_derived

# Rows in one pass: the most whose buffers fit the stack's budget, or else the last.
_BLOCK_ROWS, _STACK_BYTES = (96, 48, 16, 1), 96 << 10
# What the kernel's own frames take beside those, when a compiler inlines them all.
_FRAME_BYTES = 32 << 10


def answer_names(schema: Schema) -> list[str]:
    found = []
    for target in schema.targets:
        if isinstance(target, Category):
            found += [f"{target.name}={label}" for label in target.labels]
        else:
            levels = schema.quantiles[: len(target.conformal_factors)]
            found += [target.name, *(f"{target.name} quantile {level:g}" for level in levels)]
    return found


def plan_of(task: Folded) -> dict[str, Any]:
    """The arrays as the native engine lays them out."""
    return _native.Engine(task, 0, 1, "plain").plan_arrays()


def model_fields(
    constants: Constants, schema: Schema, task: Folded, plan: dict[str, Any]
) -> tuple[object, ...]:
    kinds = [c.size if isinstance(c, Category) else -bool(c.source) for c in schema.given]
    missing, (to_shared, to_own) = MissingWords(schema.na).numbers, around_network(schema, False)
    columns = len(schema.columns)
    return (
        _plan(constants, task, plan),
        *(len(kinds), len(answer_names(schema)), len(schema.targets)),
        constants.array("int", kinds),
        *(len(missing), constants.array("double", missing)),
        _transform(constants, deriving(schema), len(kinds)) if is_derived(schema) else None,
        _transform(constants, to_shared, columns) if to_shared else None,
        _transform(constants, to_own[0], columns) if to_own else None,
        _transform(constants, at_level(schema), columns) if schema.memory else None,
        constants.structs("Answer", [_answer(constants, target) for target in schema.targets]),
        *(MOST_LOGARITHM, MOST_LOG_SCALE),
    )


def block_of(schema: Schema, task: Folded, width: int) -> tuple[int, int]:
    """The rows in one pass, and the bytes of stack that it then needs."""
    doubles = task.outputs + len(schema.given) * bool(schema.na)
    doubles += len(schema.columns) * bool(is_derived(schema) or around_network(schema)[0])
    for rows in _BLOCK_ROWS:
        size = 4 * _native.scratch_floats(width, task.outputs, rows) + 8 * rows * doubles
        if size <= _STACK_BYTES or (rows <= 16 and 8 * rows * doubles <= _STACK_BYTES // 2):
            break
    return rows, size + _FRAME_BYTES


def _plan(constants: Constants, task: Folded, plan: dict[str, Any]) -> str:
    columns = []
    for low, high, values, knots in plan["columns"]:
        fixed = knots and constants.structs("Knots", [tuple(k.tolist() for k in knots)], "float")
        kind = "Column::kKnotted" if knots else "Column::kCategory"
        columns.append((kind, low, high, constants.array("float", values), fixed, None, 0))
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


def _transform(constants: Constants, transform: Transform, cells: int) -> str:
    table, keys = transform.table, transform.keys
    kind = "float" if table.dtype == np.float32 else "double"
    values = constants.array(kind, table if table.size else [0])
    fields = (
        *(len(transform.steps), len(table) - 1, table.shape[1]),
        constants.structs("Step", transform.steps),
        *((None, values) if kind == "float" else (values, None)),
        cells - 1 if transform.member == LAST else transform.member,
        (
            *(len(keys.columns), len(keys.keys), constants.array("int", keys.columns)),
            *(constants.array("std::int64_t", each) for each in (keys.strides, keys.keys)),
            constants.array("std::int32_t", keys.members),
        ),
        transform.timing,
    )
    return constants.structs("Transform", [fields])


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
