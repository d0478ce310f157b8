"""What a task over time remembers of each member: a few moving averages, in one row of a table.

The network reads them as more variables, and predicts each number relative to its member's level.
`editing/remembering.py` updates the table.
"""

import datetime
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_HORIZON
from tomrt.kernels.folded import Float32s
from tomrt.kernels.transform import IS_LATER, LOG_GAP, NONE, Step, Timing, periods_of

# In periods. The first average is the last value, and one of the others is the member's level.
HALF_LIVES, LEVEL = (0, 1, 3, 10, 30), 3
# Surprises are averaged by the first so many of those.
SURPRISE_AVERAGES = 3
# So that a member's row is under 1 KB.
MOST_SLOTS = 250
# Whatever the network says, an error scale also grows as this power of the periods ahead.
GROWTH = 0.05
# A member's row starts with its last period.
LAST_PERIOD = 0


class Slot(IntEnum):
    """Of a series. Its seasonal indices follow, and then its last season's values."""

    AVERAGES = 0
    # Periods since its start or its last change of level.
    COUNT = len(HALF_LIVES)
    # Against its level and season: the mean absolute error, the CUSUM, and the last error,
    # which for a ratio is a logarithm.
    DEVIATION = COUNT + 1
    CUSUM = COUNT + 2
    ERROR = COUNT + 3
    # The value before the last.
    PREVIOUS = COUNT + 4
    # The level, but in the first periods after a change, the one before that.
    OLD_LEVEL = COUNT + 5
    # Averages of the error as a share of what was expected, without any outlier.
    SURPRISES = COUNT + 6
    # A value is CENTRE + SCALE * z, and z is INVERSE * value + SHIFT.
    CENTRE = SURPRISES + SURPRISE_AVERAGES
    SCALE = CENTRE + 1
    INVERSE = CENTRE + 2
    SHIFT = CENTRE + 3
    LOG_SCALE = CENTRE + 4
    SEASONS = CENTRE + 5


@dataclass(frozen=True)
class Clock:
    """How times fall into periods. Dates are days since 1970, or months if it is `monthly`."""

    dates: bool
    order: str
    origin: float
    step: float
    monthly: bool
    # The periods in one turn of the seasons, or 0.
    season: int
    zone: str = ""

    def timing(self, column: int = NONE, latest: float = 0) -> Timing:
        return Timing(column, self.origin, self.step, self.monthly, latest)

    def periods(self, times: NDArray[np.float64]) -> NDArray[np.float64]:
        return periods_of(times, self.timing())

    def starts(self, periods: NDArray[np.float64]) -> NDArray[np.generic]:
        """As dates, or as the user's numbers."""
        times = self.origin + self.step * periods
        if self.monthly:
            return times.astype("M8[M]").astype("M8[D]")
        return np.round(86_400 * times).astype("M8[s]") if self.dates else times

    def shown(self, period: float) -> str:
        start = self.starts(np.array([period]))[0].item()
        if isinstance(start, datetime.date):
            return start.isoformat().removesuffix("T00:00:00")
        return f"{start:.12g}"

    @property
    def period_name(self) -> str:
        units = {"week": 7, "day": 1, "hour": 1 / 24, "minute": 1 / 1_440, "second": 1 / 86_400}
        if not self.dates:
            return f"{self.step:g}"
        for name, size in (
            {"year": 12, "quarter": 3, "month": 1} if self.monthly else units
        ).items():
            if (count := round(self.step / size, 6)).is_integer():
                return f"{count:g} {name}{'s' * (count != 1)}"
        return f"{self.step:g} days"


@dataclass(frozen=True)
class Series:
    """A numeric target, or the share of one class."""

    target: int
    # A class's code, or -1.
    label: int
    # z is a number's "ratio" to its level, its "difference" from that in deviations, or a "share".
    kind: str
    # It is taken off every value, since float32 would lose small steps on a large number.
    origin: float
    # The least scale, and a newcomer's deviation, which for a ratio is a share of its scale.
    floor: float
    deviation: float
    # An outlier is this many deviations from what was expected, and for a ratio this many times it.
    outlying: float = 1e30
    outlying_factor: float = 1.0


SERIES_KINDS = ("ratio", "difference", "share")


