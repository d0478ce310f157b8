"""Find outliers, such as a typo or a code like 999999, by the gap before them.

From the 5th and 95th percentiles it walks outwards, and stops before the first value that is far
further from the median than the last. A long tail has no such gap, and so stays whole.
"""

import math
import re

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import listed

# How many times further out a value must be than the last. A lower one would cut long tails.
_GAP = 10
# At most this share of an input's values are outliers at each end, and of a target's the second.
_MOST_OUTLIER_SHARE, _MOST_OUTLYING_TARGETS = 0.05, 0.01
# A missing-value code lies so many ranges from a column of so many values. The third limits the
# notes.
_CODE_GAP, _LEAST_VALUES, _MOST_CODES = 2, 5, 6
# Far targets are real if so many lie together in a column, with less than this chance of that.
_LEAST_GROUP, _LEAST_CHANCE = 3, 0.01
# A member's outlier lies so many of its ranges out, in at most this share of the members.
_MEMBER_GAP, _MOST_MEMBERS = 6, 0.02
# Any other number at the top of a column is a limit, such as a share's 1 or a percentage's 100.
_POSITIVE_CODE = re.compile(r"9+[0-9]?(\.9+)?|8{3,}|7{3,}|10{4,}|255|32767|65535|2147483647")


def inlier_range(numbers: NDArray[np.float64], is_target: bool = False) -> tuple[float, float]:
    """The least and greatest values that are not outliers.

    In a target, more than a few far values are a group of their own, such as large claims.
    """
    values = np.sort(numbers)
    tail, middle = int(_MOST_OUTLIER_SHARE * len(values)), values[len(values) // 2]
    span = values[-1 - tail] - values[tail]

    def end(outwards: NDArray[np.float64]) -> float:
        distances = np.maximum(np.abs(outwards - middle), span)
        gaps = np.flatnonzero((distances[1:] > _GAP * distances[:-1]) & (span > 0))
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
        if chance < math.log(_LEAST_CHANCE):
            return True
    return False


def near_its_median(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """The values that are within a gap's factor of their median size."""
    return np.asarray(values[np.abs(values) <= _GAP * np.median(np.abs(values))])


class MissingCodes:
    """Finds values such as -200 or 9999, which repeat far from the rest and may mean no value."""

    def __init__(self) -> None:
        self._columns: dict[float, list[str]] = {}
        self._ranges: dict[str, tuple[float, float]] = {}

    def look(self, name: str, numbers: NDArray[np.float64]) -> None:
        """Take note of any such value in one column."""
        seen = numbers[~np.isnan(numbers)]
        self._ranges |= {name: (seen.min(), seen.max())} if len(seen) else {}
        for end in set(self._ranges.get(name, ())):
            if end >= 0 and not _POSITIVE_CODE.fullmatch(f"{end:.12g}"):
                continue
            if np.count_nonzero(seen == end) < _LEAST_GROUP or len(rest := seen[seen != end]) < 10:
                continue
            least, low, high, most = np.quantile(rest, [0, 0.05, 0.95, 1])
            is_far = max(least - end, end - most) > _CODE_GAP * (high - low) or end < 0 <= least
            if is_far and len(np.unique(rest[:1_000])) >= _LEAST_VALUES:
                self._columns.setdefault(float(end), []).append(name)

    def notes(self) -> list[str]:
        found = []
        for code, names in list(self._columns.items())[:_MOST_CODES]:
            # --na holds for every column.
            ranges = (ends for name, ends in self._ranges.items() if name not in names)
            is_real = any(least <= code <= most for least, most in ranges)
            found.append(
                f"{code:.12g} repeats far from the other values of {listed(names, 6)}. If it means "
                f"a missing cell, {'empty those cells' if is_real else f'pass --na {code:.12g}'}"
            )
        return found


def clipped_by_member(
    values: NDArray[np.float64], members: NDArray[np.intp]
) -> NDArray[np.float64]:
    """The values, with each member's greatest or least moved to the next if it is far beyond it.

    Where many members have such a value, the tail is long, and they all stay.
    """
    seen = np.flatnonzero(~np.isnan(values))
    order = seen[np.lexsort((values[seen], members[seen]))]
    _, firsts, sizes = np.unique(members[order], return_index=True, return_counts=True)
    firsts, sizes, ranked = firsts[sizes > 2], sizes[sizes > 2], values[order]
    lasts, middle, clipped = firsts + sizes - 1, ranked[firsts + sizes // 2], values.copy()
    with np.errstate(over="ignore"):
        span = ranked[lasts - 1] - ranked[firsts + 1]
        span = np.maximum(span, abs(middle) / 2 * ((sizes < 10) | (span == 0)))
        for ends, inner in ((firsts, firsts + 1), (lasts, lasts - 1)):
            is_far = (abs(ranked[ends] - middle) > _MEMBER_GAP * span) & (span > 0)
            clipped[order[ends[is_far]]] = ranked[inner[is_far]]
    is_rare = np.count_nonzero(clipped[seen] != values[seen]) <= 1 + _MOST_MEMBERS * len(sizes)
    return clipped if is_rare else values
