"""Rows' sample weights: scaling them, and drawing rows by them. None means that all count alike."""

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.folded import Float32s

Weights = Float32s | None

# A lighter row would leave float32's range in the teachers' matrices.
_LEAST = 1e-6


def relative(weights: NDArray[np.floating]) -> Weights:
    """Positive weights scaled to a mean of 1, so that their unit changes nothing, or None
    if equal.
    """
    if weights.min() == weights.max():
        return None
    shares = weights / weights.max()
    return np.asarray(np.maximum(shares / shares.mean(), _LEAST), dtype=np.float32)


def of_rows(weights: Weights, rows: np.ndarray | slice) -> Weights:
    return None if weights is None else weights[rows]


def or_ones(weights: Weights, rows: int) -> Float32s:
    return np.ones(rows, dtype=np.float32) if weights is None else weights


def resampled(values: np.ndarray, weights: Weights) -> np.ndarray:
    """As many values, each repeated about as often as its weight says."""
    if weights is None or not len(values):
        return values
    order = np.argsort(values)
    return np.asarray(values[order[evenly_drawn(weights[order], len(values))]])


def evenly_drawn(weights: NDArray[np.floating], count: int) -> NDArray[np.intp]:
    """`count` row indices in order, each row within one draw of its weight's share."""
    ends = np.cumsum(weights, dtype=np.float64)
    return np.asarray(ends.searchsorted((np.arange(count) + 0.5) / count * ends[-1]))


class RowDraws:
    """Random rows, each as likely as its weight says."""

    def __init__(self, rows: int, weights: Weights, rng: np.random.Generator) -> None:
        self._rows, self._rng = rows, rng
        self._edges = None if weights is None else weights.cumsum(dtype=np.float64)

    def draw(self, size: int) -> NDArray[np.intp]:
        if self._edges is None:
            return np.asarray(self._rng.integers(self._rows, size=size))
        points = self._rng.uniform(0, self._edges[-1], size)
        return np.asarray(np.minimum(self._edges.searchsorted(points), self._rows - 1))
