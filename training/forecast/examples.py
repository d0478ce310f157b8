"""A forecaster's training examples: a window's features, and a few later rows with their
targets.
"""

from dataclasses import dataclass, fields
from typing import NamedTuple

import msgspec
import numpy as np

from tomrt.forecast.forecaster import Places
from tomrt.forecast.time_parts import WHOLE
from tomrt.forecast.window_design import GROWTH
from tomrt.forecast.window_forecaster import windows_of
from tomrt.kernels.folded import Float32s
from tomrt.kernels.formulas import Program, value
from tomrt.kernels.history import State
from tomrt.kernels.transform import Transform
from tomrt.kernels.window_features import Prior, WindowSummary, window_features
from tomrt.schema.scaling import scale_cells
from tomrt.schema.tasks import Schema
from tomrt.training.forecast.forecast_recipe import RECIPE
from tomrt.training.forecast.panel import Panel
from tomrt.training.forecast.simulated_events import EventWindows, Rng, add_events
from tomrt.training.loop.budget import Budget

# The features that the history network makes, and which therefore change as it learns.
LEARNED = "baseline", "context", "path"
_VALUES_AT_ONCE = 1 << 20
# In usual errors. An error beyond this says nothing more.
_MOST_TARGET = 60.0
# A new series may have keys that are new too.
_NEW_KEYS = 0.4


class Queries(NamedTuple):
    """Which examples to make: a window at each origin, and the later rows to ask it about."""

    # The panel's row that ends each window, and the window's channel.
    origins: Places
    channels: Places
    # [windows, steps]: the periods ahead less 1, and the panel's row there, or -1.
    steps: Places
    rows: Places


@dataclass(frozen=True)
class WindowExamples:
    """A batch of examples, with one entry for each window."""

    # Of each window: its channel, and what kernels/window_features.py makes of it.
    channels: Places
    summaries: Float32s
    inputs: Float32s
    candidates: Float32s
    # The z of a value of 0, in usual errors from the level, if no value is below that.
    floors: Float32s
    # The rest are by window and step. First the row network's scaled cells, but for the LEARNED.
    cells: Float32s
    steps: Places
    # The regressors' effect in usual errors, and the logarithm of what widens the interval
    # beforehand.
    effects: Float32s
    widenings: Float32s
    # The target's z in usual errors from the level, and sinh(z) for its mean. Both are 0 with no
    # weight.
    targets: Float32s
    values: Float32s
    weights: Float32s

    def __len__(self) -> int:
        return len(self.inputs)

    def part(self, windows: np.ndarray | slice) -> "WindowExamples":
        return WindowExamples(*(array[windows] for array in vars(self).values()))


def random_queries(panel: Panel, origins: Places, count: int, first_held: int, rng: Rng) -> Queries:
    """Queries for training.

    A row `first_held` periods or fewer from its series' end is never asked.
    """
    design, origins = panel.design, rng.choice(origins, count)
    far = design.horizon * (design.reach / design.horizon) ** rng.random((count, RECIPE.far_steps))
    # Few of the furthest have a row, so a step is shortened to what its series has left.
    left = (panel.periods_left[origins] - first_held).clip(min=1)[:, None]
    steps = np.hstack([_near_steps(design.horizon, count, rng), far.astype(np.intp)]) % left
    return with_rows(
        panel, origins, rng.integers(len(design.channels), size=count), steps, first_held
    )


