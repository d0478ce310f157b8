"""An encoder of fixed knots as a sum of ramps, which makes the sum over variables a matmul.

Ramp k of a column is clip((x - start) * slope, 0, 1). It rises from knot k - 1 to knot k, and
weighs the step between their values. Ramp 0 is 1 for any observed cell, and weighs the first value.
A cell that is MISSING lies below them all.

The subtraction comes first because it is exact near a knot. One multiply-add would miss the ends of
a steep ramp, which is where a column's common values lie.
"""

from dataclasses import dataclass

import numpy as np

from tomrt.kernels import reference
from tomrt.kernels.folded import Blocks, Float32s, Folded, inverse_gaps

# Scaled cells and knots are within a million of zero.
MISSING = -1e9
_FIRST_START = -2e6


@dataclass(frozen=True)
class Ramps:
    """Where each ramp starts, how steeply it rises, and the vector that it weighs."""

    starts: Float32s  # [columns, KNOTS]
    slopes: Float32s  # [columns, KNOTS]
    steps: reference.Float64s  # [columns, KNOTS, width]


def ramps_through(knots: Float32s, values: reference.Float64s) -> Ramps:
    """The ramps whose sum interpolates linearly between `values` at `knots`."""
    starts, slopes = np.roll(knots, 1, axis=1), np.roll(inverse_gaps(knots), 1, axis=1)
    starts[:, 0], slopes[:, 0] = _FIRST_START, 1
    return Ramps(starts, slopes, np.diff(values, axis=1, prepend=0))


def number_ramps(task: Folded) -> Ramps:
    assert task.knots is not None
    return ramps_through(task.knots, knot_values(task))


def knot_values(task: Folded) -> reference.Float64s:
    """The encoder at every numeric column's knots, as [numbers, KNOTS, width]."""
    assert task.knots is not None
    h = task.knots.astype(np.float64)[:, :, None] * task.slope[:, None] + task.intercept[:, None]
    blocks = task.encoder
    by_knot = Blocks(blocks.weight, blocks.gain[:, :, None], blocks.shift[:, :, None])
    offsets = 0 if task.knot_offsets is None else task.knot_offsets
    return reference.residual(h, by_knot, slice(None)) + offsets
