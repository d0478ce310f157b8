"""A sparse matrix times a dense one, whose gradient is the same product with the transpose.

`embedding_bag` computes it, but its own backward pass takes longer than a dense product would.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

Indices = NDArray[np.int64]


def weighted_sums(
    vectors: Tensor, places: Indices, weights: NDArray[np.float32], terms: Indices
) -> Tensor:
    """Row r sums the next `terms[r]` of `weights[i] * vectors[places[i]]`."""
    # A cell on a knot, or a missing one, has terms of zero.
    kept = np.flatnonzero(weights)
    rows = np.repeat(np.arange(len(terms)), terms)[kept]
    sums: Tensor = _Product.apply(vectors, rows, places[kept], weights[kept], len(terms))  # type: ignore[no-untyped-call]
    return sums


def _product(vectors: Tensor, rows: Indices, places: Indices, weights: Any, count: int) -> Tensor:
    """`rows` never falls."""
    starts = np.searchsorted(rows, np.arange(count))
    at, by, first = (torch.from_numpy(a).to(vectors.device) for a in (places, weights, starts))
    return functional.embedding_bag(
        at, vectors.contiguous(), first, mode="sum", per_sample_weights=by
    )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, vectors: Tensor, rows: Indices, places: Indices, weights: Any, count: int
    ) -> Tensor:
        ctx.matrix = rows, places, weights, len(vectors)
        return _product(vectors.detach(), rows, places, weights, count)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, places, weights, count = ctx.matrix
        # NumPy sorts 16-bit numbers in linear time.
        order = np.argsort(places.astype(np.min_scalar_type(count)), kind="stable")
        transposed = _product(gradient, places[order], rows[order], weights[order], count)
        return transposed, None, None, None, None
