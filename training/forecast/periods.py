"""Turn a table's rows into the periods that a forecaster learns, with notes on what they
may mean.
"""

from dataclasses import dataclass

import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.forecast.aggregation import aggregated, are_available, with_zeros
from tomrt.forecast.forecaster import Observed, counted
from tomrt.forecast.frequency import Frequency
from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Category, Number, source_of
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.weights import or_ones

# With more of its periods doubled than this, a table has several rows for each.
_MOST_DOUBLED = 0.05
# A table with no zeros that lacks this share of its periods may be a list of sales.
_MANY_MISSING = 0.1
# A period has ended once its rows are as near to its end as in this share of training's periods.
_USUAL_PERIODS, _CLOSING_MARGIN = 0.98, 1.1
# Of a column's changes with the same period's target's: more than this gives the target away.
_TELLING_CORRELATION = 0.9


@dataclass(frozen=True)
class Periods:
    """A table's rows, as given and as whole periods."""

    # As the table has them, which is how a window takes them.
    given: Observed
    # What the networks learn from: whole periods of real demand.
    rows: Observed
    weights: Float32s
    has_several_rows: bool
    # As in the design.
    available: int
    past_only: tuple[int, ...]
    closing: float
    notes: list[str]


def periods_of(dataset: Dataset, frequency: Frequency) -> Periods:
    assert dataset.times and dataset.given is not None
    time_options, columns, times = (
        dataset.time_options,
        dataset.schema.columns,
        dataset.times.values,
    )
    members, places = np.array(dataset.whole.members), np.arange(len(times))
    given = Observed(members, frequency.periods(times), times, dataset.truth, dataset.given, places)
    available = next((i for i, c in enumerate(columns) if c.name == time_options.available), -1)
    past_only = tuple(i for i, c in enumerate(columns) if source_of(c) in time_options.past_only)
    classes = [target.name for target in dataset.schema.targets if isinstance(target, Category)]
    if classes and (time_options.aggregate or time_options.missing_periods):
        raise TomrtError(
            f"{classes[0]!r} is a class, which has no sum, mean or zero. Name it in --regression."
        )
    has_several_rows = bool(time_options.aggregate or np.mean(are_doubled(given)) > _MOST_DOUBLED)
    rows, closing, notes = given, 0.0, list[str]()
    if time_options.aggregate:
        opening, closing = (_usual_slack(given, frequency, end) for end in (0, 1))
        if _slack(given, frequency, 0)[0] > opening:
            given = given.part(given.periods > 0)
            notes.append(
                f"left out the period of {frequency.shown(0)}, as the table starts within it"
            )
        are_labels = np.array([isinstance(column, Category) for column in columns], dtype=bool)
        rows = aggregated(given, frequency, time_options.aggregate == "sum", are_labels, available)
    if time_options.missing_periods:
        firsts = np.full(dataset.member_count, np.nan)
        np.fmin.at(firsts, rows.members, rows.periods)
        rows = with_zeros(rows, frequency, firsts, available)
    is_kept = are_available(rows, available)
    if not is_kept.all():
        notes.append(
            f"{counted(int((~is_kept).sum()))} had nothing available, and do not count as demand"
        )
    if closing and _slack(given, frequency, 1)[-1] > closing:
        is_kept &= rows.periods < rows.periods.max()
        notes.append(
            f"the period of {frequency.shown(rows.periods.max())} has not ended, and waits for "
            "its other rows"
        )
    if not is_kept.any():
        raise TomrtError(
            f"{time_options.available!r} is false in every row. It must be true where there was "
            "stock."
        )
    rows = rows.part(is_kept)
    notes += [
        *_readings(dataset, frequency, rows, has_several_rows),
        *_giveaways(dataset, rows, {available, *past_only}),
    ]
    weights = or_ones(dataset.whole.weights, len(times))[rows.rows]
    return Periods(given, rows, weights, has_several_rows, available, past_only, closing, notes)


