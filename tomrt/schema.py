"""What a task's columns and targets are, and how they map to the network's variables."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.forecast.interface import COLUMN, Design, Feature, Forecaster
from tomrt.kernels.folded import Floats

# An error scale holds its member's units too, which may be of any size that float32 has.
MOST_LOG_SCALE = 80
# Past this, a prediction under a log link would leave float64.
MOST_LOGARITHM = 700

CONSTRAINT_NAMES = {1: "increasing", -1: "decreasing"}

Label = str | int | float | bool


@dataclass(frozen=True)
class Number:
    """One variable, whose value is (cell - centre) / scale, clipped to low..high as an input."""

    name: str
    centre: float
    scale: float
    low: float
    high: float
    # Learned with binary cross-entropy: the output's sigmoid places it between low and high.
    squashed: bool = False
    # For a part of a date: its column, "dmy" or "mdy" if that is known, and its cycle in days.
    # The order of a time of day is "clock", and that of numbered weeks is "weeks".
    source: str = ""
    order: str = ""
    period: float = 0.0
    # A target that was never below zero, and is never predicted so.
    non_negative: bool = False
    # For each of its task's quantiles, how many error scales above the prediction it lies.
    conformal_factors: tuple[float, ...] = ()
    # A target with a log link: "poisson", "tweedie" or "gamma". Its centre is 0.
    loss: str = ""
    # A target whose quantiles are rounded: whole numbers, under a log link or with many zeros.
    counts: bool = False
    # How training's text wrote it: its decimal mark, and % or a currency's sign.
    decimal: str = ""
    unit: str = ""
    # Of a date. Other zones' times are taken to it. See base/zones.py for "" and "local".
    zone: str = ""
    # As an input: 1 if no answer falls as it rises, and -1 if none rises. The answers are each
    # number with its quantiles, and each positive class's probability.
    monotone: int = 0

    @property
    def size(self) -> int:
        return 1


@dataclass(frozen=True)
class Category:
    """One variable per label. As an input, only the row's own label is observed, with value 1."""

    name: str
    labels: tuple[Label, ...]
    # Unusual ways in which training saw them written. Only an ONNX export needs to be told.
    spellings: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    # As a target: the code of the class that matters, if the user named one.
    positive: int = -1

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def positive_code(self) -> int | None:
        """That of the class that was named, or else of the second of two."""
        return self.positive if self.positive >= 0 else 1 if self.size == 2 else None


Field = Number | Category


