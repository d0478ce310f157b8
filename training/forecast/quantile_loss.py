"""What a forecaster's training minimises: its quantiles' pinball loss, and its mean's error."""

import math
import time

import torch
from torch import Tensor

from tomrt.kernels.window_features import WindowSummary
from tomrt.training.forecast.examples import WindowExamples
from tomrt.training.forecast.forecast_recipe import RECIPE
from tomrt.training.forecast.networks import LEVELS, Forecast, ForecastModel
from tomrt.training.loop.schedule import Clock, ConstantRate
from tomrt.training.run.training_run import Run

_LEVELS = torch.tensor(LEVELS, dtype=torch.float32)
_WINDOWS_AT_ONCE = 2_048
# Validations start about so many steps apart, and each gap is this many times the last.
_FIRST_STEPS, _GAP_GROWTH = 40, 1.3
# A stage ends at this many times its best step plus so many, so that a noisy dip does not end it.
_PATIENCE_FACTOR, _PATIENCE_STEPS = 1.5, 150


def pinball(forecast: Forecast, factors: Tensor, examples: WindowExamples) -> Tensor:
    """The pinball loss by window and step, averaged over the levels."""
    scales = torch.stack([forecast.median, forecast.lower, forecast.upper], dim=2)
    terms = torch.stack([torch.ones_like(factors), factors.clamp(max=0), factors.clamp(min=0)])
    quantiles, targets = scales @ terms, torch.from_numpy(examples.targets)[..., None]
    errors, floors = targets - quantiles, torch.from_numpy(examples.floors)[..., None]
    with torch.no_grad():
        # A quantile below zero is answered as zero, which is no error where the target is zero.
        slopes = (_LEVELS - (errors < 0).float()) * (
            (quantiles > floors) | (targets > floors + 1e-4)
        )
    return (errors * slopes).mean(dim=2)


def mean_loss(forecast: Forecast, examples: WindowExamples) -> Tensor:
    """The mean's loss.

    Its gradient is the error of the value, not of z, so that totals are unbiased.
    """
    level, usual_error = (
        torch.from_numpy(examples.summaries[:, [i]])
        for i in (WindowSummary.LEVEL, WindowSummary.USUAL_ERROR)
    )
    with torch.no_grad():
        z = (level + usual_error * forecast.mean).clamp(-20, 20)
        errors = (z.sinh() - torch.from_numpy(examples.values)) / (level.cosh() * usual_error)
        errors = errors.clamp(-RECIPE.most_mean_error, RECIPE.most_mean_error)
        scale = ((forecast.lower + forecast.upper) / 2).clamp(0.5, 4)
    return (errors.square() / 2 + errors * (forecast.mean - forecast.mean.detach())) / scale


def loss_of(model: ForecastModel, examples: WindowExamples, forecast: Forecast) -> Tensor:
    each = pinball(forecast, model.factors(), examples) + RECIPE.mean_weight * mean_loss(
        forecast, examples
    )
    return (each * torch.from_numpy(examples.weights)).sum() / max(examples.weights.sum(), 1e-9)


@torch.no_grad()
def forecasts(model: ForecastModel, examples: WindowExamples) -> Forecast:
    model.eval()
    starts = range(0, len(examples), _WINDOWS_AT_ONCE)
    parts = [model(examples.part(slice(start, start + _WINDOWS_AT_ONCE))) for start in starts]
    return Forecast(*map(torch.cat, zip(*parts, strict=True)))


class ForecastObjective:
    """A forecaster's loss on a batch of its examples, and on the held-out ones."""

    def __init__(
        self, model: ForecastModel, examples: WindowExamples, held: WindowExamples, run: Run
    ) -> None:
        self._model, self._examples, self._held, self._rng = model, examples, held, run.rng
        self._size = max(1, RECIPE.windows_per_step // run.processes.count)

    def backward(self) -> None:
        """Add one step's gradients."""
        # The examples are in random order already.
        first = int(self._rng.integers(max(len(self._examples) - self._size, 0) + 1))
        batch, model = self._examples.part(slice(first, first + self._size)), self._model
        torch.autograd.backward(loss_of(model, batch, model(batch)))

    @torch.no_grad()
    def validation(self) -> float:
        return float(loss_of(self._model, self._held, forecasts(self._model, self._held)))


class UntilNoGain(ConstantRate):
    """A schedule at the full rate, until the validation has not improved for a while."""

    saved = (*ConstantRate.saved, "best_step")

    def __init__(self, steps: int, deadline: float | None, clock: Clock = time.monotonic) -> None:
        super().__init__(steps, deadline, clock)
        self.best_step = 0

    def advance(self) -> bool:
        """Count a step. It validates at steps that are evenly spread in their logarithm."""
        super().advance()
        rungs = (
            int(math.log(1 + step / _FIRST_STEPS, _GAP_GROWTH))
            for step in (self.step - 1, self.step)
        )
        return next(rungs) < next(rungs) or self.progress >= 1

    def is_best(self, error: float) -> bool:
        super().is_best(error)
        # The held-out periods are few and share their shocks, so a small loss is no sign to stop.
        if is_best := error <= (1 + RECIPE.tolerance) * self.best:
            self.best_step = self.step
        elif self.step > _PATIENCE_FACTOR * self.best_step + _PATIENCE_STEPS:
            self.progress = 1.0
        return is_best
