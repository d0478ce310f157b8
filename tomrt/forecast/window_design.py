"""The design of a forecaster that keeps windows: its channels, its features and its predictions.

A channel is a numeric target, or the share of one class. Each goes through the same networks alone.
It is modelled on the scale z = asinh((value - offset) / unit), where a forecast is

    z = level + usual_error * (baseline + the row network's output)

`offset`, `unit`, `level` and `usual_error`, the size of recent one-step errors, all come from the
series' window.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from tomrt.base.entries import Entry
from tomrt.base.limits import MAX_CHANNELS, MAX_WIDTH
from tomrt.forecast.forecaster import COLUMN, CellAt, Design, Finite, Index, Positive, Target
from tomrt.forecast.frequency import Season
from tomrt.forecast.holidays import Holidays
from tomrt.kernels.formulas import Formula, constant, slot, total
from tomrt.kernels.history import Shape, State
from tomrt.kernels.window_features import (
    AVERAGES,
    MOST_DELAY,
    MOST_DEVIATION,
    MOST_REGRESSORS,
    MOST_SEASONS,
    PRIORS,
    WindowSettings,
)

OUTPUTS = "mean", "median", "lower scale", "upper scale"
# Whatever the network says, an interval also grows as this power of the periods ahead.
GROWTH = 0.2
# The bounds of z and of an error scale's logarithm, and a class's least share.
MOST_Z, MOST_LOG_SCALE, LEAST_SHARE = 40.0, 8.0, 2e-3

# An effect that is extrapolated soon errs by far. So a forecast counts only by this share where it
# lies above its series' highest value, and more than so many usual errors above its path.
SHARE_BEYOND, FREE_ERRORS = 0.25, 2.0
# No z lies further than this above that highest value, one period ahead.
CEILING = 1.5

Single = Annotated[float, Meta(ge=-1e30, le=1e30)]


class Channel(Entry, frozen=True):
    """One series of numbers that is forecast: a numeric target, or the share of one class."""

    target: Index
    # What is usual among its series. kernels/window_features.py names the entries.
    priors: Annotated[tuple[Single, ...], Meta(min_length=PRIORS, max_length=PRIORS)]
    # A class's code, or -1.
    label: Annotated[int, Meta(ge=-1)] = -1
    # A window holds (value - origin) / scale, so that float32 keeps small steps on a large number.
    origin: Finite = 0.0
    scale: Positive = 1.0


class Regressor(Entry, frozen=True):
    """A known column, or a pattern of holidays, on which each series has its own slope."""

    column: Index
    centre: Finite
    scale: Positive
    # Of a category: it is 1 for this label, and 0 for the others.
    label: Annotated[int, Meta(ge=-1)] = -1
    # Above 0, it is the logarithm of the column or of this, and its usual value may drift.
    log_floor: Annotated[float, Meta(ge=0, lt=1e308)] = 0.0
    # Above 0, it is known only afterwards, and acts so many periods later.
    delay: Annotated[int, Meta(ge=0, le=MOST_DELAY)] = 0
    # One of the holidays' patterns, which it is in place of a column, or -1.
    pattern: Annotated[int, Meta(ge=-1)] = -1
    # Under a monotone constraint, the sign that every series' slope has, unless it is zero.
    sign: Literal[-1, 0, 1] = 0

    def of(self, cell: Formula) -> Formula:
        """A formula for its standardised value, from its column's cell."""
        if self.label >= 0:
            cell = cell.equals(self.label) + cell * 0
        cell = cell.maximum(self.log_floor).log() if self.log_floor else cell
        return ((cell - self.centre) / self.scale).clip(-1e6, 1e6)


