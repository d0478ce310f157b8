"""Convert columns or predictions between each member's own units and its family's."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.formulas import Program, slot, value
from tomrt.kernels.transform import Transform


@dataclass(frozen=True)
class Conversion:
    """For some `places` among an array's columns: factor * own + shift is in the family's units."""

    columns: int
    places: list[int]
    # [members + 1, places]. The last row is for an unknown member.
    factors: NDArray[np.float64]
    shifts: NDArray[np.float64]

    @classmethod
    def of(
        cls, units: Mapping[int, NDArray[np.float64]], members: int, columns: int
    ) -> "Conversion":
        """From each such place's factors and shifts, as [2, members + 1]."""
        table = np.empty((2, members + 1, len(units)))
        for index, own in enumerate(units.values()):
            table[:, :, index] = own
        return cls(columns, list(units), *table)

    @cached_property
    def to_shared(self) -> Transform:
        return self._affine(self.factors, self.shifts)

    @cached_property
    def to_own(self) -> Transform:
        return self._affine(1 / self.factors, -self.shifts / self.factors)

    def _affine(self, factors: NDArray[np.float64], shifts: NDArray[np.float64]) -> Transform:
        columns = list(map(value, range(self.columns)))
        for index, place in enumerate(self.places):
            columns[place] = columns[place] * slot(index) + slot(len(self.places) + index)
        return Transform(Program(columns), np.hstack([factors, shifts]))
