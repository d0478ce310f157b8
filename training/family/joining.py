"""Fit new members' contexts under a frozen network, with the first members' contexts as a prior.

It is Gauss-Newton on many members at once. One whose rows do not suit that prior also tries a far
wider one, and keeps whichever makes its rows more likely.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.folded import Float32s
from tomrt.schema.likelihoods import Likelihoods
from tomrt.schema.network import Network
from tomrt.schema.tasks import Schema
from tomrt.training.data.training_rows import Rows
from tomrt.training.data.weights import or_ones
from tomrt.training.family.frozen import FrozenNetwork
from tomrt.training.models.family_model import RANK

# The first members' contexts were pulled towards their mean by having few rows, so a new one's
# prior has this many times their standard deviation. The wide prior has the second, and the third
# in every direction.
_USUAL_PRIOR, _WIDE_PRIOR, _WIDE_EVERYWHERE = 2.3, 4.0, 0.15
# Gauss-Newton steps under the usual prior and the wide one. More seldom change the result.
_STEPS, _WIDE_STEPS = 5, 15
# A step that does not lower the cost is tried again at these shares of its length.
_STEP_SHARES = (1.0, 0.4, 0.1)
# A member whose error is this many times the family's does not suit it.
_POOR_FIT = 1.3
# How far the prior lets outputs move beyond what the members show, and the power of their number
# by which that fades. More suits an odd new member, and overfits a usual one.
_UNSEEN_SPREAD, _UNSEEN_FADING = 0.6, 0.75
# A larger member is sampled down to so many rows, and a batch holds about so many numbers.
_MOST_ROWS, _FLOATS_AT_ONCE = 4_096, 1 << 19


@dataclass(frozen=True)
class _Batch:
    """Members with about as many rows, padded with rows whose targets are NaN."""

    sums: Float32s  # [members, rows, width]
    targets: Float32s  # [members, rows, outputs]
    weights: Float32s  # [members, rows, targets]: 0 with no target, and else 1 in the mean

    def take(self, members: np.ndarray) -> "_Batch":
        return _Batch(self.sums[members], self.targets[members], self.weights[members])


def prior_of(
    contexts: Float32s, frozen: FrozenNetwork, cells: Float32s, added: Float32s
) -> Float32s:
    """A prior for new contexts: the mean of these, and then the main directions in which they vary.

    With `added`, the sums of the real `cells` are a usual member's.
    """
    slopes = frozen.with_slopes(frozen.sums(cells[:: 1 + len(cells) // 256]) + added)[1]
    slopes, mean = slopes.reshape(-1, slopes.shape[-1]), contexts.mean(axis=0)
    _, effects, felt = np.linalg.svd(slopes / np.sqrt(len(slopes)), full_matrices=False)
    # A few members show little of how members differ, so the prior also lets the outputs move.
    unseen = (
        _UNSEEN_SPREAD / len(contexts) ** _UNSEEN_FADING / (effects[0] + 1e-9) * felt[: RANK // 2]
    )
    seen = (contexts - mean) / np.sqrt(len(contexts))
    _, sizes, directions = np.linalg.svd(np.vstack([seen, unseen]), full_matrices=False)
    return np.vstack([mean, (sizes[:, None] * directions)[:RANK]], dtype=np.float32)


class Joiner:
    """Fits contexts for members of one family's network."""

    def __init__(
        self,
        network: Network,
        schema: Schema,
        prior: Float32s,
        noise: Sequence[float],
        class_loss: str,
    ) -> None:
        self._frozen = FrozenNetwork(network, schema)
        self._likelihoods = Likelihoods(schema.targets, class_loss)
        self._mean, directions, self._noise = prior[0], prior[1:], np.array(noise)
        covariance = _WIDE_PRIOR**2 * directions.T @ directions.astype(np.float64)
        wide = np.linalg.cholesky(covariance + _WIDE_EVERYWHERE**2 * np.eye(prior.shape[1]))
        self._usual, self._wide = _USUAL_PRIOR * directions, wide.T.astype(np.float32)
        pairs = zip(self._likelihoods.each, noise, strict=True)
        self._precisions = np.array([each.precision(error) for each, error in pairs], np.float32)

    def contexts(
        self, rows: Rows, count: int, must_hurry: Callable[[float], bool] = lambda done: False
    ) -> Float32s:
        """A context for each of `count` members. One with no rows gets the first members' mean."""
        found, done = np.tile(self._mean, (count, 1)), 0
        for members, batch in self._batches(rows):
            is_late = must_hurry(done / count)
            offsets, cost = self._most_likely(batch, self._usual, 1 if is_late else _STEPS)
            if not is_late and len(poor := np.flatnonzero(self._fits_poorly(batch, offsets))):
                wider, less = self._most_likely(batch.take(poor), self._wide, _WIDE_STEPS)
                offsets[poor] = np.where((less < cost[poor])[:, None], wider, offsets[poor])
            found[members] += offsets
            done += len(members)
        return found

    def unsuited(self, rows: Rows, contexts: Float32s) -> NDArray[np.bool_]:
        """For each member, whether its error is far above the family's, even in its context."""
        found = np.zeros(len(contexts), dtype=bool)
        for members, batch in self._batches(rows):
            found[members] = self._fits_poorly(batch, contexts[members] - self._mean)
        return found

    def _fits_poorly(self, batch: _Batch, offsets: Float32s) -> NDArray[np.bool_]:
        found = self._likelihoods.mean(self._frozen.outputs(batch.sums + offsets[:, None]))
        errors = batch.weights * self._likelihoods.errors(found, batch.targets) / self._noise
        known = np.count_nonzero(batch.weights, axis=(1, 2))
        return np.asarray(np.nansum(errors, axis=(1, 2)) > _POOR_FIT * known + 2 * np.sqrt(known))

    def _batches(self, rows: Rows) -> Iterator[tuple[np.ndarray, _Batch]]:
        order = np.argsort(rows.members, kind="stable")
        members, firsts, sizes = np.unique(
            rows.members[order], return_index=True, return_counts=True
        )
        kept = np.minimum(sizes, _MOST_ROWS)
        classes = np.ceil(2 * np.log2(kept))
        for alike in (np.flatnonzero(classes == each) for each in np.unique(classes)):
            most = int(kept[alike].max())
            floats = (
                len(alike) * max(most * self._likelihoods.spans[-1].stop, RANK) * len(self._mean)
            )
            for part in np.array_split(alike, min(len(alike), -(-floats // _FLOATS_AT_ONCE))):
                real = np.arange(most) < kept[part, None]
                # A very large member gives an even sample of its rows.
                places = (
                    firsts[part, None] + np.arange(most) * sizes[part, None] // kept[part, None]
                )
                chosen = rows.part(order[places[real]])
                sums = np.zeros((*real.shape, len(self._mean)), np.float32)
                truth = np.full((*real.shape, chosen.targets.shape[1]), np.nan, np.float32)
                weights = np.zeros(real.shape, np.float32)
                sums[real] = self._frozen.sums(chosen.cells) + self._mean
                truth[real] = chosen.targets
                weights[real] = or_ones(chosen.weights, len(chosen))
                weights *= (kept[part] / weights.sum(axis=1))[:, None]
                targets = self._likelihoods.encode(truth.reshape(real.size, -1)).reshape(
                    *real.shape, -1
                )
                yield members[part], _Batch(sums, targets, weights[..., None] * ~np.isnan(truth))

    def _most_likely(
        self, batch: _Batch, basis: Float32s, steps: int
    ) -> tuple[Float32s, np.ndarray]:
        """Each member's offset from the mean, and its negative log evidence, by Laplace."""
        u = np.zeros((len(batch.sums), len(basis)), np.float32)
        cost = self._cost(batch, u, basis)
        for _ in range(steps):
            gradient, hessian = self._derivatives(batch, u, basis)
            step = np.linalg.solve(hessian, -gradient[..., None])[..., 0]
            waiting = np.arange(len(u))
            for share in _STEP_SHARES:
                tried = (u[waiting] + share * step[waiting]).astype(np.float32)
                found = self._cost(batch.take(waiting) if share < 1 else batch, tried, basis)
                better = found < cost[waiting]
                u[waiting[better]], cost[waiting[better]] = tried[better], found[better]
                waiting = waiting[~better]
        return u @ basis, cost + np.linalg.slogdet(hessian)[1] / 2

    def _cost(self, batch: _Batch, u: Float32s, basis: Float32s) -> np.ndarray:
        """Each member's negative log posterior, up to a constant."""
        outputs = self._frozen.outputs(batch.sums + (u @ basis)[:, None])
        losses = batch.weights * self._precisions * self._likelihoods.losses(outputs, batch.targets)
        return np.asarray(np.nansum(losses, axis=(1, 2)) + np.square(u).sum(axis=1) / 2)

    def _derivatives(
        self, batch: _Batch, u: Float32s, basis: Float32s
    ) -> tuple[np.ndarray, np.ndarray]:
        outputs, slopes = self._frozen.with_slopes(batch.sums + (u @ basis)[:, None])
        slopes = (slopes.reshape(-1, slopes.shape[-1]) @ basis.T).reshape(*outputs.shape, -1)
        weights = batch.weights * self._precisions
        by_output = self._likelihoods.gradient(outputs, batch.targets, weights)
        parts = [
            each.whitened(outputs[..., span], slopes[..., span, :])
            * weights[..., place, None, None] ** 0.5
            for place, (each, span) in enumerate(self._likelihoods.pairs)
        ]
        design = np.concatenate(parts, axis=2, dtype=np.float64).reshape(len(u), -1, len(basis))
        gradient = u + np.einsum("mro,mrob->mb", by_output, slopes)
        return gradient, design.mT @ design + np.eye(len(basis))
