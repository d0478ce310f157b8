"""Take the seasons out of a forecast, which leaves its level and its trend."""

import numpy as np

from tomrt.forecast.forecaster import Places
from tomrt.forecast.frequency import Float64s
from tomrt.forecast.window_forecaster import WindowForecaster, windows_of
from tomrt.kernels.window_features import PER_SEASON, WindowSummary, window_features


def without_seasons(
    forecaster: WindowForecaster, members: Places, periods: Float64s, target: int, values: Float64s
) -> Float64s:
    """A number's forecasts, [members, periods], as a level and a trend alone.

    On the model's own scale, that is the line that fits them once each window's seasonal indices
    are taken out.
    """
    design, window = forecaster.design, forecaster.window
    if not design.seasons:
        return values
    channel = design.channels[index := design.channel_of(target)]
    ends = window.ends[members].astype(np.float64)
    steps = np.nan_to_num(periods - forecaster.last_periods[members, None] - 1).clip(min=0)
    steps = np.minimum(steps, design.reach - design.cycle + steps % design.cycle).astype(np.int32)
    windows = windows_of(design, forecaster.ended.values, members, 0 * members + index, ends)
    summaries, _, candidates = window_features(design.settings, windows, steps)
    offset, unit, spread = summaries.T[
        [WindowSummary.OFFSET, WindowSummary.UNIT, WindowSummary.SPREAD], :, None
    ]
    indices = candidates[:, -PER_SEASON * len(design.seasons) :: PER_SEASON].sum(axis=1) * spread
    z = np.arcsinh(((values - channel.origin) / channel.scale - offset) / unit) - indices
    time = periods - periods.mean()
    line = z.mean(axis=1, keepdims=True) + (z @ time / (time @ time + 1))[:, None] * time
    return np.asarray(channel.origin + channel.scale * (offset + unit * np.sinh(line)))
