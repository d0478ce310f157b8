"""From a backend's answers to the user's labels and units.

Answers are [rows, outputs], as an array or a tensor, with each target's outputs side by side. A new
kind of output gets a method here.
"""

import itertools
import math
from typing import Any

import numpy as np

from tomrt.kernels._native import most_likely
from tomrt.schema import MOST_LOG_SPREAD, Category, Field, Label, Number, number_from, spans, starts


class NumberDecoder:
    def __init__(self, target: Number, span: slice, spread: int) -> None:
        self.target, self.name, self._output, self._spread = target, target.name, span.start, spread

    def quantiles(self, answers: Any) -> Any:
        """[rows, quantiles]. The multiples rise and a spread is positive, so they never cross."""
        logarithms = answers[:, self._spread].clip(-MOST_LOG_SPREAD, MOST_LOG_SPREAD)
        spreads = self.target.scale * math.e**logarithms
        found = answers[:, [self._output] * len(self.target.multiples)]
        for place, multiple in enumerate(self.target.multiples):
            found[:, place] += multiple * spreads
        return number_from(self.target, found)

    def predictions(self, answers: Any) -> Any:
        return number_from(self.target, answers[:, self._output])

    # As the target's own cells would be read, and what it is scored on.
    cells = scored = predictions


class ClassDecoder:
    def __init__(self, target: Category, span: slice | None) -> None:
        """With no `span`, the answers are all this target's, which spares a slice."""
        self.target, self.name, self._span = target, target.name, span
        self.labels: tuple[Label, ...] = target.labels
        self._is_text = isinstance(target.labels[0], str)
        self._labels = np.array(target.labels, dtype=object if self._is_text else None)

    def probabilities(self, answers: Any) -> Any:
        return answers if self._span is None else answers[:, self._span]

    scored = probabilities

    def cells(self, answers: Any) -> Any:
        """The code of each row's most likely label."""
        own = answers if self._span is None else answers[:, self._span]
        return most_likely(own) if type(own) is np.ndarray and len(own) > 16 else own.argmax(1)

    def predictions(self, answers: Any) -> Any:
        best = self.cells(answers)
        if type(best) is np.ndarray:
            return self._labels.take(best)
        if self._is_text:
            return self._labels[best.cpu().numpy()]
        import torch

        return torch.as_tensor(self._labels, device=best.device)[best]


Decoder = NumberDecoder | ClassDecoder


def decoders_of(targets: tuple[Field, ...]) -> list[Decoder]:
    spreads = itertools.count(starts(targets)[-1])
    return [
        ClassDecoder(target, span if len(targets) > 1 else None)
        if isinstance(target, Category)
        else NumberDecoder(target, span, next(spreads))
        for target, span in zip(targets, spans(targets), strict=True)
    ]
