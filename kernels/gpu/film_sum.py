"""The fused FiLM blocks and sum over variables. It never writes rows x variables x width."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tomrt.kernels.gpu.blocks import encode, own_rows
from tomrt.kernels.gpu.config import Config, grid
from tomrt.kernels.gpu.packing import PackedEncoder

# Triton would compile again for a size that is 1 or a multiple of 16, or a view that is unaligned.
CELL_ARGUMENTS = ("cells", "row_stride", "column_stride", "rows", "numbers", "columns", "blocks")


@triton.jit(do_not_specialize=CELL_ARGUMENTS, do_not_specialize_on_alignment=CELL_ARGUMENTS)
def film_sum_kernel(
    sums: tl.tensor, counts: tl.tensor,
    cells: tl.tensor, row_stride: tl.int64, column_stride: tl.int64, rows: tl.int64,
    layout: tl.tensor, scaling: tl.tensor, terms: tl.tensor, matrices: tl.tensor,
    vectors: tl.tensor, numbers: tl.int32, columns: tl.int32, blocks: tl.int32,
    ROWS: tl.constexpr, WIDTH: tl.constexpr, CHUNK: tl.constexpr, PARTS: tl.constexpr,
    SCALE: tl.constexpr,
) -> None:
    row, live = own_rows(rows, ROWS)
    total, count = encode(
        cells + row * row_stride, column_stride.to(tl.int64), live, layout, scaling, terms,
        matrices, vectors, numbers, columns, blocks, ROWS, WIDTH, CHUNK, PARTS, SCALE, False,
    )
    slot = tl.program_id(1) * rows + row
    tl.store(sums + slot[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :], total, mask=live[:, None])
    tl.store(counts + slot, count, mask=live)


def partial_sums(cells: Tensor, encoder: PackedEncoder, config: Config) -> tuple[Tensor, Tensor]:
    """Sums, [splits, rows, padded width], and counts, [splits, rows, 1], to add over the splits."""
    rows = len(cells)
    tiles, splits = grid(config, rows, encoder.columns, cells.device)
    sums = cells.new_empty((splits, rows, config.width), dtype=torch.float32)
    counts = cells.new_empty((splits, rows, 1), dtype=torch.float32)
    if rows:
        film_sum_kernel[tiles, splits](
            sums, counts, cells, *cells.stride(), rows, *encoder.arguments(),
            SCALE=encoder.scaling is not None, **config.constants(), **config.options(),
        )
    return sums, counts
