"""Kernel ridge regression that tunes itself on leave-one-out error, which it gets for free.

With G the inverse of the kernel matrix plus the ridge, and weights w = G y, row i's leave-one-out
residual is w[i] / G[i, i]. One eigendecomposition of the kernel gives that for every ridge. A row's
own weight divides its ridge.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Category, starts
from tomrt.training.data.training_rows import Members, Rows
from tomrt.training.loop.budget import Budget
from tomrt.training.teachers.features import FeatureEncoder
from tomrt.training.teachers.teacher import Linearised, Problem, Rng, Teacher

# The settings are searched on some of the rows, as a search costs the cube of its rows.
_MOST_ROWS, _SEARCHED_ROWS, _JUDGED_ROWS = 4_000, 700, 2_000
# The kernels' sharpness and the ridges that are searched.
_SHARPNESS = (0.1, 0.4, 1.5, 6.0)
_RIDGES = (0.003, 0.02, 0.1, 0.5, 2.0, 8.0)
# A softmax at one of these turns regressed one-hot classes into probabilities.
_CONFIDENCE = (3.0, 5.0, 8.0, 13.0, 20.0)
# The Laplace kernel is no matrix product, and so is slow on more cells than this.
_MOST_LAPLACE_CELLS = 160_000
_ROWS_AT_ONCE = 128


class KernelRidge:
    """A teacher that searches for its kernel's width and its penalty."""

    def __init__(self, problem: Problem, norm: int, view: Callable[[Float32s], np.ndarray]) -> None:
        """Norm 1 is the Laplace kernel and 2 the Gaussian. `view` gives the features' metric."""
        self._problem, self._norm, self._view = problem, norm, view
        self._searched = 0
        self._finished: Callable[[Float32s], Float32s]

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> Float32s:
        # Every machine of a blend takes the same rows, so that they can be compared on them.
        used = np.random.default_rng(len(rows)).permutation(len(rows))[:_MOST_ROWS]
        left_out, rows = np.full_like(rows.targets, np.nan), rows.part(used)
        is_class = isinstance(self._problem.target, Category)
        linearised = Linearised(self._problem.likelihood, rows)
        self._features = FeatureEncoder(self._problem.columns, rows.cells)
        self._matrix = torch.tensor(self._view(self._features(rows.cells)), dtype=torch.float32)
        x, y = self._seen(rows.cells), torch.from_numpy(rows.targets if is_class else linearised.y)
        w = torch.from_numpy(linearised.weights)[:, None]
        searched, judged = slice(-_SEARCHED_ROWS, None), slice(-_JUDGED_ROWS, None)
        if self._searched < _SEARCHED_ROWS:
            self._settings = _search(x[searched], y[searched], w[searched], self._norm, is_class)
            self._searched = len(y)
        distances, (sharpness, ridge) = _distances(x, x, self._norm), self._settings
        self._x, self._mean = x, _mean(y, w)
        self._sharpness = sharpness / max(float(distances[searched, searched].mean()), 1e-9)
        kernel = distances.mul_(-self._sharpness).exp_()
        with budget.threads(len(x) ** 3 / 6):
            while True:
                kernel.diagonal().add_(ridge / w[:, 0])
                factor, failed = torch.linalg.cholesky_ex(kernel)
                if not failed:
                    break
                ridge *= 4  # Rounding made it singular.
        self._weights = torch.cholesky_solve(y - self._mean, factor)
        # The inverse's last block needs only the factor's last block.
        leverage = torch.cholesky_inverse(factor[judged, judged]).diagonal()
        regressed = y[judged] - self._weights[judged] / leverage[:, None]
        if is_class:
            best = min(_CONFIDENCE, key=lambda c: float(_error(regressed, y[judged], w[judged], c)))
            self._finished = lambda found: _predictions(torch.from_numpy(found), best).numpy()
        else:
            unjudged = [(len(y) - len(regressed), 0), (0, 0)]
            self._finished = linearised.calibrated(
                np.pad(regressed, unjudged, constant_values=np.nan)
            )
        left_out[used[judged]] = self._finished(regressed.numpy())
        return left_out

    def predict(self, cells: Float32s, members: Members) -> Float32s:
        parts = [
            _distances(part, self._x, self._norm).mul_(-self._sharpness).exp_() @ self._weights
            for part in torch.split(self._seen(cells), _ROWS_AT_ONCE)
        ]
        return self._finished((torch.cat(parts) + self._mean).numpy())

    def _seen(self, cells: Float32s) -> Tensor:
        return torch.from_numpy(self._features(cells)) @ self._matrix


def kernel_machines(
    problem: Problem, rows: int, importances: Callable[[], np.ndarray] | None = None
) -> list[Teacher]:
    """The kernel ridges for a table of so many rows. They differ in how they measure distance."""

    def whitening(x: Float32s) -> np.ndarray:
        variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(x.T, bias=True)))
        return np.asarray(directions / np.sqrt(np.maximum(variances, 0) + 1e-3))

    # One sees small differences of columns, and one is blind to those that trees had no use for.
    machines: list[Teacher] = [KernelRidge(problem, 2, whitening)]
    if importances:
        machines.append(KernelRidge(problem, 2, lambda x: np.diag(np.sqrt(importances()))))
    if rows * starts(problem.columns)[-1] <= _MOST_LAPLACE_CELLS:
        machines.append(KernelRidge(problem, 1, lambda x: np.eye(x.shape[1])))
    return machines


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
        found.append((float(errors.min()), sharpness, _RIDGES[int(errors.argmin())]))
    return min(found)[1:]


def _distances(a: Tensor, b: Tensor, norm: int) -> Tensor:
    if norm == 1:
        return torch.cdist(a, b, p=1)
    squares = a.square().sum(dim=1, keepdim=True) + b.square().sum(dim=1)
    return squares.addmm_(a, b.T, alpha=-2).clamp_(min=0)


def _choices(is_class: bool) -> tuple[float | None, ...]:
    return _CONFIDENCE if is_class else (None,)


def _predictions(regressed: Tensor, confidence: float | None) -> Tensor:
    return regressed if confidence is None else (confidence * regressed).softmax(dim=-1)


def _error(regressed: Tensor, y: Tensor, w: Tensor, confidence: float | None) -> Tensor:
    return (w * (_predictions(regressed, confidence) - y).square()).sum(dim=(-2, -1))
