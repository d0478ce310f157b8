"""A teacher for each member on its own rows: what sharing must beat, and its cure if it hurts."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch

from tomrt.kernels.folded import Float32s
from tomrt.training.data.family import Members, runs
from tomrt.training.data.weights import Weights, of_rows, or_ones, relative
from tomrt.training.teachers.blend import Predict, fit_teacher
from tomrt.training.teachers.process import fit_process, search

_SEARCH = 20, 300  # Steps, and the rows of each.
_LEAST_ROWS = 4
# They are worth their time if they remove this share of the error, by this many standard errors.
_LEAST_GAIN, _LEAST_CERTAINTY = 0.02, 2.5
# A member's share leans towards the usual one, as if that rested on this many of its own rows.
_PRIOR_ROWS = 30


class OwnTeachers:
    def __init__(
        self, x: Float32s, members: Members, y: Float32s, is_class: bool, weights: Weights = None
    ) -> None:
        self._x, self._y, self._is_class, self._weights = x, y, is_class, weights
        self._rows = {int(members[rows.start]): rows for rows in runs(members)}
        self._fitted: dict[int, Predict] = {}

    def largest(self, count: int) -> list[int]:
        return sorted(self._rows, key=lambda m: self._rows[m].start - self._rows[m].stop)[:count]

    def fit(
        self, members: Iterable[int], rng: np.random.Generator, is_late: Callable[[], bool]
    ) -> None:
        for member in members:
            if member in self._rows and member not in self._fitted and not is_late():
                rows = rng.permutation(np.arange(len(self._x))[self._rows[member]])
                self._fitted[member] = _as_a_lone_table(
                    self._x[rows], self._y[rows], self._is_class, of_rows(self._weights, rows), rng
                )

    def predict(self, x: Float32s, members: Members) -> Float32s:
        """NaN for a member that has none."""
        found = np.full((len(x), self._y.shape[1]), np.nan, dtype=np.float32)
        for rows in runs(members):
            if predict := self._fitted.get(int(members[rows.start])):
                found[rows] = predict(x[rows, : self._x.shape[1]])
        return found


def own_shares(
    members: Members, together: Float32s, alone: Float32s, truth: Float32s, weights: Weights = None
) -> Callable[[int], float] | None:
    """Each member's share for its own teacher, from held-out rows. None if they do not help."""
    judged = ~np.isnan(alone + truth)[:, 0]
    roots = np.sqrt(or_ones(weights, len(truth)))[:, None]
    errors, changes = ((roots * (each - together))[judged] for each in (truth, alone))
    along, squares = (errors * changes).sum(axis=1), np.square(changes).sum(axis=1) + 1e-12
    usual = float(np.clip(along.sum() / (squares.sum() + 1e-12), 0, 1))
    gains = 2 * usual * along - usual**2 * squares
    doubt = _LEAST_CERTAINTY * np.sqrt(np.square(along - usual * squares).sum()) * usual
    if len(gains) < _PRIOR_ROWS or not gains.sum() > max(
        _LEAST_GAIN * np.square(errors).sum(), doubt
    ):
        return None
    found = {}
    for rows in runs(members := members[judged]):
        weight = (count := rows.stop - rows.start) / (count + _PRIOR_ROWS)
        own = np.clip(along[rows].sum() / squares[rows].sum(), 0, 1)
        found[int(members[rows.start])] = float(usual + weight * (own - usual))
    return lambda member: found.get(member, usual)


def _constant(answer: Float32s, rows: Float32s) -> Float32s:
    return np.tile(answer, (len(rows), 1))


def _as_a_lone_table(
    x: Float32s, y: Float32s, is_class: bool, weights: Weights, rng: np.random.Generator
) -> Predict:
    """Half a lone table's teacher and half a process, on rows scaled as that table's would be."""
    varies, weights = np.ptp(x, axis=0) > 0, None if weights is None else relative(weights)
    if len(x) < _LEAST_ROWS or not varies.any() or not np.ptp(y, axis=0).any():
        return partial(_constant, np.average(y, 0, weights))
    is_number = ((x != 0) & (x != 1)).any(axis=0)
    centre, scale = x.mean(axis=0) * is_number, np.where(is_number, x.std(axis=0) + 1e-6, 1)
    middle, spread = (0.0, 1.0) if is_class else (float(y.mean()), float(y.std()) + 1e-12)

    def scaled(rows: Float32s) -> Float32s:
        return np.ascontiguousarray(((rows - centre) / scale)[:, varies], dtype=np.float32)

    teacher = fit_teacher(
        scaled(x), (y - middle) / spread, is_class, int(rng.integers(2**31)), weights=weights
    )
    process = _process(scaled(x), (y - middle) / spread, weights, rng)

    def predict(rows: Float32s) -> Float32s:
        other = process(asked := scaled(rows))
        if is_class:
            other = other.clip(0, 1) / other.clip(0, 1).sum(axis=1, keepdims=True)
        return np.asarray((teacher(asked) + other) * spread / 2 + middle)

    return predict


def _process(x: Float32s, y: Float32s, weights: Weights, rng: np.random.Generator) -> Predict:
    """It finds the columns that matter to this member, which the family's process cannot."""
    mean, spread, one = (
        np.average(y, 0, weights),
        float(np.sqrt(y.var(axis=0).mean())),
        np.zeros(len(x), np.intp),
    )
    rows, wanted = torch.from_numpy(x), torch.from_numpy((y - mean) / spread)
    kernel = search(rows, one, wanted, torch.arange(x.shape[1]), rng, *_SEARCH, row_weights=weights)
    process = fit_process(kernel, rows, one, wanted, rng, row_weights=weights)
    return lambda asked: process.predict(asked, np.zeros(len(asked), np.intp)) * spread + mean
