"""The user's own teacher for a forecaster. Its predictions stand in for the targets of the mean."""

from dataclasses import replace

import numpy as np

from tomrt.forecast.window_design import WindowDesign
from tomrt.kernels.folded import Float32s
from tomrt.kernels.window_features import WindowSummary
from tomrt.schema.fields import Category, Field, Number
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.training_rows import Rows
from tomrt.training.data.weights import relative
from tomrt.training.forecast.examples import LEARNED, WindowExamples
from tomrt.training.forecast.simulated_events import Rng
from tomrt.training.loop.budget import Budget
from tomrt.training.teachers.estimator import Estimator, TeacherOptions
from tomrt.training.teachers.frame_builder import FrameBuilder

# The past values that a teacher sees, and the most rows that it is fitted on. More would slow it.
_LAGS, _MOST_ROWS = 8, 30_000
# The few targets beyond this, mostly of made-up events, would take over a squared error.
_MOST_ERRORS = 6
# A class's channel is one class against the rest. A number is in usual errors from its level.
_SHARE, _RELATIVE = Category("target", (False, True)), Number("target", 0.0, 1.0, -1e6, 1e6)


class ForecastTeacher:
    """Fits one estimator for all the numbers' channels, and one for all the classes'."""

    def __init__(
        self, teaching: TeacherOptions, design: WindowDesign, network: Schema, has_weights: bool
    ) -> None:
        self._teaching, self._design, self._has_weights = teaching, design, has_weights
        self._kept = [i for i, feature in enumerate(design.features) if feature.kind not in LEARNED]
        self._lags = min(design.lags, _LAGS)
        names = (
            "level",
            "usual error",
            "baseline",
            *(f"lag {self._lags - i}" for i in range(self._lags)),
        )
        of_window = (Number(f"({name})", 0.0, 1.0, -1e6, 1e6) for name in names)
        self._columns = *(network.columns[place] for place in self._kept), *of_window
        self._is_share = np.array([channel.label >= 0 for channel in design.channels])
        self._fitted: dict[Field, Estimator] = {}

    def taught(self, examples: WindowExamples, share: float, rng: Rng) -> WindowExamples:
        """Fit to the examples, and return them with its own values for this share of the allowed
        rows.
        """
        for target in (_RELATIVE, _SHARE):
            estimator, chosen = (
                self._teaching.estimator_for(target),
                self._chosen(examples, target, 1),
            )
            if estimator is None or not len(chosen[0]):
                continue
            centre, unit = _scaling(examples, target, chosen)
            y = (examples.values[chosen] - centre) / unit
            y = (
                np.column_stack([y < 0.5, y >= 0.5])
                if target is _SHARE
                else y.clip(-_MOST_ERRORS, _MOST_ERRORS)[:, None]
            )
            weights = relative(examples.weights[chosen]) if self._has_weights else None
            rows = Rows(self._cells(examples, chosen), y.astype(np.float32), weights)
            frame_builder = FrameBuilder(
                Dataset(Schema("", self._columns, (target,)), rows, 0), self._teaching.plain_text
            )
            self._fitted[target] = Estimator(estimator, frame_builder, target)
            self._fitted[target].fit(rows, rng, Budget())
        predictions = self.predictions(examples, share)
        return replace(
            examples, values=np.where(np.isnan(predictions), examples.values, predictions)
        )

    def predictions(self, examples: WindowExamples, share: float) -> Float32s:
        """Its predictions in the units of the examples' `values`, with NaN where it gives none."""
        found = np.full_like(examples.values, np.nan)
        for target, estimator in self._fitted.items():
            if len((chosen := self._chosen(examples, target, share))[0]):
                centre, unit = _scaling(examples, target, chosen)
                found[chosen] = (
                    centre
                    + unit * estimator.predict(self._cells(examples, chosen), 0 * chosen[0])[:, -1]
                )
        return found

    def _chosen(
        self, examples: WindowExamples, target: Field, share: float
    ) -> tuple[np.ndarray, ...]:
        """The windows and steps of the first rows of this kind."""
        is_own = self._is_share[examples.channels] == (target is _SHARE)
        count = _MOST_ROWS if share == 1 else self._teaching.bounded(examples.weights.size, share)
        return tuple(each[:count] for each in np.nonzero(is_own[:, None] * examples.weights))

    def _cells(self, examples: WindowExamples, chosen: tuple[np.ndarray, ...]) -> Float32s:
        windows, steps = chosen
        level, usual_error, spread = examples.summaries[windows].T[
            [WindowSummary.LEVEL, WindowSummary.USUAL_ERROR, WindowSummary.SPREAD]
        ]
        baseline = (
            examples.candidates[windows, 0, steps] * spread / usual_error + examples.effects[chosen]
        )
        lags = examples.inputs[windows, self._design.lags - self._lags : self._design.lags]
        return np.column_stack(
            [examples.cells[chosen][:, self._kept], level, usual_error, baseline, lags]
        )


def _scaling(
    examples: WindowExamples, target: Field, chosen: tuple[np.ndarray, ...]
) -> tuple[Float32s, Float32s]:
    """The centre and the unit that take a teacher's target to an example's value."""
    offset, unit, level, usual_error = examples.summaries[chosen[0]].T[
        [WindowSummary.OFFSET, WindowSummary.UNIT, WindowSummary.LEVEL, WindowSummary.USUAL_ERROR]
    ]
    return (
        (-offset / unit, 1 / unit)
        if target is _SHARE
        else (np.sinh(level), np.cosh(level) * usual_error)
    )
