"""Knots at a column's thresholds, where the target jumps in ways that evenly spread ones miss."""

import numpy as np

from tomrt.kernels.folded import KNOTS, Float32s

# The candidates for a knot. The search costs their square.
_BINS = 256
# They must account for this share of the target's variance, and for this many rows' worth of it.
_LEAST_SHARE, _LEAST_ROWS = 0.002, 60


def sharp_knots(values: Float32s, y: Float32s, usual: Float32s) -> Float32s:
    """Knots that fit y far better than the `usual` ones, or else those.

    `y` is [rows, outputs], and neither it nor `values` has gaps.
    """
    points, bins = np.unique(values, return_inverse=True)
    if len(points) <= KNOTS:
        return usual
    if len(points) > _BINS:
        # Each bin stands at its first value, so that a common value keeps its own place.
        points = np.unique(np.quantile(values, np.linspace(0, 1, _BINS), method="lower"))
        bins = np.searchsorted(points, values, "right") - 1
    counts = np.bincount(bins)
    means = np.column_stack([np.bincount(bins, output) for output in y.T]) / counts[:, None]
    enough = y.var(axis=0).sum() * max(_LEAST_ROWS, _LEAST_SHARE * len(y))
    missed = _missed(points, means, counts, usual)
    if len(points) <= KNOTS or missed < enough + y.var(axis=0).sum() * len(points) / 2:
        return usual
    found = points[_best_path(points, means, counts)]
    found[[0, -1]] = usual[0], usual[-1]
    return found if missed - _missed(points, means, counts, found) > enough else usual


def _missed(points: Float32s, means: np.ndarray, counts: np.ndarray, knots: Float32s) -> float:
    """The squared error of the best curve that bends at these knots alone."""
    hats = np.column_stack([np.interp(points, knots, one_hot) for one_hot in np.eye(len(knots))])
    design, wanted = (each * np.sqrt(counts)[:, None] for each in (hats, means))
    return float(np.square(design @ np.linalg.lstsq(design, wanted)[0] - wanted).sum())


def _best_path(points: Float32s, means: np.ndarray, counts: np.ndarray) -> list[int]:
    """The KNOTS points whose joining lines pass nearest to all, by dynamic programming."""
    costs = np.full((len(points), len(points)), np.inf)
    for first in range(len(points) - 1):
        runs = (points[first + 1 :] - points[first]).astype(np.float64)[:, None]
        rises, weights = means[first + 1 :] - means[first], counts[first + 1 :, None]
        slopes = rises / runs
        yy, xy, xx = (
            np.cumsum(weights * each, axis=0) for each in (rises**2, runs * rises, runs**2)
        )
        costs[first, first + 1 :] = (yy - 2 * slopes * xy + slopes**2 * xx).sum(axis=1)
    best, choices = costs[0], []
    for _ in range(KNOTS - 2):
        totals = best[:, None] + costs
        best = totals.min(axis=0)
        choices.append(totals.argmin(axis=0))
    path = [len(points) - 1]
    for choice in reversed(choices):
        path.append(int(choice[path[-1]]))
    return [0, *reversed(path)]
