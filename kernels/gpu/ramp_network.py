"""The kernels for fixed knots, where FiLM and the sum over variables are a matmul.

For each knot, a tile of rows and a group of columns makes its ramps in registers and multiplies
them by that knot's steps: see ../ramps.py. At 30 columns that is as much work as four core blocks.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tomrt.kernels import ramps
from tomrt.kernels.gpu.blocks import add_categories, add_product, own_rows, softmax_in_memory
from tomrt.kernels.gpu.bound import BoundKernel
from tomrt.kernels.gpu.config import OUTPUT_TILE, Config
from tomrt.kernels.gpu.ramp_packing import RampEncoder, RampTail

_MISSING = tl.constexpr(ramps.MISSING)
_OUTPUTS = tl.constexpr(OUTPUT_TILE)

# Triton would compile again for a size that is 1 or a multiple of 16, or a view that is unaligned.
_CELLS = ("cells", "row_stride", "column_stride", "rows", "groups", "knots", "slots")
_ALL = (*_CELLS, "blocks", "outputs", "classifiers", "scaled_sum")


@triton.jit
def _ramp_sum(
    row_cells: tl.tensor, column_stride: tl.tensor, live: tl.tensor,
    layout: tl.tensor, scaling: tl.tensor, lines: tl.tensor, steps: tl.tensor, vectors: tl.tensor,
    groups: tl.tensor, knots: tl.tensor, slots: tl.tensor,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, PARTS: tl.constexpr,
    COLUMNS: tl.constexpr, STAGES: tl.constexpr, GATHERS: tl.constexpr, RELAYOUT: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The sum of each row's encodings, in the steps' scale, and how many cells it has."""
    total = tl.zeros((ROWS, WIDTH), tl.float32)
    count = tl.zeros((ROWS,), tl.float32)
    if GATHERS:
        total, count = add_categories(
            total, count, row_cells, column_stride, live, layout, scaling, vectors,
            groups * COLUMNS, slots, 1, WIDTH,
        )
    lane = tl.arange(0, COLUMNS)[None, :]
    for group in tl.range(groups, num_stages=1):
        slot = group * COLUMNS + lane
        source, terms = tl.load(layout + 2 * slot), scaling + 4 * slot
        there = live[:, None] & (source >= 0)
        cell = tl.load(row_cells[:, None] + source * column_stride, mask=there, other=0.0)
        seen = there & (cell == cell)
        x = ((cell.to(tl.float64) - tl.load(terms)) * tl.load(terms + 1)).to(tl.float32)
        low, high = tl.load(terms + 2).to(tl.float32), tl.load(terms + 3).to(tl.float32)
        x = tl.where(seen, tl.minimum(tl.maximum(x, low), high), _MISSING)
        count += tl.sum(seen.to(tl.float32), axis=1)
        if RELAYOUT:
            # Adding a zero product moves x to the tensor cores' layout once, not once per knot.
            x = tl.dot(tl.zeros((ROWS, 16), tl.float16), tl.zeros((16, COLUMNS), tl.float16), x)
        # Tensor cores round their sums towards zero, so none of those sums may run long.
        part = tl.zeros((ROWS, WIDTH), tl.float32)
        for knot in tl.range(group * knots, (group + 1) * knots, num_stages=STAGES):
            line = lines + knot * (2 * COLUMNS) + lane
            rise = (x - tl.load(line)) * tl.load(line + COLUMNS)
            heights = tl.minimum(tl.maximum(rise, 0.0), 1.0)
            matrix = steps + knot * (PARTS * WIDTH * COLUMNS)
            part = add_product(part, heights, matrix, COLUMNS, COLUMNS, PARTS)
        total += part
    return total, count


@triton.jit
def _softmax_in_registers(y: tl.tensor, spans: tl.tensor, classifiers: tl.tensor) -> tl.tensor:
    output, logits = tl.arange(0, _OUTPUTS)[None, :], y.to(tl.float32)
    for target in range(classifiers):
        own = (output >= tl.load(spans + 2 * target)) & (output < tl.load(spans + 2 * target + 1))
        masked = tl.where(own, logits, float("-inf"))
        powers = tl.exp(masked - tl.max(masked, axis=1)[:, None])
        y = tl.where(own, (powers / tl.sum(powers, axis=1)[:, None]).to(tl.float64), y)
    return y


@triton.jit
def _read_out(
    h: tl.tensor, tile: tl.tensor, readouts: tl.tensor, units: tl.tensor,
    WIDTH: tl.constexpr, CHUNK: tl.constexpr, PARTS: tl.constexpr,
) -> tl.tensor:
    """One tile of logits and numbers, in float64."""
    size: tl.constexpr = PARTS * _OUTPUTS * WIDTH
    y = tl.zeros((h.shape[0], _OUTPUTS), tl.float32)
    y = add_product(y, h, readouts + 2 * tile * size, WIDTH, CHUNK, PARTS)
    y = add_product(y, tl.maximum(h, 0.0), readouts + (2 * tile + 1) * size, WIDTH, CHUNK, PARTS)
    at = units + 2 * tl.arange(0, _OUTPUTS)[None, :] + 2 * _OUTPUTS * tile
    return y.to(tl.float64) * tl.load(at) + tl.load(at + 1)


