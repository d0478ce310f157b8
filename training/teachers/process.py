"""A Gaussian process for a family: one part that all members share, and one for each member.

Its settings maximise the marginal likelihood, so the rows decide how much is shared, and by which
columns. A row's weight divides its noise. Below the class, `y` is centred and of about unit size,
and the rows are sorted by member.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim.adam import adam

from tomrt.kernels.folded import Float32s
from tomrt.training.data.training_rows import Members, Rows, by_member
from tomrt.training.data.weights import Weights, or_ones
from tomrt.training.loop.budget import Budget
from tomrt.training.teachers.features import FeatureEncoder
from tomrt.training.teachers.teacher import Linearised, Problem, Rng, Teacher

# Up to here the process is exact. Past it, the shared part rests on a sample of the rows.
EXACT_ROWS, ANCHORS, _FEW_ANCHORS = 1_500, 700, 200
_MOST_ROWS, _MOST_OWN_ROWS = 50_000, 2_000
# Steps, and the rows of each.
_SEARCH, _QUICK_SEARCH = (30, 500), (14, 300)
# Adam's rate in the search for the settings.
_RATE = 0.22
_ADAM: dict[str, Any] = {"eps": 1e-8, "weight_decay": 0, "amsgrad": False, "maximize": False}
# How hard the columns' settings are pulled towards each other, against this many rows at most.
_PRIOR, _PRIOR_ROWS = 0.6, 1_600
_LEAST_NOISE = 1e-3
_ROWS_AT_ONCE = 128


class GaussianProcess:
    """A family's teacher, which learns its kernel and then solves for the rows."""

    def __init__(
        self, problem: Problem, on_errors_of: Teacher | None = None, quick: bool = False
    ) -> None:
        """With `on_errors_of`, it corrects that teacher's predictions, member by member."""
        self._problem = problem
        self._base = on_errors_of
        self._is_quick = quick or bool(on_errors_of)
        self._kernel: Kernel | None = None

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> Float32s:
        used, likelihood = _some_of_each(rows.members, rng), self._problem.likelihood
        first = self._base.fit(rows, rng, budget.take(0.6))[used] if self._base else None
        left_out, rows = np.full_like(rows.targets, np.nan), rows.part(used)
        if not (is_tuned := self._kernel is not None):
            self._features = FeatureEncoder(
                self._problem.columns, rows.cells, ramps=not self._is_quick
            )
        self._linearised = linearised = Linearised(likelihood, rows)
        start = 0 if first is None else linearised.of(first)
        x, members = torch.from_numpy(self._features(rows.cells)), rows.members
        groups = torch.from_numpy(self._features.groups * (first is None))
        effort, rounds = _QUICK_SEARCH if self._is_quick else _SEARCH, 3 if likelihood.power else 1
        for done, own in budget.each(range(rounds)):
            y, weights = torch.from_numpy(linearised.y - start), linearised.weights
            if not is_tuned and done < 2:
                self._kernel = search(x, members, y, groups, rng, *effort, own.take(0.6), weights)
            assert self._kernel
            anchors = _FEW_ANCHORS if self._base or own.is_spent() or done < rounds - 1 else None
            self._process = fit_process(self._kernel, x, members, y, rng, anchors, weights)
            if done < rounds - 1:
                errors = (
                    self._process.weights.numpy() * float(self._kernel.noise) / weights[:, None]
                )
                linearised.move_to(linearised.y - errors)
        self._finished = linearised.calibrated(regressed := start + self._process.left_out.numpy())
        left_out[used] = self._finished(regressed)
        return left_out

    def predict(self, cells: Float32s, members: Members) -> Float32s:
        start = self._linearised.of(self._base.predict(cells, members)) if self._base else 0
        return self._finished(start + self._process.predict(self._features(cells), members))


def _some_of_each(members: Members, rng: Rng) -> NDArray[np.intp]:
    """Rows in order of member, with only a sample of each larger member's."""
    sizes, most = np.bincount(members), _MOST_OWN_ROWS
    while np.minimum(sizes, most).sum() > _MOST_ROWS and most > 1:
        most = int(0.9 * most)
    order = np.lexsort((rng.random(len(members)), members))
    return order[np.arange(len(order)) - members[order].searchsorted(members[order]) < most]


def runs(members: Members) -> list[slice]:
    """The slice of each member's rows."""
    edges = [0, *(np.flatnonzero(np.diff(members)) + 1).tolist(), len(members)]
    return [slice(*edges[i : i + 2]) for i in range(len(edges) - 1)]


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

    def product(self, a: Tensor, b: Tensor, weights: Tensor) -> Tensor:
        """self(a, b) @ weights, in parts that stay in the cache."""
        (curved, constant), v = self.sizes.exp(), b * self.sharpness.exp()
        found: Tensor = a @ ((b * (2 * self.slopes).exp()).T @ weights) + constant * weights.sum(
            dim=0
        )
        lengths = v.square().sum(dim=1)
        parts = (torch.split(each, _ROWS_AT_ONCE) for each in (a * self.sharpness.exp(), found))
        for u, out in zip(*parts, strict=True):
            squares = (u.square().sum(1, keepdim=True) + lengths).addmm_(u, v.T, alpha=-2)
            distance = squares.clamp_(min=1e-6).sqrt_()
            decay = distance.neg().exp_()
            out.addmm_(decay.addcmul_(decay, distance), weights, alpha=float(curved))
        return found

    def variance(self, a: Tensor) -> Tensor:
        """The kernel of each row with itself."""
        return self._of(a.new_zeros(len(a)), a.square() @ (2 * self.slopes).exp())

    def _of(self, squares: Tensor, linear: Tensor) -> Tensor:
        distance, (curved, constant) = squares.clamp(min=1e-6).sqrt(), self.sizes.exp()
        return torch.addcmul(linear + constant, 1 + distance, (curved.log() - distance).exp())


