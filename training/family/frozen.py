"""A network with fixed weights as a function of a member's context, with its derivatives."""

import numpy as np

from tomrt.kernels import reference
from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import starts
from tomrt.schema.network import Network
from tomrt.schema.tasks import Schema
from tomrt.training.models.snapshot import on_scaled_cells


class FrozenNetwork:
    """Computes in NumPy, for a network whose sum is not scaled and whose decoder has one block."""

    def __init__(self, network: Network, schema: Schema) -> None:
        self._task = task = on_scaled_cells(network, schema)
        assert not (task.scaled_sum or len(task.decoder.weight))
        self._blocks = list(zip(task.core.weight * task.core.gain, task.core.shift, strict=True))
        own = slice(starts(schema.targets)[-1])
        self._linear = task.linear[own]
        self._rectified = task.rectified[own]
        self._bias = task.bias[own]

    def sums(self, cells: Float32s) -> Float32s:
        """The sum over each row's variables, [rows, width], to which a context is added."""
        return (reference.film_sum(self._task, cells) + self._task.offset).astype(np.float32)

    def outputs(self, h: Float32s, gates: list[np.ndarray] | None = None) -> Float32s:
        """The outputs for sums of [..., width].

        A mask of where each ReLU was open is added to `gates`.
        """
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
