"""TOM's forward and backward passes in C++, for the CPU. `TOM.forward` is their reference.

A narrow network's step would else be spent in hundreds of PyTorch's small operations. The passes
are autograd functions of the rows' sums, so other modules can add to those. They read the model's
weights in place, and add straight to the weights' gradients.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from tomrt.kernels import _native
from tomrt.kernels.folded import Float32s
from tomrt.kernels.instruction_sets import instruction_set
from tomrt.training.models.grid import Batch
from tomrt.training.models.tom import TOM, FiLMBlock


class FusedStep:
    """Runs one TOM's passes in C++."""

    def __init__(self, model: TOM, threads: int = 1) -> None:
        self._model, self._threads = model, threads
        self._blocks = [len(model.shape.blocks(part)) for part in ("encoder", "core", "decoder")]
        self._weights: _native.TomWeights | None = None
        self._address = 0
        # Autograd runs a backward pass only for a function with such an input.
        self._anchor = torch.zeros((), requires_grad=True)

    @property
    def relus(self) -> int:
        """How many times a row passes a ReLU that can have dropout."""
        return self._blocks[1] + 1

    def sums(self, batches: Sequence[Batch]) -> Tensor:
        """The sum over each row's variables, as [all the tables' rows, width]."""
        variables, counts, points = (
            np.concatenate([getattr(batch, part) for batch in batches])
            for part in ("variables", "counts", "points")
        )
        rows = tuple(batch.rows for batch in batches)
        encoder = _native.EncoderPass(self._bound(), variables, counts, points, rows)
        return cast(Tensor, _Sums.apply(self._anchor, encoder))  # type: ignore[no-untyped-call]

    def outputs(
        self,
        sums: Tensor,
        variables: Sequence[Sequence[int]],
        kept: Sequence[Float32s] = (),
        penalty: float = 0,
    ) -> list[Tensor]:
        """Each table's output `variables`, as [rows, outputs]. The tables have as many rows.

        `kept` has a dropout mask for each of the `relus`, and the loss gains `penalty` times the
        sum of their outputs.
        """
        core = _native.CorePass(self._bound(), sums.detach().numpy(), kept, penalty)
        counts, joined = [len(own) for own in variables], np.concatenate(variables)
        if self._blocks[2] <= 1:
            decoder = _native.DecoderPass(core, joined, counts)
            y: Tensor = _Outputs.apply(sums, decoder)  # type: ignore[no-untyped-call]
        else:
            z = self._model.embeddings.index_select(0, torch.from_numpy(joined))
            states, active = _States.apply(sums, core)  # type: ignore[no-untyped-call]
            y = self._deep_decoder(states, active, z, counts)
        return [y] if len(counts) == 1 else list(y.split_with_sizes(counts, dim=1))

    def _deep_decoder(self, states: Tensor, active: Tensor, z: Tensor, counts: list[int]) -> Tensor:
        """The outputs of a decoder of several blocks, each of which runs all but the last by
        itself.
        """
        decoder = self._model.decoder
        owner = torch.from_numpy(np.repeat(np.arange(len(counts)), counts))

        def per_output(state: Tensor) -> Tensor:
            return state.view(len(counts), -1, state.shape[1]).index_select(0, owner)

        *blocks, last = cast(list[FiLMBlock], list(decoder.blocks))
        h = per_output(states)
        for index, block in enumerate(blocks):
            # Until the first FiLM, every output of a table has the same state.
            u = block.linear(h.relu()) if index else per_output(block.linear(active))
            gamma, beta = block.film.terms(z[:, None])
            h = torch.addcmul(h + block.alpha * beta, block.alpha * gamma, u)

        # The last block and the output layer collapse into two dot products.
        gamma, beta = decoder.film.terms(z)
        linear, bias = gamma * decoder.output.weight, decoder.output(beta)
        gamma, beta = last.film.terms(z)
        through = last.alpha * linear
        bias = bias + (through * (gamma * last.linear.bias + beta)).sum(dim=-1, keepdim=True)
        rectified = (through * gamma) @ last.linear.weight
        y: Tensor = (linear[:, None] @ h.mT + rectified[:, None] @ h.relu().mT).squeeze(1) + bias
        return y.T

    def _bound(self) -> _native.TomWeights:
        """The weights as C++ sees them, bound anew once an optimiser has moved them into its own
        array.
        """
        address = self._model.decoder.output.bias.data_ptr() + self._model.embeddings.data_ptr()
        if self._weights is None or address != self._address:
            arrays = {}
            for name, weight in self._model.named_parameters():
                gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad
                weight.grad = gradient if weight.requires_grad else None
                arrays[name] = weight.detach().numpy(), gradient.numpy()
            if self._model.shape.knot_offsets:
                arrays["offset_rows"] = (rows := self._model.offset_rows.numpy()), rows
            encoder, core, decoder = self._blocks
            self._weights, self._address = (
                _native.TomWeights(
                    arrays, encoder, core, decoder, self._threads, instruction_set()
                ),
                address,
            )
        return self._weights


class _Sums(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, encoder: _native.EncoderPass) -> Tensor:
        ctx.encoder = encoder
        return torch.from_numpy(encoder.sums())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None]:
        ctx.encoder.backward(gradient.numpy())
        return None, None


class _States(torch.autograd.Function):
    """The core's last states, and their ReLU."""

    @staticmethod
    def forward(ctx: Any, sums: Tensor, core: _native.CorePass) -> tuple[Tensor, Tensor]:
        ctx.core = core
        return torch.from_numpy(core.states()), torch.from_numpy(core.rectified())

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(ctx.core.backward(*(each.numpy() for each in gradients))), None


class _Outputs(torch.autograd.Function):
    """The decoder's outputs, column by column, on which a softmax over a few classes is far
    faster.
    """

    @staticmethod
    def forward(ctx: Any, sums: Tensor, decoder: _native.DecoderPass) -> Tensor:
        ctx.decoder = decoder
        return torch.from_numpy(decoder.outputs().T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return torch.from_numpy(ctx.decoder.backward(gradient.numpy().T)), None