class WindowDesign(Design, frozen=True, kw_only=True, tag="windows"):
    """The design of a `WindowForecaster`."""

    channels: Annotated[tuple[Channel, ...], Meta(min_length=1, max_length=MAX_CHANNELS)]
    regressors: Annotated[tuple[Regressor, ...], Meta(max_length=MOST_REGRESSORS)]
    seasons: Annotated[tuple[Season, ...], Meta(max_length=MOST_SEASONS)]
    # The periods in a window, and how many of the latest the history network reads one by one.
    length: Annotated[int, Meta(ge=1, le=1 << 14)]
    lags: Index
    # A path is computed this many periods ahead. Beyond that, its last `cycle` periods repeat.
    reach: Annotated[int, Meta(ge=1, le=1 << 12)]
    cycle: Annotated[int, Meta(ge=1)]
    half_lives: Annotated[tuple[Annotated[float, Meta(ge=0, le=1e6)], ...], Meta(max_length=8)]
    regression_rate: Annotated[float, Meta(gt=0, le=1)]
    ridge: Annotated[float, Meta(gt=1e-6, le=1e6)]
    # Of the history network.
    width: Annotated[int, Meta(ge=1, le=MAX_WIDTH)]
    context: Annotated[int, Meta(ge=0, le=MAX_WIDTH)]
    side_paths: Annotated[int, Meta(ge=0, le=64)]
    free_steps: Annotated[int, Meta(ge=1)]
    # A longer step between periods is taken for a typo.
    leap: Annotated[int, Meta(ge=1)]
    holidays: Holidays | None = None
    # How a period's rows make its value, if the user said so, and whether no row means 0.
    aggregate: Literal["", "sum", "mean"] = ""
    fills_zeros: bool = False
    # Above 0, the last period has not ended until a row is timed this near to its end.
    closing: Annotated[float, Meta(ge=0, lt=1e18)] = 0.0
    # If the clocks may go back, and so repeat an hour.
    zone: Annotated[str, Meta(max_length=4_096)] = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        is_sound = self.lags <= self.length and self.free_steps <= self.reach
        is_sound &= not self.reach % self.cycle and len(self.half_lives) == AVERAGES
        patterns = len(self.holidays.patterns) if self.holidays else 0
        is_sound &= all(each.pattern < patterns for each in self.regressors)
        is_sound &= not self.holidays or self.holidays.column < self.known_columns
        if not (is_sound and {"gap", "baseline"} <= {each.kind for each in self.features}):
            raise ValueError("its sizes do not agree")

    def feature_counts(self) -> dict[str, int]:
        counts = dict.fromkeys(("gap", "cycle", "baseline", "effect", "doubt", "channel"), 1)
        own = {"context": self.context, "path": self.side_paths, "deviation": len(self.regressors)}
        return counts | own | {"available": int(self.available >= 0)}

    @property
    def passes(self) -> int:
        return len(self.channels)

    @property
    def output_names(self) -> tuple[str, ...]:
        return OUTPUTS

    @property
    def season_lengths(self) -> tuple[int, ...]:
        return tuple(season.length for season in self.seasons)

    @cached_property
    def settings(self) -> WindowSettings:
        return WindowSettings(
            self.length,
            self.lags,
            self.reach,
            self.season_lengths,
            tuple(season.phase_count for season in self.seasons),
            self.half_lives,
            tuple(each.log_floor > 0 and not each.delay for each in self.regressors),
            tuple(each.delay for each in self.regressors),
            tuple(each.pattern >= 0 for each in self.regressors),
            self.regression_rate,
            self.ridge,
            tuple(each.sign for each in self.regressors),
        )

    @cached_property
    def shape(self) -> Shape:
        return Shape(self.settings, self.width, self.context, self.side_paths, self.free_steps)

    @cached_property
    def priors(self) -> np.ndarray:
        return np.array([channel.priors for channel in self.channels], np.float32)

    @property
    def stated(self) -> dict[str, object]:
        return {
            "holidays": [region.name for region in self.holidays.regions] if self.holidays else [],
            "aggregate": self.aggregate or None,
            "missing_periods": "zero" if self.fills_zeros else None,
        }

    @property
    def naive_lag(self) -> int:
        """How far back seasonal naive looks: the shortest season, or one period."""
        return next(iter(self.season_lengths), 1)

    def channel_of(self, target: int) -> int:
        """The index of a numeric target's channel, or of a class target's first."""
        return [channel.target for channel in self.channels].index(target)

    def is_past_holidays(self, time: Formula) -> Formula:
        return self.holidays.has_ended_by(self.frequency, time) if self.holidays else constant(0)

    def regressor_values(self, cell_at: CellAt, time: Formula) -> list[Formula]:
        return [
            self.holidays.regressor(each.pattern, self.frequency, time, cell_at)
            if self.holidays and each.pattern >= 0
            else each.of(cell_at(each.column))
            for each in self.regressors
        ]

    def inputs(self, cell_at: CellAt) -> list[list[Formula]]:
        period = self.frequency.period_of(time := self.time(cell_at))
        regressors = self.regressor_values(cell_at, time)
        return [
            _ChannelInputs(self, index, cell_at, period, regressors).features()
            for index in range(len(self.channels))
        ]

    def predictions(
        self, targets: Sequence[Target], inputs: Sequence[Sequence[Formula]], outputs: CellAt
    ) -> list[Formula]:
        by_target: list[list[Formula]] = [[] for _ in targets]
        for index, (channel, own) in enumerate(zip(self.channels, inputs, strict=True)):
            by_kind = {feature.kind: x for feature, x in zip(self.features, own, strict=True)}
            four = [outputs(len(OUTPUTS) * index + i) for i in range(len(OUTPUTS))]
            target = targets[channel.target]
            by_target[channel.target] += self._channel_predictions(index, target, by_kind, four)
        return [
            prediction
            for target, own in zip(targets, by_target, strict=True)
            for prediction in (_probabilities(own, target.classes) if target.classes else own)
        ]

    def _channel_predictions(
        self, index: int, target: Target, inputs: dict[str, Formula], outputs: list[Formula]
    ) -> list[Formula]:
        """Formulas for a channel's mean and its quantiles.

        Their factors rise, so they never cross.
        """
        channel, first = self.channels[index], index * self.shape.slots
        offset = slot(first + State.OFFSET) * channel.scale + channel.origin
        half_unit, usual_error = (
            slot(first + State.UNIT) * (channel.scale / 2),
            slot(first + State.USUAL_ERROR),
        )
        level, gap = slot(first + State.LEVEL), inputs["gap"].otherwise(0)
        baseline, headroom = inputs["baseline"], slot(first + State.HEADROOM)
        ceiling = level + usual_error * headroom + gap / 2 + CEILING
        knee = headroom.maximum(baseline - inputs.get("effect", 0) + FREE_ERRORS)

        def as_value(z: Formula) -> Formula:
            grown = z.minimum(ceiling).clip(-MOST_Z, MOST_Z).exp()
            found = offset + half_unit * (grown - constant(1) / grown)
            found = found.maximum(0) if target.non_negative else found
            return (
                found * inputs["available"]
                if "available" in inputs and not target.classes
                else found
            )

        both = (baseline + output for output in outputs[:2])
        mean, median = (
            level + usual_error * (x - (x - knee).maximum(0) * (1 - SHARE_BEYOND)) for x in both
        )
        growth = gap * GROWTH + inputs.get("doubt", 0)
        lower, upper = (
            usual_error * (output.clip(-MOST_LOG_SCALE, MOST_LOG_SCALE) + growth).exp()
            for output in outputs[2:]
        )
        quantiles = [
            as_value(median + (lower if factor < 0 else upper) * factor if factor else median)
            for factor in target.conformal_factors
        ]
        return [as_value(mean), *(q.round() if target.whole_quantiles else q for q in quantiles)]

    def fits(self, targets: Sequence[Target], sizes: Sequence[int]) -> bool:
        wanted = [(i, label) for i, t in enumerate(targets) for label in channel_labels(t.classes)]
        return wanted == [(each.target, each.label) for each in self.channels] and all(
            each.column < len(sizes) and each.label < sizes[each.column]
            for each in self.regressors
            if each.pattern < 0
        )


