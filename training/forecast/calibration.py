"""Find how much a forecaster's quantiles must be widened, so that they cover in later periods."""

import numpy as np

from tomrt.training.forecast.examples import WindowExamples
from tomrt.training.forecast.networks import ForecastModel
from tomrt.training.forecast.quantile_loss import forecasts, pinball

# The factors that are tried.
_WIDENINGS = np.geomspace(0.4, 4, 48)
# With few windows to judge by, it leans to this optimism, which counts as so many of them.
_USUAL_OPTIMISM, _USUAL_WINDOWS = 1.1, 30
# The held-out periods may have been calmer or wilder than those to come.
_LEAST_OPTIMISM, _MOST_OPTIMISM = 1.03, 1.8


def best_widening(model: ForecastModel, examples: WindowExamples) -> float:
    """The widening with the least pinball loss. Each row counts in its own scale, as in coverage.

    A series that has been zero for long has no errors, and so no say.
    """
    forecast, factors = forecasts(model, examples), model.factors().detach()
    weights = examples.weights / (forecast.lower + forecast.upper).numpy().clip(min=0.5)
    losses = [
        (pinball(forecast, w * factors, examples).numpy() * weights).sum() for w in _WIDENINGS
    ]
    return float(_WIDENINGS[np.argmin(losses)]) if np.ptp(losses) else 1.0


def optimism(model: ForecastModel, trained: WindowExamples, held: WindowExamples) -> float:
    """How many times as large its errors are in held-out periods as in those it was trained on."""
    found = np.clip(
        best_widening(model, held) / best_widening(model, trained), _LEAST_OPTIMISM, _MOST_OPTIMISM
    )
    windows = np.count_nonzero(held.weights.any(axis=1))
    share = windows / (windows + _USUAL_WINDOWS)
    return float(found**share * _USUAL_OPTIMISM ** (1 - share))
