"""Measure how a forecaster's errors go together, between periods and between series."""

from statistics import NormalDist

import numpy as np

from tomrt.forecast.forecaster import Dependence, Places
from tomrt.kernels.window_features import WindowSummary
from tomrt.training.forecast.examples import ExampleMaker, with_rows
from tomrt.training.forecast.networks import ForecastModel
from tomrt.training.forecast.panel import Panel
from tomrt.training.forecast.quantile_loss import forecasts
from tomrt.training.forecast.simulated_events import Rng
from tomrt.training.loop.budget import Budget

# The sample that is measured: its windows and series, its most lags, and its least steps ahead. A
# larger one is steadier and slower.
_WINDOWS, _MOST_SERIES, _MOST_LAGS, _LEAST_STEPS = 3_000, 200, 13, 6
# In standard deviations. One wild error would outweigh the rest.
_MOST_ERROR = 4.0
# A few periods show too few of the shocks that all series share.
_SHARED_MARGIN = 1.5


def error_covariances(
    model: ForecastModel,
    maker: ExampleMaker,
    panel: Panel,
    origins: Places,
    labels: Places,
    widening: float,
    rng: Rng,
) -> np.ndarray:
    """The covariances of one series' errors, of any two series', and of two with the same label.

    They are [2 + keys, lags], from some of these origins, and in the forecasts' own variances.
    `labels` are each member's in several task columns.
    """
    design, rows = panel.design, panel.rows
    members = rng.permutation(np.unique(rows.members[origins]))[:_MOST_SERIES]
    origins = origins[np.isin(rows.members[origins], members)]
    periods = rng.permutation(np.unique(rows.periods[origins]))
    counts = np.bincount(np.unique(rows.periods[origins], return_inverse=True)[1])
    origins = origins[np.isin(rows.periods[origins], periods[: int(1 + _WINDOWS / counts.mean())])]
    origins = origins[np.unique(panel.positions[origins], return_index=True)[1]]
    numbers = [index for index, channel in enumerate(design.channels) if channel.label < 0]
    channels = np.resize(numbers or [0], len(periods))[
        np.unique(rows.periods[origins], False, True)[1]
    ]
    steps = np.tile(lags_of(design.horizon, design.reach), (len(origins), 1))
    examples = maker.made(with_rows(panel, origins, channels, steps, 0), Budget())

    mean, median, lower, upper = (
        each.numpy().astype(np.float64) for each in forecasts(model, examples)
    )
    unit, level, usual_error = examples.summaries.T[
        [WindowSummary.UNIT, WindowSummary.LEVEL, WindowSummary.USUAL_ERROR], :, None
    ]
    low, high = widening * model.factors_at((0.05, 0.95))
    ends = (
        np.maximum(z, examples.floors) for z in (mean, median + low * lower, median + high * upper)
    )
    mean, low, high = (np.sinh((level + usual_error * z).clip(-20, 20)) for z in ends)
    deviations = (high - low) / (2 * NormalDist().inv_cdf(0.95)) * (examples.weights > 0)
    errors = (examples.values - mean).clip(-_MOST_ERROR * deviations, _MOST_ERROR * deviations)
    # Large series count for more, as they do in a total, but no few of them decide.
    sizes = unit * deviations.max(axis=1, keepdims=True)
    weights = unit * np.minimum(1, np.quantile(sizes, 0.9) / (sizes + 1e-300))
    terms = np.stack([errors * weights, deviations * weights])

    def products(shared: Places) -> np.ndarray:
        """[2, lags]: the sums over all pairs of the same origin that have the same one of these."""
        groups = np.unique(rows.periods[origins] * (shared.max() + 1) + shared, False, True)[1]
        sums = np.zeros((2, groups.max() + 1, steps.shape[1]))
        np.add.at(sums.transpose(1, 0, 2), groups, terms.transpose(1, 0, 2))
        each = (sums[..., lag:] * sums[..., : sums.shape[2] - lag] for lag in range(sums.shape[2]))
        return np.column_stack([own.sum(axis=(1, 2)) for own in each])

    own = products(members := rows.members[origins])
    by_key = [products(column[members]) - own for column in labels.T]
    pairs = own, products(0 * members) - own - sum(by_key), *by_key
    least = 1e-6 * own[1].max() + 1e-300
    return np.array(
        [
            np.where(count > least, total / np.maximum(count, least), np.nan)
            for total, count in pairs
        ]
    )


def lags_of(horizon: int, reach: int) -> Places:
    """The lags at which covariances are measured, evenly spread over the horizon."""
    span = min(max(horizon, _LEAST_STEPS), reach)
    return np.arange(0, span, -(-span // _MOST_LAGS))


def dependence_of(held: np.ndarray, trained: np.ndarray, lags: Places) -> Dependence:
    """The dependence to store: from the `held` covariances, or the `trained` where those are
    larger.

    Each kind of pair's is split into what it has beyond the others'.
    """
    found = np.fmax(held, trained)
    for lag in range(1, len(lags)):
        found[:, lag] = np.where(np.isnan(found[:, lag]), found[:, lag - 1], found[:, lag])
    own, everyone, *by_key = np.minimum.accumulate(np.nan_to_num(found).clip(0, 4), axis=1)
    by_key = [(each - everyone).clip(min=0) for each in by_key]
    own = (own - everyone - sum(by_key)).clip(min=0)
    own[0] = max(own[0], 1 - everyone[0] - sum(each[0] for each in by_key), 0.05)

    def listed(values: np.ndarray) -> tuple[float, ...]:
        return tuple(values.round(5).tolist())

    return Dependence(
        tuple(lags.tolist()),
        listed(own),
        listed(_SHARED_MARGIN * everyone),
        tuple(map(listed, by_key)),
    )
