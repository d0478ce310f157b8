"""Rows as weights on a few points of the encoder.

The encoder is a function of one number per variable. So a step runs it at each column's knots, and
a row is a weighted sum of two of them per column: the encoder's cost does not grow with the batch.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomrt.kernels._native import Interpolation
from tomrt.kernels.folded import KNOTS, Float32s
from tomrt.schema import Number, Schema, starts

# Points come in groups that share a variable, so that FiLM's terms are computed once per group.
GROUP = 4
# Of a larger category, a batch has only the labels that are in its rows.
_FEW_LABELS = 64


@dataclass(frozen=True)
class Batch:
    variables: NDArray[np.int64]  # [groups]
    points: Float32s  # [groups, GROUP]
    rows: Interpolation


class WeightedSums(torch.autograd.Function):
    """From the encoder's values at a batch's points to its rows' sums."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, rows: Interpolation) -> Tensor:
        ctx.rows = rows
        return torch.from_numpy(rows.sums(values.detach().numpy()))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(ctx.rows.transposed(gradient.numpy())), None


class Grid:
    def __init__(
        self, schema: Schema, knots: Float32s, scaled_sum: bool, factor: float = 1
    ) -> None:
        """`knots` is [grids, numbers, at most KNOTS]. `factor` multiplies every sum."""
        is_number = np.array([isinstance(column, Number) for column in schema.columns])
        self._firsts = schema.first_variable + np.array(starts(schema.columns)[:-1])
        self._sizes = [column.size for column in schema.columns]
        self._scaling = (scaled_sum, factor)
        self._categories = np.flatnonzero(~is_number).tolist()
        self._knots = np.zeros((len(knots), len(is_number), KNOTS), np.float32)
        self._knots[:, is_number] = np.pad(
            knots, [(0, 0), (0, 0), (0, KNOTS - knots.shape[2])], "edge"
        )
        # Groups that only repeat a column's last knot are left out.
        self._counts = is_number * (
            1 + (self._knots < self._knots[..., -1:]).sum(axis=2).max(axis=0)
        )
        groups = -(-self._counts // GROUP)
        self._points = self._knots[:, np.arange(KNOTS) < GROUP * groups[:, None]]
        self._starts = GROUP * (np.cumsum(groups) - groups)
        self._variables = self._firsts.repeat(groups)

    def interpolate(self, cells: Float32s, rng: np.random.Generator) -> Batch:
        """On one of the grids."""
        grid, starts = rng.integers(len(self._points)), self._starts.copy()
        variables, count = [self._variables], self._points.shape[1]
        for place in self._categories:
            labels, codes = np.arange(self._sizes[place]), cells[:, place]
            if len(labels) > _FEW_LABELS:
                labels, cells = np.unique(codes[~np.isnan(codes)]).astype(np.int64), cells.copy()
                cells[:, place] = 0 * codes + labels.searchsorted(codes)
            starts[place], count = count, count + GROUP * len(labels)
            variables.append(self._firsts[place] + labels)
        points = np.ones(count, np.float32)
        points[: self._points.shape[1]] = self._points[grid]
        rows = Interpolation(
            cells, self._knots[grid], starts, self._counts, GROUP, count, *self._scaling
        )
        return Batch(np.concatenate(variables), points.reshape(-1, GROUP), rows)
