"""Fit members' contexts under a frozen network, with the founders' spread as their prior.

It is Gauss-Newton on many members at once. One whose rows do not suit that prior also tries a far
wider one, and keeps whichever makes its rows more likely.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomrt.base.display import progress_bar
from tomrt.kernels.folded import Float32s
from tomrt.network import Network
from tomrt.schema import Schema, spans
from tomrt.training.data.family import MemberRows
from tomrt.training.data.weights import or_ones
from tomrt.training.loop.run import Run
from tomrt.training.models.family import RANK
from tomrt.training.models.frozen import Frozen
from tomrt.training.teachers.distillation import as_answers

# The founders' contexts were pulled towards their mean by having few rows, so a newcomer gets more.
_SPREAD = 2.3
_WIDE_SPREAD, _WIDE_EVERYWHERE = 4.0, 0.15
_STEPS, _WIDE_STEPS = 5, 15
_STEP_SHARES = (1.0, 0.4, 0.1)
# A member whose error is this many times the family's does not suit it.
_POOR_FIT = 1.3
_MOST_ROWS = 4_096
_FLOATS_AT_ONCE = 1 << 21
# A few founders show little of how members differ, so their prior also allows the outputs to move
# by this much, over a power of their count.
_UNSEEN_SPREAD, _UNSEEN_POWER = 0.6, 0.75
_SENSED_ROWS = 256


@dataclass(frozen=True)
class _Batch:
    """Members with about as many rows, padded with rows whose answers are NaN."""

    sums: Tensor  # [members, rows, width]
    answers: Tensor  # [members, rows, outputs]
    weights: Tensor  # [members, rows, 1], with a mean of 1 in each member

    def take(self, members: Tensor) -> "_Batch":
        return _Batch(self.sums[members], self.answers[members], self.weights[members])


def prior_of(contexts: Float32s, frozen: Frozen, cells: Float32s, added: Float32s) -> Float32s:
    """Their mean, and then the main directions of their spread.

    With `added`, the sums of the real `cells` are a usual member's.
    """
    mean = contexts.mean(axis=0)
    sums = frozen.sums(cells[:: 1 + len(cells) // _SENSED_ROWS]) + torch.from_numpy(added)
    slopes = frozen.with_slopes(sums)[1].flatten(0, 1).numpy()
    _, effects, felt = np.linalg.svd(slopes / np.sqrt(len(slopes)), full_matrices=False)
    unseen = (
        _UNSEEN_SPREAD / len(contexts) ** _UNSEEN_POWER / (effects[0] + 1e-9) * felt[: RANK // 2]
    )
    seen = (contexts - mean) / np.sqrt(len(contexts))
    _, sizes, directions = np.linalg.svd(np.vstack([seen, unseen]), full_matrices=False)
    return np.vstack([mean, (sizes[:, None] * directions)[:RANK]], dtype=np.float32)


class Joiner:
    def __init__(
        self, network: Network, schema: Schema, prior: Float32s, noise: tuple[float, ...]
    ) -> None:
        self.frozen, self._schema = Frozen(network, schema), schema
        self._mean, directions = torch.tensor(prior[0]), torch.tensor(prior[1:])
        everywhere = _WIDE_EVERYWHERE * torch.eye(prior.shape[1])
        covariance = _WIDE_SPREAD**2 * directions.T @ directions + everywhere.square()
        self._usual, self._wide = _SPREAD * directions, torch.linalg.cholesky(covariance).T
        self._noise = torch.tensor(
            np.repeat(noise, [t.size for t in schema.targets]), dtype=torch.float32
        )
        self._is_number = torch.ones(len(self._noise), dtype=torch.bool)
        for span in self.frozen.classes:
            self._is_number[span] = False

    def contexts(self, rows: MemberRows, count: int, run: Run, title: str = "") -> Float32s:
        """One for each of `count` members. One with no rows gets the founders' mean."""
        found, done = self._mean.repeat(count, 1), 0
        with progress_bar(title, run.progress and bool(title)) as report:
            for members, batch in self._batches(rows):
                found[members] = self._fitted(batch)
                report((done := done + len(members)) / count, f"{done:,} of {count:,} tasks")
        return found.numpy()

    def unsuited(self, rows: MemberRows, contexts: Float32s) -> NDArray[np.bool_]:
        """For each member, whether its error is far above the family's, even in its context."""
        found = np.zeros(len(contexts), dtype=bool)
        for members, batch in self._batches(rows):
            found[members] = self._fits_poorly(
                batch, torch.from_numpy(contexts[members]) - self._mean
            )
        return found

    def _fits_poorly(self, batch: _Batch, offsets: Tensor) -> Tensor:
        errors = (
            self.frozen.finished(self.frozen.outputs(batch.sums + offsets[:, None])) - batch.answers
        )
        firsts = [span.start for span in spans(self._schema.targets)]
        known = (~batch.answers[..., firsts].isnan()).sum(dim=(1, 2))
        return (batch.weights * errors.square() / self._noise).nansum(
            dim=(1, 2)
        ) > _POOR_FIT * known + 2 * known.sqrt()

    def _batches(self, rows: MemberRows) -> Iterator[tuple[np.ndarray, _Batch]]:
        members, firsts, sizes = np.unique(rows.members, return_index=True, return_counts=True)
        kept = np.minimum(sizes, _MOST_ROWS)
        classes = np.ceil(2 * np.log2(kept))
        for alike in (np.flatnonzero(classes == each) for each in np.unique(classes)):
            most = int(kept[alike].max())
            floats = most * len(self._mean) * len(self._noise)
            for part in np.array_split(
                alike, min(len(alike), -(-len(alike) * floats // _FLOATS_AT_ONCE))
            ):
                real = np.arange(most) < kept[part, None]
                # A very large member gives an even sample of its rows.
                places = (
                    firsts[part, None] + np.arange(most) * sizes[part, None] // kept[part, None]
                )
                chosen, mask = rows.take(places[real]), torch.from_numpy(real)
                sums = torch.zeros((*real.shape, len(self._mean)))
                answers = torch.full((*real.shape, len(self._noise)), torch.nan)
                sums[mask] = self.frozen.sums(chosen.cells) + self._mean
                answers[mask] = torch.from_numpy(as_answers(self._schema.targets, chosen.targets))
                weights = torch.zeros(real.shape)
                weights[mask] = torch.from_numpy(or_ones(chosen.weights, len(chosen)))
                weights /= weights.sum(1, keepdim=True) / mask.sum(1, keepdim=True)
                yield members[part], _Batch(sums, answers, weights[..., None])

    def _fitted(self, batch: _Batch) -> Tensor:
        offsets, surprise = self._most_likely(batch, self._usual, _STEPS)
        if len(poor := torch.nonzero(self._fits_poorly(batch, offsets))[:, 0]):
            wider, less = self._most_likely(batch.take(poor), self._wide, _WIDE_STEPS)
            better = less < surprise[poor]
            offsets[poor[better]] = wider[better]
        return self._mean + offsets

    def _most_likely(self, batch: _Batch, basis: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """Each member's offset from the mean, and minus the log of its evidence, by Laplace."""
        u = torch.zeros(len(batch.sums), len(basis))
        cost = self._cost(batch, u, basis)
        for _ in range(steps):
            outputs, slopes = self.frozen.with_slopes(batch.sums + (u @ basis)[:, None])
            design, errors = self._weighted(outputs, slopes @ basis.T, batch)
            step, volume = _ridge(design, errors + design @ u[..., None])
            step, waiting = step - u, torch.arange(len(u))
            for share in _STEP_SHARES:
                tried = u[waiting] + share * step[waiting]
                found = self._cost(batch.take(waiting) if share < 1 else batch, tried, basis)
                better = found < cost[waiting]
                u[waiting[better]], cost[waiting[better]] = tried[better], found[better]
                waiting = waiting[~better]
        return u @ basis, cost + volume

    def _cost(self, batch: _Batch, u: Tensor, basis: Tensor) -> Tensor:
        outputs = self.frozen.outputs(batch.sums + (u @ basis)[:, None])
        each = (outputs - batch.answers).square() / (2 * self._noise)
        for span in self.frozen.classes:
            each[..., span] = -batch.answers[..., span] * outputs[..., span].log_softmax(dim=-1)
        return (batch.weights * each).nansum(dim=(1, 2)) + u.square().sum(dim=1) / 2

    def _weighted(self, outputs: Tensor, slopes: Tensor, batch: _Batch) -> tuple[Tensor, Tensor]:
        """The least-squares problem that the likelihood is near here: its matrix and right side."""
        found, answers, roots = self.frozen.finished(outputs), batch.answers, batch.weights.sqrt()
        for span in self.frozen.classes:
            own = slopes[..., span, :]
            own -= (found[..., span, None] * own).sum(dim=-2, keepdim=True)
        deviations = torch.where(self._is_number, self._noise, found.clamp(min=1e-4)).sqrt()
        weights = (
            torch.where(self._is_number, 1 / deviations, deviations) * ~answers.isnan() * roots
        )
        errors = (roots * (answers - found) / deviations).nan_to_num()
        return (slopes * weights[..., None]).flatten(1, 2), errors.flatten(1)[..., None]


def _ridge(design: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """Least squares with a unit ridge, on the smaller side, and half its log determinant."""
    design, wanted = design.double(), wanted.double()
    few_rows = design.shape[1] < design.shape[2]
    square = design @ design.mT if few_rows else design.mT @ design
    factor = torch.linalg.cholesky(square + torch.eye(square.shape[1]))
    solved = torch.cholesky_solve(wanted if few_rows else design.mT @ wanted, factor)
    solved = design.mT @ solved if few_rows else solved
    return solved[..., 0].float(), factor.diagonal(dim1=1, dim2=2).log().sum(dim=1).float()
