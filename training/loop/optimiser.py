"""A model's trainable weights, with all that the optimiser remembers about them.

The blocks' matrices learn by Muon if the recipe gives them a rate, and the rest by Adam. Validation
sees an EMA of the weights, and the best EMA so far is kept, so a stage can end on either.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from tomrt.training.loop.recipe import Recipe

_NEWTON_SCHULZ_STEPS = 4


class Optimiser:
    """Adam's classes import PyTorch's compiler, which takes seconds. Its function does not."""

    def __init__(self, model: nn.Module, recipe: Recipe, frozen: Tensor | None) -> None:
        self._recipe, self._frozen = recipe, frozen
        self._weights = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.parameters: list[Tensor] = list(self._weights.values())
        self._current = [p.detach() for p in self.parameters]
        self._first, self._second = ([torch.zeros_like(p) for p in self._current] for _ in "12")
        self._counts = [p.new_zeros(()) for p in self._current]
        self._ema = [p.clone() for p in self._current] if recipe.ema else self._current
        self._best = [p.clone() for p in self._current]
        self._matrices = [
            place
            for place, name in enumerate(self._weights)
            if recipe.matrix_rate and name.endswith("linear.weight")
        ]
        self._embeddings = self._weights.get("shared.embeddings", self._weights.get("embeddings"))
        self._known = (
            None
            if frozen is None or self._embeddings is None
            else self._embeddings.detach()[frozen]
        )

    def tensors(self) -> dict[str, Tensor]:
        """Everything, by a name that a checkpoint keeps. Copying into them restores it."""
        kinds = {
            "current": self._current,
            "first": self._first,
            "second": self._second,
            "count": self._counts,
            "kept": self._ema,  # Its name in checkpoints.
            "best": self._best,
        }
        return {
            f"{kind}.{name}": tensor
            for kind, tensors in kinds.items()
            for name, tensor in zip(self._weights, tensors, strict=True)
        }

    def clip_gradients(self) -> float:
        """It gives their norm before that. PyTorch's own checks would take a tenth of a step."""
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        norm = float(torch.stack(torch._foreach_norm(gradients)).norm())  # noqa: SLF001
        if norm > self._recipe.gradient_clip:
            torch._foreach_mul_(gradients, self._recipe.gradient_clip / (norm + 1e-6))
        return norm

    @torch.no_grad()
    def update(self, rate: float, step: int) -> None:
        """Apply the gradients and clear them."""
        recipe = self._recipe
        if self._matrices:
            self._update_matrices(rate * recipe.matrix_rate)
        for is_embedding in (False, True):
            places = [
                place
                for place, (name, p) in enumerate(self._weights.items())
                if name.endswith("embeddings") == is_embedding and p.grad is not None
            ]
            weights, first, second, counts = (
                [tensors[place] for place in places]
                for tensors in (self.parameters, self._first, self._second, self._counts)
            )
            adam(
                *(
                    weights,
                    [p.grad for p in weights if p.grad is not None],
                    first,
                    second,
                    [],
                    counts,
                ),
                fused=True,
                decoupled_weight_decay=recipe.decoupled_weight_decay,
                amsgrad=False,
                beta1=0.9,
                beta2=recipe.second_moment,
                lr=rate * recipe.learning_rate * (recipe.embedding_boost if is_embedding else 1),
                weight_decay=recipe.weight_decay,
                eps=1e-8,
                maximize=False,
            )
        for parameter in self.parameters:
            parameter.grad = None
        if self._embeddings is not None and self._known is not None:
            self._embeddings[self._frozen] = self._known
        if recipe.ema:
            torch._foreach_lerp_(self._ema, self._current, 1 / (1 + recipe.ema_share * step))

    def _update_matrices(self, rate: float) -> None:
        """Muon (Jordan et al., 2024): momentum, with every direction brought to about one size."""
        weights = [self.parameters[place] for place in self._matrices]
        momenta = [self._first[place] for place in self._matrices]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        torch._foreach_lerp_(momenta, gradients, 0.1)
        update = torch.stack(gradients).lerp_(torch.stack(momenta), 0.9)
        update /= update.norm(dim=(1, 2), keepdim=True) + 1e-12
        for _ in range(_NEWTON_SCHULZ_STEPS):
            square = update @ update.mT
            polynomial = torch.baddbmm(square, square, square, beta=-4.775, alpha=2.0315)
            update = torch.baddbmm(update, polynomial, update, beta=3.4445)
        torch._foreach_add_(weights, update.unbind(), alpha=-rate)
        for weight in weights:
            weight.grad = None

    @contextmanager
    def showing_ema(self) -> Iterator[None]:
        """The model holds the EMA, for a validation."""
        current = [p.clone() for p in self._current]
        torch._foreach_copy_(self._current, self._ema)
        yield
        torch._foreach_copy_(self._current, current)

    def mark_best(self) -> None:
        torch._foreach_copy_(self._best, self._ema)

    def settle(self, on_best: bool) -> None:
        torch._foreach_copy_(self._current, self._best if on_best else self._ema)
