"""The reference for every kernel: a folded task in NumPy and float64, with no tables."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.folded import Blocks, Folded

Float64s = NDArray[np.float64]


def residual(h: Float64s, blocks: Blocks, variable: int | slice) -> Float64s:
    for weight, gain, shift in zip(blocks.weight, blocks.gain, blocks.shift, strict=True):
        h = h + gain[variable] * (np.maximum(h, 0) @ weight) + shift[variable]
    return h


def true_encoding(task: Folded, number: int, x: Float64s) -> Float64s:
    """The encoder's output for scaled values of one numeric column, with no knots."""
    return residual(x[:, None] * task.slope[number] + task.intercept[number], task.encoder, number)


def encode(task: Folded, number: int, x: Float64s) -> Float64s:
    """A numeric column's encoding, interpolated between its knots if the task has them."""
    if task.knots is None:
        return true_encoding(task, number, x)
    knots = task.knots[number].astype(np.float64)
    weights = np.column_stack([np.interp(x, knots, one_hot) for one_hot in np.eye(len(knots))])
    offsets = 0 if task.knot_offsets is None else task.knot_offsets[number]
    return weights @ (true_encoding(task, number, knots) + offsets)


def film_sum(task: Folded, cells: NDArray[Any]) -> Float64s:
    """The sum of the observed variables' encodings, as [rows, width]."""
    centre, scale, low, high = task.column_scaling
    scaled = np.clip((cells - centre) / scale, low, high)
    total = np.zeros((len(cells), task.width))
    for x, size, start in zip(scaled.T, task.column_sizes, task.column_starts, strict=True):
        seen = ~np.isnan(x)
        if size:
            total[seen] += task.categories[start + x[seen].astype(np.intp)]
        else:
            total[seen] += encode(task, start, x[seen])
    return total


def predictions(task: Folded, cells: NDArray[Any]) -> Float64s:
    """Class probabilities and unscaled numbers, as [rows, outputs]."""
    h = film_sum(task, cells)
    if task.scaled_sum:
        h /= np.sqrt(np.maximum((~np.isnan(cells)).sum(axis=1, keepdims=True), 1))
    h = residual(residual(h + task.offset, task.core, 0)[:, None], task.decoder, slice(None))
    y: Float64s = (task.linear * h + task.rectified * np.maximum(h, 0)).sum(axis=2) + task.bias
    for start, size, (centre, scale) in zip(
        task.target_starts, task.target_sizes, task.target_scaling.T, strict=True
    ):
        if size:
            logits = y[:, start : start + size]
            logits[:] = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        else:
            y[:, start] = y[:, start] * scale + centre
    return y
