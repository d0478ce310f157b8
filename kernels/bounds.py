"""Bound the network's hidden state over all possible rows, so that it can be scaled into float16.

Two bounds are carried through the core and tighten each other: an interval for each unit, and the
state's length.
"""

import numpy as np

from tomrt.kernels.folded import Float32s, Folded
from tomrt.kernels.reference import Float64s
from tomrt.kernels.sharing import once_per_array


@once_per_array
def _stretches(weights: Float32s) -> Float64s:
    """Each matrix's spectral norm."""
    return np.array([np.linalg.norm(weight.astype(np.float64), 2) for weight in weights])


def largest_state(task: Folded, tables: list[Float64s]) -> float:
    """An upper bound on any hidden unit's size.

    `tables` has each column's encodings, as [knots or categories, width].
    """

    def most_of_a_sum(terms: Float64s) -> Float64s:
        """The largest scaled sum of any subset of the columns, since the others may be missing."""
        sums = np.cumsum(-np.sort(-np.maximum(terms, 0), axis=0), axis=0).T
        counts = np.arange(1, len(terms) + 1) if task.scaled_sum else 1
        return np.asarray((sums / np.sqrt(counts)).max(axis=-1))

    high = task.offset + most_of_a_sum(np.array([table.max(axis=0) for table in tables]))
    low = task.offset - most_of_a_sum(np.array([-table.min(axis=0) for table in tables]))
    length, largest = np.inf, np.maximum(high, -low).max()
    core = task.core
    for weight, stretch, (gain,), (shift,) in zip(
        core.weight, _stretches(core.weight), core.gain, core.shift, strict=True
    ):
        matrix = weight.astype(np.float64) * gain
        least, most = np.maximum(low, 0), np.maximum(high, 0)
        length = np.minimum(length, np.linalg.norm(np.maximum(high, -low)))
        active = np.minimum(length, np.linalg.norm(most))
        middle, radius = (most + least) / 2 @ matrix, (most - least) / 2 @ np.abs(matrix)
        reach = active * np.linalg.norm(matrix, axis=0)
        length += active * stretch * np.abs(gain).max() + np.linalg.norm(shift.astype(np.float64))
        high = np.minimum(high + shift + np.minimum(middle + radius, reach), length)
        low = np.maximum(low + shift + np.maximum(middle - radius, -reach), -length)
        largest = max(largest, np.maximum(high, -low).max())
    return float(largest)