@dataclass(frozen=True)
class Schema:
    """A task. Under TOM its variables are consecutive embeddings: inputs, then outputs.

    Under csMTL `first_variable` is the task's own embedding, and its last `context` columns are
    context too.
    """

    name: str
    columns: tuple[Field, ...]
    targets: tuple[Field, ...]
    network: int = 0
    first_variable: int = 0
    context: int = 0
    # Whether it was trained to predict any of its fields from any others.
    fills: bool = False
    # The words that its training file used for a missing cell, which later files may use too.
    na: tuple[str, ...] = ()
    # If it has any, each numeric target has one more output after all the targets': the logarithm
    # of its error scale.
    quantiles: tuple[float, ...] = ()
    # What explanations start from: for each column, as many scaled cells. None is a missing one.
    background: tuple[tuple[float | None, ...], ...] = ()
    # Only for a task over time. The network then reads its features, in place of the columns.
    forecaster: Forecaster | None = None

    @property
    def given(self) -> tuple[Field, ...]:
        """The user's columns, from which all of its own are made. Only a date has a `source`."""
        found: dict[str, Field] = {}
        for column in self.columns:
            name = source_of(column)
            found.setdefault(name, column if name == column.name else replace(column, name=name))
        later = self.past_only_columns
        return tuple(column for column in found.values() if column.name not in later)

    @property
    def constraints(self) -> dict[str, int]:
        """The direction of each column that has a monotone constraint."""
        return {c.name: c.monotone for c in self.columns if isinstance(c, Number) and c.monotone}

    def names_at(self, places: Sequence[int]) -> list[str]:
        """The user's columns at these places of a forecaster's design."""
        return [source_of(self.columns[place]) for place in places]

    @property
    def past_only_columns(self) -> list[str]:
        """Those that are known only afterwards. Learning reads them, and predicting does not."""
        return self.names_at(self.forecaster.design.past_only) if self.forecaster else []

    @property
    def optional_columns(self) -> list[str]:
        """Rows may lack the column that says whether there is stock."""
        place = self.forecaster.design.available if self.forecaster else -1
        return self.names_at([place] * (place >= 0))

    @property
    def task_columns(self) -> list[str]:
        """Those of the `given` that say which member a row is for. They come last."""
        return []

    @property
    def time_columns(self) -> list[str]:
        """The one that holds a task's times, or those that hold their parts."""
        if not self.forecaster:
            return []
        design = self.forecaster.design
        return [c.name for c in self.columns[design.known_columns :][: len(design.time_parts)]]

    @property
    def for_network(self) -> "Schema":
        """The task as its network sees it. Only a forecaster's differs from the task itself."""
        return network_schema(self, self.forecaster.design) if self.forecaster else self

    @property
    def answer_count(self) -> int:
        """A forecaster's quantiles are among its answers. Other tasks give an error scale."""
        if not self.forecaster:
            return len(self.outputs)
        return sum(t.size + len(getattr(t, "conformal_factors", ())) for t in self.targets)

    @property
    def output_fields(self) -> tuple[Field, ...]:
        numbers = (t for t in self.targets if isinstance(t, Number) and t.conformal_factors)
        return (*self.targets, *map(error_scale_field, numbers))

    @property
    def primary(self) -> tuple[Field, ...]:
        return self.columns[: len(self.columns) - self.context]

    @property
    def context_columns(self) -> tuple[Field, ...]:
        return self.columns[len(self.primary) :]

    @property
    def inputs(self) -> range:
        return range(self.first_variable, self.first_variable + starts(self.columns)[-1])

    @property
    def outputs(self) -> range:
        return range(self.inputs.stop, self.inputs.stop + starts(self.output_fields)[-1])


@dataclass(frozen=True)
class Autoencoding(Schema):
    """A view of a task whose outputs are all of its variables."""

    @property
    def outputs(self) -> range:
        return range(self.first_variable, self.first_variable + starts(self.targets)[-1])


def network_schema(task: Schema, design: Design) -> Schema:
    """With the design's features as its columns, and the network's outputs as its targets."""

    def column(feature: Feature) -> Field:
        if feature.kind == COLUMN:
            return task.columns[feature.index]
        if feature.labels:
            return Category(feature.name, tuple(range(feature.labels)))
        return Number(feature.name, feature.centre, feature.scale, feature.low, feature.high)

    outputs = tuple(Number(name, 0.0, 1.0, -1.0, 1.0) for name in design.output_names)
    columns, targets = tuple(map(column, design.features)), outputs or task.targets
    return Schema(task.name, columns, targets, task.network, task.first_variable)


def autoencoding(task: Schema) -> Autoencoding:
    fields = task.columns + task.targets
    observed = fields if task.fills else task.columns
    return Autoencoding(task.name, observed, fields, task.network, task.first_variable, na=task.na)


def error_scale_field(target: Number) -> Number:
    return Number(f"{target.name} (error scale)", 0.0, 1.0, -MOST_LOG_SCALE, MOST_LOG_SCALE)


def source_of(field: Field) -> str:
    """The user's column that it is read from."""
    return field.source if isinstance(field, Number) and field.source else field.name


def has_dates(task: Schema) -> bool:
    return any(isinstance(column, Number) and column.source for column in task.given)


def extra_names(task: Schema) -> dict[str, str]:
    """By target, the tensor of its probabilities or quantiles, named apart from every column."""
    taken, names = {source_of(field) for field in task.columns + task.targets}, {}
    for target in task.targets:
        if isinstance(target, Category) or target.conformal_factors:
            name = (
                f"{target.name}_{'probabilities' if isinstance(target, Category) else 'quantiles'}"
            )
            while name in taken:
                name += "_"
            taken.add(name)
            names[target.name] = name
    return names


