"""A family's trained network as a function of the context alone, with its derivatives."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tomrt.compiler.fold import fold
from tomrt.kernels import reference
from tomrt.kernels.folded import Float32s
from tomrt.network import Network
from tomrt.schema import Category, Schema, spans, starts

_ROWS_AT_ONCE = 8_192


class Frozen:
    """Its sum is not scaled, and its decoder is two dot products."""

    def __init__(self, network: Network, schema: Schema) -> None:
        task = fold(network, schema)
        assert not (task.scaled_sum or len(task.decoder.weight))
        self._outputs = starts(schema.targets)[-1]
        # Cells come scaled already.
        scaling = np.vstack(
            [np.zeros(len(schema.columns)), np.ones(len(schema.columns)), task.column_scaling[2:]]
        )
        self._task, core = replace(task, column_scaling=scaling), task.core
        self._matrices = torch.from_numpy(core.weight * core.gain)
        self._shifts = torch.from_numpy(core.shift)
        self._linear, self._rectified, self._bias = map(
            torch.tensor,
            (each[: self._outputs] for each in (task.linear, task.rectified, task.bias)),
        )
        pairs = zip(schema.targets, spans(schema.targets), strict=True)
        self.classes = [span for target, span in pairs if isinstance(target, Category)]

    def sums(self, cells: Float32s) -> Tensor:
        """[rows, width], to which a context is added."""
        found = reference.film_sum(self._task, cells) + self._task.offset
        return torch.from_numpy(found.astype(np.float32))

    def outputs(self, h: Tensor, gates: list[Tensor] | None = None) -> Tensor:
        """[..., width] to [..., outputs]. Where each ReLU was open is added to `gates`."""
        for matrix, shift in zip(self._matrices, self._shifts, strict=True):
            if gates is not None:
                gates.append(h > 0)
            h = h + functional.linear(h.relu(), matrix.T, shift[0])
        if gates is not None:
            gates.append(h > 0)
        return h @ self._linear.T + h.relu() @ self._rectified.T + self._bias

    def with_slopes(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs, and their derivatives by h as [..., outputs, width]."""
        gates: list[Tensor] = []
        outputs = self.outputs(h, gates)
        slopes = self._linear + gates.pop()[..., None, :] * self._rectified
        for matrix in self._matrices.flip(0):
            slopes = slopes.addcmul(slopes @ matrix.T, gates.pop()[..., None, :])
        return outputs, slopes

    def finished(self, outputs: Tensor) -> Tensor:
        """With each class's outputs as probabilities."""
        answers = outputs.clone()
        for span in self.classes:
            answers[..., span] = outputs[..., span].softmax(dim=-1)
        return answers

    def answers(self, cells: Float32s, contexts: Float32s) -> Float32s:
        contexts = np.broadcast_to(contexts, (len(cells), self._task.width))
        found = np.empty((len(cells), self._outputs), dtype=np.float32)
        for start in range(0, len(cells), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            h = self.sums(cells[rows]) + torch.tensor(contexts[rows])
            found[rows] = self.finished(self.outputs(h)).numpy()
        return found
