"""Turn scaled cells back into a DataFrame of the user's columns, for the user's own teacher."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.extras import require
from tomrt.cells.dates import CLOCK
from tomrt.kernels.folded import Float32s
from tomrt.kernels.formulas import in_cycle
from tomrt.schema.fields import Category, Number, source_of
from tomrt.schema.scaling import scale_cells
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.training_rows import Members

# A float32 cell holds about this many decimals of its column's scale.
_DECIMALS = 5
_SECONDS_PER_DAY = 86_400


class FrameBuilder:
    """Builds DataFrames of one table's columns, with the labels and units that the user gave."""

    def __init__(self, dataset: Dataset, plain_text: Collection[str]) -> None:
        """Labels are pandas categories, but in the columns that came as `plain_text`."""
        self._dataset, self._columns, self._plain_text = dataset, dataset.schema.columns, plain_text
        # The columns of whole numbers or whole days, which made-up rows keep whole.
        self._whole = []
        for place, (column, real) in enumerate(
            zip(self._columns, dataset.whole.cells.T, strict=True)
        ):
            if isinstance(column, Number) and not (column.period or column.name in dataset.units):
                inside = real[(column.low < real) & (real < column.high)]
                scaled = inside if len(inside) else np.array([column.low])
                values = scaled * np.float64(column.scale) + column.centre
                if np.abs(values - values.round()).max() < 1e-5 * min(column.scale, 1e3):
                    self._whole.append(place)

    def numbers(self, number: Number, scaled: Float32s) -> Any:
        """Scaled values as the user's numbers: in the family's unit, where members have
        their own.
        """
        values = scaled.astype(np.float64) * number.scale + number.centre
        return values.round(_DECIMALS - int(np.floor(np.log10(number.scale))))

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

    def __call__(self, cells: Float32s, members: Members) -> Any:
        pandas, found = require("pandas", "train"), {}
        for place, column in enumerate(self._columns):
            if isinstance(column, Category):
                found[column.name] = self._labels(column, np.nan_to_num(cells[:, place], nan=-1))
            elif column.order == CLOCK:  # In hours.
                found[column.name] = 24 * self.numbers(column, cells[:, place])
            elif not column.period:
                values = self.numbers(column, cells[:, place])
                values = values.round() if place in self._whole else values
                if column.source:
                    values = pandas.to_datetime((values * _SECONDS_PER_DAY).round(), unit="s")
                found[source_of(column)] = values
        if task_column := self._dataset.task_column:
            found[task_column.name] = self._labels(task_column, members)
        return pandas.DataFrame(found)

    def _labels(self, column: Category, codes: NDArray[Any]) -> Any:
        labels = require("pandas", "train").Categorical.from_codes(codes.astype(int), column.labels)
        return np.asarray(labels) if column.name in self._plain_text else labels
