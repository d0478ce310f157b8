"""The interface of a forecaster, which is what lets a task predict over time and keep learning.

A forecaster has a `Design`, which training fixes, and a state for each member, which learning
changes. The state is laid out as a table with a row for each member. The design's formulas read a
row of that table and the user's cells, and give the network's columns. More formulas turn the
network's outputs into forecasts.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from tomrt.base.entries import Entry, UnknownFeatureError
from tomrt.base.errors import TomrtError, listed
from tomrt.base.limits import MAX_COLUMNS, MAX_HORIZON
from tomrt.cells.rows import PAST_HOLIDAYS
from tomrt.forecast.frequency import Float64s, Frequency
from tomrt.forecast.time_parts import PARTS, time_of
from tomrt.kernels import formulas
from tomrt.kernels.folded import Float32s
from tomrt.kernels.formulas import Formula, Program, cell, constant, value
from tomrt.kernels.transform import Transform, computed
from tomrt.schema.fields import Category, Field, Number
from tomrt.schema.tasks import Schema
from tomrt.schema.transforms import member_column

Places = NDArray[np.intp]
Index = Annotated[int, Meta(ge=0, lt=1 << 30)]
Scaled = Annotated[float, Meta(ge=-1e6, le=1e6)]
Finite = Annotated[float, Meta(gt=-1e308, lt=1e308)]
Positive = Annotated[float, Meta(gt=1e-300, lt=1e308)]
Covariance = Annotated[float, Meta(ge=0, le=100)]
# Gives a formula for one of the task's own columns, by its place.
CellAt = Callable[[int], Formula]

# A member that has no state yet.
NEW_MEMBER = -1
# The kind of a feature that is one of the task's own columns, as it is.
COLUMN = "column"


class Feature(Entry, frozen=True):
    """One of the network's columns. Its design's formulas say what `kind` and `index` mean."""

    kind: str
    index: Index = 0
    name: str = ""
    # The length of a cycle.
    period: Annotated[float, Meta(ge=0, lt=1e6)] = 0.0
    # A number is scaled as a column is. A category has so many labels.
    centre: Finite = 0.0
    scale: Positive = 1.0
    low: Scaled = 0.0
    high: Scaled = 0.0
    labels: Annotated[int, Meta(ge=0, le=MAX_COLUMNS)] = 0


class Target(NamedTuple):
    """What a design's formulas need to know of a target."""

    # 0 for a number.
    classes: int
    non_negative: bool = False
    whole_quantiles: bool = False
    conformal_factors: tuple[float, ...] = ()
    has_log_link: bool = False
    scale: float = 1.0
    # The least value and the span of a number that is a sigmoid's share of that span.
    sigmoid_range: tuple[float, float] | None = None


class Dependence(Entry, frozen=True):
    """Covariances of forecasts' errors, in those forecasts' own variances, at each of some `lags`.

    The defaults are usual ones, for a forecaster that did not measure its own.
    """

    lags: Annotated[tuple[Index, ...], Meta(min_length=1)] = (0, 1)
    # What one series' errors have beyond what all share, and what all share.
    own: tuple[Covariance, ...] = (0.9, 0.3)
    everyone: tuple[Covariance, ...] = (0.1, 0.05)
    # For each of several task columns, what the series with one label share beyond that.
    by_key: tuple[tuple[Covariance, ...], ...] = ()

    def __post_init__(self) -> None:
        if any(len(each) != len(self.lags) for each in (self.own, self.everyone, *self.by_key)):
            raise ValueError("its covariances do not agree")


