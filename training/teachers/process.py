"""A Gaussian process for a family: one part that all members share, and one for each member.

Its settings maximise the marginal likelihood, so the rows decide how much is shared, and by which
columns. Rows are sorted by member. `y` is centred and of about unit size. A row's weight divides
its noise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim.adam import adam

from tomrt.training.data.family import Members, runs
from tomrt.training.data.weights import Weights, or_ones

# Up to here the process is exact. Past it, the shared part rests on a sample of the rows.
EXACT_ROWS, ANCHORS = 4_000, 1_000
_RATE = 0.22
_ADAM: dict[str, Any] = {
    "beta1": 0.7,
    "beta2": 0.9,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}
# How hard the columns' settings are pulled towards each other, against this many rows at most.
_PRIOR, _PRIOR_ROWS = 0.6, 1_600
_LEAST_NOISE = 1e-3
_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Part:
    """A Matérn kernel, a linear one and a constant, all from logarithms of their settings."""

    sharpness: Tensor  # [features]
    slopes: Tensor  # [features]
    sizes: Tensor  # The Matérn kernel's and the constant's.

    def __call__(self, a: Tensor, b: Tensor) -> Tensor:
        u, v = a * self.sharpness.exp(), b * self.sharpness.exp()
        squares = torch.addmm(u.square().sum(1, keepdim=True) + v.square().sum(1), u, v.T, alpha=-2)
        return self._of(squares, (a * (2 * self.slopes).exp()) @ b.T)

    def variance(self, a: Tensor) -> Tensor:
        """Each row with itself."""
        return self._of(a.new_zeros(len(a)), a.square() @ (2 * self.slopes).exp())

    def _of(self, squares: Tensor, linear: Tensor) -> Tensor:
        distance, (curved, constant) = squares.clamp(min=1e-6).sqrt(), self.sizes.exp()
        return torch.addcmul(linear + constant, 1 + distance, (curved.log() - distance).exp())


@dataclass(frozen=True)
class Kernel:
    shared: Part
    own: Part
    noise: Tensor


def search(
    x: Tensor,
    members: Members,
    y: Tensor,
    columns: Tensor,
    rng: np.random.Generator,
    steps: int,
    rows: int,
    is_late: Callable[[], bool] = lambda: False,
    row_weights: Weights = None,
) -> Kernel:
    """`columns` gives each feature's column. A category's features share their settings."""
    start = torch.full(
        (int(columns.max()) + 1,), -0.5 * float((x.var(0, correction=0).sum() + 1e-6).log())
    )
    by_column = [start.clone(), start - 1, start.clone(), start - 1.5]
    sizes = torch.tensor([0.5, 0.1, 0.1, 0.1, 0.4]).log()
    settings = [setting.requires_grad_() for setting in (*by_column, sizes)]
    first, second = ([torch.zeros_like(setting) for setting in settings] for _ in "12")

    w = torch.from_numpy(or_ones(row_weights, len(x)))
    counts = [torch.zeros(()) for _ in settings]

    def kernel() -> Kernel:
        a, b, c, d = (setting[columns] for setting in by_column)
        return Kernel(Part(a, b, sizes[:2]), Part(c, d, sizes[2:4]), sizes[4].exp() + _LEAST_NOISE)

    for step in range(1, steps + 1):
        if is_late():
            break
        chosen = _whole_members(members, rows, rng)
        matrix = _matrix(kernel(), x[chosen], members[chosen], w[chosen])
        inverse = torch.cholesky_inverse(_factor(matrix.detach()))
        weights = inverse @ y[chosen]
        # The likelihood's gradient by the matrix, which spares differentiating the factorisation.
        by_matrix = inverse.addmm_(weights, weights.T, alpha=-1 / y.shape[1]) / 2
        spread = torch.stack(by_column).var(dim=1, correction=0).sum() * len(start)
        prior = _PRIOR * len(chosen) / min(len(x), _PRIOR_ROWS) * spread
        gradients = list(torch.autograd.grad((matrix * by_matrix).sum() + prior, settings))
        rate = _RATE * min(1, 3 * (1 - step / (steps + 1)))
        with torch.no_grad():
            adam(settings, gradients, first, second, [], counts, lr=rate, **_ADAM)
    for setting in settings:
        setting.requires_grad_(False)
    return kernel()


def _whole_members(members: Members, most: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """So that a search sees how a member's own rows resemble each other. No large one takes all."""
    own = runs(members)
    each, found, count = max(most // 5, most // len(own)), [], 0
    for place in rng.permutation(len(own)):
        found.append(own[place].start + rng.permutation(own[place].stop - own[place].start)[:each])
        if (count := count + len(found[-1])) >= most:
            break
    return np.concatenate(found)[:most]


def _matrix(kernel: Kernel, x: Tensor, members: Members, w: Tensor) -> Tensor:
    same = torch.from_numpy(members[:, None] == members)
    return kernel.shared(x, x) + same * kernel.own(x, x) + kernel.noise * (1 / w).diag()


def _factor(matrix: Tensor) -> Tensor:
    jitter = 1e-6 * float(matrix.diagonal().mean())
    while (found := torch.linalg.cholesky_ex(matrix)).info:
        matrix = matrix + (jitter := 10 * jitter) * torch.eye(len(matrix))  # Rounding broke it.
    return torch.as_tensor(found.L)


@dataclass(frozen=True)
class Process:
    kernel: Kernel
    anchors: Tensor
    shared_weights: Tensor
    x: Tensor
    rows_of: dict[int, slice]
    weights: Tensor
    # Each row's answer, and its member's own part of it, as if the row had not been among them.
    left_out: Tensor
    own_left_out: Tensor

    def predict(self, x: NDArray[np.float32], members: Members) -> NDArray[np.float32]:
        rows = torch.from_numpy(x)
        return (self.shared(rows) + self.own(rows, members)).numpy()

    def shared(self, rows: Tensor) -> Tensor:
        parts = torch.split(rows, _ROWS_AT_ONCE)
        return torch.cat([self.kernel.shared(p, self.anchors) @ self.shared_weights for p in parts])

    def own(self, rows: Tensor, members: Members) -> Tensor:
        """Zero for a member that it does not know."""
        found = rows.new_zeros((len(rows), self.weights.shape[1]))
        for asked in runs(members):
            if known := self.rows_of.get(int(members[asked.start])):
                found[asked] = self.kernel.own(rows[asked], self.x[known]) @ self.weights[known]
        return found


def fit_process(
    kernel: Kernel,
    x: Tensor,
    members: Members,
    y: Tensor,
    rng: np.random.Generator,
    most_anchors: int | None = None,
    row_weights: Weights = None,
) -> Process:
    own, noise = runs(members), kernel.noise / torch.from_numpy(or_ones(row_weights, len(x)))
    blocks = [kernel.own(x[rows], x[rows]) for rows in own]
    if len(x) <= (most_anchors or EXACT_ROWS):
        anchors, (weights, inverses) = x, _exact(kernel, x, y, noise, own, blocks)
        shared_weights = weights
    else:
        anchors = x[rng.choice(len(x), min(len(x), most_anchors or ANCHORS), replace=False)]
        weights, inverses, shared_weights = _low_rank(kernel, x, y, noise, own, blocks, anchors)
    residuals = weights / torch.cat([inverse.diagonal() for inverse in inverses])[:, None]
    own_left_out = [
        block @ weights[rows] - (block * inverse).sum(1, keepdim=True) * residuals[rows]
        for rows, block, inverse in zip(own, blocks, inverses, strict=True)
    ]
    rows_of = {int(members[rows.start]): rows for rows in own}
    left_out = y - residuals, torch.cat(own_left_out)
    return Process(kernel, anchors, shared_weights, x, rows_of, weights, *left_out)


def _exact(
    kernel: Kernel, x: Tensor, y: Tensor, noise: Tensor, own: list[slice], blocks: list[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """The rows' weights, and each member's block of the kernel matrix's inverse."""
    matrix = torch.cat([kernel.shared(part, x) for part in torch.split(x, _ROWS_AT_ONCE)])
    matrix.diagonal().add_(noise)
    for rows, block in zip(own, blocks, strict=True):
        matrix[rows, rows] += block
    factor = _factor(matrix)
    inverse = torch.cholesky_inverse(factor)
    return torch.cholesky_solve(y, factor), [inverse[rows, rows] for rows in own]


def _low_rank(
    kernel: Kernel,
    x: Tensor,
    y: Tensor,
    noise: Tensor,
    own: list[slice],
    blocks: list[Tensor],
    anchors: Tensor,
) -> tuple[Tensor, list[Tensor], Tensor]:
    """The same and the anchors' weights, by Woodbury's identity, at a cost linear in the rows."""
    root = _factor(kernel.shared(anchors, anchors) + 1e-4 * torch.eye(len(anchors)))
    features = torch.cat([kernel.shared(part, anchors) for part in torch.split(x, _ROWS_AT_ONCE)])
    features = torch.linalg.solve_triangular(root, features.T, upper=False).T
    # What the anchors miss of the shared part counts as noise.
    noise = noise + (kernel.shared.variance(x) - features.square().sum(1)).clamp(min=0)
    inverses = [
        torch.cholesky_inverse(_factor(block + noise[rows].diag()))
        for rows, block in zip(own, blocks, strict=True)
    ]

    def solved(values: Tensor) -> Tensor:
        return torch.cat([each @ values[rows] for rows, each in zip(own, inverses, strict=True)])

    scaled = solved(features)
    factor = _factor(torch.eye(len(anchors)).addmm_(features.T, scaled))
    shared = torch.cholesky_solve(scaled.T @ y, factor)
    weights = solved(y - features @ shared)
    scaled = torch.linalg.solve_triangular(factor, scaled.T, upper=False).T
    inverses = [
        each - scaled[rows] @ scaled[rows].T for rows, each in zip(own, inverses, strict=True)
    ]
    return weights, inverses, torch.linalg.solve_triangular(root.T, shared, upper=True)
