"""Split each forecast into level, trend, season, holidays and each known column. They add up.

A column's part is what the forecast gains when the column is given, in place of left as usual.
Since columns multiply each other, that is averaged over giving them in one order and in its
reverse. What is left has its seasons taken out. Its first period is the level, and the rest trend.
"""

import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.forecast.forecaster import Places
from tomrt.forecast.frequency import Float64s
from tomrt.forecast.planning.deviations import DeviationPredictor
from tomrt.forecast.seasonal_parts import without_seasons
from tomrt.forecast.window_forecaster import WindowForecaster
from tomrt.inference.decoding import NumberDecoder
from tomrt.inference.predictor import Predictor
from tomrt.schema.fields import source_of

# In place of a column's places.
_HOLIDAYS: tuple[int, ...] = ()


class Reasons:
    """Computes the parts that a task's forecasts are the sum of. `names` names them."""

    def __init__(self, predictor: Predictor, known_places: list[int], periods: Float64s) -> None:
        """`known_places` are those of the task's columns that are known ahead."""
        schema, self._periods = predictor.schema, periods
        self._numbers = [
            (i, d) for i, d in enumerate(predictor.decoders) if isinstance(d, NumberDecoder)
        ]
        if not self._numbers:
            raise TomrtError(
                "reasons are for a number, and every target is a class. Leave them out."
            )
        if not isinstance(schema.forecaster, WindowForecaster):
            raise TomrtError(
                "this forecaster is of an older kind, which gives no reasons. Train it again."
            )
        self._forecaster, design = schema.forecaster, schema.forecaster.design
        self._predictors = (
            DeviationPredictor(predictor, self._forecaster.without_holidays()),
            DeviationPredictor(predictor),
        )
        by_name: dict[str, list[int]] = {}
        for place in known_places:
            # A column that never changes in a series is part of its level.
            if (schema.places[place]) not in design.steady:
                by_name.setdefault(source_of(schema.columns[place]), []).append(place)
        self._causes = [_HOLIDAYS] * bool(design.holidays) + list(map(tuple, by_name.values()))
        self.names = ["level", "trend", "season", *["holidays"] * bool(design.holidays), *by_name]

    def parts(self, members: Places, cells: Float64s) -> Float64s:
        """The parts as [members, periods, numeric targets, names], for the cells of
        `FutureRows`.
        """
        count = len(self._causes)
        rising = [self._means(cells, self._causes[:given]) for given in range(count + 1)]
        falling = [self._means(cells, self._causes[first:]) for first in range(1, count)]
        falling = [rising[-1], *falling, rising[0]][: count + 1]
        gains = (np.diff(rising, axis=0) - np.diff(falling, axis=0)) / 2
        usual = rising[0].reshape(len(members), len(self._periods), -1)
        each = zip(self._numbers, usual.transpose(2, 0, 1), strict=True)
        flat = np.dstack(
            [
                without_seasons(self._forecaster, members, self._periods, place, own)
                for (place, _), own in each
            ]
        )
        level = np.broadcast_to(flat[:, :1], flat.shape)
        return np.stack(
            [level, flat - level, usual - flat, *gains.reshape(-1, *flat.shape)], axis=3
        )

    def _means(self, cells: Float64s, given: list[tuple[int, ...]]) -> Float64s:
        """The forecasts, [rows, numeric targets], if only the `given` causes were known."""
        cells = cells.copy(order="K")
        cells[:, [place for cause in self._causes if cause not in given for place in cause]] = (
            np.nan
        )
        predictions = self._predictors[_HOLIDAYS in given](cells).predictions
        return np.column_stack([decoder.decode(predictions) for _, decoder in self._numbers])