class Design(Entry, frozen=True, kw_only=True, tag_field="kind"):
    """All of a forecaster that learning leaves as it is. A model file stores it as JSON.

    Its task's columns are `known_columns` ordinary ones, and then one for each time part.
    """

    frequency: Frequency
    time_parts: Annotated[tuple[str, ...], Meta(min_length=1, max_length=len(PARTS))]
    known_columns: Index
    horizon: Annotated[int, Meta(ge=1, le=MAX_HORIZON)]
    features: Annotated[tuple[Feature, ...], Meta(min_length=1, max_length=2 * MAX_COLUMNS)]
    periods_in_year: Index = 0
    # How the user writes a date. See time_templates.py.
    spelling: Annotated[str, Meta(max_length=256)] = ""
    dependence: Dependence = Dependence()
    # Whether a period's rows are many, so that new ones join them and correct nothing.
    has_several_rows: bool = False
    # Among the known columns: the one that is 0 when nothing can be sold, or -1; those that are
    # known only afterwards; and those that changed within no series in training.
    available: Annotated[int, Meta(ge=-1)] = -1
    past_only: tuple[Index, ...] = ()
    steady: tuple[Index, ...] = ()

    def __post_init__(self) -> None:
        if unknown := set(self.time_parts) - PARTS.keys():
            raise UnknownFeatureError(f"the time part {min(unknown)[:40]!r}")
        if max((self.available, *self.past_only, *self.steady)) >= self.known_columns:
            raise ValueError("no such column")
        counts = self.feature_counts() | {COLUMN: self.known_columns}
        for feature in self.features:
            if feature.kind not in counts:
                raise UnknownFeatureError(f"the feature {feature.kind[:40]!r}")
            if feature.index >= counts[feature.kind] or feature.low > feature.high:
                raise ValueError("no such feature")

    def time(self, cell_at: CellAt) -> Formula:
        """A formula for a row's time, from its time columns."""
        cells = [cell_at(self.known_columns + i) for i in range(len(self.time_parts))]
        return time_of(self.time_parts, cells, self.periods_in_year)

    @property
    def stated(self) -> dict[str, object]:
        """What the user said of holidays and periods, as `inspect` shows it."""
        return {}

    def is_past_holidays(self, time: Formula) -> Formula:
        """A formula for whether a time is later than all the holidays that it stores."""
        return constant(0)

    def cautions(self, period: float) -> list[str]:
        """Warnings for a user who asks for this period, or learns it."""
        time = self.frequency.starts(np.array([period]))[:, None]
        is_past = computed([self.is_past_holidays(value(0))], time).item() > 0
        return [f"{self.frequency.shown(period)} is {PAST_HOLIDAYS}."] * is_past

    @property
    def passes(self) -> int:
        """How many times the network runs for a row."""
        return 1

    @property
    def output_names(self) -> tuple[str, ...]:
        """The names of the network's outputs, or none if they are the task's own targets."""
        return ()

    def network_schema(self, task: Schema) -> Schema:
        """The task as its network sees it: with the features as columns, and its own outputs."""

        def column(feature: Feature) -> Field:
            if feature.kind == COLUMN:
                return task.columns[feature.index]
            if feature.labels:
                return Category(feature.name, tuple(range(feature.labels)))
            return Number(feature.name, feature.centre, feature.scale, feature.low, feature.high)

        outputs = tuple(Number(name, 0.0, 1.0, -1.0, 1.0) for name in self.output_names)
        columns, targets = tuple(map(column, self.features)), outputs or task.targets
        return Schema(task.name, columns, targets, task.network, task.first_variable)

    def suits(self, task: Schema) -> bool:
        """Whether it agrees with this task's columns and targets, as a damaged file's may not."""
        sizes = [column.size * isinstance(column, Category) for column in task.columns]
        return len(sizes) == self.known_columns + len(self.time_parts) and self.fits(
            tuple(map(_as_target, task.targets)), sizes[: self.known_columns]
        )

    # msgspec's classes cannot be abstract.
    def feature_counts(self) -> dict[str, int]:
        """Each kind of feature that it knows, and how many indices that has."""
        raise NotImplementedError

    @property
    def season_lengths(self) -> tuple[int, ...]:
        raise NotImplementedError

    def inputs(self, cell_at: CellAt) -> list[list[Formula]]:
        """The network's columns: for each pass, a formula for each feature."""
        raise NotImplementedError

    def predictions(
        self, targets: Sequence[Target], inputs: Sequence[Sequence[Formula]], outputs: CellAt
    ) -> list[Formula]:
        """A formula for each target's class probabilities, or for its mean and its quantiles.

        `outputs` counts through all the passes.
        """
        raise NotImplementedError

    def fits(self, targets: Sequence[Target], sizes: Sequence[int]) -> bool:
        """Whether it can serve a task with these targets. A number among `sizes` has 0 labels."""
        raise NotImplementedError


# From a weight's name and shape, where None is any size, to the weight. It may hold NaN.
WeightReader = Callable[[str, tuple[int | None, ...]], Float32s]


@dataclass(frozen=True)
class Observed:
    """Rows with known targets, in any order. A missing cell is NaN."""

    members: Places
    periods: Float64s
    times: Float64s
    # Numbers and label codes.
    targets: Float64s
    # The design's known columns.
    cells: Float64s
    # Where the user's table has each row.
    rows: Places

    def __len__(self) -> int:
        return len(self.members)

    def part(self, rows: np.ndarray | slice) -> "Observed":
        return Observed(*(each[rows] for each in vars(self).values()))

    def joined(self, other: "Observed") -> "Observed":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Observed(*map(np.concatenate, pairs))


class SteadyCells(NamedTuple):
    """Which known columns never change for a member. Both arrays are [members, known columns]."""

    # The cell that a member has had in every row, or else NaN.
    values: Float64s
    # Whether it has had any.
    is_used: NDArray[np.bool_]


class Update(NamedTuple):
    """A forecaster after learning, with what became of the rows."""

    forecaster: "Forecaster"
    # Of each row: whether it was taken in.
    is_learned: NDArray[np.bool_]
    warnings: list[str]


