"""From one series' window to the history network's inputs, and to the forecasts that it weighs."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels import _native
from tomrt.kernels.folded import Float32s
from tomrt.kernels.instruction_sets import instruction_set

AVERAGES, MOST_REGRESSORS, MOST_SEASONS, MOST_DELAY = 8, 7, 3, 16
TRENDS, RAW_LAGS, GAP_LAGS, PER_SEASON = 3, 8, 4, 7
# In its own usual changes: the furthest that a regressor counts as being from its usual value.
MOST_DEVIATION = 8.0


class Prior(IntEnum):
    """The entries of a row of priors, which say what is usual among one channel's series."""

    # 1 if a series' changes are in proportion to its level, which is then measured from 0.
    IS_RATIO = 0
    LEAST_UNIT = 1
    USUAL_UNIT = 2
    USUAL_SPREAD = 3
    # The offset, unit, level and spread of a window that is empty.
    EMPTY = 4
    STRENGTHS = 8
    SLOPES = STRENGTHS + MOST_SEASONS


class WindowSummary(IntEnum):
    """The entries of a window's summary. A value is OFFSET + UNIT * sinh(z)."""

    OFFSET = 0
    UNIT = 1
    # These are of z: its recent level, its standard deviation, and its usual one-step error.
    LEVEL = 2
    SPREAD = 3
    USUAL_ERROR = 4
    # The periods at the window's end that have no value.
    LATENESS = 5
    # A z beyond these is an outlier.
    LOW_FENCE = 6
    HIGH_FENCE = 7
    # In usual errors: how far above the level z has been, and a little more.
    HEADROOM = 8
    # For each season, the share of the variance around the trend that it explains.
    STRENGTHS = 9
    # For each regressor: z's slope on it, its usual value, and how much the window says of it.
    SLOPES = STRENGTHS + MOST_SEASONS
    USUAL = SLOPES + MOST_REGRESSORS
    EVIDENCE = USUAL + MOST_REGRESSORS


PRIORS, SUMMARIES = Prior.SLOPES + MOST_REGRESSORS, WindowSummary.EVIDENCE + MOST_REGRESSORS


@dataclass(frozen=True)
class WindowSettings:
    """What the features of a forecaster's windows depend on: lengths, seasons and regressors."""

    length: int
    lags: int
    reach: int
    season_lengths: tuple[int, ...]
    season_phases: tuple[int, ...]
    half_lives: tuple[float, ...]
    # For each regressor, whether a trend in it is taken for its new usual value.
    may_drift: tuple[bool, ...]
    # For each regressor, how many periods later it acts.
    delays: tuple[int, ...]
    # For each regressor, whether an outlier that comes with it is its effect, and no typo.
    explains_peaks: tuple[bool, ...]
    # How fast the level moves while the slopes are found, and how far they lean on their priors.
    regression_rate: float
    ridge: float
    # For each regressor: 1 or -1 if its slope must have that sign, and else 0. Empty for none.
    signs: tuple[int, ...] = ()

    @property
    def inputs(self) -> int:
        fixed = RAW_LAGS + GAP_LAGS + 2 * AVERAGES + TRENDS + 12
        return self.lags + fixed + 4 * len(self.season_lengths) + 2 * len(self.may_drift)

    @property
    def age_inputs(self) -> list[int]:
        """The places of the inputs that count the window's periods and its seasons' turns."""
        first = self.lags + RAW_LAGS + GAP_LAGS + 2 * AVERAGES + TRENDS
        return [first + 5, *(first + 13 + 4 * season for season in range(len(self.season_lengths)))]

    @property
    def candidates(self) -> int:
        """How many candidate forecasts a window has, beside the baseline."""
        return AVERAGES + TRENDS + 3 + PER_SEASON * len(self.season_lengths)


class Windows(NamedTuple):
    """The series' latest values, and which of them to read with which priors and seasons."""

    # [members, length, channels + regressors]
    values: Float32s
    # For each window that is read.
    members: NDArray[np.integer]
    channels: NDArray[np.integer]
    priors: Float32s
    prior_rows: NDArray[np.integer]
    # [seasons, periods], and where each window's first period is in that.
    phases: NDArray[np.int16]
    phase_starts: NDArray[np.integer]


class WindowFeatures(NamedTuple):
    """What is worked out from some windows: their statistics, inputs and candidate forecasts."""

    summaries: Float32s  # [windows, SUMMARIES]
    inputs: Float32s  # [windows, inputs]
    # [windows, 1 + candidates, steps], in spreads. The first is a baseline forecast of z less the
    # level, and each other is a correction that the network may add to it.
    candidates: Float32s


def window_features(
    settings: WindowSettings, windows: Windows, steps: NDArray[np.integer], threads: int = 1
) -> WindowFeatures:
    """The windows' features, from the C++ kernel.

    `steps` are the periods ahead, less 1, that candidates are wanted for: [windows, any number].
    """
    return WindowFeatures(
        *_native.window_features(settings, windows, steps, threads, instruction_set())
    )
