"""What a task's columns and targets are, and how they map to the network's variables."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Label = str | int | float | bool
Floats = NDArray[np.floating]


@dataclass(frozen=True)
class Number:
    """One variable, whose value is (cell - centre) / scale, clipped to low..high as an input."""

    name: str
    centre: float
    scale: float
    low: float
    high: float

    @property
    def size(self) -> int:
        return 1


@dataclass(frozen=True)
class Category:
    """One variable per label. As an input, only the row's own label is observed, with value 1."""

    name: str
    labels: tuple[Label, ...]

    @property
    def size(self) -> int:
        return len(self.labels)


Field = Number | Category


@dataclass(frozen=True)
class Schema:
    """A task. Its variables are consecutive embeddings of one network: inputs, then outputs."""

    name: str
    columns: tuple[Field, ...]
    targets: tuple[Field, ...]
    network: int = 0
    first_variable: int = 0

    @property
    def inputs(self) -> range:
        return range(self.first_variable, self.first_variable + starts(self.columns)[-1])

    @property
    def outputs(self) -> range:
        return range(self.inputs.stop, self.inputs.stop + starts(self.targets)[-1])


def starts(fields: tuple[Field, ...]) -> list[int]:
    """Each field's first variable, then the number of variables."""
    found = [0]
    for field in fields:
        found.append(found[-1] + field.size)
    return found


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
    answers = outputs.astype(np.float64)
    for target, span in zip(targets, spans(targets), strict=True):
        part = answers[:, span]
        if isinstance(target, Number):
            part[:] = part * target.scale + target.centre
        else:
            part[:] = np.exp(part - part.max(axis=1, keepdims=True))
            part /= part.sum(axis=1, keepdims=True)
    return answers
