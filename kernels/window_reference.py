"""A window's features in plain NumPy, one window at a time. csrc/window_features.h must agree.

The series is standardised, and its outliers are set aside. The regressors' effects and the seasons
are then taken out, and what is left is smoothed at several speeds. Each of those steps gives the
history network some inputs, and some candidates for the forecast.
"""

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.window_features import (
    GAP_LAGS,
    MOST_DELAY,
    MOST_DEVIATION,
    RAW_LAGS,
    SUMMARIES,
    Prior,
    WindowFeatures,
    Windows,
    WindowSettings,
    WindowSummary,
)

Array = NDArray[np.float64]

# At each end of the values' range: the most that may be outliers.
_MOST_OUTLIERS = 4
# A z this far beyond a fence is not even a seasonal peak.
_ABSURD = 3
# One period moves an average as if its error were at most so many times its recent ones.
_MOST_ERRORS = 3
# Beside a short season, one this long is read only for its special days. They are measured against
# the mean of so many periods around them.
_LONG_SEASON, _USUAL_DAYS = 200, 29
_TREND_AVERAGES = [2, 4, 6]


def window_features(
    settings: WindowSettings, windows: Windows, steps: NDArray[np.integer]
) -> WindowFeatures:
    count, channels = len(steps), windows.values.shape[2] - len(settings.may_drift)
    shapes = (SUMMARIES,), (settings.inputs,), (1 + settings.candidates, steps.shape[1])
    found = WindowFeatures(*(np.zeros((count, *shape), np.float32) for shape in shapes))
    for index, (summary, inputs, candidates) in enumerate(zip(*found, strict=True)):
        values = windows.values[windows.members[index]].astype(np.float64)
        y, prior = values[:, windows.channels[index]], windows.priors[windows.prior_rows[index]]
        if not len(known := np.flatnonzero(~np.isnan(y))):
            summary[: WindowSummary.USUAL_ERROR + 1] = prior[
                Prior.EMPTY + np.array([0, 1, 2, 3, 3])
            ]
            summary[[WindowSummary.LATENESS, WindowSummary.LOW_FENCE, WindowSummary.HIGH_FENCE]] = (
                np.nan
            )
            summary[WindowSummary.HEADROOM] = 3
            summary[WindowSummary.USUAL :][: len(settings.may_drift)] = np.nan
            continue
        own, summary[WindowSummary.LATENESS] = (
            slice(known[0], known[-1] + 1),
            len(y) - known[-1] - 1,
        )
        phases = windows.phases[:, windows.phase_starts[index] + known[0] :]
        reader = _Reader(settings, prior.astype(np.float64), summary, phases, steps[index])
        inputs[:], candidates[:] = reader.read(y[own], values[own, channels:])
    return found


def _decay(half_life: float | Array) -> Array:
    return np.asarray(np.exp2(-1 / np.maximum(half_life, 1e-9)))


def _recency(count: int, half_life: float) -> Array:
    """Each period's weight, which is 1 for the last."""
    return np.maximum(_decay(half_life) ** np.arange(count)[::-1], 1e-12)


def _squashed(x: Array) -> Array:
    """Soften outliers: small values stay, and large ones grow only as their root."""
    return np.asarray(x / np.sqrt(1 + abs(x) / 4))


def _padded(values: Array, count: int, before: float = 0) -> Array:
    """The last `count` values, with `before` in front where there are fewer."""
    return np.append(np.full(count, before), values)[len(values) :]