@dataclass(frozen=True)
class Covariate:
    """A numeric input, whose last value and average are kept as `centre` less each."""

    column: int
    centre: float


@dataclass(frozen=True)
class Feature:
    name: str
    step: Step
    # The column that it is relative to. Else it stands for the time column.
    covariate: int | None = None


@dataclass(frozen=True, eq=False)
class Memory:
    clock: Clock
    series: tuple[Series, ...]
    covariates: tuple[Covariate, ...]
    # The clock's season, or 0 if there is no room for it.
    seasons: int
    horizon: int
    # The last period of any member, and each series' mean surprise in it.
    latest: float
    everyone: tuple[float, ...]
    # [members + 1, slots]. The last row is an unknown member's, and a newcomer starts as it.
    table: Float32s

    @property
    def slots(self) -> int:
        return self.first_slot(len(self.series))

    def first_slot(self, series: int) -> int:
        return 1 + 2 * len(self.covariates) + series * (Slot.SEASONS + 2 * self.seasons)

    def only(self, members: NDArray[np.intp] | list[int]) -> "Memory":
        """A member of -1 is a newcomer."""
        return replace(self, table=self.table[np.append(members, -1)])

    def forgetting(self, members: NDArray[np.intp]) -> "Memory":
        table = self.table.copy()
        table[members] = table[-1]
        return replace(self, table=table)

    def settled(self) -> "Memory":
        """With `latest` and `everyone` from the table, and so whatever order it was filled in."""
        last = self.table[:, LAST_PERIOD]
        latest = np.fmax.reduce(last, initial=-1)
        slots = [self.first_slot(index) + Slot.SURPRISES for index in range(len(self.series))]
        surprises = self.table[np.flatnonzero(last == latest)[:, None], slots].astype(np.float64)
        everyone = np.nansum(surprises, axis=0) / np.maximum((~np.isnan(surprises)).sum(axis=0), 1)
        return replace(self, latest=float(latest), everyone=tuple(everyone.tolist()))

    @cached_property
    def features(self) -> list[Feature]:
        """A covariate's step still lacks its source."""
        found = [Feature("periods ahead", Step(LOG_GAP))]
        for index, (series, everyone) in enumerate(zip(self.series, self.everyone, strict=True)):
            first, steps = self.first_slot(index), dict[str, Step]()
            relative = Step(NONE, factor=first + Slot.INVERSE, shift=first + Slot.SHIFT)
            for place, periods in enumerate(HALF_LIVES):
                name = f"average over {periods}" if periods else "last"
                steps[name] = relative._replace(slot=first + place)
                if place < SURPRISE_AVERAGES:
                    steps[f"surprise, {name}"] = Step(NONE, slot=first + Slot.SURPRISES + place)
            steps |= {
                "previous": relative._replace(slot=first + Slot.PREVIOUS),
                "old level": relative._replace(slot=first + Slot.OLD_LEVEL),
                "periods seen": Step(NONE, slot=first + Slot.COUNT),
                "deviation": relative._replace(slot=first + Slot.DEVIATION, shift=NONE),
                "everyone's surprise": Step(IS_LATER, weight=everyone),
            }
            # By a ratio's level, trees would tell the members apart and learn their noise.
            if series.kind == "difference":
                steps["level"] = Step(NONE, slot=first + LEVEL)
            if seasons := self.seasons:
                first += Slot.SEASONS
                steps["seasonal index"] = Step(NONE, slot=first, seasons=seasons)
                steps["last season"] = relative._replace(slot=first + seasons, seasons=seasons)
            found += [Feature(f"{name} {index + 1}", step) for name, step in steps.items()]
        for index, covariate in enumerate(self.covariates):
            for slot, name in enumerate(("less its last", "less its average"), 1 + 2 * index):
                step = Step(NONE, shift=slot, offset=-covariate.centre)
                found.append(Feature(name, step, covariate.column))
        return found


def checked_horizon(horizon: object) -> int:
    if not (isinstance(horizon, int | np.integer) and 1 <= horizon <= MAX_HORIZON):
        raise TomrtError(f"the horizon is from 1 to {MAX_HORIZON:,} periods, not {horizon!r}.")
    return int(horizon)
