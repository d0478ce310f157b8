"""A folded task in standard ONNX operators. It is tested against `tomrt.kernels.reference`."""

import numpy as np

from tomrt.base.limits import TASK_TABLE_BYTES
from tomrt.compiler.graph_builder import Graph, ints
from tomrt.kernels.folded import Blocks, Folded
from tomrt.kernels.ramps import MISSING, Ramps, number_ramps
from tomrt.kernels.tables import Tables, stack_tables

_ONE = np.float32(1)


def whole_graph(task: Folded) -> bytes:
    """An ONNX graph from `cells` to `predictions`, as every backend defines them."""
    g = Graph()
    cells = g.input("cells", np.float64, ["rows", len(task.column_sizes)])
    return _finish(g, task, *film_sum(g, task, g("Transpose", cells)))


def tail_graph(task: Folded, padded_width: int) -> bytes:
    """An ONNX graph from the fused Triton kernel's partial `sums` and `counts` to `predictions`."""
    g = Graph()
    sums = g.input("sums", np.float32, ["splits", "rows", padded_width])
    counts = g.input("counts", np.float32, ["splits", "rows", 1])
    total, count = (g("ReduceSum", part, ints(0), keepdims=0) for part in (sums, counts))
    if padded_width > task.width:
        total = g("Slice", total, ints(0), ints(task.width), ints(1))
    return _finish(g, task, total, count)


def _finish(g: Graph, task: Folded, total: str, count: str) -> bytes:
    predictions = g("Concat", *target_predictions(g, task, total, count), axis=1)
    g.output("predictions", predictions, np.float64, ["rows", task.outputs])
    return g.model("folded")


def film_sum(g: Graph, task: Folded, cells: str) -> tuple[str, str]:
    """Add the nodes from [columns, rows] of float64 to the sum, [rows, width], and its count."""
    centre, scale, low, high = task.column_scaling[:, :, None]
    scaled = g.cast(g("Div", g("Sub", cells, centre), scale), np.float32)
    missing = g("IsNaN", scaled)
    x = g("Max", g("Where", missing, np.float32(0), scaled), low.astype(np.float32))
    x = g("Min", x, high.astype(np.float32))
    seen = g.cast(g("Not", missing), np.float32)

    def of(columns: np.ndarray) -> list[str]:
        return [v if columns.all() else g("Gather", v, np.flatnonzero(columns)) for v in (x, seen)]

    parts, is_number = [], task.column_sizes == 0
    if is_number.any():
        numbers, weights = of(is_number)
        if task.knots is not None:
            parts.append(_from_ramps(g, number_ramps(task), numbers, weights))
        elif (tables := stack_tables(task, TASK_TABLE_BYTES)) is None:
            parts.append(_weighted_sum(g, weights, _direct(g, task, numbers)))
        else:
            parts.append(_from_tables(g, tables, numbers, weights))
    if not is_number.all():
        codes, weights = of(~is_number)
        index = g("Add", g.cast(codes, np.int64), task.column_starts[~is_number, None])
        parts.append(_weighted_sum(g, weights, g("Gather", task.categories, g("Transpose", index))))
    return g("Sum", *parts), g("Transpose", g("ReduceSum", seen, ints(0)))


def _weighted_sum(g: Graph, weights: str, vectors: str) -> str:
    """Each row's weighted sum of vectors: from [terms, rows] and [rows, terms, width]."""
    rows = g("Unsqueeze", g("Transpose", weights), ints(1))
    return g("Squeeze", g("MatMul", rows, vectors), ints(1))


def _direct(g: Graph, task: Folded, x: str) -> str:
    h = g("Add", g("Mul", g("Unsqueeze", g("Transpose", x), ints(2)), task.slope), task.intercept)
    return _residual(g, h, task.encoder)


def _from_ramps(g: Graph, ramps: Ramps, x: str, seen: str) -> str:
    """The numbers' sum of encodings, from the ramps between their distinct knots."""
    columns, knots = np.nonzero(ramps.slopes)
    starts, slopes, steps = (
        each[columns, knots] for each in (ramps.starts, ramps.slopes, ramps.steps)
    )
    x = g("Gather", g("Add", x, g("Mul", g("Sub", _ONE, seen), np.float32(MISSING))), columns)
    lines = g("Mul", g("Sub", x, starts[:, None]), slopes[:, None])
    return g("Gemm", g("Clip", lines, np.float32(0), _ONE), steps.astype(np.float32), transA=1)


def _from_tables(g: Graph, tables: Tables, x: str, seen: str) -> str:
    knots = g.constant(tables.knots)

    def knot(index: str) -> str:
        return g("GatherElements", knots, index, axis=1)

    segment = g("Expand", np.int32(0), g("Shape", x))
    for step in reversed(range(tables.steps)):
        further = g("Greater", x, knot(g("Add", segment, np.int32(1 << step))))
        segment = g("Add", segment, g("Mul", g.cast(further, np.int32), np.int32(1 << step)))
    after = g("Add", segment, np.int32(1))
    left = knot(segment)
    share = g("Mul", seen, g("Div", g("Sub", x, left), g("Sub", knot(after), left)))
    starts = np.tile(tables.starts.astype(np.int32), 2)[:, None]
    index = g("Add", g("Concat", segment, after, axis=0), starts)
    weights = g("Concat", g("Sub", seen, share), share, axis=0)
    return _weighted_sum(g, weights, g("Gather", tables.values, g("Transpose", index)))


def _residual(g: Graph, h: str, blocks: Blocks) -> str:
    for weight, gain, shift in zip(blocks.weight, blocks.gain, blocks.shift, strict=True):
        h = g("Add", g("Add", h, shift), g("Mul", g("MatMul", g("Relu", h), weight), gain))
    return h


def target_predictions(g: Graph, task: Folded, total: str, count: str) -> list[str]:
    """Each target's probabilities, [rows, classes], or number, [rows, 1], in float64."""
    h = g("Div", total, g("Sqrt", g("Max", count, _ONE))) if task.scaled_sum else total
    if task.offset.any():
        h = g("Add", h, task.offset)
    for weight, gain, shift in zip(task.core.weight, task.core.gain, task.core.shift, strict=True):
        h = g("Add", h, g("Gemm", g("Relu", h), weight * gain, shift[0]))
    y = g.cast(_decode(g, task, h), np.float64)
    sizes = np.maximum(task.target_sizes, 1).astype(np.int64)
    parts = g.several("Split", len(sizes), y, sizes, axis=1)
    return [
        g("Softmax", part, axis=1) if size else g("Add", g("Mul", part, scale), centre)
        for part, size, (centre, scale) in zip(
            parts, task.target_sizes, task.target_scaling.T, strict=True
        )
    ]


def _decode(g: Graph, task: Folded, h: str) -> str:
    # The states are [outputs, rows, width], so that each output's dot products are one MatMul.
    blocks = task.decoder
    h = g("Unsqueeze", h, ints(0))
    h = _residual(g, h, Blocks(blocks.weight, blocks.gain[:, :, None], blocks.shift[:, :, None]))
    straight = g("MatMul", h, task.linear[:, :, None])
    bent = g("MatMul", g("Relu", h), task.rectified[:, :, None])
    return g("Add", g("Transpose", g("Squeeze", g("Add", straight, bent), ints(2))), task.bias)
