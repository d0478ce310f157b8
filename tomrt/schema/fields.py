"""The columns and targets of a task, each a number or a category, and their variables.

A variable is what TOM gives an embedding: a number has one, and a category has one for each label.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# An error scale holds its member's units too, which may be of any size that float32 has.
MOST_LOG_SCALE = 80
CONSTRAINT_NAMES = {1: "increasing", -1: "decreasing"}
Label = str | int | float | bool


@dataclass(frozen=True)
class Number:
    """A numeric column or target: one variable, whose value is (cell - centre) / scale.

    As an input that value is clipped to low..high.
    """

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
    # As an input: 1 if no prediction falls as it rises, and -1 if none rises. The predictions are
    # each number with its quantiles, and each positive class's probability.
    monotone: int = 0

    @property
    def size(self) -> int:
        return 1

    @property
    def named_positive(self) -> None:
        """A number has no classes."""
        return None


@dataclass(frozen=True)
class Category:
    """A column or target of labels, with one variable for each.

    As an input, only the row's own label is observed, with the value 1.
    """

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
    def named_positive(self) -> int | None:
        """The code of the class that matters, if the user named one."""
        return self.positive if self.positive >= 0 else None

    @property
    def positive_code(self) -> int | None:
        """The code of the class that matters: the one that was named, or else the second of two."""
        return 1 if self.named_positive is None and self.size == 2 else self.named_positive


Field = Number | Category


def error_scale_field(target: Number) -> Number:
    """The extra output that says how far a target's quantiles lie from its prediction."""
    return Number(f"{target.name} (error scale)", 0.0, 1.0, -MOST_LOG_SCALE, MOST_LOG_SCALE)


def source_of(field: Field) -> str:
    """The name of the user's column that a field is read from. A date gives several fields."""
    return field.source if isinstance(field, Number) and field.source else field.name


def variable_names(fields: tuple[Field, ...]) -> list[str]:
    """A name for each variable: COLUMN for a number, and COLUMN=LABEL for each label."""
    return [
        name
        for f in fields
        for name in ([f.name] if isinstance(f, Number) else [f"{f.name}={x}" for x in f.labels])
    ]


def starts(fields: tuple[Field, ...]) -> list[int]:
    """The index of each field's first variable, and then the number of variables."""
    found = [0]
    for field in fields:
        found.append(found[-1] + field.size)
    return found


def are_numbers(fields: tuple[Field, ...]) -> NDArray[np.bool_]:
    """For each variable, whether it is a number and not a label."""
    return np.repeat([isinstance(f, Number) for f in fields], [f.size for f in fields])


def spans(fields: tuple[Field, ...]) -> list[slice]:
    """The slice of the variables that each field has."""
    edges = starts(fields)
    return [slice(edges[i], edges[i + 1]) for i in range(len(fields))]
