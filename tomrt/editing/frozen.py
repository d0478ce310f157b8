"""A network whose weights no longer change: its answers, and their slopes by a member's context."""

from dataclasses import dataclass, replace

import numpy as np

from tomrt.backends import native
from tomrt.backends.interface import Options
from tomrt.compiler.fold import fold
from tomrt.editing.rows import Members
from tomrt.kernels import reference
from tomrt.kernels.folded import Float32s, Folded
from tomrt.likelihoods import Likelihoods
from tomrt.network import Network
from tomrt.schema import Schema, starts


def on_scaled_cells(network: Network, schema: Schema) -> Folded:
    """The task, folded to read a dataset's cells, which are scaled already."""
    task, count = fold(network, schema), len(schema.columns)
    scaling = np.vstack([np.zeros(count), np.ones(count), task.column_scaling[2:]])
    return replace(task, column_scaling=scaling)


@dataclass(frozen=True)
class Snapshot:
    network: Network
    # Of a family's members.
    contexts: Float32s | None = None

    def answers(self, schema: Schema, cells: Float32s, members: Members) -> Float32s:
        """From a dataset's cells to probabilities and scaled numbers, on the compiled kernel."""
        task, count = on_scaled_cells(self.network, schema), len(schema.outputs)
        raw = np.array([np.zeros(count), np.ones(count)])
        task = replace(task, target_sizes=np.zeros(count, np.int32), target_scaling=raw)
        if (contexts := self.contexts) is not None:
            task = replace(
                task,
                column_sizes=np.append(task.column_sizes, np.int32(len(contexts))),
                column_scaling=np.column_stack([task.column_scaling, [0, 1, 0, len(contexts) - 1]]),
                categories=np.concatenate([task.categories, contexts]),
            )
            cells = np.column_stack([cells, np.where(members < 0, np.nan, members)])
        outputs = native.open_backend(Options(1)).compile(task).answers(cells)
        return Likelihoods(schema.output_fields).mean(outputs).astype(np.float32)


class Frozen:
    """A function of the context alone. Its sum is not scaled, and its decoder has one block."""

    def __init__(self, network: Network, schema: Schema) -> None:
        self._task = task = on_scaled_cells(network, schema)
        assert not (task.scaled_sum or len(task.decoder.weight))
        self._blocks = list(zip(task.core.weight * task.core.gain, task.core.shift, strict=True))
        own = slice(starts(schema.targets)[-1])
        self._linear = task.linear[own]
        self._rectified = task.rectified[own]
        self._bias = task.bias[own]

    def sums(self, cells: Float32s) -> Float32s:
        """[rows, width], to which a context is added."""
        return (reference.film_sum(self._task, cells) + self._task.offset).astype(np.float32)

    def outputs(self, h: Float32s, gates: list[np.ndarray] | None = None) -> Float32s:
        """[..., width] to [..., outputs]. Where each ReLU was open is added to `gates`."""
        shape, h, gates = h.shape[:-1], h.reshape(-1, h.shape[-1]), [] if gates is None else gates
        for matrix, shift in self._blocks:
            gates.append(h > 0)
            h = h + np.maximum(h, 0) @ matrix + shift
        gates.append(h > 0)
        outputs = h @ self._linear.T + np.maximum(h, 0) @ self._rectified.T + self._bias
        return np.asarray(outputs.reshape(*shape, len(self._bias)))

    def with_slopes(self, h: Float32s) -> tuple[Float32s, Float32s]:
        """The outputs, and their derivatives by h as [..., outputs, width]."""
        gates: list[np.ndarray] = []
        outputs = self.outputs(h, gates)
        slopes = self._linear + gates.pop()[:, None] * self._rectified
        for matrix, _ in reversed(self._blocks):
            through = slopes.reshape(-1, len(matrix)) @ matrix.T
            slopes = slopes + through.reshape(slopes.shape) * gates.pop()[:, None]
        return outputs, slopes.reshape(*outputs.shape, h.shape[-1])
