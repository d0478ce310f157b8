"""Turn rows into one for each series and period, as `aggregate` and `missing_periods` say."""

import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_FORECAST_ROWS
from tomrt.forecast.forecaster import Observed
from tomrt.forecast.frequency import Frequency


def aggregated(
    rows: Observed, frequency: Frequency, sums: bool, are_labels: np.ndarray, available: int
) -> Observed:
    """One row for each series and period, with targets summed or averaged and numbers averaged.

    A label is that of the first row, and `are_labels` marks those columns. Each row is timed at its
    period's end. A period is `available` only if all of its rows are.
    """
    span = np.ptp(rows.periods) + 1 if len(rows) else 1
    _, first, groups = np.unique(rows.members * span + rows.periods, True, True)

    def means(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        totals, counts = np.zeros((2, len(first), values.shape[1]))
        np.add.at(totals, groups, np.nan_to_num(values))
        np.add.at(counts, groups, ~np.isnan(values))
        return totals / np.where(counts > 0, counts, np.nan), counts

    own, (targets, counts) = rows.part(first), means(rows.targets)
    cells = np.where(are_labels, own.cells, means(rows.cells)[0])
    if available >= 0:
        cells[groups[rows.cells[:, available] == 0], available] = 0
    ends = frequency.starts(own.periods + 1)
    return Observed(
        own.members, own.periods, ends, targets * counts if sums else targets, cells, own.rows
    )


def with_zeros(
    rows: Observed, frequency: Frequency, firsts: np.ndarray, available: int
) -> Observed:
    """The rows, and one with targets of 0 for each period up to the last that a member lacks.

    `firsts` are each member's first period, or NaN. The new rows have the cells of their
    member's row before, or else none, and count as available.
    """
    last = rows.periods.max()
    sizes = np.nan_to_num(last - firsts + 1).clip(min=0).astype(np.intp)
    if sizes.sum() > MAX_FORECAST_ROWS:
        raise TomrtError(
            f"with zeros for the missing periods it has {sizes.sum():,} rows, and the limit is "
            f"{MAX_FORECAST_ROWS:,}. Pass a longer --period, or give a shorter history."
        )
    members, starts = np.arange(len(firsts)).repeat(sizes), np.cumsum(sizes) - sizes
    periods = np.arange(len(members)) + (firsts - starts)[members]
    row_at = np.full(len(members), -1)
    row_at[(starts[rows.members] + rows.periods - firsts[rows.members]).astype(np.intp)] = range(
        len(rows)
    )
    before = row_at[np.maximum.accumulate(np.where(row_at >= 0, np.arange(len(members)), 0))]
    own = rows.part(before[is_new := row_at < 0])
    members, periods = members[is_new], periods[is_new]
    cells = np.where(
        ((own.members == members) & (own.periods < periods))[:, None], own.cells, np.nan
    )
    cells[:, np.arange(cells.shape[1]) == available] = np.nan
    zeros = Observed(
        members, periods, frequency.starts(periods + 1), np.zeros_like(own.targets), cells, own.rows
    )
    return rows.joined(zeros)


def are_available(rows: Observed, available: int) -> np.ndarray:
    """For each row, whether it had stock, by the column at `available`.

    A blank, or -1, means yes.
    """
    return np.asarray((rows.cells[:, np.arange(rows.cells.shape[1]) == available] != 0).all(axis=1))
