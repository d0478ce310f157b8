"""The forward pass of a training step, on several tables at once. `TOM.forward` is its twin."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from tomrt.training.grid import Batch
from tomrt.training.tom import TOM, CoreBlock, FiLMBlock


def forward(
    model: TOM, wanted: Sequence[Sequence[int]], batches: Sequence[Batch], dropout: Sequence[float]
) -> list[Tensor]:
    """Each table's `wanted` variables, as [rows, outputs]. The batches have as many rows."""
    rate = torch.tensor(dropout, device=model.embeddings.device).view(-1, 1, 1)

    def active(h: Tensor) -> Tensor:
        return h.relu() * (torch.rand_like(h).ge_(rate) / (1 - rate))

    h = _encode(model, batches)
    for core in cast(Sequence[CoreBlock], model.core.blocks):
        h = torch.addcmul(h, core.alpha, core.linear(active(h)))

    counts = [len(variables) for variables in wanted]
    owner = torch.from_numpy(np.repeat(np.arange(len(wanted)), counts)).to(h.device)
    outputs = torch.from_numpy(np.concatenate(wanted)).to(h.device)
    z = model.embeddings.index_select(0, outputs).unsqueeze(1)
    blocks = cast(list[FiLMBlock], list(model.decoder.blocks))
    shared, h = h, h.index_select(0, owner)
    for index, block in enumerate(blocks[:-1]):
        # Until the first FiLM, every output of a table has the same state.
        u = (
            block.linear(active(shared)).index_select(0, owner)
            if index == 0
            else block.linear(h.relu())
        )
        gamma, beta = block.film.terms(z)
        h = torch.addcmul(h + block.alpha * beta, block.alpha * gamma, u)

    # The last block and the output layer collapse into two dot products.
    gamma, beta = model.decoder.film.terms(z)
    linear = gamma * model.decoder.output.weight
    y = linear @ h.mT + model.decoder.output(beta)
    for block in blocks[-1:]:
        gamma, beta = block.film.terms(z)
        through = block.alpha * linear
        bias = (through * (gamma * block.linear.bias + beta)).sum(dim=-1, keepdim=True)
        y = y + ((through * gamma) @ block.linear.weight) @ h.relu().mT + bias
    return list(y.squeeze(1).T.split(counts, dim=1))


def _encode(model: TOM, batches: Sequence[Batch]) -> Tensor:
    """The sum over each row's variables, as [tables, rows, width]."""
    device = model.embeddings.device
    variables = torch.from_numpy(np.concatenate([batch.variables for batch in batches]))
    x = torch.from_numpy(np.concatenate([batch.points for batch in batches])).to(device)
    z = model.embeddings.index_select(0, variables.to(device)).unsqueeze(1)

    # Biases and alpha are folded into FiLM's terms, which are smaller than the hidden state.
    encoder = model.encoder
    gamma, beta = encoder.film.terms(z)
    intercept = torch.addcmul(beta, gamma, encoder.input.bias)
    h = torch.addcmul(intercept, x.unsqueeze(-1), gamma * encoder.input.weight.T)
    for block in cast(Sequence[FiLMBlock], encoder.blocks):
        gamma, beta = block.film.terms(z)
        h = torch.addcmul(h + block.alpha * beta, block.alpha * gamma, block.linear(h.relu()))

    sums = []
    tables = torch.split(h.flatten(0, 1), [batch.points.size for batch in batches])
    for batch, table in zip(batches, tables, strict=True):
        weights = batch.weights
        if model.shape.scaled_sum:
            weights = weights / np.sqrt(np.maximum(weights.sum(axis=1, keepdims=True), 1))
        sums.append(torch.from_numpy(weights).to(device) @ table)
    return torch.stack(sums)