def channel_labels(classes: int) -> Sequence[int]:
    """The label of each of a target's channels. Of two classes, one's share gives the other's."""
    return (-1,) if not classes else (1,) if classes == 2 else range(classes)


def _probabilities(shares: list[Formula], classes: int) -> list[Formula]:
    if classes == 2:
        second = shares[0].clip(LEAST_SHARE, 1 - LEAST_SHARE)
        return [1 - second, second]
    shares = [share.clip(LEAST_SHARE / classes, 1) for share in shares]
    whole = total(shares)
    return [share / whole for share in shares]


@dataclass
class _ChannelInputs:
    """The features of one channel. training/forecast/networks.py computes the same in PyTorch."""

    design: WindowDesign
    index: int
    cell_at: CellAt
    period: Formula
    regressors: list[Formula]

    def features(self) -> list[Formula]:
        design, shape = self.design, self.design.shape
        first = self.index * shape.slots
        last = slot(first + State.LAST_PERIOD)
        # A row with no time is for the next period.
        period = self.period.otherwise(last + 1)
        ahead = period - last
        step = self._within_reach(ahead - 1, first + shape.first_path)

        deviations, effects, variances = [], [constant(0)], [constant(1)]
        for k, regressor in enumerate(self.regressors):
            change = regressor + slot(first + shape.first_usual + k)
            slope = slot(first + shape.first_slope + k)
            change = change.clip(-MOST_DEVIATION, MOST_DEVIATION)
            deviations.append(change / (change.maximum(0 - change) / 4 + 1).sqrt())
            if design.regressors[k].delay:  # The path has its effect already.
                continue
            effects.append((slope * deviations[-1]).otherwise(0))
            variances.append(slope * slope * change.is_missing())
        effect = total(effects)
        paths = [
            slot(first + shape.first_path + path * design.reach, step)
            for path in range(1 + design.side_paths)
        ]
        kinds: dict[str, CellAt] = {
            COLUMN: self.cell_at,
            "gap": lambda _: ahead.maximum(1).log(),
            "cycle": lambda _: period,
            "baseline": lambda _: paths[0] + effect,
            "effect": lambda _: effect,
            # The logarithm of how much wider the blank regressors make the interval.
            "doubt": lambda _: total(variances).log() / 2,
            "channel": lambda _: constant(self.index),
            "available": lambda _: 1 - self.cell_at(design.available).otherwise(1).equals(0),
            "context": lambda i: slot(first + State.CONTEXT + i),
            "path": lambda i: paths[1 + i],
            "deviation": lambda k: deviations[k],
        }
        return [kinds[each.kind](each.index).in_cycle(each.period) for each in design.features]

    def _within_reach(self, step: Formula, path: int) -> Formula:
        """The step of the stored path to read.

        One outside it takes the nearest of the same phase.
        """
        cycle, reach = self.design.cycle, self.design.reach
        phase = step.remainder(cycle)
        nearest = step.maximum(phase).minimum(phase + (reach - cycle))
        if max(self.design.season_lengths, default=0) <= cycle or reach < 3 * cycle:
            return nearest
        # That one may be a special day of a longer season, so take the median of the last three.
        a, b, c = (slot(path + reach - back * cycle, phase) for back in (1, 2, 3))
        median = a.minimum(b).maximum(a.maximum(b).minimum(c))
        turns_back = (1 - a.equals(median)) * (2 - b.equals(median))
        return nearest - turns_back * (step - (reach - 1)).clip(0, 1) * cycle
