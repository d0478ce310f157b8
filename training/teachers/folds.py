"""Ways to split rows into folds, so that a teacher can predict rows that it has not seen."""

import itertools
from collections.abc import Callable

import numpy as np

from tomrt.training.data.training_rows import Rows
from tomrt.training.teachers.teacher import Rng

# More folds would each learn from more rows, and take longer in all.
FOLDS = 4

# Each row's fold. A row of none, which is -1, is never held out.
Folds = Callable[[Rows, Rng], np.ndarray]


def random_folds(rows: Rows, rng: Rng) -> np.ndarray:
    return rng.permutation(len(rows)) % FOLDS


def member_folds(rows: Rows, rng: Rng) -> np.ndarray:
    """Folds of whole members, so that each held-out row is one of an unknown member."""
    members, places = np.unique(rows.members, return_inverse=True)
    folds = rng.permutation(len(members))[places] % FOLDS
    return folds if len(members) > 1 else random_folds(rows, rng)


def one_fold(rows: Rows, rng: Rng) -> np.ndarray:
    """One fold of a sixth of the rows.

    Every teacher of a blend gets the same, to be compared on.
    """
    return np.where(np.random.default_rng(len(rows)).permutation(len(rows)) % 6, -1, 0)


def one_fold_at_first() -> Folds:
    """Folds that are `one_fold` in the first fit, which only chooses a size, and then random."""
    kinds = itertools.chain([one_fold], itertools.repeat(random_folds))
    return lambda rows, rng: next(kinds)(rows, rng)
