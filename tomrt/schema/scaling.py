"""Convert between the user's units and the standardised numbers that a network reads and gives."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.kernels.folded import Floats
from tomrt.schema.fields import Category, Field, Number, spans, starts

# Past this, a prediction under a log link would leave float64.
MOST_LOGARITHM = 700


def scaling(fields: tuple[Field, ...]) -> NDArray[np.float64]:
    """The centre, scale, low and high of each field, as [4, fields]. They leave a code as it is."""
    rows = [
        (f.centre, f.scale, f.low, f.high) if isinstance(f, Number) else (0, 1, 0, f.size - 1)
        for f in fields
    ]
    return np.ascontiguousarray(np.array(rows, dtype=np.float64).T)


def output_scaling(targets: tuple[Field, ...]) -> NDArray[np.float64]:
    """The centre and scale that take each target's output to a prediction, as [2, targets].

    A squashed number's prediction is its raw output, and under a log link it is a logarithm.
    """
    found = scaling(targets)[:2]
    for own, target in zip(found.T, targets, strict=True):
        if isinstance(target, Number) and (target.squashed or target.loss):
            own[:] = math.log(target.scale) if target.loss else 0, 1
    return found


def number_from(target: Number, y: Any) -> Any:
    """A numeric target's prediction, an array or a tensor, with its inverse link applied."""
    if target.loss:
        if type(y) is np.ndarray:
            return np.exp(np.minimum(y, MOST_LOGARITHM))
        return y.clip(max=MOST_LOGARITHM).exp()
    if target.squashed:
        share = 1 / (1 + math.e ** -y.clip(-50, 50))
        y = target.centre + target.scale * (target.low + (target.high - target.low) * share)
    if not target.non_negative or (type(y) is np.ndarray and y.size == 1 and y.item() >= 0):
        return y  # Clipping would cost a lone row a third of its time.
    return y.clip(min=0)


def scale_cells(columns: tuple[Field, ...], cells: Floats) -> NDArray[np.float32]:
    """Standardised and clipped cells, as float32.

    They are centred in float64 first, so that 1e9 plus small steps keeps its signal.
    """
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


def predictions_from(targets: tuple[Field, ...], outputs: Floats) -> NDArray[np.float64]:
    """Turn a network's outputs into class probabilities and numbers in the user's units."""
    centre, scale = np.repeat(output_scaling(targets), [t.size for t in targets], axis=1)
    predictions: NDArray[np.float64] = outputs * scale + centre
    for target, span in zip(targets, spans(targets), strict=True):
        if isinstance(target, Category):
            part = predictions[:, span]
            part[:] = np.exp(part - part.max(axis=1, keepdims=True))
            part /= part.sum(axis=1, keepdims=True)
    return predictions
