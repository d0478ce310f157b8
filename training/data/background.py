"""A few made-up rows that stand for a table, for explanations to start from.

Each column is cut into equal shares, and gives each share's mean or label. The columns are then
shuffled against each other until they go together as the table's do.
"""

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Category, Field, source_of

# More rows would make explanations more exact, and slower in proportion.
ROWS = 32

# The sample that the rows are made to match. A larger one only takes longer.
_JUDGED_ROWS, _JUDGED_CELLS = 20_000, 1 << 21
# How long the shuffling may go on, over each column and in all.
_MOST_SWEEPS, _MOST_SWAPS = 16, 1_500
_TRIED_DATES = 64
# In a tiny table the shares overlap, so that no mean is one row's own number.
_LEAST_SHARE = 3

Background = tuple[tuple[float | None, ...], ...]


def background(
    columns: tuple[Field, ...], cells: Float32s, target: Float32s, members: NDArray[np.intp] | None
) -> Background:
    """For each column, ROWS scaled cells, with None for a missing one.

    Labels are put in order by the `target`, so that the few that are kept are a fair sample.
    """
    rng = np.random.default_rng(0)
    most = max(8 * ROWS, min(_JUDGED_ROWS, _JUDGED_CELLS // len(columns)))
    rows = rng.choice(len(cells), min(len(cells), most), replace=False)
    cells, target = cells[rows].astype(np.float64), np.nan_to_num(target[rows])
    places: dict[str, list[int]] = {}
    for place, column in enumerate(columns):
        places.setdefault(source_of(column), []).append(place)
    shares, levels, share_levels = [], [], []
    for own in places.values():
        values, is_label = cells[:, own], isinstance(columns[own[0]], Category)
        level = _label_levels(values[:, 0], target) if is_label else values[:, 0]
        order = np.lexsort((values[:, 0], level))
        if members is not None:  # A member that lacks the column says nothing about its gaps.
            has = np.bincount(members[rows], ~np.isnan(level))[members[rows]] > 0
            order = order[has[order]] if has.any() else order
        cut = np.repeat(order, ROWS).reshape(ROWS, -1)
        middles = cut[:, cut.shape[1] // 2]
        if len(own) > 1:
            shares.append(_dates(values, cut, rng))
        else:
            shares.append(
                values[middles] if is_label else _means(level[_wide(cut)], level[middles])
            )
        levels.append(level)
        share_levels.append(level[middles] if is_label else shares[-1][:, 0])
    orders = _arranged(_standard(np.array(share_levels)), _standard(np.array(levels)), rng)
    found = np.empty((ROWS, len(columns)))
    for own, values, order in zip(places.values(), shares, orders, strict=True):
        found[:, own] = values[order]
    return tuple(
        tuple(None if cell != cell else float(f"{cell:.7g}") for cell in own)
        for own in found.T.tolist()
    )


def _label_levels(codes: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Each row's mean target among the rows of its label."""
    known = np.nan_to_num(codes + 1).astype(np.intp)
    means = np.bincount(known, target) / np.maximum(np.bincount(known), 1)
    return np.where(known > 0, means[known], np.nan)


def _wide(cut: np.ndarray) -> np.ndarray:
    """The shares of a column, widened to overlap if they hold too few rows."""
    size = min(max(cut.shape[1], _LEAST_SHARE * ROWS), cut.size)
    starts = np.linspace(0, cut.size - size, ROWS).astype(np.intp)
    return np.asarray(cut.ravel()[starts[:, None] + np.arange(size)])


def _means(shares: np.ndarray, middles: np.ndarray) -> np.ndarray:
    """Each share's mean, or NaN for one that is mostly missing."""
    means = np.nansum(shares, axis=1) / np.maximum((~np.isnan(shares)).sum(axis=1), 1)
    return np.where(np.isnan(middles), np.nan, means)[:, None]


def _dates(parts: np.ndarray, cut: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A real date from each share, so that its parts stay together. It keeps the most even draw."""
    draws = parts[cut[np.arange(ROWS), rng.integers(cut.shape[1], size=(_TRIED_DATES, ROWS))]]
    usual = np.sort(parts[cut.ravel()], axis=0)[cut.shape[1] // 2 :: cut.shape[1]]
    return np.asarray(draws[np.nansum(np.square(np.sort(draws, 1) - usual), (1, 2)).argmin()])


def _standard(levels: np.ndarray) -> np.ndarray:
    """Each row centred and of length 1, so that their products are correlations."""
    centred = np.nan_to_num(levels - _means(levels, np.zeros(len(levels))))
    return np.asarray(centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-12))


def _arranged(shares: np.ndarray, levels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each column, an order of its shares, found by swaps that best mend its correlations."""
    orders = rng.permuted(np.tile(np.arange(ROWS), (len(shares), 1)), axis=1)
    z = np.take_along_axis(shares, orders, axis=1)
    if not (sweeps := min(_MOST_SWEEPS, _MOST_SWAPS // len(z))):
        return orders
    wanted = levels @ levels.T
    for column in np.tile(np.arange(len(z)), sweeps):
        own, z[column] = z[column].copy(), 0
        slopes, products = (z @ own - wanted[column]) @ z, z.T @ z
        distances = products.diagonal() + products.diagonal()[:, None] - 2 * products
        steps = own - own[:, None]
        changes = 2 * steps * (slopes[:, None] - slopes) + steps**2 * distances
        best = list(divmod(int(changes.argmin()), ROWS))
        own[best], orders[column, best] = own[best[::-1]], orders[column, best[::-1]]
        z[column] = own
    return orders
