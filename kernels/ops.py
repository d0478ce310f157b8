"""The fused FiLM-and-sum kernel as a PyTorch operator, `torch.ops.tomrt.film_sum`."""

from typing import Any

import torch
from torch import Tensor

from tomrt.kernels.gpu.config import capability_of, config_for
from tomrt.kernels.gpu.film_sum import partial_sums
from tomrt.kernels.gpu.packing import PackedEncoder, pad_vectors, split_matrices

__all__ = ["film_sum"]


@torch.library.custom_op("tomrt::film_sum", mutates_args=())
def film_sum(
    x: Tensor,
    slope: Tensor,
    intercept: Tensor,
    weight: Tensor,
    gain: Tensor,
    shift: Tensor,
    precision: str = "float32",
) -> Tensor:
    """Encode each observed cell of x and sum over the variables, as [rows, width] of float32.

        h = x[:, v, None] * slope[v] + intercept[v]
        for each block i:  h += gain[i, v] * (relu(h) @ weight[i]) + shift[i, v]

    x is [rows, variables] with any strides, and NaN leaves a cell out. slope and intercept are
    [variables, width], weight is [blocks, width, width], gain and shift are [blocks, variables,
    width]. The width is at most 256. The backward pass is unfused.
    """
    _check(x, slope, intercept, weight, gain, shift)
    config = config_for(slope.shape[1], precision, capability_of(x.device))
    pairs = [torch.stack([slope, intercept]).unsqueeze(1), torch.stack([gain, shift])]
    terms = pad_vectors(torch.cat(pairs, dim=1).permute(2, 1, 0, 3), config)
    variables = x.shape[1]
    encoder = PackedEncoder(
        None, None, terms, split_matrices(weight, config), None, variables, variables, len(weight)
    )
    with torch.cuda.device(x.device if x.is_cuda else -1):
        sums, _ = partial_sums(x, encoder, config)
    total = sums[0] if len(sums) == 1 else sums.sum(dim=0)
    return total[:, : slope.shape[1]].contiguous()


def unfused_film_sum(
    x: Tensor, slope: Tensor, intercept: Tensor, weight: Tensor, gain: Tensor, shift: Tensor
) -> Tensor:
    """The reference, which holds rows x variables x width."""
    missing = x.isnan().unsqueeze(-1)
    h = x.unsqueeze(-1).masked_fill(missing, 0) * slope + intercept
    for block in range(len(weight)):
        h = h + gain[block] * (h.relu() @ weight[block]) + shift[block]
    return h.masked_fill(missing, 0).sum(dim=1)


def _check(x: Tensor, *terms: Tensor) -> None:
    slope, _, weight, _, _ = terms
    if x.ndim != 2 or slope.ndim != 2 or weight.ndim != 3:
        raise ValueError("x and slope must have 2 dimensions, and weight 3")
    vectors, blocks = (x.shape[1], slope.shape[1]), weight.shape[0]
    shapes = {
        "slope": vectors,
        "intercept": vectors,
        "weight": (blocks, vectors[1], vectors[1]),
        "gain": (blocks, *vectors),
        "shift": (blocks, *vectors),
    }
    if x.dtype != torch.float32:
        raise ValueError(f"x must be float32, not {x.dtype}")
    for (name, shape), tensor in zip(shapes.items(), terms, strict=True):
        if tensor.shape != shape or tensor.dtype != x.dtype or tensor.device != x.device:
            raise ValueError(f"{name} must be float32 of shape {shape}, on {x.device}")


@film_sum.register_fake
def _shape_only(x: Tensor, slope: Tensor, *_: Any) -> Tensor:
    return x.new_empty((x.shape[0], slope.shape[1]))


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:6])


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    pull_back = torch.func.vjp(unfused_film_sum, *ctx.saved_tensors)[1]
    return (*pull_back(gradient), None)


film_sum.register_autograd(_backward, setup_context=_save_inputs)
