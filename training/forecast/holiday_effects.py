"""Find a table's holidays, and the few patterns in which its series respond to them.

Each pattern becomes one regressor, so that each series has its own slope on it. A holiday's effect
is measured against the median of like periods around it.
"""

import datetime
import warnings

import msgspec
import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.base.extras import require
from tomrt.forecast.forecaster import Observed
from tomrt.forecast.frequency import Float64s, Frequency
from tomrt.forecast.holidays import Holidays, Region, are_weekends, holiday_frequency
from tomrt.schema.fields import Category, Field

# The years past training's last that are stored.
YEARS_AHEAD = 15
# The most patterns, the share of the error near holidays that a further one must remove, and the
# rounds that fit each.
_MOST_PATTERNS, _LEAST_GAIN, _ROUNDS = 3, 0.15, 4
# Limits on the rows, targets and regions, which bound the time that this takes.
_JUDGED_ROWS, _JUDGED_TARGETS, _MOST_REGIONS = 400_000, 8, 300
_EPOCH = datetime.date(1970, 1, 1)


def holidays_of(
    stated: str, columns: tuple[Field, ...], frequency: Frequency, rows: Observed
) -> Holidays:
    """A table's holidays with their patterns.

    `stated` is a region, or names a column of regions.
    """
    if not frequency.has_dates:
        raise TomrtError("holidays need a time column of dates. Give one, or leave out --holidays.")
    place = next((i for i, column in enumerate(columns) if column.name == stated), -1)
    column = columns[place] if place >= 0 else None
    regions = list(map(str, column.labels)) if isinstance(column, Category) else [stated]
    if len(regions) > _MOST_REGIONS:
        raise TomrtError(
            f"{stated!r} has {len(regions):,} regions, and the limit is {_MOST_REGIONS}."
        )
    own = holiday_frequency(frequency)
    first, last = (_date(day).year for day in (rows.times.min(), rows.times.max()))
    years = range(max(first - 1, 1), min(last + YEARS_AHEAD, 9_998) + 1)
    names, found = dict[str, int](), []
    for region in regions:
        dates, titles = zip(*_dated(region, years), strict=True)
        days = np.array([(date - _EPOCH).days for date in dates], np.float64)
        is_kept = ~own.are_days_off(days, periods := own.periods(days))
        codes = np.array([names.setdefault(title, len(names)) for title in titles])
        found.append(
            Region(
                region, tuple(periods[is_kept].astype(int).tolist()), tuple(codes[is_kept].tolist())
            )
        )
    ends = [(datetime.date(year, 1, 1) - _EPOCH).days for year in (years.start, years.stop)]
    start, stop = own.periods(np.array(ends, np.float64)).astype(int).tolist()
    around = (7, 7) if own.mean_length < 2 else (2, 1) if own.mean_length < 20 else (0, 0)
    dated = Holidays(tuple(found), place, tuple(names), start, stop, *around, ())
    return msgspec.structs.replace(dated, patterns=_patterns(dated, frequency, rows))


def _date(day: float) -> datetime.date:
    return _EPOCH + datetime.timedelta(int(np.clip(day, -700_000, 2_900_000)))


def _dated(region: str, years: range) -> list[tuple[datetime.date, str]]:
    """A region's holidays as dates and names, with Easter, which moves sales even if no day off."""
    package, (country, _, part) = (
        require("holidays", "train"),
        region.strip().replace("_", "-").partition("-"),
    )
    try:
        found = package.country_holidays(
            country.upper(), part.upper() or None, years, language="en_US"
        )
    except NotImplementedError:
        raise TomrtError(
            f"--holidays: {region!r} is no country or region that the holidays package knows, "
            "and no input column. Write it like US or DE-BY. A lone task column must first be "
            "copied under another name."
        ) from None
    pairs = [(date, name) for date in sorted(found) for name in found.get_list(date)]
    if not any("Easter Sunday" in name for _, name in pairs):
        easter = require("dateutil.easter", "train").easter
        pairs += [(easter(year), "Easter Sunday") for year in years]
    return pairs


def _residuals(frequency: Frequency, rows: Observed) -> tuple[np.ndarray, np.ndarray, Float64s]:
    """Rows, their series, and how far each target is from the median of like periods around it."""
    week = 7 / frequency.mean_length
    lags = round(week) * np.arange(1, 4) if week > 2 else np.arange(2, 5)
    keys = rows.members * (np.ptp(rows.periods) + 1 + lags[-1]) + rows.periods
    keys, chosen = (each[-_JUDGED_ROWS:] for each in np.unique(keys, return_index=True))
    around = keys[:, None] + np.append(lags, -lags)
    places, members, found = (
        keys.searchsorted(around).clip(max=len(keys) - 1),
        rows.members[chosen],
        [],
    )
    for index, y in enumerate(rows.targets[chosen].T[:_JUDGED_TARGETS]):
        sizes = np.bincount(members, np.nan_to_num(abs(y))) / np.bincount(members).clip(1)
        z = np.arcsinh(2 * y / (sizes[members] + 1e-300))
        with warnings.catch_warnings(action="ignore"):  # Some rows have no neighbours.
            residuals = z - np.nanmedian(
                np.where(keys[places] == around, z[places], np.nan), axis=1
            )
        is_known = ~np.isnan(residuals)
        found.append(
            (chosen[is_known], members[is_known] * _JUDGED_TARGETS + index, residuals[is_known])
        )
    chosen, series, residuals = map(np.concatenate, zip(*found, strict=True))
    return chosen, np.unique(series, return_inverse=True)[1], residuals