@triton.jit(do_not_specialize=_ALL, do_not_specialize_on_alignment=_ALL)
def ramp_network_kernel(
    predictions: tl.tensor,
    cells: tl.tensor, row_stride: tl.int64, column_stride: tl.int64, rows: tl.int64,
    layout: tl.tensor, scaling: tl.tensor, lines: tl.tensor, steps: tl.tensor, vectors: tl.tensor,
    groups: tl.int32, knots: tl.int32, slots: tl.int32,
    shifts: tl.tensor, matrices: tl.tensor, readouts: tl.tensor, units: tl.tensor, spans: tl.tensor,
    blocks: tl.int32, outputs: tl.int32, classifiers: tl.int32, scaled_sum: tl.int32,
    factor: tl.float32,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, CHUNK: tl.constexpr, PARTS: tl.constexpr,
    COLUMNS: tl.constexpr, STAGES: tl.constexpr, CORE_STAGES: tl.constexpr,
    RELAYOUT: tl.constexpr, GATHERS: tl.constexpr, ONE_TILE: tl.constexpr,
) -> None:
    row, live = own_rows(rows, ROWS)
    h, count = _ramp_sum(
        cells + row * row_stride, column_stride.to(tl.int64), live, layout, scaling, lines, steps,
        vectors, groups, knots, slots, ROWS, WIDTH, PARTS, COLUMNS, STAGES, GATHERS, RELAYOUT,
    )
    shift = shifts + tl.arange(0, WIDTH)[None, :]
    h = h * (factor * tl.rsqrt(tl.maximum(count * scaled_sum, 1.0)))[:, None] + tl.load(shift)
    for block in tl.range(blocks, num_stages=CORE_STAGES):
        matrix = matrices + block * (PARTS * WIDTH * WIDTH)
        shifted = h + tl.load(shift + (block + 1) * WIDTH)
        h = add_product(shifted, tl.maximum(h, 0.0), matrix, WIDTH, CHUNK, PARTS)

    row_predictions, live = (predictions + row * outputs)[:, None], live[:, None]
    lane = tl.arange(0, _OUTPUTS)[None, :]
    if ONE_TILE:
        y = _read_out(h, 0, readouts, units, WIDTH, CHUNK, PARTS)
        y = _softmax_in_registers(y, spans, classifiers)
        tl.store(row_predictions + lane, y, mask=live & (lane < outputs))
    else:
        for tile in tl.range(tl.cdiv(outputs, _OUTPUTS), num_stages=1):
            y = _read_out(h, tile, readouts, units, WIDTH, CHUNK, PARTS)
            output = lane + tile * _OUTPUTS
            tl.store(row_predictions + output, y, mask=live & (output < outputs))
        tl.debug_barrier()
        softmax_in_memory(row_predictions, live, spans, classifiers)


@triton.jit(do_not_specialize=_CELLS, do_not_specialize_on_alignment=_CELLS)
def ramp_sums_kernel(
    sums: tl.tensor, counts: tl.tensor,
    cells: tl.tensor, row_stride: tl.int64, column_stride: tl.int64, rows: tl.int64,
    layout: tl.tensor, scaling: tl.tensor, lines: tl.tensor, steps: tl.tensor, vectors: tl.tensor,
    groups: tl.int32, knots: tl.int32, slots: tl.int32, factor: tl.float32,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, CHUNK: tl.constexpr, PARTS: tl.constexpr,
    COLUMNS: tl.constexpr, STAGES: tl.constexpr, CORE_STAGES: tl.constexpr,
    RELAYOUT: tl.constexpr, GATHERS: tl.constexpr,
) -> None:
    row, live = own_rows(rows, ROWS)
    total, count = _ramp_sum(
        cells + row * row_stride, column_stride.to(tl.int64), live, layout, scaling, lines, steps,
        vectors, groups, knots, slots, ROWS, WIDTH, PARTS, COLUMNS, STAGES, GATHERS, RELAYOUT,
    )
    at = sums + row[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    tl.store(at, total * factor, mask=live[:, None])
    tl.store(counts + row, count, mask=live)


def bind(encoder: RampEncoder, tail: RampTail, config: Config) -> BoundKernel:
    variant = {"GATHERS": encoder.gathers, "ONE_TILE": tail.outputs <= OUTPUT_TILE}
    settings = variant | config.ramp_constants() | config.options()
    return BoundKernel(ramp_network_kernel, (*encoder.arguments(), *tail.arguments()), settings)


def ramp_network(cells: Tensor, kernel: BoundKernel, outputs: int, config: Config) -> Tensor:
    """Class probabilities and unscaled numbers, as [rows, outputs] of float64."""
    rows = cells.shape[0]
    predictions = cells.new_empty((rows, outputs), dtype=torch.float64)
    if rows:
        tiles = -(-rows // config.rows)
        kernel.launch((tiles, 1), cells.dtype, predictions, cells, *cells.stride(), rows)
    return predictions


def ramp_sums(cells: Tensor, encoder: RampEncoder, config: Config) -> tuple[Tensor, Tensor]:
    """Sums, [1, rows, padded width], and counts, [1, rows, 1], as `partial_sums` gives them."""
    rows = len(cells)
    sums = cells.new_empty((1, rows, config.width), dtype=torch.float32)
    counts = cells.new_empty((1, rows, 1), dtype=torch.float32)
    if rows:
        ramp_sums_kernel[(-(-rows // config.rows),)](
            sums, counts, cells, *cells.stride(), rows, *encoder.arguments(),
            1 / encoder.step_scale, GATHERS=encoder.gathers,
            **config.ramp_constants(), **config.options(),
        )
    return sums, counts
