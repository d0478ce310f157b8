"""Rows that are dated far beyond all others, as by a mistyped year.

In the window, one would push its series' real periods into the past. So such rows wait outside
until enough others agree with them, or until the series' real periods have reached theirs.
"""

import numpy as np
from numpy.typing import NDArray

from tomrt.forecast.forecaster import Places
from tomrt.forecast.window import WindowRows
from tomrt.kernels.folded import Float32s

# Far rows are real once they have this many periods for half of the live series, or the second
# number for any.
_PERIODS_OF_MANY, _PERIODS_OF_ANY = 3, 8
# Beyond this many for each member, and the second number, the rows that waited longest are dropped.
_WAITING_PER_MEMBER, _LEAST_WAITING = 2, 1_000


def are_far(
    cells: WindowRows, is_new: NDArray[np.bool_], ends: Float32s, leap: int
) -> NDArray[np.bool_]:
    """For each row, whether it must wait outside the window. Those that are not new have waited.

    `ends` are the members' last periods. A step of more than `leap` periods is suspect.
    """
    before = float(np.fmax.reduce(ends, initial=-np.inf))
    if not np.isfinite(before):
        before = float(cells.periods.min(initial=np.inf))
    if is_new.all() and cells.periods.max(initial=before) - before <= leap:
        return ~is_new
    latest = _reached(cells.periods[is_new], before, leap)
    live = np.count_nonzero(ends >= before - leap)
    later = np.unique(cells.periods[cells.periods > latest])
    for group in np.split(later, 1 + np.flatnonzero(np.diff(later) > leap)):
        if len(group) < _PERIODS_OF_MANY:
            continue
        members = np.unique(cells.members[np.isin(cells.periods, group)])
        if 2 * len(members) >= live or len(group) >= _PERIODS_OF_ANY:
            latest = group[-1]
    # A table that fills a gap may end just before the rows that were given first.
    if latest > before + 1:
        latest = _reached(cells.periods, latest, 1)
    return np.asarray(cells.periods > latest)


def _reached(periods: NDArray[np.float64], start: float, leap: int) -> float:
    """The last of the periods that is reached from `start` with no step longer than `leap`."""
    later = np.append(start, np.unique(periods[periods > start]))
    return float(later[np.append(np.diff(later) > leap, True).argmax()])


def as_array(cells: WindowRows, members: int) -> Float32s:
    """Waiting rows as a model file stores them: [rows, 2 + columns], with each row once."""
    rows = np.column_stack(cells).astype(np.float32)
    first = np.sort(np.unique(np.nan_to_num(rows, nan=1e38), return_index=True, axis=0)[1])
    return np.asarray(rows[first][-(_WAITING_PER_MEMBER * members + _LEAST_WAITING) :])


def as_rows(waiting: Float32s) -> WindowRows:
    """The inverse of `as_array`."""
    return WindowRows(
        waiting[:, 0].astype(np.intp), waiting[:, 1].astype(np.float64), waiting[:, 2:]
    )


def of_members(waiting: Float32s, members: Places) -> Float32s:
    """The waiting rows of these members, numbered by their places among them."""
    kept = waiting[np.isin(waiting[:, 0], members)]
    order = np.argsort(members)
    kept[:, 0] = order[members[order].searchsorted(kept[:, 0])]
    return kept
