"""A network's weights at one moment of training, which predict on the compiled kernel."""

from dataclasses import dataclass, replace

import numpy as np

from tomrt.backends import native
from tomrt.backends.interface import Options
from tomrt.compiler.fold import fold
from tomrt.kernels.folded import Float32s, Folded
from tomrt.schema.likelihoods import Likelihoods
from tomrt.schema.network import Network
from tomrt.schema.tasks import Schema
from tomrt.training.data.training_rows import Members


def on_scaled_cells(network: Network, schema: Schema) -> Folded:
    """The task folded to read a dataset's cells, which are scaled already."""
    task, count = fold(network, schema), len(schema.columns)
    scaling = np.vstack([np.zeros(count), np.ones(count), task.column_scaling[2:]])
    return replace(task, column_scaling=scaling)


@dataclass(frozen=True)
class Snapshot:
    """A network's weights and, for a family, its members' contexts."""

    network: Network
    # Of a family's members.
    contexts: Float32s | None = None

    def predictions(self, schema: Schema, cells: Float32s, members: Members) -> Float32s:
        """Class probabilities and scaled numbers for a dataset's cells, from the compiled
        kernel.
        """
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
        outputs = native.open_backend(Options(1)).compile(task).predictions(cells)
        return Likelihoods(schema.output_fields).mean(outputs).astype(np.float32)
