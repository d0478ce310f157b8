"""Find members that measure a number differently, such as in cents, and units that convert them.

One scale for the family would squeeze such a member's values into a point, or clip them. So they
are converted to look like the usual member's.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tomrt.schema.fields import Number

Float64s = NDArray[np.float64]

# A member shows its scale if it has this many different values.
_LEAST_VALUES = 6
# A member is far if its deviation differs by this factor, or its mean by so many deviations.
_FAR_RATIO, _FAR_DEVIATIONS = 3.0, 3.0
# One that does not is far only if its mean is.
_REMOTE_DEVIATIONS = 20.0
# A deviation under this share of a scale is a point to it.
_NARROW = 0.02


@dataclass(frozen=True)
class Moments:
    """One number's count of distinct values, mean and standard deviation in each member."""

    values: NDArray[np.intp]
    means: Float64s
    deviations: Float64s

    @classmethod
    def of(cls, numbers: Float64s, members: NDArray[np.intp], count: int) -> "Moments":
        seen = np.flatnonzero(~np.isnan(numbers))
        seen = seen[np.lexsort((numbers[seen], members[seen]))]
        numbers, members = numbers[seen], members[seen]
        is_new = (np.diff(numbers, prepend=np.nan) != 0) | (np.diff(members, prepend=-1) != 0)
        rows = np.bincount(members, minlength=count)
        with np.errstate(invalid="ignore", over="ignore"):
            means = np.bincount(members, numbers, count) / rows
            squares = np.bincount(members, np.square(numbers - means[members]), count)
        deviations = np.sqrt(squares / np.maximum(rows - 1, 1))
        return cls(np.bincount(members[is_new], minlength=count), means, deviations)

    @property
    def shown(self) -> NDArray[np.bool_]:
        """For each member, whether it has enough distinct values to show its scale."""
        return (
            (self.values >= _LEAST_VALUES) & (self.deviations > 1e-100) & (self.deviations < 1e100)
        )

    def usual(self) -> tuple[float, float]:
        """The mean and the deviation of the member whose deviation is the median."""
        shown = np.flatnonzero(self.shown)
        middle = shown[np.argsort(self.deviations[shown])[len(shown) // 2]]
        return float(self.means[middle]), float(self.deviations[middle])

    def far_from(self, mean: float, deviation: float) -> NDArray[np.bool_]:
        """For each member, whether its values lie far from this mean and deviation."""
        with np.errstate(divide="ignore", invalid="ignore"):
            # Chance alone moves the deviation of a few values a long way.
            allowed = np.log(_FAR_RATIO) + 2 / np.sqrt(self.values)
            wide = np.abs(np.log(self.deviations / deviation)) > allowed
        distances = np.abs(self.means - mean)
        apart = distances > _FAR_DEVIATIONS * (deviation + self.deviations)
        remote = distances > _REMOTE_DEVIATIONS * (deviation + np.nanmedian(distances))
        return np.asarray(np.where(self.shown, wide | apart, remote))

    def beyond(self, field: Number) -> NDArray[np.bool_]:
        """The members whose values this scale would clip, or squeeze into a point."""
        places = (self.means - field.centre) / field.scale
        deviations = self.deviations / field.scale
        outside, span = np.maximum(field.low - places, places - field.high), field.high - field.low
        # A larger unit shrinks the mean too, while a member that merely varies little keeps it.
        small = np.abs(self.means) < 0.1 * abs(field.centre) + _NARROW * field.scale
        unsuited = (outside > deviations) | (deviations > span) | (small & (deviations < _NARROW))
        return np.asarray(
            np.where(self.shown, unsuited, outside > _FAR_DEVIATIONS * span) & (span > 0)
        )

    def differ(self) -> bool:
        """Whether most members measure it, and some of them far from the usual way."""
        measured = 2 * self.shown.sum() > np.count_nonzero(self.values)
        return bool(measured and self.far_from(*self.usual()).any())

    def units(self, mean: float, deviation: float, peers: "Moments | None" = None) -> Float64s:
        """[2, members]: the factors and shifts that give each member this mean and deviation.

        A deviation of few values leans on what the `peers` of its size have, by default these.
        """
        peers, unit = peers or self, np.abs(mean) + deviation
        sizes, own_sizes = (np.log(np.abs(s.means) + 1e-9 * unit) for s in (peers, self))
        known, sizes = np.log(peers.deviations[peers.shown]), sizes[peers.shown]
        slope = np.clip(np.cov(sizes, known, bias=True)[0, 1] / (sizes.var() + 1e-3), 0, 1)
        expected = known.mean() + slope * (own_sizes - sizes.mean())
        doubt = np.var(known - slope * sizes) + 1 / len(known)
        trust = doubt / (doubt + 1 / np.maximum(self.values - 1, 1e-9))
        own = np.log(np.clip(self.deviations, 1e-100, 1e100))
        factors = deviation / np.exp(
            expected + np.where(self.values > 1, trust * (own - expected), 0)
        )
        return np.where(self.values > 0, [factors, mean - factors * self.means], [[1.0], [0.0]])


def are_usual(units: Float64s) -> bool:
    """Whether most members have units of their own."""
    return bool(np.mean((units[0] != 1) | (units[1] != 0)) > 0.5)
