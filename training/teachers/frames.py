"""Cells as the user's own DataFrame again: their columns, units and labels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.extras import require
from tomrt.kernels.folded import Float32s
from tomrt.kernels.transform import in_cycle
from tomrt.schema import Category, Field, Number, scale_cells, source_of
from tomrt.training.data.family import Members

# A float32 cell holds about this many decimals of its column's scale.
_DECIMALS = 5
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class Owners:
    """A family's task column, and its members' own units."""

    column: Category
    units: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)


def in_own_units(
    number: Number, scaled: Float32s, members: Members | None, owners: Owners | None
) -> Any:
    values = scaled.astype(np.float64) * number.scale + number.centre
    if owners is None or number.name not in owners.units:
        return values.round(_DECIMALS - int(np.floor(np.log10(number.scale))))
    factors, shifts = owners.units[number.name][:, members]
    return (values - shifts) / factors


class Framer:
    def __init__(
        self,
        columns: tuple[Field, ...],
        real: Float32s,
        plain_text: Collection[str],
        owners: Owners | None = None,
    ) -> None:
        """Labels are pandas categories, but in the columns that came as `plain_text`."""
        self._columns, self._plain_text, self._owners = columns, plain_text, owners
        # The columns of whole numbers or whole days, which made-up rows keep whole.
        self._whole = []
        for place, column in enumerate(columns):
            if isinstance(column, Number) and not (
                column.period or (owners and column.name in owners.units)
            ):
                inside = real[(column.low < real[:, place]) & (real[:, place] < column.high), place]
                values = (
                    np.append(inside, column.low if not len(inside) else inside[0])
                    * np.float64(column.scale)
                    + column.centre
                )
                if np.abs(values - values.round()).max() < 1e-5 * min(column.scale, 1e3):
                    self._whole.append(place)

    def plausible(self, cells: Float32s) -> Float32s:
        """Made-up rows as the frame will show them: whole where it is, and with true weekdays."""
        cells = cells.copy()
        days: dict[str, Any] = {}
        for place, column in enumerate(self._columns):
            if isinstance(column, Number):
                values = cells[:, place].astype(np.float64) * column.scale + column.centre
                values = values.round() if place in self._whole else values
                if column.source:
                    values = in_cycle(days.setdefault(column.source, values), column.period)
                cells[:, place] = scale_cells((column,), values[:, None])[:, 0]
        return cells

    def __call__(self, cells: Float32s, members: Members | None = None) -> Any:
        pandas, found = require("pandas", "train"), {}
        for place, column in enumerate(self._columns):
            if isinstance(column, Category):
                found[column.name] = self._labels(column, np.nan_to_num(cells[:, place], nan=-1))
            elif not column.period:
                values = in_own_units(column, cells[:, place], members, self._owners)
                values = values.round() if place in self._whole else values
                if column.source:
                    values = pandas.to_datetime((values * _SECONDS_PER_DAY).round(), unit="s")
                found[source_of(column)] = values
        if self._owners and members is not None:
            found[self._owners.column.name] = self._labels(self._owners.column, members)
        return pandas.DataFrame(found)

    def _labels(self, column: Category, codes: NDArray[Any]) -> Any:
        labels = require("pandas", "train").Categorical.from_codes(codes.astype(int), column.labels)
        return np.asarray(labels) if column.name in self._plain_text else labels
