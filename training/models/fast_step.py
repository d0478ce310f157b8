"""A training step's forward pass, on the CPU and on several tables at once.

The encoder runs once at every table's knots, and a row's sum is a sparse weighted sum of those
vectors. So its cost does not follow the rows, and all the tables' rows pass the core as one matrix.
`TOM.forward` is its reference.
"""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from tomrt.training.models.grid import Batch, WeightedSums
from tomrt.training.models.tom import TOM, CoreBlock, FiLMBlock

Active = Callable[[Tensor], Tensor]


def forward(
    model: TOM,
    outputs: Sequence[Sequence[int]],
    batches: Sequence[Batch],
    active: Active = torch.relu,
    contexts: Tensor | None = None,
) -> list[Tensor]:
    """Each table's output variables, as [rows, outputs]. The batches have as many rows.

    `active` is the ReLU after the sum, with any dropout. It sees [tables * rows, width].
    """
    h = encoded(model, batches)
    return decoded(model, outputs, h if contexts is None else h + contexts, active)


def decoded(
    model: TOM, outputs: Sequence[Sequence[int]], h: Tensor, active: Active = torch.relu
) -> list[Tensor]:
    """The rest of `forward`, from the sums over the rows' variables."""
    for core in cast(Sequence[CoreBlock], model.core.blocks):
        weight, bias = core.alpha * core.linear.weight, core.alpha * core.linear.bias
        h = (h + bias).addmm_(active(h), weight.T)

    counts = [len(variables) for variables in outputs]
    z = model.embeddings.index_select(0, torch.from_numpy(np.concatenate(outputs)))
    blocks = cast(list[FiLMBlock], list(model.decoder.blocks))
    # The last block and the output layer collapse into two dot products.
    gamma, beta = model.decoder.film.terms(z)
    linear, bias = gamma * model.decoder.output.weight, model.decoder.output(beta)
    rectified = torch.zeros_like(linear)
    for block in blocks[-1:]:
        gamma, beta = block.film.terms(z)
        through = block.alpha * linear
        bias = bias + (through * (gamma * block.linear.bias + beta)).sum(dim=-1, keepdim=True)
        rectified = (through * gamma) @ block.linear.weight

    if len(blocks) <= 1:
        readouts = torch.split(torch.cat([linear, rectified], dim=1), counts)
        states = torch.cat([h, active(h)], dim=1).chunk(len(outputs))
        return [
            torch.addmm(b.T, state, readout.T)
            for b, state, readout in zip(bias.split(counts), states, readouts, strict=True)
        ]
    h = _per_output(h, blocks[:-1], z, counts, active)
    y = (linear[:, None] @ h.mT + rectified[:, None] @ h.relu().mT).squeeze(1) + bias
    return list(y.T.split(counts, dim=1))


def _per_output(
    shared: Tensor, blocks: list[FiLMBlock], z: Tensor, counts: list[int], active: Active
) -> Tensor:
    """The state after these decoder blocks, as [all tables' outputs, rows, width]."""
    owner = torch.from_numpy(np.repeat(np.arange(len(counts)), counts))

    def per_output(state: Tensor) -> Tensor:
        return state.view(len(counts), -1, state.shape[1]).index_select(0, owner)

    h = per_output(shared)
    for index, block in enumerate(blocks):
        # Until the first FiLM, every output of a table has the same state.
        u = block.linear(h.relu()) if index else per_output(block.linear(active(shared)))
        gamma, beta = block.film.terms(z[:, None])
        h = torch.addcmul(h + block.alpha * beta, block.alpha * gamma, u)
    return h


def encoded(model: TOM, batches: Sequence[Batch]) -> Tensor:
    """The sum over each row's variables, as [tables * rows, width]."""
    variables = torch.from_numpy(np.concatenate([batch.variables for batch in batches]))
    x = torch.from_numpy(np.concatenate([batch.points for batch in batches]))
    z = model.embeddings.index_select(0, variables).unsqueeze(1)

    # Biases and alpha are folded into FiLM's terms, which are smaller than the hidden state.
    encoder = model.encoder
    gamma, beta = encoder.film.terms(z)
    intercept = torch.addcmul(beta, gamma, encoder.input.bias)
    h = torch.addcmul(intercept, x.unsqueeze(-1), gamma * encoder.input.weight.T)
    for block in cast(Sequence[FiLMBlock], encoder.blocks):
        gain, shift = (block.alpha * block.film(z)).chunk(2, dim=-1)
        h = (h + shift).addcmul_(gain, block.linear(h.relu()))

    values = torch.split(h.flatten(0, 1), [batch.points.size for batch in batches])
    pairs = zip(values, batches, strict=True)
    return torch.cat([WeightedSums.apply(own, batch.rows) for own, batch in pairs])  # type: ignore[no-untyped-call]