class Forecaster(ABC):
    """A design with the state of each member. It never changes: learning gives a new one."""

    design: Design
    # Whether `recalled` gives each recent period's own value.
    keeps_periods = False

    @classmethod
    @abstractmethod
    def restored(cls, design: Any, weight: WeightReader, members: int) -> Self:
        """The forecaster whose `arrays` a file holds."""

    @property
    @abstractmethod
    def last_periods(self) -> Float32s:
        """Each member's latest period, or NaN if it has learned none."""

    @property
    @abstractmethod
    def member_bytes(self) -> int:
        """The size of one member's state in a model file."""

    @abstractmethod
    def table(self, threads: int = 1) -> Float32s:
        """[members + 1, slots], for the design's formulas. The last row is an unknown member's."""

    @abstractmethod
    def arrays(self) -> Mapping[str, Float32s]:
        """The arrays that a model file stores beside its design, by name."""

    @abstractmethod
    def only(self, members: Places | Sequence[int]) -> Self:
        """The forecaster of these members, in this order. A NEW_MEMBER gets an empty state."""

    @abstractmethod
    def updated(self, observed: Observed, names: Sequence[str], threads: int = 1) -> Update:
        """The forecaster after these rows. `names` are the targets', for warnings."""

    @abstractmethod
    def recalled(self, members: Places, periods: Float64s | None = None) -> Float64s:
        """The targets that it holds for these periods, or else the latest, as [rows, targets]."""

    def transforms(self, task: Schema, threads: int = 1) -> tuple[Transform, Transform]:
        """From a task's cells to its network's features, and from its outputs to forecasts."""
        targets, table = tuple(map(_as_target, task.targets)), self.table(threads)
        before, after = _forecast_programs(
            self.design, targets, tuple(task.places), task.family is not None
        )
        member = member_column(task)
        return Transform(before, table, member), Transform(after, table, member)

    def steady_cells(self, members: Places) -> SteadyCells:
        shape = len(members), self.design.known_columns
        return SteadyCells(np.full(shape, np.nan), np.ones(shape, dtype=bool))

    def naive_errors(self, target: int) -> Float64s:
        """Each member's mean absolute change of a target from the season before, or NaN."""
        return np.full(len(self.last_periods), np.nan)

    def by_period(
        self, observed: Observed, are_labels: NDArray[np.bool_]
    ) -> tuple[Observed, NDArray[np.bool_]]:
        """New rows as one for each period it forecasts, and whether each is whole, real demand."""
        return observed, np.ones(len(observed), dtype=bool)

    @property
    def latest(self) -> float:
        """The last period of any member."""
        return float(np.fmax.reduce(self.last_periods, initial=-1))

    @property
    def learned_up_to(self) -> str:
        return self.design.frequency.shown(self.latest)

    def forgetting(self, members: Places) -> Self:
        """The forecaster in which these members have no past."""
        kept = np.arange(len(self.last_periods))
        kept[members] = NEW_MEMBER
        return self.only(kept)


def checked_horizon(horizon: object) -> int:
    if not (isinstance(horizon, int | np.integer) and 1 <= horizon <= MAX_HORIZON):
        raise TomrtError(f"the horizon is from 1 to {MAX_HORIZON:,} periods, not {horizon!r}.")
    return int(horizon)


def outlier_warning(name: str, values: Float64s, rows: Places, distances: Float64s) -> list[str]:
    """A warning that names the furthest few of these values, as a list of one or none."""
    if not (count := len(rows)):
        return []
    named = [f"{values[i]:.12g} in row {rows[i] + 1}" for i in np.argsort(-distances)[:3]]
    return [
        f"{name!r} is far from its task's recent values in {counted(count)}, and counts for little "
        f"unless the next period agrees: {', '.join(named)}. Check that."
    ]


def no_time(columns: Sequence[str], row: int) -> TomrtError:
    """The error for a row that has no time."""
    cure = "Correct the cell, or remove the row"
    return TomrtError(f"column {listed(columns)}, row {row + 1}: it has no time. {cure}.")


def counted(rows: int) -> str:
    return f"{rows:,} row{'s' * (rows != 1)}"


def named(rows: Places) -> str:
    """Rows' numbers for a message, such as "rows 3, 8, 9 and 12 more"."""
    first = ", ".join(str(row + 1) for row in np.sort(rows)[:3])
    return f"row{'s' * (len(rows) > 1)} {first}{f' and {len(rows) - 3:,} more' * (len(rows) > 3)}"


@lru_cache(maxsize=256)
def _forecast_programs(
    design: Design, targets: tuple[Target, ...], places: tuple[int, ...], in_family: bool
) -> tuple[Program, Program]:
    """The programs before and after the network. Learning changes neither, so they are cached.

    `places` are the task's columns among the design's.
    """
    own = {place: index for index, place in enumerate(places)}

    def cell_at(place: int) -> Formula:
        return value(own[place]) if place in own else formulas.missing()

    passes = [[*each, *[formulas.member()] * in_family] for each in design.inputs(cell_at)]
    firsts = range(0, len(passes) * len(passes[0]), len(passes[0]))
    read = [[cell(first + i) for i in range(len(design.features))] for first in firsts]
    inputs = [feature for each in passes for feature in each]
    return Program(inputs), Program(design.predictions(targets, read, value))


def _as_target(field: Field) -> Target:
    if isinstance(field, Category):
        return Target(field.size)
    ends = field.centre + field.scale * field.low, field.scale * (field.high - field.low)
    described = field.non_negative, field.counts, field.conformal_factors, bool(field.loss)
    return Target(0, *described, field.scale, ends if field.squashed else None)
