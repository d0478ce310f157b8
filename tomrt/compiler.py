"""Fold a task's embeddings into its network, in float64. They are constant when serving."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.errors import TomrtError
from tomrt.kernels import plain
from tomrt.kernels.folded import Blocks, Folded
from tomrt.network import Network
from tomrt.schema import Category, Field, Number, Schema, scaling

Doubles = NDArray[np.float64]


def fold(network: Network, schema: Schema) -> Folded:
    architecture, weights = network.architecture, network.weights
    z_in = weights["embeddings"][schema.inputs.start : schema.inputs.stop].astype(np.float64)
    z_out = weights["embeddings"][schema.outputs.start : schema.outputs.stop].astype(np.float64)
    is_number = np.repeat(
        [isinstance(column, Number) for column in schema.columns],
        [column.size for column in schema.columns],
    )

    def film(layer: str, z: Doubles) -> list[Doubles]:
        terms = z @ weights[f"{layer}.film.weight"].T + weights[f"{layer}.film.bias"]
        return np.split(terms, 2, axis=1)

    def blocks(names: Sequence[str], z: Doubles | None) -> Blocks:
        width, variables = architecture.width, 1 if z is None else len(z)
        matrices = np.empty((len(names), width, width), dtype=np.float32)
        gain, shift = np.empty((2, len(names), variables, width))
        for index, name in enumerate(names):
            gamma, beta = (1.0, 0.0) if z is None else film(name, z)
            alpha = float(weights[f"{name}.alpha"])
            matrices[index] = weights[f"{name}.linear.weight"].T
            gain[index] = alpha * gamma
            shift[index] = alpha * (gamma * weights[f"{name}.linear.bias"] + beta)
        return Blocks(matrices, _single(gain), _single(shift))

    gamma, beta = film("encoder", z_in)
    slope = gamma * weights["encoder.input.weight"].T
    intercept = gamma * weights["encoder.input.bias"] + beta
    encoder = architecture.blocks("encoder")
    categories = plain.residual(
        (slope + intercept)[~is_number], blocks(encoder, z_in[~is_number]), slice(None)
    )

    # The last block and the output layer collapse into two dot products.
    decoder = architecture.blocks("decoder")
    gamma, beta = film("decoder", z_out)
    linear = gamma * weights["decoder.output.weight"]
    bias = beta @ weights["decoder.output.weight"][0] + weights["decoder.output.bias"]
    last = blocks(decoder[-1:], z_out)
    rectified = ((linear * last.gain) @ last.weight.mT).sum(axis=0)
    bias += (linear * last.shift).sum(axis=(0, 2))

    return Folded(
        column_sizes=_sizes(schema.columns),
        column_scaling=scaling(schema.columns),
        slope=_single(slope[is_number]),
        intercept=_single(intercept[is_number]),
        encoder=blocks(encoder, z_in[is_number]),
        categories=_single(categories),
        scaled_sum=architecture.scaled_sum,
        core=blocks(architecture.blocks("core"), None),
        decoder=blocks(decoder[:-1], z_out),
        linear=_single(linear),
        rectified=_single(rectified),
        bias=_single(bias),
        target_sizes=_sizes(schema.targets),
        target_scaling=scaling(schema.targets)[:2],
    )


def _single(array: NDArray[Any]) -> NDArray[np.float32]:
    if not (np.abs(array) <= np.finfo(np.float32).max).all():
        raise TomrtError("the model's weights overflow float32. Train it again.")
    return array.astype(np.float32)


def _sizes(fields: Sequence[Field]) -> NDArray[np.int32]:
    return np.array([f.size if isinstance(f, Category) else 0 for f in fields], dtype=np.int32)