@dataclass(frozen=True)
class Kernel:
    """The covariance: of the part that members share, of each one's own part, and of the noise."""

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
    budget: Budget,
    row_weights: Weights = None,
) -> Kernel:
    """The kernel with the most likely settings.

    `columns` gives each feature's column, since a category's features share their settings.
    """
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
        if budget.is_spent(step / steps):
            break
        chosen = _whole_members(members, rows, rng)
        matrix = _matrix(kernel(), x[chosen], members[chosen], w[chosen])
        inverse = torch.cholesky_inverse(_factor(matrix.detach()))
        weights = inverse @ y[chosen]
        # The likelihood's gradient by the matrix, which spares differentiating the factorisation.
        by_matrix = inverse.addmm_(weights, weights.T, alpha=-1 / y.shape[1]) / 2
        variance = torch.stack(by_column).var(dim=1, correction=0).sum() * len(start)
        prior = _PRIOR * len(chosen) / min(len(x), _PRIOR_ROWS) * variance
        gradients = list(torch.autograd.grad((matrix * by_matrix).sum() + prior, settings))
        rate = _RATE * min(1, 3 * (1 - step / (steps + 1)))
        with torch.no_grad():
            adam(
                settings,
                gradients,
                first,
                second,
                [],
                counts,
                lr=rate,
                beta1=0.7,
                beta2=0.9,
                **_ADAM,
            )
    for setting in settings:
        setting.requires_grad_(False)
    return kernel()


def _whole_members(members: Members, most: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """A sample of rows by whole members, so that a search sees how one's rows resemble each
    other.
    """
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
    """A Cholesky factor, with as much added to the diagonal as it takes."""
    jitter = 1e-6 * float(matrix.diagonal().mean())
    while (found := torch.linalg.cholesky_ex(matrix)).info:
        matrix = matrix + (jitter := 10 * jitter) * torch.eye(len(matrix))  # Rounding broke it.
    return torch.as_tensor(found.L)


@dataclass(frozen=True)
class Process:
    """A Gaussian process that has been solved for its training rows."""

    kernel: Kernel
    anchors: Tensor
    shared_weights: Tensor
    x: Tensor
    rows_of: dict[int, slice]
    weights: Tensor
    # Each row's prediction, as if it had not been among them.
    left_out: Tensor

    def predict(self, x: NDArray[np.float32], members: Members) -> NDArray[np.float32]:
        rows, shared = torch.from_numpy(x), self.kernel.shared
        found = shared.product(rows, self.anchors, self.shared_weights)
        for member, asked in by_member(members):
            if known := self.rows_of.get(member):
                found[asked] += self.kernel.own.product(
                    rows[asked], self.x[known], self.weights[known]
                )
        return found.numpy()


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
        anchors, (weights, diagonal) = x, _exact(kernel, x, y, noise, own, blocks)
        shared_weights = weights
    else:
        anchors = x[rng.choice(len(x), min(len(x), most_anchors or ANCHORS), replace=False)]
        weights, diagonal, shared_weights = _low_rank(kernel, x, y, noise, own, blocks, anchors)
    left_out = y - weights / diagonal[:, None]
    rows_of = {int(members[rows.start]): rows for rows in own}
    return Process(kernel, anchors, shared_weights, x, rows_of, weights, left_out)


def _exact(
    kernel: Kernel, x: Tensor, y: Tensor, noise: Tensor, own: list[slice], blocks: list[Tensor]
) -> tuple[Tensor, Tensor]:
    """The rows' weights, and the diagonal of the kernel matrix's inverse."""
    matrix = torch.cat([kernel.shared(part, x) for part in torch.split(x, _ROWS_AT_ONCE)])
    matrix.diagonal().add_(noise)
    for rows, block in zip(own, blocks, strict=True):
        matrix[rows, rows] += block
    factor = _factor(matrix)
    return torch.cholesky_solve(y, factor), torch.cholesky_inverse(factor).diagonal()


def _low_rank(
    kernel: Kernel,
    x: Tensor,
    y: Tensor,
    noise: Tensor,
    own: list[slice],
    blocks: list[Tensor],
    anchors: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """As `_exact` and the anchors' weights, by Woodbury's identity, at a cost linear in the
    rows.
    """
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
    diagonal = torch.cat([each.diagonal() for each in inverses]) - scaled.square().sum(dim=1)
    return weights, diagonal, torch.linalg.solve_triangular(root.T, shared, upper=True)
