"""The losses. Each is averaged over a task's targets, and over the rows that have them."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tomrt.schema import Category, Field, Number, spans, starts
from tomrt.training.data.weights import Weights

LOSSES = ("cross-entropy", "squared-hinge", "binary-cross-entropy")


class Loss:
    """`kind` is one of LOSSES, or "error": the share of wrong classes, which is not for training.

    A number gets squared error, or binary cross-entropy if it is squashed.
    """

    def __init__(self, targets: tuple[Field, ...], kind: str, smoothing: float = 0.0) -> None:
        self._kind, self._smoothing = kind, smoothing
        self._classes = [
            (place, span)
            for place, (target, span) in enumerate(zip(targets, spans(targets), strict=True))
            if isinstance(target, Category)
        ]
        # Numbers go together, since an autoencoder may have hundreds.
        numbers = {place: t for place, t in enumerate(targets) if isinstance(t, Number)}
        self._numbers = torch.tensor(list(numbers), dtype=torch.int64)
        self._number_outputs = torch.tensor(starts(targets))[self._numbers]
        self._squashed = any(number.squashed for number in numbers.values())
        self._ends = torch.tensor([[n.low, n.high] for n in numbers.values()]).view(-1, 2).T

    def __call__(self, outputs: Tensor, targets: np.ndarray, row_weights: Weights = None) -> Tensor:
        truth = torch.from_numpy(targets).to(outputs.device)
        known, truth = ~truth.isnan(), truth.nan_to_num()
        if row_weights is not None:
            known = known * torch.from_numpy(row_weights).to(outputs.device)[:, None]
        weights = known / (known.sum(dim=0).clamp(min=1e-12) * truth.shape[1])
        parts = [
            self._of_class(outputs[:, span], truth[:, place].long()) @ weights[:, place]
            for place, span in self._classes
        ]
        if len(self._numbers):
            each = self._of_numbers(outputs[:, self._number_outputs], truth[:, self._numbers])
            parts.append((each * weights[:, self._numbers]).sum())
        return sum(parts[1:], parts[0])

    def against_soft_labels(self, outputs: Tensor, answers: np.ndarray) -> Tensor:
        """Against a teacher's probabilities and numbers, one for each output."""
        soft_labels = torch.from_numpy(answers).to(outputs.device)
        if len(self._classes) == 1 and not len(self._numbers):
            return functional.cross_entropy(outputs, soft_labels)
        parts = [
            functional.cross_entropy(outputs[:, s], soft_labels[:, s]) for _, s in self._classes
        ]
        errors = (outputs - soft_labels)[:, self._number_outputs].square().mean(dim=0).sum()
        return sum(parts, errors) / (len(parts) + len(self._numbers))

    def _of_numbers(self, y: Tensor, truth: Tensor) -> Tensor:
        if not self._squashed:
            return (y - truth).square()
        low, high = self._ends.to(y.device)
        share = ((truth - low) / (high - low).clamp(min=1e-12)).clamp(0, 1)
        return functional.binary_cross_entropy_with_logits(y, share, reduction="none")

    def _of_class(self, y: Tensor, truth: Tensor) -> Tensor:
        if self._kind == "cross-entropy":
            return functional.cross_entropy(
                y, truth, reduction="none", label_smoothing=self._smoothing
            )
        if self._kind == "error":
            return (y.argmax(dim=1) != truth).float()
        # Each class is an output on its own, with no softmax across them.
        hot = functional.one_hot(truth, y.shape[1]).float()
        if self._kind == "squared-hinge":
            return (1 - (2 * hot - 1) * y).relu().square().mean(dim=1)
        return functional.binary_cross_entropy_with_logits(y, hot, reduction="none").sum(dim=1)
