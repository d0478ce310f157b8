"""The paper's short-term network: a few new nodes on top of the frozen long-term one."""

import copy

import torch
from torch import Tensor, nn

from tomrt.training.models.csmtl import CsMTL

_NEW_NODES = 32


class ShortTerm(nn.Module):
    """Starts as the long-term network, and learns only the context's weights and its own nodes."""

    def __init__(self, long_term: CsMTL, inputs: int) -> None:
        super().__init__()
        width, outputs = long_term.shape.width, long_term.output.out_features
        self.frozen = copy.deepcopy(long_term).requires_grad_(False)
        self.embeddings = nn.Parameter(long_term.embeddings.detach().clone())
        self.hidden = nn.Linear(inputs + width, _NEW_NODES)
        self.output = nn.Linear(width + _NEW_NODES, outputs)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, values: Tensor, context_weights: Tensor, task_weights: Tensor) -> Tensor:
        known = self.frozen.eval().hidden(values, context_weights, task_weights)
        new = self.hidden(torch.cat([values.nan_to_num(), known], dim=1)).relu()
        outputs: Tensor = self.frozen.output(known) + self.output(torch.cat([known, new], dim=1))
        return outputs
