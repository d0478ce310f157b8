"""One task's network with its embeddings folded in: what every kernel runs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Float32s = NDArray[np.float32]

# The most knots of a column's encoder. Sixteen floats fill one AVX-512 register.
KNOTS = 16
# Knots closer than this count as this far apart, which keeps a ramp's slope within float32.
LEAST_GAP = 1e-20


def inverse_gaps(knots: Float32s) -> Float32s:
    """1 over the distance from each knot to the next, and 0 where no other follows."""
    gaps = np.diff(knots, append=knots[..., -1:])
    return np.asarray((gaps > 0) / np.maximum(gaps, np.float32(LEAST_GAP)), dtype=np.float32)


def knot_counts(knots: Float32s) -> NDArray[np.int64]:
    """How many knots each row has, before it only repeats its last."""
    return np.asarray(1 + (knots < knots[..., -1:]).sum(axis=-1))


def distinct_knots(knots: Float32s) -> NDArray[np.int64]:
    """For each knot, its own place in its row, or that of the knot which it repeats."""
    return np.minimum(np.arange(KNOTS), knot_counts(knots)[..., None] - 1)


@dataclass(frozen=True)
class Blocks:
    """Residual FiLM blocks that share their matrices among variables.

    For variable v, block i does h += gain[i, v] * (relu(h) @ weight[i]) + shift[i, v].
    """

    weight: Float32s  # [blocks, width, width]
    gain: Float32s  # [blocks, variables, width]
    shift: Float32s  # [blocks, variables, width]


@dataclass(frozen=True)
class Folded:
    """The arrays of one task's network: encoder, sum over columns, core and decoder.

    Cells come in as [rows, columns]: a number, a category's code, or NaN if missing.
    """

    column_sizes: NDArray[np.int32]  # [columns]: its categories, or 0 for a number
    column_scaling: NDArray[np.float64]  # [4, columns]: centre, scale, low, high

    # The encoder of the numeric columns starts at h = slope * x + intercept.
    slope: Float32s  # [numbers, width]
    intercept: Float32s  # [numbers, width]
    encoder: Blocks
    # The encoder is run at these scaled values alone, and interpolated between them. Each row
    # rises, and then may repeat its last. None runs the encoder on the cell itself.
    knots: Float32s | None  # [numbers, KNOTS]
    # A category's encoding is a constant.
    categories: Float32s  # [all columns' categories, width]
    scaled_sum: bool
    offset: Float32s  # [width]: added to the scaled sum

    core: Blocks  # With one variable.

    # All but the last decoder block. The last is in y = linear . h + rectified . relu(h) + bias.
    decoder: Blocks
    linear: Float32s  # [outputs, width]
    rectified: Float32s  # [outputs, width]
    bias: Float32s  # [outputs]

    target_sizes: NDArray[np.int32]  # [targets]: its classes, or 0 for a number
    target_scaling: NDArray[np.float64]  # [2, targets]: centre, scale

    # Added to the encoder's values at the knots. A repeated knot repeats its offset.
    knot_offsets: Float32s | None = None  # [numbers, KNOTS, width]

    @property
    def width(self) -> int:
        return int(self.linear.shape[1])

    @property
    def outputs(self) -> int:
        return len(self.bias)

    @property
    def multiply_adds(self) -> int:
        """One row's multiply-adds, with the encoder read from tables. A skipped zero counts."""
        decoder = len(self.decoder.weight)
        matmuls = len(self.core.weight) + min(decoder, 1) + self.outputs * max(decoder - 1, 0)
        return self.width * (matmuls * self.width + 2 * (len(self.column_sizes) + self.outputs))

    @property
    def column_starts(self) -> NDArray[np.int64]:
        """Each column's row in `slope`, or its first row in `categories`."""
        sizes = self.column_sizes.astype(np.int64)
        return np.where(sizes == 0, np.cumsum(sizes == 0) - 1, np.cumsum(sizes) - sizes)

    @property
    def target_starts(self) -> NDArray[np.int64]:
        sizes = np.maximum(self.target_sizes, 1).astype(np.int64)
        return np.cumsum(sizes) - sizes
