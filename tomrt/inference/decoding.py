"""Decode a backend's predictions into the user's labels, numbers and quantiles.

Predictions are [rows, outputs], as an array or a tensor, with each target's side by side. A new
kind of output gets a method here.
"""

import itertools
import math
from typing import Any

import numpy as np

from tomrt.kernels._native import most_likely
from tomrt.schema.fields import MOST_LOG_SCALE, Category, Label, Number, starts
from tomrt.schema.scaling import number_from
from tomrt.schema.tasks import Schema


def quantiles_around(target: Number, middle: Any, log_scales: Any) -> Any:
    """A target's quantiles, [rows, levels]. The factors rise, so they never cross."""
    scales = target.scale * math.e ** log_scales.clip(-MOST_LOG_SCALE, MOST_LOG_SCALE)
    found = middle[:, None][:, [0] * len(target.conformal_factors)]
    for place, factor in enumerate(target.conformal_factors):
        found[:, place] += factor * scales
    found = found.clip(min=0) if target.non_negative else found
    return found.round() if target.counts else found


class NumberDecoder:
    """Reads one numeric target, and its quantiles, from the predictions."""

    def __init__(self, target: Number, span: slice, error_scale: int) -> None:
        self.target, self.name = target, target.name
        self._output, self._error_scale = span.start, error_scale

    def quantiles(self, predictions: Any) -> Any:
        target, predicted = self.target, self.decode(predictions)
        # Under the identity link they start from a prediction that is not yet raised to zero.
        middle = predicted if target.loss or target.squashed else predictions[:, self._output]
        return quantiles_around(target, middle, predictions[:, self._error_scale])

    def decode(self, predictions: Any) -> Any:
        return number_from(self.target, predictions[:, self._output])

    # As the target's own cells would be read, and what it is scored on.
    cells = scored = decode


class ForecastDecoder(NumberDecoder):
    """Reads a forecaster's number, whose mean and quantiles are in the user's units already."""

    def __init__(self, target: Number, span: slice) -> None:
        self.target, self.name = target, target.name
        self._output, self._quantiles = span.start, slice(span.start + 1, span.stop)

    def quantiles(self, predictions: Any) -> Any:
        return predictions[:, self._quantiles]

    def decode(self, predictions: Any) -> Any:
        return predictions[:, self._output]

    cells = scored = decode


class ClassDecoder:
    """Reads one target's class probabilities, or its most likely label, from the predictions."""

    def __init__(self, target: Category, span: slice | None) -> None:
        """With no `span`, the predictions are all this target's, which spares a slice."""
        self.target, self.name, self._span = target, target.name, span
        self.labels: tuple[Label, ...] = target.labels
        self._is_text = isinstance(target.labels[0], str)
        self._labels = np.array(target.labels, dtype=object if self._is_text else None)

    def probabilities(self, predictions: Any) -> Any:
        return predictions if self._span is None else predictions[:, self._span]

    scored = probabilities

    def cells(self, predictions: Any) -> Any:
        """The code of each row's most likely label."""
        own = predictions if self._span is None else predictions[:, self._span]
        return most_likely(own) if type(own) is np.ndarray and len(own) > 16 else own.argmax(1)

    def decode(self, predictions: Any) -> Any:
        best = self.cells(predictions)
        if type(best) is np.ndarray:
            return self._labels.take(best)
        if self._is_text:
            return self._labels[best.cpu().numpy()]
        import torch

        return torch.as_tensor(self._labels, device=best.device)[best]


Decoder = NumberDecoder | ClassDecoder


def decoders_of(schema: Schema) -> list[Decoder]:
    """A decoder for each of a task's targets."""
    targets, found, start = schema.targets, list[Decoder](), 0
    error_scales = itertools.count(starts(targets)[-1])
    for target in targets:
        span = slice(start, start + target.size)
        if isinstance(target, Category):
            found.append(ClassDecoder(target, span if len(targets) > 1 else None))
        elif schema.forecaster:
            span = slice(start, span.stop + len(target.conformal_factors))
            found.append(ForecastDecoder(target, span))
        else:
            found.append(NumberDecoder(target, span, next(error_scales)))
        start = span.stop
    return found
