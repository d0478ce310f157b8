"""The likelihoods as a PyTorch loss: a mean over a task's targets and the rows that have them."""

import numpy as np
import torch
from torch import Tensor

from tomrt.schema.fields import Field
from tomrt.schema.likelihoods import Categorical, Likelihoods


class Loss:
    """The mean loss of a task's targets. Its values and gradients come from the likelihoods."""

    def __init__(self, targets: tuple[Field, ...], class_loss: str, smoothing: float = 0.0) -> None:
        """Only cross-entropy has its labels smoothed."""
        self.likelihoods, self._smoothing = Likelihoods(targets, class_loss), smoothing
        self._firsts = [span.start for span in self.likelihoods.spans]

    def __call__(
        self, outputs: Tensor, truth: np.ndarray, weights: np.ndarray | None = None
    ) -> Tensor:
        """The loss against `truth`, which has a column of numbers or label codes for each
        target.
        """
        return self.against(outputs, self.smoothed(truth), weights)

    def smoothed(self, truth: np.ndarray) -> np.ndarray:
        """The encoded targets to learn for these true ones, with any label smoothing."""
        targets = self.likelihoods.encode(truth)
        for likelihood, span in self.likelihoods.pairs:
            if self._smoothing and type(likelihood) is Categorical:
                targets[:, span] += self._smoothing * (1 / likelihood.size - targets[:, span])
        return targets

    def gradient(self, outputs: Tensor, targets: np.ndarray, factor: float) -> Tensor:
        """The gradient of `factor` times `against`, without its value, which a step has no
        use for.
        """
        targets = np.asfortranarray(targets)
        y, shares = outputs.detach().cpu().numpy(), self._shares(targets, None) * factor
        return torch.from_numpy(self.likelihoods.gradient(y, targets, shares)).to(outputs)

    def _shares(self, targets: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """How much each row counts for each target, as [rows, targets]."""
        shares = ~np.isnan(targets[:, self._firsts]) * (
            np.float32(1) if weights is None else weights[:, None]
        )
        return np.asarray(shares / (np.maximum(shares.sum(axis=0), 1e-12) * shares.shape[1]))

    def against(
        self, outputs: Tensor, targets: np.ndarray, weights: np.ndarray | None = None
    ) -> Tensor:
        """The loss against soft labels, which have a column for each output."""
        shares = self._shares(targets, weights)
        y = outputs.detach().cpu().numpy()
        value = float(np.nansum(shares * self.likelihoods.losses(y, targets)))
        gradient = torch.from_numpy(self.likelihoods.gradient(y, targets, shares)).to(outputs)
        # It has the loss's value, and the likelihoods' own gradient.
        linear = (outputs * gradient).sum()
        return linear - linear.detach() + value

    def mistakes(
        self, outputs: Tensor, truth: np.ndarray, weights: np.ndarray | None = None
    ) -> float:
        """The share of wrong classes, which the paper validates on. A number keeps its loss."""
        y, targets = outputs.cpu().numpy(), self.likelihoods.encode(truth)
        each = np.ma.masked_invalid(self.likelihoods.losses(y, targets))
        for place, (likelihood, span) in enumerate(self.likelihoods.pairs):
            if isinstance(likelihood, Categorical):
                each[:, place] = 0 * each[:, place] + (y[:, span].argmax(axis=1) != truth[:, place])
        return float(np.ma.filled(np.ma.average(each, axis=0, weights=weights), 0).mean())