def variable_names(fields: tuple[Field, ...]) -> list[str]:
    """COLUMN for a number, and COLUMN=LABEL for each label of a category."""
    return [
        name
        for f in fields
        for name in ([f.name] if isinstance(f, Number) else [f"{f.name}={x}" for x in f.labels])
    ]


def starts(fields: tuple[Field, ...]) -> list[int]:
    """Each field's first variable, then the number of variables."""
    found = [0]
    for field in fields:
        found.append(found[-1] + field.size)
    return found


def are_numbers(fields: tuple[Field, ...]) -> NDArray[np.bool_]:
    """For each variable, whether it is a number and not a label."""
    return np.repeat([isinstance(f, Number) for f in fields], [f.size for f in fields])


def spans(fields: tuple[Field, ...]) -> list[slice]:
    """Each field's variables."""
    edges = starts(fields)
    return [slice(edges[i], edges[i + 1]) for i in range(len(fields))]


def scaling(fields: tuple[Field, ...]) -> NDArray[np.float64]:
    """Centre, scale, low and high as [4, fields]. They leave a category's code as it is."""
    rows = [
        (f.centre, f.scale, f.low, f.high) if isinstance(f, Number) else (0, 1, 0, f.size - 1)
        for f in fields
    ]
    return np.ascontiguousarray(np.array(rows, dtype=np.float64).T)


def output_scaling(targets: tuple[Field, ...]) -> NDArray[np.float64]:
    """Centre and scale as [2, targets].

    A squashed number's answer is its raw output, and under a log link it is a logarithm.
    """
    found = scaling(targets)[:2]
    for own, target in zip(found.T, targets, strict=True):
        if isinstance(target, Number) and (target.squashed or target.loss):
            own[:] = math.log(target.scale) if target.loss else 0, 1
    return found


def number_from(target: Number, answer: Any) -> Any:
    """From a numeric target's answer, an array or a tensor, to the user's units."""
    if target.loss:
        if type(answer) is np.ndarray:
            return np.exp(np.minimum(answer, MOST_LOGARITHM))
        return answer.clip(max=MOST_LOGARITHM).exp()
    if target.squashed:
        share = 1 / (1 + math.e ** -answer.clip(-50, 50))
        answer = target.centre + target.scale * (target.low + (target.high - target.low) * share)
    if not target.non_negative or (
        type(answer) is np.ndarray and answer.size == 1 and answer.item() >= 0
    ):
        return answer  # Clipping would cost a lone row a third of its time.
    return answer.clip(min=0)


def scale_cells(columns: tuple[Field, ...], cells: Floats) -> NDArray[np.float32]:
    """Centre in float64 first, so that 1e9 plus small steps keeps its signal."""
    centre, scale, low, high = scaling(columns)
    with np.errstate(over="ignore"):
        scaled: NDArray[np.float32] = np.clip((cells - centre) / scale, low, high).astype("f4")
    return scaled


def variable_values(columns: tuple[Field, ...], scaled: Floats) -> NDArray[np.float32]:
    """Spread scaled cells out to [rows, variables], with NaN for the unobserved."""
    values = np.full((len(scaled), starts(columns)[-1]), np.nan, dtype=np.float32)
    for cells, column, span in zip(scaled.T, columns, spans(columns), strict=True):
        if isinstance(column, Number):
            values[:, span.start] = cells
        else:
            rows = np.flatnonzero(~np.isnan(cells))
            values[rows, span.start + cells[rows].astype(np.intp)] = 1
    return values


def answers_from(targets: tuple[Field, ...], outputs: Floats) -> NDArray[np.float64]:
    """Turn the network's outputs into class probabilities and numbers in the user's units."""
    centre, scale = np.repeat(output_scaling(targets), [t.size for t in targets], axis=1)
    answers: NDArray[np.float64] = outputs * scale + centre
    for target, span in zip(targets, spans(targets), strict=True):
        if isinstance(target, Category):
            part = answers[:, span]
            part[:] = np.exp(part - part.max(axis=1, keepdims=True))
            part /= part.sum(axis=1, keepdims=True)
    return answers
