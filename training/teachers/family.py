"""A slow, accurate predictor of one target for all the members of a family.

It blends a Gaussian process with boosted trees, whose errors a second process mends member by
member.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from tomrt.base.extras import require
from tomrt.kernels.folded import Float32s
from tomrt.training.data.family import Members
from tomrt.training.data.weights import Weights, or_ones
from tomrt.training.teachers.blend import Predict, blend_shares
from tomrt.training.teachers.boosting import fit_boosting
from tomrt.training.teachers.features import Features
from tomrt.training.teachers.process import Kernel, fit_process, search

_SEARCH, _RESIDUAL_SEARCH = (30, 700), (15, 400)  # Steps, and the rows of each.
_FEW_ANCHORS = 300
_LEAST_BOOSTED_ROWS, _MOST_BOOSTED_OUTPUTS = 100, 10
# The process has tuned itself on the rows that judge it, so the shares lean hard towards halves.
_PRIOR, _PRIOR_PER_SETTING = 100.0, 5.0


@dataclass
class Findings:
    """What a first teacher found out, which spares the second its searches."""

    kernel: Kernel | None = None
    residual_kernel: Kernel | None = None
    # For members with rules of their own, their own teachers' shares. None if they need none.
    own_shares: Callable[[int], float] | None = None


class FamilyTeacher:
    def __init__(
        self,
        features: Features,
        x: Float32s,
        members: Members,
        y: Float32s,
        is_class: bool,
        findings: Findings,
        rng: np.random.Generator,
        is_late: Callable[[], bool],
        weights: Weights = None,
    ) -> None:
        self._weights = weights
        self._plain, self._is_class, self._rng = features.plain, is_class, rng
        self._mean, self._spread = (
            np.average(y, 0, weights),
            float(np.sqrt(y.var(axis=0).mean())) or 1.0,
        )
        centred = (y - self._mean) / self._spread
        rows, wanted = torch.from_numpy(x), torch.from_numpy(centred)
        groups = torch.from_numpy(features.groups)
        findings.kernel = findings.kernel or search(
            rows, members, wanted, groups, rng, *_SEARCH, is_late, weights
        )
        self._process = process = fit_process(
            findings.kernel,
            rows,
            members,
            wanted,
            rng,
            _FEW_ANCHORS if is_late() else None,
            weights,
        )
        left_out, self._trees_share = process.left_out.numpy(), 0.0
        if len(x) >= _LEAST_BOOSTED_ROWS and y.shape[1] <= _MOST_BOOSTED_OUTPUTS and not is_late():
            with_trees = self._fit_trees(x[:, : self._plain], members, centred, findings)
            prior = _PRIOR + _PRIOR_PER_SETTING * int(groups.max())
            self._trees_share = float(
                blend_shares([left_out, with_trees], centred, prior, weights)[1]
            )
            left_out = left_out + self._trees_share * (with_trees - left_out)
        self._known = self._finisher(left_out, y)
        self._unknown = self._finisher((process.left_out - process.own_left_out).numpy(), y)

    def _fit_trees(
        self, x: Float32s, members: Members, y: Float32s, findings: Findings
    ) -> Float32s:
        self._trees, left_out = fit_boosting(x, y, self._rng, self._weights)
        rows, errors = torch.from_numpy(x), torch.from_numpy(y - left_out)
        one_group = torch.zeros(x.shape[1], dtype=torch.int64)
        findings.residual_kernel = findings.residual_kernel or search(
            rows,
            members,
            errors,
            one_group,
            self._rng,
            *_RESIDUAL_SEARCH,
            row_weights=self._weights,
        )
        self._mending = fit_process(
            findings.residual_kernel, rows, members, errors, self._rng, _FEW_ANCHORS, self._weights
        )
        return np.asarray(left_out + self._mending.left_out.numpy())

    def _finisher(self, left_out: Float32s, y: Float32s) -> Predict:
        def unscaled(found: Float32s) -> Float32s:
            return np.asarray(found * self._spread + self._mean)

        weights = or_ones(self._weights, len(y))[:, None]
        calibrated = _calibration(unscaled(left_out), y, weights) if self._is_class else np.asarray
        return lambda found: calibrated(unscaled(found))

    def predict(self, x: Float32s, members: Members) -> Float32s:
        """The rows are sorted by member."""
        found, plain = self._process.predict(x, members), x[:, : self._plain]
        if self._trees_share:
            with_trees = self._trees(plain) + self._mending.predict(plain, members)
            found += self._trees_share * (with_trees - found)
        return self._known(found)

    def for_unknown(self, x: Float32s) -> Float32s:
        """Trees would take a member for the one that its columns give away, so they have no say."""
        return self._unknown(self._process.shared(torch.from_numpy(x)).numpy())


def _calibration(left_out: Float32s, y: Float32s, row_weights: Float32s) -> Predict:
    """From regressed one-hot classes to probabilities, by a softmax fitted on left-out answers."""
    minimize = require("scipy.optimize", "train").minimize

    def terms(regressed: Float32s) -> np.ndarray:
        return np.stack([np.log(regressed.clip(0.02, 1)), regressed], axis=-1, dtype=np.float64)

    def log_probabilities(weights: np.ndarray, given: np.ndarray) -> np.ndarray:
        logits = given[..., 0] + given @ weights[:2] + weights[2:]
        return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        found = log_probabilities(weights, known)
        errors = row_weights * (np.exp(found) - y)
        gradient = np.concatenate([np.tensordot(errors, known, 2), errors.sum(axis=0)])
        likelihood = (row_weights * y * found).sum()
        return float(0.1 * weights @ weights - likelihood), gradient + 0.2 * weights

    known = terms(left_out)
    fitted = minimize(loss, np.zeros(2 + y.shape[1]), jac=True, method="L-BFGS-B").x
    return lambda regressed: np.exp(log_probabilities(fitted, terms(regressed))).astype(np.float32)
