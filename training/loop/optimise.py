"""The optimisation loop."""

import math
from collections.abc import Callable
from typing import Protocol

from torch import Tensor, nn

from tomrt.base.errors import TomrtError
from tomrt.training.loop.optimiser import Optimiser
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.schedule import Schedule

# Healthy gradients stay below a thousand.
_DIVERGED_NORM = 1e12


class Criterion(Protocol):
    def backward(self) -> float:
        """Add one step's gradients, and return its loss."""

    def validation(self) -> float:
        """Lower is better."""


def optimise(
    model: nn.Module,
    criterion: Criterion,
    recipe: Recipe,
    schedule: Schedule,
    frozen: Tensor | None = None,
    before_step: Callable[[Optimiser, float], bool] = lambda optimiser, loss: True,
    agreed: Callable[[float], float] = lambda error: error,
) -> None:
    """Train in place, and leave the weights with the best validation. `frozen` marks embeddings.

    `before_step` gets the last step's loss, and says whether to go on.
    """
    optimiser, loss = Optimiser(model, recipe, frozen), math.nan

    def validate() -> None:
        with optimiser.showing_ema():
            error = agreed(criterion.validation())
        if schedule.is_best(error):
            optimiser.mark_best()

    while schedule.progress < 1 and before_step(optimiser, loss):
        loss = criterion.backward()
        if not optimiser.clip_gradients() < _DIVERGED_NORM:
            raise TomrtError(
                f"training diverged at step {schedule.step + 1}, so there is no model. "
                "Try another seed or a lower depth."
            )
        optimiser.update(schedule.rate(), schedule.step)
        if schedule.advance():
            validate()
    if schedule.progress < 1 and schedule.best < math.inf:
        validate()
    optimiser.settle(on_best=schedule.best < math.inf)
    model.eval()
