"""The optimisation loop."""

import math
from collections.abc import Callable
from typing import Protocol

from torch import nn

from tomrt.base.errors import TomrtError
from tomrt.training.loop.distributed import ProcessGroup
from tomrt.training.loop.optimiser import Optimiser, Projection
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.schedule import Schedule

# Healthy gradients stay below a thousand.
_DIVERGED_NORM = 1e12


class Criterion(Protocol):
    """What the loop minimises: it gives gradients for a step, and a score to validate by."""

    def backward(self) -> None:
        """Add one step's gradients."""

    def validation(self) -> float:
        """Lower is better."""


def optimise(
    model: nn.Module,
    criterion: Criterion,
    recipe: Recipe,
    schedule: Schedule,
    project: Projection | None = None,
    before_step: Callable[[Optimiser], bool] = lambda optimiser: True,
    processes: ProcessGroup = ProcessGroup(),  # noqa: B008
) -> None:
    """Train in place, and leave the weights with the best validation.

    `project` follows each update, and `before_step` says whether to go on.
    """
    optimiser = Optimiser(model, recipe, project)
    model.train()

    def validate() -> None:
        with optimiser.showing_ema():
            error = processes.all_max(criterion.validation())
        model.train()
        if schedule.is_best(error):
            optimiser.mark_best()

    while schedule.progress < 1 and before_step(optimiser):
        criterion.backward()
        processes.average(optimiser.gradient)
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
