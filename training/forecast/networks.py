"""A forecaster's two networks in PyTorch, as they are trained together.

The history network reads a series' window. The row network is TOM or csMTL, and reads its outputs
beside one row's known columns.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tomrt.forecast.window_design import FREE_ERRORS, MOST_LOG_SCALE, SHARE_BEYOND, WindowDesign
from tomrt.kernels.folded import Float32s
from tomrt.kernels.history import GAP_TERMS, HistoryNetwork, Shape
from tomrt.kernels.window_features import AVERAGES, PER_SEASON, TRENDS, WindowSummary
from tomrt.schema.fields import are_numbers, starts
from tomrt.schema.scaling import variable_values
from tomrt.schema.tasks import Schema
from tomrt.training.forecast.examples import LEARNED, WindowExamples
from tomrt.training.forecast.forecast_recipe import RECIPE
from tomrt.training.models import eager
from tomrt.training.models.fused_step import FusedStep
from tomrt.training.models.grid import Grid
from tomrt.training.models.tom import TOM

# The levels whose quantiles are learned. Any other lies between them by its normal score.
LEVELS = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98])
_SCORES = np.array(list(map(NormalDist().inv_cdf, LEVELS)))
_MIDDLE = len(LEVELS) // 2


class HistoryModel(nn.Module):
    """The history network. kernels/history.py runs it, once its inputs' scaling is in its
    weights.
    """

    def __init__(self, shape: Shape, inputs: Float32s, periods: int) -> None:
        """It takes its scaling from some examples' `inputs`. Their table has so many `periods`."""
        super().__init__()
        self.shape, size = shape, shape.settings.inputs
        faster = float(np.clip((periods / RECIPE.slow_periods) ** 0.5, 1, RECIPE.most_speed_up))
        self._head_speed, self._skip_speed = faster * RECIPE.head_speed, faster * RECIPE.skip_speed
        self.first, self.second = nn.Linear(size, shape.width), nn.Linear(shape.width, shape.width)
        self.head = nn.Linear(shape.width, sum(shape.head_sizes))
        self.skip = nn.Linear(size, shape.free_steps, bias=False)
        # It starts at the baseline forecast.
        for weight in (self.head.weight, self.head.bias, self.skip.weight):
            nn.init.zeros_(weight)
        mixture = (
            self.head.bias.detach()
            .split_with_sizes(shape.head_sizes)[1]
            .view(-1, GAP_TERMS + shape.side_paths)
        )
        for path, candidates in enumerate(
            _side_candidates(len(shape.settings.season_lengths))[: shape.side_paths]
        ):
            mixture[candidates, GAP_TERMS + path] = 0.3 / RECIPE.bias_speed
        # An input that never varied has taught nothing, so it is ignored if it ever does.
        deviations = inputs.std(axis=0)
        self._centres = torch.from_numpy(inputs.mean(axis=0))
        self._factors = torch.from_numpy((deviations > 1e-4) / np.maximum(deviations, 0.25))
        # Where all series start together, a window's age tells its date, and so that day's shock.
        self._factors[shape.settings.age_inputs] = 0
        self._gap_terms = torch.from_numpy(shape.gap_terms)

    def forward(self, examples: WindowExamples) -> tuple[Tensor, Tensor, Tensor]:
        """The context, and by step the path in usual errors and the side paths."""
        shape = self.shape
        inputs, candidates, steps = map(
            torch.from_numpy, (examples.inputs, examples.candidates, examples.steps)
        )
        x = (inputs - self._centres) * self._factors
        h = self.first(x).relu()
        if self.training:
            h = h * ((torch.rand_like(h) > RECIPE.dropout) / (1 - RECIPE.dropout))
        h = nn.functional.linear(
            self.second(h).relu(),
            self.head.weight * self._head_speed,
            self.head.bias * RECIPE.bias_speed,
        )
        context, mixture, free = h.split_with_sizes(shape.head_sizes, dim=1)
        sums = mixture.view(len(x), -1, GAP_TERMS + shape.side_paths).mT @ candidates[:, 1:]
        path = candidates[:, 0] + (
            sums[:, :GAP_TERMS] * self._gap_terms[:, steps].transpose(0, 1)
        ).sum(dim=1)
        free = nn.functional.pad(free + self.skip(x) * self._skip_speed, (0, 1))
        free = free.gather(1, steps.clamp(max=shape.free_steps))
        summaries = torch.from_numpy(examples.summaries)
        in_errors = summaries[:, [WindowSummary.SPREAD]] / summaries[:, [WindowSummary.USUAL_ERROR]]
        return context, path * in_errors + free, sums[:, GAP_TERMS:].mT * in_errors[..., None]

    @torch.no_grad()
    def network(self) -> HistoryNetwork:
        """Its weights as the runtime takes them."""
        weights = {name: weight.clone() for name, weight in self.state_dict().items()}
        weights["head.weight"] *= self._head_speed
        weights["head.bias"] *= RECIPE.bias_speed
        weights["first.weight"] *= self._factors
        weights["skip.weight"] *= self._factors * self._skip_speed
        weights["first.bias"] -= weights["first.weight"] @ self._centres
        weights["head.bias"][-self.shape.free_steps :] -= weights["skip.weight"] @ self._centres
        return HistoryNetwork(self.shape, {name: own.numpy() for name, own in weights.items()})


