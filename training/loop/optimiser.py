"""The optimiser: Adam, Muon for the blocks' matrices, and an average of the weights.

The blocks' matrices learn by Muon if the recipe gives them a rate, and the rest by Adam. Validation
sees an EMA of the weights, and the best EMA so far is kept, so a stage can end on either.

The weights are moved end to end into one tensor, and so are their gradients. An update is then a
few operations, however many layers there are.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from tomrt.training.loop.recipe import Recipe

# More would make Muon's updates nearer to orthogonal, at the cost of three products each.
_NEWTON_SCHULZ_STEPS = 4
_MOMENTUM = 0.9

# Moves a model's weights, in place, back to values that they may have.
Projection = Callable[[], None]


class Optimiser:
    """A model's trainable weights, and all that it remembers of them.

    It calls Adam's kernel itself, since Adam's classes take seconds to import PyTorch's compiler.
    """

    def __init__(self, model: nn.Module, recipe: Recipe, project: Projection | None = None) -> None:
        self._recipe, self._project = recipe, project or (lambda: None)
        self._project()
        named = {name: p for name, p in model.named_parameters() if p.requires_grad}
        matrices = [n for n in named if recipe.matrix_rate and n.endswith("linear.weight")]
        embeddings = [name for name in named if name.endswith("embeddings")]
        offsets = [name for name in named if name.endswith("knot_offsets")]
        groups = [matrices, embeddings, offsets]
        groups.append([name for name in named if not any(name in group for group in groups)])
        self._boosts = recipe.embedding_boost, recipe.offset_boost, 1
        self._weights = {name: named[name] for group in groups for name in group}
        self._current = torch.cat([p.detach().ravel() for p in self._weights.values()])
        self.gradient, self._first, self._second = (torch.zeros_like(self._current) for _ in "123")
        for name, view in self._by_name(self._current).items():
            named[name].data = view
        for name, view in self._by_name(self.gradient).items():
            named[name].grad = view
        self._count = self._current.new_zeros(())
        self._ema = self._current.clone() if recipe.ema else self._current
        self._best = self._current.clone()

        sizes = [sum(named[n].numel() for n in group) for group in groups]
        state = self._current, self.gradient, self._first, self._second
        self._for_muon, *self._for_adam = zip(
            *(x.split_with_sizes(sizes) for x in state), strict=True
        )
        self._matrix_shape = (len(matrices), *named[matrices[0]].shape) if matrices else None

    def _by_name(self, whole: Tensor) -> dict[str, Tensor]:
        parts = whole.split_with_sizes([p.numel() for p in self._weights.values()])
        return {
            n: part.view_as(p) for (n, p), part in zip(self._weights.items(), parts, strict=True)
        }

    def tensors(self) -> dict[str, Tensor]:
        """All of its state, by the names that a checkpoint keeps. Copying into them restores it."""
        kinds = {
            "current": self._current,
            "first": self._first,
            "second": self._second,
            "kept": self._ema,
            "best": self._best,
        }
        found = {
            f"{kind}.{name}": view
            for kind, whole in kinds.items()
            for name, view in self._by_name(whole).items()
        }
        # Muon's weights have no count in older files, and come first. So Adam's is read last.
        return found | {f"count.{name}": self._count for name in self._weights}

    def clip_gradients(self) -> float:
        """Clip the gradients' norm, and return what it was before."""
        norm = math.sqrt(self.gradient.dot(self.gradient))
        if norm > self._recipe.gradient_clip:
            self.gradient.mul_(self._recipe.gradient_clip / (norm + 1e-6))
        return norm

    def update(self, rate: float, step: int) -> None:
        """Apply the gradients and clear them."""
        recipe = self._recipe
        if self._matrix_shape:
            self._update_matrices(rate * recipe.matrix_rate, self._matrix_shape)
        self._count += 1
        adam = torch._fused_adamw_ if recipe.decoupled_weight_decay else torch._fused_adam_
        for (weights, *state), boost in zip(self._for_adam, self._boosts, strict=True):
            if len(weights):
                adam(
                    *([weights], *([each] for each in state), [], [self._count]),
                    lr=rate * recipe.learning_rate * boost,
                    beta1=_MOMENTUM,
                    beta2=recipe.second_moment,
                    weight_decay=recipe.weight_decay,
                    eps=1e-8,
                    amsgrad=False,
                    maximize=False,
                )
        self.gradient.zero_()
        self._project()
        if recipe.ema:
            self._ema.lerp_(self._current, 1 / (1 + recipe.ema_share * step))

    def _update_matrices(self, rate: float, shape: tuple[int, ...]) -> None:
        """Muon (Jordan et al., 2024): momentum, with every direction brought to about one size."""
        weights, gradients, momenta, _ = self._for_muon
        momenta.lerp_(gradients, 1 - _MOMENTUM)
        update = gradients.lerp_(momenta, _MOMENTUM).view(shape)
        update = update / torch.linalg.vector_norm(update, dim=(1, 2), keepdim=True).add_(1e-12)
        for _ in range(_NEWTON_SCHULZ_STEPS):
            square = torch.bmm(update, update.mT)
            polynomial = torch.baddbmm(square, square, square, beta=-4.775, alpha=2.0315)
            update = torch.baddbmm(update, polynomial, update, beta=3.4445)
        weights.sub_(update.view(-1), alpha=rate)

    @contextmanager
    def showing_ema(self) -> Iterator[None]:
        """Within it, the model holds the moving average of its weights, for a validation."""
        current = self._current.clone()
        self._current.copy_(self._ema)
        yield
        self._current.copy_(current)

    def mark_best(self) -> None:
        self._best.copy_(self._ema)

    def settle(self, on_best: bool) -> None:
        """Leave the model with its final weights, and no gradients."""
        self._current.copy_(self._best if on_best else self._ema)
        self._project()  # An average of allowed weights is allowed, but for rounding.
        for weight in self._weights.values():
            weight.data, weight.grad = weight.detach().clone(), None
