"""Device functions on a tile of rows: the matmul, the residual block, the encoders and softmax.

No loop here may carry an integer from one turn to the next. Triton 3.6 drops one that only bounds
an inner loop.
"""

import triton
import triton.language as tl

from tomrt.kernels.gpu.config import OUTPUT_TILE

_OUTPUTS = tl.constexpr(OUTPUT_TILE)


@triton.jit
def add_product(
    total: tl.tensor, a: tl.tensor, matrix: tl.tensor,
    INPUTS: tl.constexpr, CHUNK: tl.constexpr, PARTS: tl.constexpr,
) -> tl.tensor:
    """total + a @ matrix, where the matrix is [PARTS, outputs, INPUTS] of float16."""
    COUNT: tl.constexpr = a.shape[1]
    OUTPUTS: tl.constexpr = total.shape[1]
    if COUNT > CHUNK:
        first, second = tl.split(tl.permute(tl.reshape(a, (a.shape[0], 2, COUNT // 2)), (0, 2, 1)))
        total = add_product(total, first, matrix, INPUTS, CHUNK, PARTS)
        total = add_product(total, second, matrix + COUNT // 2, INPUTS, CHUNK, PARTS)
    else:
        at = matrix + tl.arange(0, COUNT)[:, None] + tl.arange(0, OUTPUTS)[None, :] * INPUTS
        high = a.to(tl.float16)
        weight = tl.load(at)
        if PARTS == 2:
            # Three float16 products carry 22 bits of each factor. TF32 would carry 11.
            total = tl.dot((a - high.to(tl.float32)).to(tl.float16), weight, total)
        total = tl.dot(high, weight, total)
        if PARTS == 2:
            total = tl.dot(high, tl.load(at + OUTPUTS * INPUTS), total)
    return total


@triton.jit
def relu_matmul(
    h: tl.tensor, matrices: tl.tensor, index: tl.tensor,
    WIDTH: tl.constexpr, CHUNK: tl.constexpr, PARTS: tl.constexpr,
) -> tl.tensor:
    # Each row is scaled into float16's range first.
    scale = tl.maximum(tl.max(h, axis=1) * (1 / 1024), 1.0)[:, None]
    a = tl.maximum(h, 0.0) * (1 / scale)
    matrix = matrices + index * (PARTS * WIDTH * WIDTH)
    return scale * add_product(tl.zeros_like(h), a, matrix, WIDTH, CHUNK, PARTS)


@triton.jit
def affine(u: tl.tensor, terms: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """gain * u + shift, from a pair of vectors."""
    lane = tl.arange(0, WIDTH)[None, :]
    return tl.load(terms + lane) * u + tl.load(terms + WIDTH + lane)


@triton.jit
def residual(
    h: tl.tensor, matrices: tl.tensor, first: tl.tensor, terms: tl.tensor, blocks: tl.tensor,
    WIDTH: tl.constexpr, CHUNK: tl.constexpr, PARTS: tl.constexpr,
) -> tl.tensor:
    for block in range(blocks):
        u = relu_matmul(h, matrices, first + block, WIDTH, CHUNK, PARTS)
        h += affine(u, terms + block * (2 * WIDTH), WIDTH)
    return h


@triton.jit
def _read(
    row_cells: tl.tensor, column_stride: tl.tensor, live: tl.tensor,
    layout: tl.tensor, scaling: tl.tensor, column: tl.tensor, SCALE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """One column's values, which are harmless where missing, and which of them were observed."""
    source = tl.load(layout + 2 * column) if SCALE else column
    cell = tl.load(row_cells + source * column_stride, mask=live, other=0.0)
    seen = cell == cell
    cell = tl.where(seen, cell, 0.0)
    if SCALE:
        terms = scaling + 4 * column
        cell = (cell.to(tl.float64) - tl.load(terms)) * tl.load(terms + 1)
        cell = tl.minimum(tl.maximum(cell, tl.load(terms + 2)), tl.load(terms + 3))
    return cell.to(tl.float32), seen


@triton.jit
def _look_up(
    x: tl.tensor, knots: tl.tensor, steps: tl.tensor, values: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    segment = tl.zeros(x.shape, tl.int32)
    for step in range(steps):
        further = segment + (1 << (steps - 1 - step))
        segment = tl.where(x > tl.load(knots + further), further, segment)
    left = tl.load(knots + segment)
    share = ((x - left) / (tl.load(knots + segment + 1) - left))[:, None]
    at = values + segment[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    return (1 - share) * tl.load(at) + share * tl.load(at + WIDTH)


@triton.jit
def add_categories(
    total: tl.tensor, count: tl.tensor,
    row_cells: tl.tensor, column_stride: tl.tensor, live: tl.tensor,
    layout: tl.tensor, scaling: tl.tensor, vectors: tl.tensor,
    first: tl.tensor, end: tl.tensor, stride: tl.tensor, WIDTH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    for column in range(first, end, stride):
        code, seen = _read(row_cells, column_stride, live, layout, scaling, column, True)
        vector = tl.load(layout + 2 * column + 1) + code.to(tl.int64)
        at = vectors + vector[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
        total += tl.load(at, mask=seen[:, None], other=0.0)
        count += seen.to(tl.float32)
    return total, count


@triton.jit
def encode(
    row_cells: tl.tensor, column_stride: tl.tensor, live: tl.tensor,
    layout: tl.tensor, scaling: tl.tensor, terms: tl.tensor, matrices: tl.tensor,
    vectors: tl.tensor, numbers: tl.tensor, columns: tl.tensor, blocks: tl.tensor,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, CHUNK: tl.constexpr, PARTS: tl.constexpr,
    SCALE: tl.constexpr, TABLES: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The sum over this program's share of the columns, and how many of them each row has.

    With TABLES, `terms` holds the knots and `blocks` is the number of steps of their search.
    """
    split, splits = tl.program_id(1), tl.num_programs(1)
    total = tl.zeros((ROWS, WIDTH), tl.float32)
    count = tl.zeros((ROWS,), tl.float32)
    for column in range(split, numbers, splits):
        x, seen = _read(row_cells, column_stride, live, layout, scaling, column, SCALE)
        if TABLES:
            values = vectors + tl.load(layout + 2 * column + 1).to(tl.int64) * WIDTH
            h = _look_up(x, terms + column * ((1 << blocks) + 1), blocks, values, WIDTH)
        else:
            own = terms + (column * (blocks + 1)).to(tl.int64) * (2 * WIDTH)
            h = affine(x[:, None], own, WIDTH)
            h = residual(h, matrices, 0, own + 2 * WIDTH, blocks, WIDTH, CHUNK, PARTS)
        total += tl.where(seen[:, None], h, 0.0)
        count += seen.to(tl.float32)
    if SCALE:
        total, count = add_categories(
            total, count, row_cells, column_stride, live, layout, scaling, vectors,
            numbers + split, columns, splits, WIDTH,
        )
    return total, count


@triton.jit
def softmax_in_memory(
    row_outputs: tl.tensor, live: tl.tensor, spans: tl.tensor, classifiers: tl.tensor
) -> None:
    lane = tl.arange(0, _OUTPUTS)[None, :]
    for target in range(classifiers):
        start, end = tl.load(spans + 2 * target), tl.load(spans + 2 * target + 1)
        top = tl.full(live.shape, float("-inf"), tl.float32)
        total = tl.zeros(live.shape, tl.float32)
        for first in range(start, end, _OUTPUTS):
            own = first + lane < end
            logits = tl.load(row_outputs + first + lane, mask=live & own, other=0.0).to(tl.float32)
            logits = tl.where(own, logits, float("-inf"))
            higher = tl.maximum(top, tl.max(logits, axis=1)[:, None])
            total = total * tl.exp(top - higher) + tl.sum(tl.exp(logits - higher), axis=1)[:, None]
            top = higher
        tl.debug_barrier()
        for first in range(start, end, _OUTPUTS):
            at, valid = row_outputs + first + lane, live & (first + lane < end)
            logits = tl.load(at, mask=valid, other=float("-inf")).to(tl.float32)
            tl.store(at, (tl.exp(logits - top) / total).to(tl.float64), mask=valid)


@triton.jit
def own_rows(rows: tl.tensor, ROWS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's row numbers, in 64 bits, and which of them exist."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    return row, row < rows
