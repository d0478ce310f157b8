"""The constants of a forecaster's training. docs/how-it-works.md gives the reasons."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ForecastRecipe:
    """The sizes, rates and priors that every forecaster is trained with."""

    # The history network's hidden layers, its context, and the paths that the row network reads.
    width: int = 128
    context: int = 8
    side_paths: int = 3
    dropout: float = 0.1
    # The row network reads the history network's outputs up to this size.
    bound: float = 8.0
    # While a series' slopes are found: how fast its level moves, and the weight of their priors.
    regression_rate: float = 0.25
    # Within a day it moves far more slowly, or it would take up the columns' effects.
    intraday_regression_rate: float = 0.05
    ridge: float = 12.0

    # Of each window: the most periods within the horizon that are asked, and those beyond it.
    near_steps: int = 6
    far_steps: int = 1
    far_weight: float = 0.3
    windows_per_step: int = 256
    most_windows: int = 70_000
    # The steps are this many times the table's values to STEP_POWER, within these limits.
    effort: float = 40
    least_steps: int = 400
    most_steps: int = 3_000
    # The mean's share of the loss, and its errors' size beyond which they count no more.
    mean_weight: float = 0.1
    most_mean_error: float = 12.0

    # As in loop/recipe.py.
    learning_rate: float = 1e-3
    weight_decay: float = 0.05
    embedding_boost: float = 3.0
    second_moment: float = 0.98
    ema_share: float = 0.15
    # The row network's last layer starts this much smaller, so near the history network's forecast.
    output_start: float = 0.1
    # These scale the history network's last weights, and so how fast they learn: those that all
    # windows share, those of its hidden units, and those straight from its inputs.
    bias_speed: float = 1.4
    head_speed: float = 0.08
    skip_speed: float = 0.04
    # Series share their shocks, so it is a table's periods that keep it from being overfitted.
    # From this many on, the last two speeds grow with their root, up to so many times.
    slow_periods: int = 200
    most_speed_up: float = 5.0

    # The share of a usual series' periods that validates, and how much worse than its best the
    # validation may get before the first stage is taken to be overfitted.
    held_share: float = 0.15
    tolerance: float = 0.012
    least_last_steps: int = 100


RECIPE = ForecastRecipe()
