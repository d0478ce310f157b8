"""Data augmentation for forecasters: typos, stock-outs, level shifts and gaps in training's
windows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tomrt.forecast.frequency import Float64s
from tomrt.forecast.window_design import WindowDesign
from tomrt.kernels.folded import Float32s

Rng = np.random.Generator


@dataclass
class EventWindows:
    """Some windows with the later rows that they are asked about. Events change them in place."""

    # [windows, length, 1 + regressors]
    values: Float32s
    # [windows, steps]: the periods ahead less 1, and the channel's values there.
    steps: np.ndarray
    later: Float32s
    # [windows, steps, known columns]
    cells: Float64s
    # Of each window: whether its changes are in proportion to its level, and if it is a class's.
    is_ratio: np.ndarray
    is_share: np.ndarray


# From a few series' values, each one's periods after its origin, and whether it is a ratio.
Event = Callable[[Float32s, np.ndarray, np.ndarray, Rng], np.ndarray]


def _lengths(least: float, most: float, y: np.ndarray, rng: Rng) -> np.ndarray:
    """A random number of periods for each series, evenly spread in their logarithm."""
    logarithms = rng.uniform(np.log(least), np.log(max(most, least) + 1), (len(y), 1))
    return np.asarray(np.exp(logarithms), int)


def _signed(least: float, most: float, y: np.ndarray, rng: Rng) -> np.ndarray:
    return np.asarray(rng.uniform(least, most, (len(y), 1)) * rng.choice([-1, 1], (len(y), 1)))


def _moved(y: Float32s, change: np.ndarray, is_ratio: np.ndarray) -> np.ndarray:
    """Series changed by this logarithm of a factor.

    Any that is no ratio shifts by about as much.
    """
    return np.asarray(np.where(is_ratio, y * np.exp(change.clip(-9, 9)), y + 4 * change))


def _typo(y: Float32s, time: np.ndarray, is_ratio: np.ndarray, rng: Rng) -> np.ndarray:
    is_hit = time == 1 - _lengths(0.6, 12, y, rng).clip(min=1)
    return _moved(y, is_hit * _signed(1.5, 6, y, rng), is_ratio)


def _stock_out(y: Float32s, time: np.ndarray, is_ratio: np.ndarray, rng: Rng) -> np.ndarray:
    end = -_lengths(1, 8, y, rng)
    return np.where(is_ratio & (time <= end) & (time > end - _lengths(1, 5, y, rng)), 0 * y, y)


def _stop(y: Float32s, time: np.ndarray, is_ratio: np.ndarray, rng: Rng) -> np.ndarray:
    return np.where(is_ratio & (time > -_lengths(4, 2 * y.shape[1], y, rng)), 0 * y, y)


def _new_level(y: Float32s, time: np.ndarray, is_ratio: np.ndarray, rng: Rng) -> np.ndarray:
    is_after = time > -_lengths(2, y.shape[1] / 2, y, rng)
    return _moved(y, is_after * _signed(0.6, 2, y, rng) ** 3 / 2, is_ratio)


def _growth(y: Float32s, time: np.ndarray, is_ratio: np.ndarray, rng: Rng) -> np.ndarray:
    lasted = _lengths(8, y.shape[1] / 2, y, rng)
    change = _signed(0.3, 1.2, y, rng) * (time + lasted).clip(0, 3 * lasted) / lasted
    return _moved(y, change, is_ratio)


def _noise(y: Float32s, time: np.ndarray, is_ratio: np.ndarray, rng: Rng) -> np.ndarray:
    size = rng.uniform(0.1, 0.6, (len(y), 1)) * (time > -_lengths(5, 40, y, rng))
    return _moved(y, size * (rng.standard_normal(y.shape) - is_ratio * size / 2), is_ratio)


def _late_start(y: Float32s, time: np.ndarray, is_ratio: np.ndarray, rng: Rng) -> np.ndarray:
    return np.where(time > -_lengths(1, y.shape[1] / 2, y, rng), y, np.nan)


def _gaps(y: Float32s, time: np.ndarray, is_ratio: np.ndarray, rng: Rng) -> np.ndarray:
    is_lost = (time < 0) & (time > -_lengths(2, y.shape[1], y, rng))
    return np.where(is_lost & (rng.random(y.shape) < rng.uniform(0.2, 1.2, (len(y), 1))), np.nan, y)


def _no_past(y: Float32s, time: np.ndarray, is_ratio: np.ndarray, rng: Rng) -> np.ndarray:
    return np.where(time > 0, y, np.nan)


# Each with the share of the windows that it happens to. The second kind happen to classes too.
_OF_NUMBERS: dict[Event, float] = {
    _typo: 0.025,
    _stock_out: 0.025,
    _stop: 0.015,
    _new_level: 0.05,
    _growth: 0.06,
    _noise: 0.04,
}
_OF_ANY: dict[Event, float] = {_late_start: 0.06, _gaps: 0.02, _no_past: 0.015}
# The share of the windows whose prices drift, and of the rows that lose known cells.
_INFLATED, _BLANK_ROWS = 0.05, 0.05


def add_events(stretches: EventWindows, design: WindowDesign, rng: Rng) -> None:
    """Give some of the windows one event each, in place."""
    length, events = design.length, _OF_NUMBERS | _OF_ANY
    past = np.arange(1 - length, 1)
    chosen = np.cumsum([*events.values()]).searchsorted(rng.random(len(stretches.steps)))
    for index, event in enumerate(events):
        own = np.flatnonzero((chosen == index) & ~(stretches.is_share & (event in _OF_NUMBERS)))
        y = np.hstack([stretches.values[own, :, 0], stretches.later[own]])
        time = np.hstack([np.tile(past, (len(own), 1)), stretches.steps[own] + 1])
        y = event(y, time, stretches.is_ratio[own, None], rng)
        stretches.values[own, :, 0], stretches.later[own] = y[:, :length], y[:, length:]

    for place, regressor in enumerate(design.regressors, 1):
        if regressor.log_floor:
            own = np.flatnonzero(rng.random(len(chosen)) < _INFLATED)
            rate = rng.uniform(-0.2, 0.8, (len(own), 1)) / length
            start = -_lengths(8, 2 * length, own, rng)
            stretches.values[own, :, place] += rate * past.clip(min=start) / regressor.scale
            stretches.cells[own, :, regressor.column] *= np.exp(rate * (stretches.steps[own] + 1))

    cells = stretches.cells
    has_blanks = rng.random((*cells.shape[:2], 1)) < _BLANK_ROWS
    cells[has_blanks & (rng.random(cells.shape) < 0.5)] = np.nan