def are_doubled(rows: Observed) -> np.ndarray:
    """For each row, whether another has the same series and period, and one of the same targets."""
    keys = np.unique(rows.members * (rows.periods.max() + 1) + rows.periods, False, True)[1]
    doubled = np.zeros(len(rows), dtype=bool)
    for is_known in ~np.isnan(rows.targets.T):
        doubled |= is_known & (np.bincount(keys, is_known)[keys] > 1)
    return doubled


def _slack(rows: Observed, frequency: Frequency, end: int) -> np.ndarray:
    """For each period: the time from its start, or with `end` from its end, to its nearest row."""
    periods, places = np.unique(rows.periods, return_inverse=True)
    found = np.full(len(periods), np.inf)
    np.minimum.at(found, places, abs(rows.times - frequency.starts(periods + end)[places]))
    return found


def _usual_slack(rows: Observed, frequency: Frequency, end: int) -> float:
    inner = _slack(rows, frequency, end)[1:-1]
    return float(_CLOSING_MARGIN * np.quantile(inner, _USUAL_PERIODS, method="higher") + 1e-6)


def _readings(
    dataset: Dataset, frequency: Frequency, rows: Observed, has_several_rows: bool
) -> list[str]:
    """Notes for a table that reads two ways: which was taken, and how to get the other."""
    time_options, found, target = dataset.time_options, list[str](), dataset.schema.targets[0]
    if not isinstance(target, Number):
        return found
    if has_several_rows and not time_options.aggregate:
        found.append(
            f"a period of {frequency.name} has several rows, so the forecast is of one row's "
            f"{target.name!r}, and not of their total. Pass --aggregate sum to add them up, or "
            "--aggregate mean to keep this"
        )
    order = np.lexsort((rows.periods, rows.members))
    steps = np.diff(rows.periods[order])[np.diff(rows.members[order]) == 0]
    missing = (steps - 1).clip(min=0).sum()
    share = missing / max(missing + np.count_nonzero(steps), 1)
    if (
        share > _MANY_MISSING
        and not (time_options.missing_periods or time_options.available)
        and np.nanmin(rows.targets[:, 0]) > 0
    ):
        found.append(
            f"{share:.0%} of its periods of {frequency.name} are missing, and no {target.name!r} "
            "is 0. They were taken as unknown, so the forecast is for a period that has a row. If "
            "no row means no sale, pass --missing-periods zero"
            + ". If each row is one sale, also pass --aggregate sum and a --period"
            * (frequency.mean_length < 1)
        )
    return found


def _giveaways(dataset: Dataset, rows: Observed, declared: set[int]) -> list[str]:
    """Notes on columns that rise and fall with the same period's target, as footfall does with
    sales.
    """
    rows = rows.part(np.lexsort((rows.periods, rows.members))[-100_000:])
    follows, found = np.diff(rows.members) == 0, []

    def changes(x: np.ndarray) -> np.ndarray:
        """Each change from one period to the next, over its series' mean absolute change."""
        steps, members = np.nan_to_num(np.diff(x))[follows], rows.members[1:][follows]
        sizes = np.bincount(members, abs(steps)) / np.bincount(members).clip(1)
        return np.asarray((steps / (sizes[members] + 1e-300)).clip(-4, 4))

    y, target = changes(rows.targets[:, 0]), dataset.schema.targets[0].name
    for place, (column, cells) in enumerate(zip(dataset.schema.columns, rows.cells.T, strict=True)):
        is_measured = (
            isinstance(column, Number) and not column.source and len(np.unique(cells[:5_000])) > 12
        )
        if is_measured and place not in declared and len(y) > 30:
            x = changes(cells)
            if x @ y > _TELLING_CORRELATION * np.linalg.norm(x) * np.linalg.norm(y):
                found.append(
                    f"{column.name!r} nearly gives the same period's {target!r} "
                    "away. If it is known only afterwards, name it in --past-only"
                )
    return found
