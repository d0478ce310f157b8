"""Find outliers, such as a typo or a code like 999999, by the gap before them.

From the 5th and 95th percentiles it walks outwards, and stops before the first value that is far
further from the median than the last. A long tail has no such gap, and so stays whole.
"""

import math

import numpy as np
from numpy.typing import NDArray

_GAP = 10
_MOST_OUTLIER_SHARE, _MOST_OUTLYING_TARGETS = 0.05, 0.01
_LEAST_GROUP, _LEAST_SURPRISE = 3, 0.01


def inlier_range(numbers: NDArray[np.float64], is_target: bool = False) -> tuple[float, float]:
    """The least and greatest values that are not outliers.

    In a target, more than a few far values are a group of their own, such as large claims.
    """
    values = np.sort(numbers)
    tail, middle = int(_MOST_OUTLIER_SHARE * len(values)), values[len(values) // 2]
    spread = values[-1 - tail] - values[tail]

    def end(outwards: NDArray[np.float64]) -> float:
        distances = np.maximum(np.abs(outwards - middle), spread)
        gaps = np.flatnonzero((distances[1:] > _GAP * distances[:-1]) & (spread > 0))
        if is_target:
            gaps = gaps[tail - gaps <= max(1, _MOST_OUTLYING_TARGETS * len(values))]
        return float(outwards[gaps[0] if len(gaps) else -1])

    with np.errstate(over="ignore"):
        return end(values[tail::-1]), end(values[-1 - tail :])


def are_predicted(far: NDArray[np.bool_], cells: NDArray[np.float32]) -> bool:
    """Whether half of the far rows lie closer together in some column than chance allows."""
    if (count := int(far.sum())) < _LEAST_GROUP:
        return False
    half = max(_LEAST_GROUP, -(-count // 2))
    for column in cells.T:
        ordered, own = np.sort(column), np.sort(column[far])
        firsts, lasts = own[: count - half + 1], own[half - 1 :]
        between = np.searchsorted(ordered, lasts, "right") - np.searchsorted(ordered, firsts)
        # The logarithm of a bound on that chance, for any run of the far rows in any column.
        ways = math.lgamma(count + 1) - math.lgamma(half + 1) - math.lgamma(count - half + 1)
        chance = (
            ways + (half - 1) * math.log(between.min() / len(far)) + math.log(half * cells.shape[1])
        )
        if chance < math.log(_LEAST_SURPRISE):
            return True
    return False


def near_its_median(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(values[np.abs(values) <= _GAP * np.median(np.abs(values))])
