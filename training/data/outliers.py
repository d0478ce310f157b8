"""Find outliers, such as a typo or a code like 999999, by the gap before them.

From the 5th and 95th percentiles it walks outwards, and stops before the first value that is far
further from the median than the last. A long tail has no such gap, and so stays whole.
"""

import numpy as np
from numpy.typing import NDArray

_GAP = 10
_MOST_OUTLIER_SHARE, _MOST_OUTLYING_TARGETS = 0.05, 0.01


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