def _side_candidates(seasons: int) -> list[list[int]]:
    """For each side path, the candidates that it starts as the sum of. See window_reference.py."""
    first = AVERAGES + TRENDS + 3
    longer = [first + PER_SEASON * season + own for season in range(1, seasons) for own in (0, 1)]
    return (
        [[first + PER_SEASON - 1], longer or [first + 1], [first]]
        if seasons
        else [[0], [AVERAGES], [AVERAGES + 1]]
    )


class Forecast(NamedTuple):
    """The row network's forecasts by window and step, in usual errors from the level."""

    mean: Tensor
    median: Tensor
    # The scales of the quantiles below the median, and of those above.
    lower: Tensor
    upper: Tensor


class ForecastModel(nn.Module):
    """Both networks, and the spacing of the quantiles."""

    def __init__(
        self, design: WindowDesign, schema: Schema, shared: eager.TorchModel, history: HistoryModel
    ) -> None:
        """`shared` is the row network, and `schema` is the task as that sees it."""
        super().__init__()
        self.shared, self.history, self._schema = shared, history, schema
        # The steps between the levels' factors. A usual error is about 0.8 standard deviations.
        self.log_steps = nn.Parameter(
            torch.tensor(np.log(1.1 * np.diff(_SCORES)), dtype=torch.float32)
        )
        self._learned = [i for i, feature in enumerate(design.features) if feature.kind in LEARNED]
        self._grid = None
        if isinstance(shared, TOM) and shared.knots is not None:
            knots = shared.knots.numpy()[: len(schema.inputs)][None, are_numbers(schema.columns)]
            self._grid = Grid(schema, knots, False, shared.sum_factor)
            self._fused, count = FusedStep(shared), len(self._learned)
            self._ends = np.full((2, count, len(schema.columns)), np.nan, np.float32)
            self._ends[:, range(count), self._learned] = [[-RECIPE.bound], [RECIPE.bound]]

    def factors(self) -> Tensor:
        """For each of the LEVELS: how many scales its quantile lies above the median."""
        sums = nn.functional.pad(self.log_steps.exp().cumsum(0), (1, 0))
        return sums - sums[_MIDDLE]

    def factors_at(self, levels: tuple[float, ...]) -> np.ndarray:
        """The factors at any levels. Beyond the outermost LEVELS they go on as they ended."""
        known, scores = (
            self.factors().detach().numpy(),
            np.array(list(map(NormalDist().inv_cdf, levels))),
        )
        left = (_SCORES.searchsorted(scores) - 1).clip(0, len(LEVELS) - 2)
        found = known[left] + (scores - _SCORES[left]) * (np.diff(known) / np.diff(_SCORES))[left]
        return np.where(scores == 0, 0, found)

    def forward(self, examples: WindowExamples, plain: bool = False) -> Forecast:
        """The forecast for each example.

        With `plain`, the row network does not use the fused step.
        """
        context, path, sides = self.history(examples)
        baseline = path + torch.from_numpy(examples.effects)
        each = baseline[..., None], context[:, None].expand(-1, path.shape[1], -1), sides
        learned = torch.cat(each, dim=2).flatten(0, 1).clamp(-RECIPE.bound, RECIPE.bound)
        cells = examples.cells.reshape(len(learned), -1)
        run = self._plain_outputs if plain or not self._grid else self._fast_outputs
        mean, median, *logs = run(cells, learned).reshape(*path.shape, -1).unbind(dim=2)
        widenings = torch.from_numpy(examples.widenings)
        scales = ((log.clamp(-MOST_LOG_SCALE, MOST_LOG_SCALE) + widenings).exp() for log in logs)
        knee = (path + FREE_ERRORS).clamp(
            min=torch.from_numpy(examples.summaries[:, [WindowSummary.HEADROOM]])
        )
        both = (baseline + output for output in (mean, median))
        return Forecast(*(x - (x - knee).relu() * (1 - SHARE_BEYOND) for x in both), *scales)

    def _plain_outputs(self, cells: Float32s, learned: Tensor) -> Tensor:
        values = torch.from_numpy(variable_values(self._schema.columns, cells))
        values[:, np.array(starts(self._schema.columns))[self._learned]] = learned
        return self.shared.for_task(self._schema, values)

    def _fast_outputs(self, cells: Float32s, learned: Tensor) -> Tensor:
        """The row network's outputs, by the fused step.

        A learned column has only two knots, so its encoding is a line between their two. Those are
        found by more rows, each of which has that one cell.
        """
        assert self._grid
        batch = self._grid.interpolate(np.vstack([cells, *self._ends]), np.random.default_rng(0))
        sums = self._fused.sums([batch])
        h, low, high = sums.split_with_sizes([len(cells), len(self._learned), len(self._learned)])
        h = torch.addmm(h + (low + high).sum(dim=0) / 2, learned, (high - low) / (2 * RECIPE.bound))
        return self._fused.outputs(h, [self._schema.outputs])[0]
