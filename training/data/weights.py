"""Rows' weights: reading them, and drawing rows by them. None means that all count the same."""

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.folded import Float32s

Weights = Float32s | None

# A lighter row would leave float32's range in the teachers' matrices.
_LEAST = 1e-6


def relative(weights: NDArray[np.floating]) -> Weights:
    """Positive weights with a mean of 1, so that their unit changes nothing."""
    if weights.min() == weights.max():
        return None
    shares = weights / weights.max()
    return np.asarray(np.maximum(shares / shares.mean(), _LEAST), dtype=np.float32)


def of_rows(weights: Weights, rows: np.ndarray | slice) -> Weights:
    return None if weights is None else weights[rows]


def or_ones(weights: Weights, rows: int) -> Float32s:
    return np.ones(rows, dtype=np.float32) if weights is None else weights


def resampled(values: np.ndarray, weights: Weights) -> np.ndarray:
    """As many values, each about as often as its weight says."""
    if weights is None or not len(values):
        return values
    order = np.argsort(values)
    ends = np.cumsum(weights[order], dtype=np.float64)
    points = (np.arange(len(ends)) + 0.5) / len(ends) * ends[-1]
    return np.asarray(values[order[np.searchsorted(ends, points)]])


class RowDraws:
    """Random rows, each as likely as its weight says."""

    def __init__(self, weights: Weights, rng: np.random.Generator) -> None:
        self._rng = rng
        self._edges = None if weights is None else np.append(0, weights.cumsum(dtype=np.float64))

    def between(
        self, start: int | np.ndarray, stop: int | np.ndarray, size: int | None = None
    ) -> NDArray[np.intp]:
        if self._edges is None:
            return np.asarray(self._rng.integers(start, stop, size))
        points = self._rng.uniform(self._edges[start], self._edges[stop], size)
        return np.asarray(np.clip(self._edges.searchsorted(points) - 1, start, stop - 1))
