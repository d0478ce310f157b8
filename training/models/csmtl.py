"""Context-sensitive multi-task learning (Silver and Poirier, 2007).

One network serves every task. Its inputs are the primary columns and a context, and the weights
from the context to the first hidden layer are the embeddings.
"""

import torch
from torch import Tensor, nn

from tomrt.schema.fields import starts
from tomrt.schema.network import Architecture, Network
from tomrt.schema.tasks import Schema
from tomrt.training.models.tom import CoreBlock


class CsMTL(nn.Module):
    """One network for all tasks, whose first layer reads a row's columns and its task's context."""

    def __init__(self, shape: Architecture, contexts: int, primary: int, outputs: int) -> None:
        super().__init__()
        self.shape = shape
        # From zero, so that their correlations come from learning and not from the draw.
        self.embeddings = nn.Parameter(torch.zeros(contexts, shape.width))
        self.input = nn.Linear(primary, shape.width)
        # Hidden layers after the first are residual, and so run on TOM's kernels.
        blocks = nn.ModuleList(CoreBlock(shape) for _ in range(shape.depth - 1))
        self.core = nn.ModuleDict({"blocks": blocks})
        self.output = nn.Linear(shape.width, outputs)

    def hidden(self, values: Tensor, context_weights: Tensor, task_weights: Tensor) -> Tensor:
        """The last hidden layer.

        `values` has the primary variables, then the context's, with NaN gaps.
        """
        x = values.masked_fill(values.isnan(), 0)
        primary = self.input.in_features
        h: Tensor = self.input(x[:, :primary]) + task_weights
        if x.shape[1] > primary:
            h = h + x[:, primary:] @ context_weights
        for block in self.core["blocks"].children():
            h = block(h)
        return h.relu()

    def forward(self, values: Tensor, context_weights: Tensor, task_weights: Tensor) -> Tensor:
        outputs: Tensor = self.output(self.hidden(values, context_weights, task_weights))
        return outputs

    def open_blocks(self) -> None:
        for block in self.core["blocks"].children():
            block.get_parameter("alpha").detach().fill_(1)

    def embeddings_of(self, task: Schema) -> tuple[Tensor, Tensor]:
        z = self.embeddings
        return z[: starts(task.context_columns)[-1]], z[task.first_variable]

    def for_task(self, task: Schema, values: Tensor, contexts: Tensor | None = None) -> Tensor:
        of_columns, own = self.embeddings_of(task)
        outputs: Tensor = self(values, of_columns, own if contexts is None else own + contexts)
        return outputs

    @classmethod
    def shaped_like(cls, network: Network) -> "CsMTL":
        weights = network.weights
        sizes = weights["input.weight"].shape[1], len(weights["output.bias"])
        return cls(network.architecture, len(weights["embeddings"]), *sizes)
