"""The TOM paper's baselines. Each task has a linear encoder and decoder around shared layers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from tomrt.schema.network import Architecture
from tomrt.schema.tasks import Schema
from tomrt.training.models.tom import CoreBlock


class _PerTask(nn.Module):
    def __init__(self, schemas: Sequence[Schema], width: int) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(nn.Linear(len(s.inputs), width) for s in schemas)
        self.decoders = nn.ModuleList(nn.Linear(width, len(s.outputs)) for s in schemas)

    def forward(self, tasks: Sequence[int], batches: Sequence[Tensor]) -> list[Tensor]:
        h = torch.stack(
            [self.encoders[t](x.nan_to_num()) for t, x in zip(tasks, batches, strict=True)]
        )
        return [
            self.decoders[t](part) for t, part in zip(tasks, self.shared(h, tasks), strict=True)
        ]


class DeepResidual(_PerTask):
    """As many residual blocks as TOM's encoder, core and decoder have together, with no FiLM."""

    def __init__(self, schemas: Sequence[Schema], shape: Architecture, dropout: float) -> None:
        super().__init__(schemas, shape.width)
        self.blocks = nn.Sequential(*(CoreBlock(shape) for _ in range(3 * shape.depth - 2)))
        for block in self.blocks:
            block.dropout.p = dropout

    def shared(self, h: Tensor, tasks: Sequence[int]) -> Tensor:
        return self.blocks(h)


class SoftLayerOrdering(_PerTask):
    """Four shared layers. At each of four depths, a task mixes their outputs in its own way."""

    LAYERS = 4

    def __init__(self, schemas: Sequence[Schema], shape: Architecture, dropout: float) -> None:
        super().__init__(schemas, shape.width)
        self.layers = nn.Linear(shape.width, self.LAYERS * shape.width)
        nn.init.kaiming_normal_(self.layers.weight)
        self.embeddings = nn.Parameter(torch.zeros(len(schemas), self.LAYERS, self.LAYERS))
        self.dropout = nn.Dropout(dropout)

    def shared(self, h: Tensor, tasks: Sequence[int]) -> Tensor:
        for mix in self.embeddings[list(tasks)].softmax(dim=2).unbind(1):
            branches = self.layers(h).relu().unflatten(2, (self.LAYERS, -1))
            h = self.dropout((branches * mix[:, None, :, None]).sum(dim=2))
        return h
