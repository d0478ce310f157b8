"""A task with fixed knots as the tensors that the kernels in ramp_network.py read.

Tensor cores multiply float16. Whatever they multiply is scaled by a power of two, which is exact,
to fill its range: the steps, the readouts, and the state by a bound that holds for every row.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomrt.kernels import reference
from tomrt.kernels.bounds import largest_state
from tomrt.kernels.folded import KNOTS, Folded
from tomrt.kernels.gpu.config import OUTPUT_TILE, Config
from tomrt.kernels.gpu.packing import in_parts, pad_vectors, split_matrices, upload
from tomrt.kernels.ramps import knot_values, ramps_through

_HALF_RANGE = 2.0**15
# float16 resolves 2**-24. A usual state must stay this far above that, once it is scaled.
_LEAST_USUAL_STATE = {"float32": 2.0**-6, "float16": 2.0**-10}


@dataclass(frozen=True)
class RampEncoder:
    """The encoder's tensors, for a task with fixed knots.

    Numbers and small categories are ramps, padded to whole groups. Large categories follow.
    """

    layout: Tensor  # [slots, 2]: its place among the cells or -1, and its first vector
    scaling: Tensor  # [slots, 4]: centre, 1 / scale, low, high
    lines: Tensor  # [groups, knots, 2, group size]: starts and slopes
    steps: Tensor  # [groups, knots, parts, width, group size]
    vectors: Tensor  # The large categories' encodings.
    groups: int
    knots: int
    slots: int
    step_scale: float

    def arguments(self) -> tuple[Any, ...]:
        tensors = (self.layout, self.scaling, self.lines, self.steps, self.vectors)
        return (*tensors, self.groups, self.knots, self.slots)

    @property
    def gathers(self) -> bool:
        return self.slots > self.groups * self.lines.shape[-1]


@dataclass(frozen=True)
class RampTail:
    """The tensors of the core and the readouts, scaled for float16."""

    shifts: Tensor  # [1 + blocks, width]: the offset, then the core's
    matrices: Tensor  # [blocks, parts, width, width], with the gains folded in
    readouts: Tensor  # [tiles, 2, parts, OUTPUT_TILE, width]: of the state, and of its ReLU
    units: Tensor  # [padded outputs, 2]: the factor and the term that make a readout a prediction
    spans: Tensor  # [class targets, 2]: their first outputs, and their ends
    blocks: int
    outputs: int
    classifiers: int
    scaled_sum: bool
    # From the sum of the steps to the scaled state.
    factor: float

    def arguments(self) -> tuple[Any, ...]:
        tensors = (self.shifts, self.matrices, self.readouts, self.units, self.spans)
        sizes = (self.blocks, self.outputs, self.classifiers, int(self.scaled_sum))
        return (*tensors, *sizes, self.factor)


def column_tables(task: Folded) -> list[reference.Float64s]:
    """Each column's encodings at its knots, or of its categories."""
    values, categories = knot_values(task), task.categories.astype(np.float64)
    return [
        categories[start : start + size] if size else values[start]
        for start, size in zip(task.column_starts, task.column_sizes, strict=True)
    ]


def pack_ramps(
    task: Folded, tables: list[reference.Float64s], config: Config, device: torch.device
) -> RampEncoder:
    assert task.knots is not None
    sizes, starts = task.column_sizes, task.column_starts
    ramped, gathered = np.flatnonzero(sizes <= KNOTS), np.flatnonzero(sizes > KNOTS)
    groups = max(1, -(-len(ramped) // config.columns))
    knots = np.zeros((groups * config.columns, KNOTS), dtype=np.float32)
    values = np.zeros((*knots.shape, config.width))
    for slot, column in enumerate(ramped):
        # A category is a number whose knots are its codes.
        places = np.minimum(np.arange(KNOTS), len(tables[column]) - 1)
        knots[slot] = places if sizes[column] else task.knots[starts[column]]
        values[slot, :, : task.width] = tables[column][places]
    ramps = ramps_through(knots, values)
    used = 1 + int(np.flatnonzero(ramps.slopes.any(axis=0)).max())
    scale = _filling_scale(np.abs(ramps.steps).max() or 1.0)

    def grouped(array: NDArray[Any]) -> NDArray[Any]:
        """[slots, knots, ...] to [groups, knots, ..., group size]"""
        return np.moveaxis(array.reshape(groups, config.columns, *array.shape[1:]), 1, -1)[:, :used]

    order = np.concatenate([ramped, np.full(len(knots) - len(ramped), -1), gathered])
    centre, deviation, low, high = task.column_scaling[:, order]
    vectors = task.categories if len(gathered) else task.categories[:0]
    return RampEncoder(
        upload(np.stack([order, starts[order]], axis=1).astype(np.int32), device),
        upload(np.stack([centre, 1 / deviation, low, high], axis=1), device),
        upload(grouped(np.stack([ramps.starts, ramps.slopes], axis=2)), device),
        in_parts(upload(grouped(scale * ramps.steps), device).float(), config),
        pad_vectors(upload(scale * vectors.astype(np.float64), device), config),
        groups,
        used,
        len(order),
        scale,
    )


def pack_ramp_tail(
    task: Folded,
    tables: list[reference.Float64s],
    encoder: RampEncoder,
    config: Config,
    device: torch.device,
) -> RampTail | None:
    """Pack the core and the readouts, or return None if this kernel cannot run them.

    That is when the decoder has blocks of its own, or no one scale suits every row's state.
    """
    core = task.core
    usual = math.sqrt(np.mean([np.square(table).mean() for table in tables]))
    bound = largest_state(task, tables)
    if len(task.decoder.weight) or not 1e-20 < bound < 1e20:
        return None
    scale = _filling_scale(bound)
    too_large = np.abs(core.weight * core.gain).max(initial=0) > _HALF_RANGE
    if too_large or usual * scale < _LEAST_USUAL_STATE[config.precision]:
        return None

    spare = -task.outputs % OUTPUT_TILE
    readouts = np.pad(
        np.stack([task.linear, task.rectified]).astype(np.float64),
        [(0, 0), (0, spare), (0, config.width - task.width)],
    )
    readout_scale = _filling_scale(np.abs(readouts).max() or 1.0)
    tiles = (readout_scale * readouts).reshape(2, -1, OUTPUT_TILE, config.width).swapaxes(0, 1)
    centre, deviation = np.repeat(task.target_scaling, np.maximum(task.target_sizes, 1), axis=1)
    units = np.stack([deviation / (readout_scale * scale), task.bias * deviation + centre], axis=1)
    spans = np.stack([task.target_starts, task.target_starts + task.target_sizes], axis=1)
    spans = spans[task.target_sizes > 0]
    shifts = np.concatenate([task.offset[None], core.shift[:, 0]]).astype(np.float64)
    return RampTail(
        pad_vectors(upload(scale * shifts, device), config),
        split_matrices(upload(core.weight * core.gain, device), config),
        in_parts(upload(tiles, device).float(), config),
        upload(np.pad(units, [(0, spare), (0, 0)]), device),
        upload(np.pad(spans, [(0, 1), (0, 0)]).astype(np.int32), device),
        len(core.weight),
        task.outputs,
        len(spans),
        task.scaled_sum,
        scale / encoder.step_scale,
    )


def _filling_scale(largest: float) -> float:
    """The greatest power of two that keeps `largest` within half of float16's range."""
    return math.ldexp(_HALF_RANGE, -max(math.frexp(largest)[1], -30))