def validation_queries(panel: Panel, origins: Places, count: int, held: int, rng: Rng) -> Queries:
    """About `count` queries for validation, in which each origin comes once for each channel in
    turn.
    """
    channels = len(panel.design.channels)
    origins = np.sort(rng.permutation(origins)[: max(count // channels, 20)])
    steps = _near_steps(panel.design.horizon, len(origins), rng).repeat(channels, axis=0)
    return with_rows(
        panel, origins.repeat(channels), np.tile(np.arange(channels), len(origins)), steps, held
    )


def _near_steps(horizon: int, count: int, rng: Rng) -> Places:
    """Random steps ahead for each window, evenly spread over the horizon."""
    size = min(horizon, RECIPE.near_steps)
    return ((np.arange(size) + rng.random((count, 1))) * horizon / size).astype(np.intp)


def with_rows(panel: Panel, origins: Places, channels: Places, steps: Places, held: int) -> Queries:
    """Queries with the panel's row at each step, or -1 where it has none or that is `held` out."""
    rows = panel.row_at[panel.positions[origins, None] + 1 + steps]
    return Queries(origins, channels, steps, np.where(panel.periods_left[rows] >= held, rows, -1))


class ExampleMaker:
    """Makes examples. The row network's cells come from the same formulas as at run time."""

    def __init__(self, panel: Panel, network: Schema, floors: np.ndarray, keys: list[int]) -> None:
        """`floors` is each channel's least value or -inf, and `keys` are the task columns."""
        self._panel, self._network, self._floors, self._keys = panel, network, floors, keys
        design = self._design = panel.design
        one = msgspec.structs.replace(design, time_parts=(WHOLE,), channels=design.channels[:1])
        self._program = Program(one.inputs(value)[0])
        self._kinds = np.array([feature.kind for feature in design.features])

    def made(self, asked: Queries, budget: Budget, rng: Rng | None = None) -> WindowExamples:
        """The examples for these queries, or fewer if time runs out.

        With an `rng` they get events.
        """
        design, parts = self._design, list[WindowExamples]()
        size = len(design.channels) * (not rng) or 1
        size *= 1 + _VALUES_AT_ONCE // (
            size * max(design.length * (1 + len(design.regressors)), design.shape.slots)
        )
        for start in range(0, len(asked.origins), size):
            if not (parts and budget.is_spent(start / len(asked.origins))):
                parts.append(
                    self._part(Queries(*(each[start : start + size] for each in asked)), rng)
                )
        return WindowExamples(
            *(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(WindowExamples))
        )

    def _part(self, asked: Queries, rng: Rng | None) -> WindowExamples:
        panel, design, (origins, channels, steps, rows) = self._panel, self._design, asked
        is_share = np.array([each.label >= 0 for each in design.channels])[channels]
        later = np.where(rows >= 0, panel.row_values[rows, channels[:, None]], np.float32("nan"))
        is_ratio = design.priors[channels, Prior.IS_RATIO] > 0
        own = EventWindows(
            panel.windows(origins, channels),
            steps,
            later,
            panel.rows.cells[rows],
            is_ratio,
            is_share,
        )
        if rng:
            add_events(own, design, rng)
            is_new = np.asarray(np.isnan(own.values[:, -8:-1, 0]).all(axis=1))
            for key in self._keys:
                own.cells[is_new & (rng.random(len(is_new)) < _NEW_KEYS), :, key] = np.nan

        # As in the runtime, steps count from the channel's own last value.
        ends, numbers = panel.rows.periods[origins], np.arange(len(origins))
        is_known = ~np.isnan(own.values[:, ::-1, 0])
        lateness, is_empty = is_known.argmax(axis=1), np.asarray(~is_known.any(axis=1))
        ahead = steps + lateness[:, None]
        steps = np.where(is_empty[:, None], 0, ahead.clip(max=design.reach - 1))
        windows = windows_of(design, own.values, numbers, 0 * numbers, ends)
        summaries, inputs, candidates = window_features(
            design.settings, windows._replace(prior_rows=channels), steps
        )
        last = np.where(is_empty, np.nan, ends - lateness)
        features = self._features(own, summaries, last, ends[:, None] + 1 + own.steps)
        features[..., self._kinds == "channel"] = channels[:, None, None]

        def of_kind(kind: str) -> Float32s:
            return np.asarray(np.nansum(features[..., self._kinds == kind], axis=2), np.float32)

        effects, widenings = of_kind("effect"), GROWTH * of_kind("gap") + of_kind("doubt")
        features[..., np.isin(self._kinds, LEARNED)] = np.nan
        cells = scale_cells(self._network.columns, features.reshape(-1, features.shape[2]))
        offset, unit, level, usual_error = summaries.T[
            [
                WindowSummary.OFFSET,
                WindowSummary.UNIT,
                WindowSummary.LEVEL,
                WindowSummary.USUAL_ERROR,
            ],
            :,
            None,
        ]
        weights = panel.weights[rows] * ~np.isnan(own.later) * (ahead < design.reach)
        weights *= np.where(own.steps < design.horizon, 1, RECIPE.far_weight)
        values = np.nan_to_num((own.later - offset) / unit).clip(-1e9, 1e9)
        targets = ((np.arcsinh(values) - level) / usual_error).clip(-_MOST_TARGET, _MOST_TARGET)
        floors = (
            (np.arcsinh((self._floors[channels, None] - offset) / unit) - level) / usual_error
        ).clip(-1e9)
        by_step = effects, widenings, targets, values, weights
        return WindowExamples(
            channels,
            summaries,
            inputs,
            candidates,
            floors.astype(np.float32),
            cells.reshape(features.shape),
            steps,
            *(each.astype(np.float32) for each in by_step),
        )

    def _features(
        self, own: EventWindows, summaries: Float32s, last: np.ndarray, periods: np.ndarray
    ) -> np.ndarray:
        """The features as [windows, steps, features], with the history network's parts at 0."""
        shape, regressors = self._design.shape, np.arange(len(self._design.regressors))
        table = np.zeros((len(last) + 1, shape.slots), np.float32)
        table[:-1, State.LAST_PERIOD] = last
        table[:-1, shape.first_slope + regressors] = (
            summaries[:, WindowSummary.SLOPES + regressors]
            / summaries[:, [WindowSummary.USUAL_ERROR]]
        )
        table[:-1, shape.first_usual + regressors] = -summaries[:, WindowSummary.USUAL + regressors]
        times = self._design.frequency.starts(periods.ravel())
        windows = np.arange(len(last)).repeat(periods.shape[1])
        cells = np.column_stack([own.cells.reshape(len(times), -1), times, windows])
        return Transform(self._program, table).apply(cells, cells).reshape(*periods.shape, -1)
