"""The optimisation loop."""

import copy
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor, nn

from tomrt.errors import TomrtError
from tomrt.training.recipe import Recipe
from tomrt.training.schedule import Schedule

Report = Callable[[float, str], None]


class Goal(Protocol):
    def backward(self) -> float:
        """Add one step's gradients, and return its loss."""

    def validation(self) -> float:
        """Lower is better."""


def optimise(
    model: nn.Module,
    goal: Goal,
    recipe: Recipe,
    schedule: Schedule,
    report: Report = lambda done, text: None,
    fixed: Tensor | None = None,
) -> None:
    """Train in place, and leave the weights with the best validation. `fixed` marks embeddings."""
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    embeddings = [p for name, p in trained.items() if name == "embeddings"]
    groups = [
        {"params": [p for name, p in trained.items() if name != "embeddings"], "boost": 1},
        {"params": embeddings, "boost": recipe.embedding_boost},
    ]
    kind = torch.optim.Adam if recipe.as_published else torch.optim.AdamW
    optimiser = kind(groups, weight_decay=recipe.weight_decay, fused=True)
    known = None if fixed is None else embeddings[0].detach()[fixed]
    best = None

    while schedule.progress < 1:
        for group in optimiser.param_groups:
            group["lr"] = recipe.learning_rate * group["boost"] * schedule.rate()
        optimiser.zero_grad()
        loss = goal.backward()
        norm = nn.utils.clip_grad_norm_(trained.values(), recipe.gradient_clip, foreach=True)
        if not norm.isfinite():
            raise TomrtError(
                f"training diverged at step {schedule.step + 1}. Try another seed or a lower depth."
            )
        optimiser.step()
        if known is not None:
            embeddings[0].detach()[fixed] = known
        if schedule.advance() and schedule.is_best(goal.validation()):
            best = copy.deepcopy(model.state_dict())
        report(schedule.progress, f"step {schedule.step:,}, loss {loss:.3f}")
    if best is not None:
        model.load_state_dict(best)
    model.eval()