def _patterns(
    holidays: Holidays, frequency: Frequency, rows: Observed
) -> tuple[tuple[float, ...], ...]:
    """The patterns of effects.

    Each is fitted to what the earlier ones left, with a loading by series.
    """
    chosen, series, residuals = _residuals(frequency, rows)
    regions = rows.cells[chosen, holidays.column] if holidays.column >= 0 else 0.0 * chosen
    own, span = holiday_frequency(frequency), holidays.last - holidays.first + 1
    days = regions * span + own.periods(frequency.starts(rows.periods[chosen])) - holidays.first
    series, residuals, days = (each[~np.isnan(days)] for each in (series, residuals, days))
    if not len(days):
        return ()
    days, regression, found = (
        days.astype(np.intp),
        _Regression(holidays, own),
        list[tuple[float, ...]](),
    )
    is_near, loadings = regression.is_near[days], np.ones(series.max() + 1)
    for _ in range(_MOST_PATTERNS):
        for _ in range(_ROUNDS):
            effects, by_day = regression.fitted(days, loadings[series], residuals)
            x = by_day[days]
            loadings = np.bincount(series, x * residuals) / (np.bincount(series, x * x) + 1e-9)
            loadings /= np.sqrt(np.mean(loadings**2)) + 1e-30
        slopes = np.bincount(series, x * residuals) / (np.bincount(series, x * x) + 1e-9)
        left = residuals - slopes[series] * x
        # A later pattern must take a good share of what holidays add to the usual errors.
        usual = np.mean(residuals[~is_near] ** 2) if not is_near.all() else 0
        gain = np.sum(residuals**2 - left**2) - usual * (len(loadings) + np.count_nonzero(effects))
        if not x.any() or (found and gain < _LEAST_GAIN * np.sum(residuals[is_near] ** 2)):
            break
        found.append(tuple((effects / abs(effects).max()).round(4).tolist()))
        residuals = left
        energies = np.bincount(series, is_near * residuals**2)
        own_days = np.bincount(days, residuals * (series == energies.argmax()), len(by_day))
        loadings = np.bincount(series, is_near * residuals * own_days[days])
    return tuple(found)


class _Regression:
    """Fits holidays' effects.

    One on a day sums three: any holiday's, this one's, and a weekend's.
    """

    def __init__(self, holidays: Holidays, frequency: Frequency) -> None:
        sparse, span = require("scipy.sparse", "train"), holidays.last - holidays.first + 1
        shape = len(holidays.names), 2, holidays.before + 1 + holidays.after
        regions, periods, names, offsets = holidays.occurrences
        entries = np.ravel_multi_index(
            (names, 1 * are_weekends(frequency, periods), offsets), shape
        )
        days, size = regions * span + periods - holidays.first, int(np.prod(shape))
        occurs = sparse.csr_array(
            (np.ones(len(days)), (days, entries)), (len(holidays.regions) * span, size)
        )
        name, weekend, offset = np.indices(shape).reshape(3, -1)
        shared, own = weekend * shape[2] + offset, (2 + 2 * name) * shape[2] + offset
        terms = np.concatenate([shared, own, (own + shape[2])[weekend > 0]])
        entries = np.concatenate([np.arange(size), np.arange(size), np.flatnonzero(weekend)])
        self._effects = sparse.csr_array((np.ones(len(terms)), (entries, terms)))
        self._design, self.is_near = occurs @ self._effects, occurs.sum(axis=1) > 0
        # In the noise's variance. Days further from a holiday are less likely to differ.
        self._prior = (
            4.0 / (1 + abs(np.arange(self._design.shape[1]) % shape[2] - holidays.before)) ** 2
        )

    def fitted(
        self, days: np.ndarray, loadings: Float64s, residuals: Float64s
    ) -> tuple[Float64s, Float64s]:
        """The effects as `Holidays` stores them, and their sum on each day.

        Series share their shocks, so each day counts once. Effects that stand out are shrunk less.
        """
        weights = np.bincount(days, loadings**2, self._design.shape[0])
        seen = np.flatnonzero(weights > 0)
        y = np.bincount(days, loadings * residuals, len(weights))[seen] / weights[seen]
        noise = (np.quantile(abs(y), 0.6) / 0.84) ** 2 + 1e-12 if len(y) else 1.0
        used = np.flatnonzero(self._design[seen].sum(axis=0))
        x, found = self._design[seen][:, used], np.zeros(self._design.shape[1])
        gram, moments, variances = (x.T @ x).toarray(), x.T @ y, self._prior[used]
        for _ in range(_ROUNDS):
            found[used] = np.linalg.solve(gram + np.diag(1 / variances), moments)
            variances = found[used] ** 2 / noise + 0.2 * self._prior[used]
        found[found**2 < 0.1 * noise] = 0
        return self._effects @ found, self._design @ found
