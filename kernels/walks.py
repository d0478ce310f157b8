"""Predictions along a permutation's path from one row to another, which Shapley values average.

This is the plain twin of the C++ kernel's.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.folded import Floats

Walk = Callable[[Floats, NDArray[np.int32]], NDArray[np.float64]]

_CELLS_AT_ONCE = 1 << 21


def walk(
    predictions: Callable[[Floats], NDArray[np.float64]], ends: Floats, turns: NDArray[np.int32]
) -> NDArray[np.float64]:
    """The predictions as both rows of each pair take the other's cells, a step at a time.

    `ends` is [pairs, 2, columns]. Pair P swaps a column at the step that row P of `turns` gives it,
    and those rows repeat. It gives [pairs, steps, 2, outputs], without the last step, after which
    the rows have only changed places.
    """
    pairs, steps = len(ends), int(turns.max())
    found = np.empty((pairs * steps, 2, predictions(ends[:0, 0]).shape[1]))
    size = max(1, _CELLS_AT_ONCE // ends.shape[2])
    for start in range(0, len(found), size):
        pair, step = np.divmod(np.arange(start, min(start + size, len(found))), steps)
        swapped = (turns[pair % len(turns)] <= step[:, None])[:, None]
        cells = np.where(swapped, ends[pair, ::-1], ends[pair]).reshape(2 * len(pair), -1)
        found[start : start + size] = predictions(cells).reshape(len(pair), 2, -1)
    return found.reshape(pairs, steps, 2, found.shape[2])
