"""Kernel ridge regression that tunes itself on leave-one-out error, which it gets for free.

With G the inverse of the kernel matrix plus the ridge, and weights w = G y, row i's leave-one-out
residual is w[i] / G[i, i]. One eigendecomposition of the kernel gives that for every ridge. A row's
own weight divides its ridge.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

# The settings are searched on the last rows alone, as a search costs the cube of its rows.
JUDGED_ROWS = 700
_SHARPNESS = (0.1, 0.4, 1.5, 6.0)
_RIDGES = (0.003, 0.02, 0.1, 0.5, 2.0, 8.0)
# A softmax at one of these turns regressed one-hot classes into probabilities.
_CONFIDENCE = (3.0, 5.0, 8.0, 13.0, 20.0)
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class KernelRidge:
    rows: Tensor
    norm: int
    sharpness: float
    weights: Tensor
    mean: Tensor
    confidence: float | None
    # The answers for the last JUDGED_ROWS, each as if it had not been among the rows.
    left_out: Tensor

    def predict(self, rows: Tensor) -> Tensor:
        parts = [
            _distances(part, self.rows, self.norm).mul_(-self.sharpness).exp_() @ self.weights
            for part in torch.split(rows, _ROWS_AT_ONCE)
        ]
        return _answers(torch.cat(parts) + self.mean, self.confidence)


def fit_kernel_ridge(
    x: Tensor, y: Tensor, norm: int, is_class: bool, row_weights: Tensor | None = None
) -> KernelRidge:
    """Norm 1 is the Laplace kernel and 2 the Gaussian. A class is one-hot in `y`."""
    w = (torch.ones(len(y)) if row_weights is None else row_weights)[:, None]
    mean, judged = _mean(y, w), slice(-JUDGED_ROWS, None)
    sharpness, ridge = _search(x[judged], y[judged], w[judged], norm, is_class)
    kernel = _distances(x, x, norm).mul_(-sharpness).exp_()
    while True:
        kernel.diagonal().add_(ridge / w[:, 0])
        factor, failed = torch.linalg.cholesky_ex(kernel)
        if not failed:
            break
        ridge *= 4  # Rounding made it singular.
    weights = torch.cholesky_solve(y - mean, factor)
    # The inverse's last block needs only the factor's last block.
    leverage = torch.cholesky_inverse(factor[judged, judged]).diagonal()
    left_out = y[judged] - weights[judged] / leverage[:, None]
    confidence = min(
        _choices(is_class), key=lambda c: float(_error(left_out, y[judged], w[judged], c))
    )
    return KernelRidge(
        x, norm, sharpness, weights, mean, confidence, _answers(left_out, confidence)
    )


def _mean(y: Tensor, w: Tensor) -> Tensor:
    return (y * w).mean(dim=0) / w.mean()


def _search(x: Tensor, y: Tensor, w: Tensor, norm: int, is_class: bool) -> tuple[float, float]:
    distances = _distances(x, x, norm)
    usual = max(float(distances.mean()), 1e-9)
    found, roots = [], w.sqrt()
    for sharpness in _SHARPNESS:
        values, vectors = torch.linalg.eigh(
            (distances * (-sharpness / usual)).exp() * roots * roots.T
        )
        inverses = 1 / (values.clamp(min=0) + torch.tensor(_RIDGES)[:, None])
        weights = vectors @ (inverses[:, :, None] * (vectors.T @ (roots * (y - _mean(y, w)))))
        left_out = y - weights / roots / (inverses @ vectors.square().T)[:, :, None]
        errors = torch.stack([_error(left_out, y, w, c) for c in _choices(is_class)]).amin(dim=0)
        found.append((float(errors.min()), sharpness / usual, _RIDGES[int(errors.argmin())]))
    return min(found)[1:]


def _distances(a: Tensor, b: Tensor, norm: int) -> Tensor:
    if norm == 1:
        return torch.cdist(a, b, p=1)
    squares = a.square().sum(dim=1, keepdim=True) + b.square().sum(dim=1)
    return squares.addmm_(a, b.T, alpha=-2).clamp_(min=0)


def _choices(is_class: bool) -> tuple[float | None, ...]:
    return _CONFIDENCE if is_class else (None,)


def _answers(regressed: Tensor, confidence: float | None) -> Tensor:
    return regressed if confidence is None else (confidence * regressed).softmax(dim=-1)


def _error(regressed: Tensor, y: Tensor, w: Tensor, confidence: float | None) -> Tensor:
    return (w * (_answers(regressed, confidence) - y).square()).sum(dim=(-2, -1))
