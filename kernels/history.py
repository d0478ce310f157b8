"""The history network, which turns a series' latest window into the state that its rows read.

Two hidden layers read the window's features. They give a context for the row network, and weights
for the window's candidate forecasts. The weighted sum of those is the series' path.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from tomrt.kernels import _native
from tomrt.kernels.folded import Float32s
from tomrt.kernels.instruction_sets import instruction_set
from tomrt.kernels.window_features import WindowFeatures, Windows, WindowSettings, WindowSummary

GAP_TERMS = 3


class State(IntEnum):
    """The first slots of a state. After the context come the slopes, usual values and paths."""

    # The kernel leaves the window's lateness here, for its caller to turn into a period.
    LAST_PERIOD = 0
    OFFSET = 1
    UNIT = 2
    LEVEL = 3
    USUAL_ERROR = 4
    HEADROOM = 5
    CONTEXT = 6


@dataclass(frozen=True)
class Shape:
    """The sizes of a history network, and from them the layout of a state."""

    settings: WindowSettings
    width: int
    context: int
    # Paths that only the row network reads, beside the forecast itself.
    side_paths: int
    # The first so many steps of the forecast also get a term that follows no candidate.
    free_steps: int

    @property
    def first_slope(self) -> int:
        return State.CONTEXT + self.context

    @property
    def first_usual(self) -> int:
        """The first slot of the regressors' usual values, which are stored negated."""
        return self.first_slope + len(self.settings.may_drift)

    @property
    def first_path(self) -> int:
        return self.first_usual + len(self.settings.may_drift)

    @property
    def slots(self) -> int:
        return self.first_path + (1 + self.side_paths) * self.settings.reach

    @property
    def head_sizes(self) -> list[int]:
        """How many of the last layer's outputs are context, candidates' weights and free terms."""
        weights = self.settings.candidates * (GAP_TERMS + self.side_paths)
        return [self.context, weights, self.free_steps]

    @property
    def weights(self) -> dict[str, tuple[int, ...]]:
        """Every weight's name and shape."""
        inputs, width = self.settings.inputs, self.width
        layers = {"first": (width, inputs), "second": (width, width)}
        layers["head"] = sum(self.head_sizes), width
        found: dict[str, tuple[int, ...]] = {"skip.weight": (self.free_steps, inputs)}
        for name, shape in layers.items():
            found |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
        return found

    @cached_property
    def gap_terms(self) -> Float32s:
        """[GAP_TERMS, reach]: a candidate has a weight for all steps, for near and for far ones."""
        steps = np.arange(self.settings.reach)
        far = np.log1p(steps) / np.log(4 + self.free_steps)
        return np.array([np.ones(len(steps)), 2 / (2 + steps), np.tanh(far)], np.float32)


@dataclass(frozen=True, eq=False)
class HistoryNetwork:
    """A trained history network, which runs in C++, with a plain twin in NumPy."""

    shape: Shape
    weights: Mapping[str, Float32s]

    @cached_property
    def _kernel(self) -> _native.History:
        return _native.History(self.shape, self.weights, instruction_set())

    def states(self, windows: Windows, threads: int = 1) -> tuple[Float32s, Float32s]:
        """The windows' states, as [windows, slots], and their summaries."""
        return self._kernel.states(windows, threads)

    def reference(self, features: WindowFeatures) -> Float32s:
        """The same states in NumPy, from features for every step within reach."""
        shape, weights, (summaries, inputs, candidates) = self.shape, self.weights, features
        h = inputs
        for layer in ("first", "second", "head"):
            h = h if layer == "first" else np.maximum(h, 0)
            h = h @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"]
        context, mixture, free = np.split(h, np.cumsum(shape.head_sizes)[:-1], axis=1)
        mixture = mixture.reshape(len(h), -1, GAP_TERMS + shape.side_paths)
        candidates = (
            candidates
            * (summaries[:, WindowSummary.SPREAD] / summaries[:, WindowSummary.USUAL_ERROR])[
                :, None, None
            ]
        )
        sums = mixture.transpose(0, 2, 1) @ candidates[:, 1:]
        path = candidates[:, 0] + (sums[:, :GAP_TERMS] * shape.gap_terms).sum(axis=1)
        path[:, : shape.free_steps] += free + inputs @ weights["skip.weight"].T

        scaling = [
            WindowSummary.LATENESS,
            *(WindowSummary[each.name] for each in list(State)[1:-1]),
        ]
        usual_error, regressors = (
            summaries[:, [WindowSummary.USUAL_ERROR]],
            np.arange(len(shape.settings.may_drift)),
        )
        return np.hstack(
            [
                summaries[:, scaling],
                context,
                summaries[:, WindowSummary.SLOPES + regressors] / usual_error,
                -summaries[:, WindowSummary.USUAL + regressors],
                path,
                sums[:, GAP_TERMS:].reshape(len(h), -1),
            ]
        )