class _Reader:
    """Works out one window's features, and fills in its summary on the way."""

    def __init__(
        self,
        settings: WindowSettings,
        prior: Array,
        summary: np.ndarray,
        phases: np.ndarray,
        steps: np.ndarray,
    ) -> None:
        self.settings, self.prior, self.summary = settings, prior, summary
        self.phases, self.steps = phases, steps

    def read(self, y: Array, x: Array) -> tuple[Array, Array]:
        """The inputs and the candidates. The first and the last of `y` are known."""
        self.y, self.is_ratio = y, self.prior[Prior.IS_RATIO] > 0
        self._standardise()
        deviations, trends = self._deviations(x)
        # A past-only column acts some periods later, so its latest values reach the first steps.
        delayed = np.zeros((len(y) + MOST_DELAY + 1, x.shape[1]))
        for k, delay in enumerate(self.settings.delays):
            delayed[delay : delay + len(y), k] = deviations[:, k]
        self.deviations = delayed[: len(y)]
        peaks = (abs(deviations) > 1) & np.array(self.settings.explains_peaks, dtype=bool)
        is_explained = self.kept | peaks.any(axis=1)
        self.highest = np.nanmax(self.z[is_explained])
        self.slopes = self._slopes(np.where(is_explained, self.z, self.bounded))
        self.delayed_effects = delayed[len(y) + self.steps.clip(max=MOST_DELAY)] @ self.slopes
        self.rest = self.adjusted = self.z - self.deviations @ self.slopes
        seasons = [
            self._special_days(i) if i and length >= _LONG_SEASON else self._without_season(i)
            for i, length in enumerate(self.settings.season_lengths)
        ]
        self._smooth()
        inputs = self._inputs([own for own, _ in seasons])
        candidates = self._candidates([own for _, own in seasons], float(-self.slopes @ trends))
        self._fade_if_stopped()
        return _squashed(inputs), candidates / self.spread

    def _standardise(self) -> None:
        """Turn the values into z, and set fences well outside all but the few most extreme."""
        y, prior, known = self.y, self.prior, np.sort(self.y[~np.isnan(self.y)])
        seen = self.seen = len(known)
        rank = 0 if seen < 5 else min(1 + seen // 16, _MOST_OUTLIERS)
        ends = known[[rank, -1 - rank]]
        mean = known.clip(*ends).mean()
        offset, unit = 0, abs(mean) / 2
        if not self.is_ratio:
            offset, unit = (
                mean,
                3 * abs(known.clip(*ends) - mean).mean() + prior[Prior.USUAL_UNIT] / seen**2,
            )
        unit, self.zero_share = (
            max(unit, prior[Prior.LEAST_UNIT]),
            np.mean(known == 0) * self.is_ratio,
        )
        z, (bottom, top) = (np.arcsinh(((v - offset) / unit).clip(-1e15, 1e15)) for v in (y, ends))
        margin = (top - bottom + 0.1) * (0.65 + 5 / seen) + 4 * self.zero_share
        # A series that has kept well above zero does not fall near it by chance.
        least = bottom / 4 if self.is_ratio and bottom > 0.55 else -np.inf
        low, high = self.fences = max(bottom - margin, least), top + margin
        kept = self.kept = (z >= low) & (z <= high)
        # Two or more at the end, beyond the same fence, are a new level.
        run = np.cumprod((z > high if z[-1] > high else z < low)[::-1]).sum()
        kept[len(z) - run * (run > 1) :] = True
        self.last, self.z = (
            z[-1],
            np.where(kept | ((z > low - _ABSURD) & (z < high + _ABSURD)), z, np.nan),
        )
        self.bounded = np.where(kept, self.z, self.z.clip(low, high))
        weights = self.weights = _recency(len(z), self.settings.length / 3)
        self.middle = np.average(z[kept], weights=weights[kept])
        variance = np.average((z[kept] - self.middle) ** 2, weights=weights[kept])
        self.spread = np.sqrt(variance + prior[Prior.USUAL_SPREAD] ** 2 * (1 / seen**2 + 1e-4))
        self.summary[[WindowSummary.OFFSET, WindowSummary.UNIT, WindowSummary.SPREAD]] = (
            offset,
            unit,
            self.spread,
        )
        self.summary[[WindowSummary.LOW_FENCE, WindowSummary.HIGH_FENCE]] = low, high

    def _deviations(self, x: Array) -> tuple[Array, Array]:
        """Each regressor less its usual value, and how fast that rises.

        The usual value is a mean. The more of a trend there is, the more it is Brown's double
        exponential smoothing instead, which steady inflation leaves no lag in.
        """
        deviations, trends = np.zeros(x.shape), np.zeros(x.shape[1])
        time, decay = np.arange(1 - len(x), 1), _decay(self.settings.length / 8)
        for k, (column, may_drift) in enumerate(zip(x.T, self.settings.may_drift, strict=True)):
            self.summary[WindowSummary.USUAL + k], is_known = np.nan, ~np.isnan(column)
            if not is_known.any():
                continue
            t, latest = time[is_known], column[is_known][-1]
            w, v = decay**-t, (column[is_known] - latest).clip(-50, 50)
            mean, t, v = latest + w @ v / w.sum(), t - w @ t / w.sum(), v - w @ v / w.sum()
            explained = (w @ (t * v)) ** 2 / ((w @ t**2 + 1) * (w @ v**2 + 0.01))
            drift = np.clip((explained - 0.15) / 0.35, 0, 1) * (may_drift and len(x) >= 8)
            once, twice = column[is_known][0], 0.0
            for place in np.flatnonzero(is_known):
                deviations[place, k] = column[place] - mean - drift * (once + twice - mean)
                change = np.clip(column[place] - once, -3 * MOST_DEVIATION, 3 * MOST_DEVIATION)
                once, twice = once + (1 - decay) * change, twice + (1 - decay) * (change - twice)
            self.summary[WindowSummary.USUAL + k] = mean + drift * (once + twice - mean)
            trends[k] = drift * (1 - decay) * twice
        return _squashed(deviations.clip(-MOST_DEVIATION, MOST_DEVIATION)), trends

    def _slopes(self, z: Array) -> Array:
        """The regressors' slopes, by ridge regression on what a level and a short season leave."""
        settings, rows = self.settings, np.column_stack([z, self.deviations])
        has_season = 4 * next(iter(settings.season_lengths), np.inf) <= settings.length
        count = settings.season_phases[0] if has_season else 1
        indices, visits, seen = np.zeros((count, rows.shape[1])), np.zeros(count), 0
        level, gram = np.zeros(rows.shape[1]), np.zeros((rows.shape[1],) * 2)
        for t in np.flatnonzero(~np.isnan(self.bounded)):
            phase = self.phases[0, t] if has_season else 0
            error = rows[t] - level - indices[phase]
            weight = self.weights[t] * (0.2 if has_season and not visits[phase] else 1)
            gram += (seen > 0) * weight * np.outer(error, error)
            if self.kept[t]:
                seen, visits[phase] = seen + 1, visits[phase] + 1
                level += (rate := max(settings.regression_rate, 1 / seen)) * error
                indices[phase] += (
                    has_season * (1 - rate) * max(0.15, 1 / (visits[phase] + 1)) * error
                )
        own, k = gram[1:, 1:], np.arange(len(gram) - 1)
        trust = min(1, 2 * self.spread / self.prior[Prior.USUAL_SPREAD])
        moments = gram[1:, 0] + settings.ridge * trust * self.prior[Prior.SLOPES + k]
        slopes = np.linalg.solve(own + settings.ridge * np.eye(len(k)), moments)
        slopes[slopes * (settings.signs or 0) < 0] = 0
        self.summary[WindowSummary.SLOPES + k] = slopes
        self.summary[WindowSummary.EVIDENCE + k] = own.diagonal() / (
            own.diagonal() + settings.ridge
        )
        return np.asarray(slopes)

    def _trend(self, length: int) -> Array:
        """A centred moving average, which goes on straight to both ends."""
        count, width = len(self.z), min(length, len(self.z))
        terms = self.kept * np.nan_to_num(self.adjusted - self.middle), self.kept
        sums, counts = (np.convolve(each, np.ones(width), "valid") for each in terms)
        means, span = sums / np.maximum(counts, 1), min(count - width, width)
        early, late = np.array([means[span] - means[0], means[-1] - means[-1 - span]]) / (
            span + width / 8
        )
        before, after = np.arange(-(width // 2), 0), np.arange(1, width - width // 2)
        return np.concatenate([means[0] + early * before, means, means[-1] + late * after])

    def _without_season(self, season: int) -> tuple[list[float], Array]:
        """Take it out of `adjusted`, and return its inputs and its candidates.

        Its strength is how well each period is told by the others of its phase.
        """
        length, size = self.settings.season_lengths[season], self.settings.season_phases[season]
        count = len(self.z)
        phases, asked = self.phases[season, :count], self.phases[season, count + self.steps]
        detrended = np.nan_to_num(self.adjusted - self.middle - self._trend(length))
        # An outlier is a seasonal peak unless a usual value in its phase says otherwise.
        used = self.kept | (
            ~np.isnan(self.adjusted) & (np.bincount(phases, self.kept, size) == 0)[phases]
        )
        slow, fast = (used * _recency(count, half_life) for half_life in (5 * length, length))
        slow_weight, fast_weight = (np.bincount(phases, each, size) for each in (slow, fast))
        last, last_rest = np.zeros(size), np.full(size, np.nan)
        last[phases[used]], last_rest[phases[used]] = detrended[used], self.rest[used]
        if 4 * length <= count and self.zero_share < 0.1:
            # Each index is fitted again to values near it, so that holidays move it little.
            means = (np.bincount(phases, slow * detrended, size) / (slow_weight + 1e-9))[phases]
            bound = 2 * np.average(abs(detrended - means), weights=slow)
            detrended = detrended.clip(means - bound, means + bound)
        slow_sum, fast_sum = (np.bincount(phases, each * detrended, size) for each in (slow, fast))

        support = np.where(slow_weight[phases] - slow > 1e-3, slow_weight[phases] - slow, 0)
        others = (support > 0) * (slow_sum[phases] - slow * detrended) / np.maximum(support, 1e-3)
        slow = slow * (support > 0)
        own = slow @ (detrended * others) / (slow @ detrended**2 + 1e-4 * self.spread**2)
        belief, pairs = 8 * (1.05 - np.clip(own, 0, 1)), slow.sum()
        usual = self.prior[Prior.STRENGTHS + season]
        strength = np.clip((pairs * own + belief * usual) / (pairs + belief), 0, 0.999)
        self.summary[WindowSummary.STRENGTHS + season] = strength

        def trusted(weight: Array) -> Array:
            return np.asarray(weight * strength / (weight * strength + 1 - strength))

        others *= trusted(support)
        self.adjusted = self.adjusted - others
        recent = others[np.maximum(count - np.array([1, 1, 2, 3]), 0)].mean()
        near, shares = (asked[:, None] + np.arange(-2, 3)) % size, np.array([1, 2, 3, 2, 1])
        mean = slow_sum[asked] / (slow_weight[asked] + 1e-9)
        index = trusted(slow_weight[asked]) * mean
        lately = fast_sum[asked] / (fast_weight[asked] + 1e-20)
        smoothed = slow_sum[near] @ shares / (slow_weight[near] @ shares + 1e-6)
        changes = lately - mean, last[asked] - mean, smoothed - mean
        angle, is_short = 2 * np.pi * phases[-1] / size, 4 * length <= self.settings.length
        inputs = [
            strength,
            np.log1p(pairs / length),
            is_short * np.sin(angle),
            is_short * np.cos(angle),
        ]
        return inputs, np.array(
            [index, mean - index, *changes, recent + 0 * mean, last_rest[asked]]
        )

    def _special_days(self, season: int) -> tuple[list[float], Array]:
        """A long season's inputs and candidates. Two turns are too few to take it out by.

        Its first candidate is how far both turns stood out on that day, where they agree.
        """
        length, size, count = (
            self.settings.season_lengths[season],
            self.settings.season_phases[season],
            len(self.z),
        )
        phases, asked = self.phases[season, :count], self.phases[season, count + self.steps]
        trend = self._trend(_USUAL_DAYS)
        spikes = np.nan_to_num(self.adjusted - self.middle - trend)
        last, before, usual = np.full((3, size), np.nan)
        for t in np.flatnonzero(~np.isnan(self.adjusted)):
            before[phases[t]], last[phases[t]], usual[phases[t]] = (
                last[phases[t]],
                spikes[t],
                trend[t],
            )

        def beyond_noise(x: Array) -> Array:
            noise = abs(spikes).sum() / self.seen
            return np.asarray(np.nan_to_num(x - x.clip(-noise, noise)))

        once, twice = beyond_noise(last[asked]), beyond_noise(before[asked])
        agreed = np.where(
            np.isnan(before[asked]), once / 3, once.clip(twice.clip(max=0), twice.clip(min=0))
        )
        then = count - 1 - length
        course = np.nan_to_num(usual[asked] - (trend[then] if then >= 0 else np.nan))
        echo = beyond_noise(spikes[[max(then, 0)]] * (then >= 0)) / (1 + self.steps)
        last = np.nan_to_num(last)
        near = (last[(asked + 1) % size] + last[asked - 1]) / 2
        angle, is_short = 2 * np.pi * phases[-1] / size, 4 * length <= self.settings.length
        inputs = [0, np.log1p(count / length), is_short * np.sin(angle), is_short * np.cos(angle)]
        return inputs, np.array(
            [agreed, once - agreed, last[asked] - once, twice - agreed, near, course, echo]
        )

    def _fade_if_stopped(self) -> None:
        """A run of zeros that is much longer than any before takes the whole forecast to zero."""
        known = self.y[~np.isnan(self.y)]
        if not self.is_ratio or known[-1] or not known.any():
            return
        others = np.flatnonzero(known)
        run, longest = len(known) - 1 - others[-1], np.diff(others, prepend=-1).max() - 1
        evidence = max(run - longest, 0) * np.log(
            (others[-1] + 2 - len(others)) / (others[-1] + 2) + 0.01
        )
        faded = [
            WindowSummary.LEVEL,
            WindowSummary.SPREAD,
            WindowSummary.USUAL_ERROR,
            *range(WindowSummary.SLOPES, WindowSummary.USUAL),
        ]
        self.summary[faded] /= 1 + min((evidence / 35) ** 4, 1e3)

    def _smooth(self) -> None:
        """Exponential smoothing at each half-life. Those that erred least make the level."""
        settings, times = self.settings, np.flatnonzero(self.kept)
        values, decays = self.adjusted[times] - self.middle, _decay(np.array(settings.half_lives))
        middling = 1.5 * settings.half_lives[4]
        rates = 1 - _decay(
            np.array([settings.length / 4, middling, settings.half_lives[2], middling])
        )
        # The mean absolute error over a long, a middling and a short time, and then the bias.
        levels, errors = np.zeros(len(decays)), np.zeros((4, len(decays)))
        for seen, value in enumerate(values):
            residual, slack = value - levels, 0.05 * self.spread + 10 * self.zero_share
            usual = _MOST_ERRORS * errors[2] + (slack if seen >= 4 else np.inf)
            bounded = residual.clip(-usual, usual)
            if seen:
                latest = np.array([*[abs(residual)] * 3, bounded])
                errors += np.maximum(rates, 1 / seen)[:, None] * (latest - errors)
            levels += np.maximum(1 - decays, 1 / (seen + 1)) * np.where(
                decays > 0, bounded, residual
            )
        least = 0.01 * self.spread
        self.errors, self.levels = errors[:2].mean(axis=0) + least, self.middle + levels
        shares = (self.errors.min() / self.errors) ** 16
        self.level = self.levels @ shares / shares.sum()
        self.mean_errors = errors @ shares / shares.sum() + [least, least, least, 0]
        of_zeros = 0.4 * self.zero_share**2 * max(self.spread, self.prior[Prior.USUAL_SPREAD])
        long, lately, _, bias = self.mean_errors
        # Errors that keep one sign are how far the level lags behind steady growth.
        self.lag = bias * np.clip(4 * (abs(bias) / lately - 0.25 - 2 / len(values)), 0, 1)
        # A rise in the errors counts sooner than a fall.
        lately = max((long + 2 * lately) / 3, lately) + 0.03 * self.spread
        self.usual_error = max(lately, 0.15 * self.spread) + self.spread / len(values) + of_zeros
        self.summary[[WindowSummary.LEVEL, WindowSummary.USUAL_ERROR]] = (
            self.level,
            self.usual_error,
        )
        room = (
            max(self.highest - self.level, 0) + self.prior[Prior.USUAL_SPREAD] / 2 + self.zero_share
        )
        self.summary[WindowSummary.HEADROOM] = (room + 2 / len(values)) / self.usual_error

        w = decays[_TREND_AVERAGES, None] ** np.arange(len(values))[::-1]
        t = times - (w @ times / w.sum(axis=1))[:, None]
        # A slope that is much steeper than the usual step is one jump, which will not go on.
        steepest = 1.5 * self.errors[0]
        self.trends = ((w * t) @ values / ((w * t * t).sum(axis=1) + 2)).clip(-steepest, steepest)

    def _inputs(self, of_seasons: list[list[float]]) -> Array:
        settings, usual_error, spread, prior = (
            self.settings,
            self.usual_error,
            self.spread,
            self.prior,
        )
        long, middling, recent, bias = self.mean_errors
        is_zero = (self.y == 0) & self.is_ratio
        return np.hstack(
            [
                _padded(self.kept * np.nan_to_num(self.adjusted - self.level), settings.lags)
                / usual_error,
                _padded(np.nan_to_num(self.bounded - self.middle), RAW_LAGS) / spread,
                _padded(1.0 - self.kept, GAP_LAGS, 1),
                (self.levels - self.level) / usual_error,
                np.log(self.errors / usual_error),
                self.trends * np.array(settings.half_lives)[_TREND_AVERAGES] / usual_error,
                np.log([usual_error / spread, recent / usual_error, middling / long]),
                [
                    bias / usual_error,
                    (self.level - self.middle) / spread,
                    np.log1p(self.seen),
                    self.seen**-0.5,
                ],
                [
                    self.zero_share,
                    is_zero[-RAW_LAGS:].sum() / RAW_LAGS,
                    np.log1p(np.cumprod(is_zero[::-1]).sum()),
                ],
                np.log(
                    [
                        spread / prior[Prior.USUAL_SPREAD],
                        self.summary[WindowSummary.UNIT] / prior[Prior.USUAL_UNIT],
                    ]
                ),
                *of_seasons,
                np.column_stack([self.slopes / usual_error, self.deviations[-1]]).ravel(),
            ]
        )

    def _candidates(self, of_seasons: list[Array], drift: float) -> Array:
        """The baseline and the candidate forecasts.

        `drift` is what the regressors' own trends would wrongly add in each period.
        """
        ahead, seasonal = self.steps + 1.0, 0.0 * self.steps
        is_long = [i > 0 and n >= _LONG_SEASON for i, n in enumerate(self.settings.season_lengths)]
        seasonal += sum(own[0] / (1 + long) for own, long in zip(of_seasons, is_long, strict=True))
        baseline = seasonal + self.lag + drift * (ahead - 1) + self.delayed_effects
        for own, long in zip(of_seasons, is_long, strict=True):  # To the last value of the phase.
            own[-1] = own[-1] if long else np.nan_to_num(own[-1] - self.level - baseline)
        damping = 4 * np.array(self.settings.half_lives)[_TREND_AVERAGES, None]
        to_outlier = (not self.kept[-1]) * (np.clip(self.last, *self.fences) - self.level)
        to_zero = (-self.level - seasonal).clip(-3 * self.spread, 3 * self.spread) * (
            self.zero_share > 0
        )
        return np.vstack(
            [
                baseline,
                (self.levels - self.level)[:, None] + 0 * ahead,
                self.trends[:, None] * ahead / (1 + ahead / damping),
                [to_outlier + 0 * ahead, to_zero, drift * (ahead - 1)],
                *of_seasons,
            ]
        )
