"""Forecasts together with each number's standard deviation, which totals need."""

from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tomrt.forecast.forecaster import Forecaster
from tomrt.forecast.frequency import Float64s
from tomrt.inference.predictor import Predictor
from tomrt.kernels.folded import Floats
from tomrt.schema.fields import Number

# A deviation is taken from the interval between these normal scores, which holds 90%.
SCORE = NormalDist().inv_cdf(0.95)


class WithDeviations(NamedTuple):
    """Rows' predictions, and the standard deviation of each numeric target."""

    # As the predictor's own.
    predictions: Float64s
    # [rows, targets], with 0 for a class.
    deviations: Float64s


class DeviationPredictor:
    """Predicts two more quantiles than its predictor, and takes the deviations from those."""

    def __init__(self, predictor: Predictor, forecaster: Forecaster | None = None) -> None:
        """With a `forecaster`, that one predicts in place of the predictor's own."""
        schema, targets = predictor.schema, []
        self._kept, self._rounded, self._lower = list[int](), list[int](), dict[int, int]()
        for place, target in enumerate(schema.targets):
            factors = getattr(target, "conformal_factors", ())
            first = len(self._kept) + 2 * len(self._lower)
            self._kept += range(first, first + target.size + len(factors))
            if isinstance(target, Number):
                self._rounded += range(first + 1, first + 1 + len(factors) * target.counts)
                self._lower[place] = first + 1 + len(factors)
                ends = _outer_factors(factors, schema.quantiles)
                target = replace(target, conformal_factors=(*factors, *ends), counts=False)
            targets.append(target)
        asking = replace(schema, targets=tuple(targets), forecaster=forecaster or schema.forecaster)
        self._predictor = predictor.with_state_of(asking)

    def __call__(self, cells: Floats) -> WithDeviations:
        found = self._predictor.predictions(cells)
        found[:, self._rounded] = found[:, self._rounded].round()
        deviations = np.zeros((len(found), len(self._predictor.targets)))
        for place, lower in self._lower.items():
            deviations[:, place] = (found[:, lower + 1] - found[:, lower]) / (2 * SCORE)
        return WithDeviations(found[:, self._kept], deviations)


def _outer_factors(factors: tuple[float, ...], levels: tuple[float, ...]) -> list[float]:
    """The factors of the 5% and 95% quantiles, each scaled from the nearest trained level."""
    scores, found = np.array(list(map(NormalDist().inv_cdf, levels))), []
    for wanted in (-SCORE, SCORE):
        nearest = int(np.argmin(abs(scores - wanted) + 9 * (scores == 0)))
        found.append(wanted * (abs(factors[nearest] / scores[nearest]) if scores[nearest] else 1.2))
    return found
