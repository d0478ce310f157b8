"""Fold a task's embeddings into its network, in float64. They are constant when serving."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.errors import TomrtError
from tomrt.kernels import plain
from tomrt.kernels.folded import Blocks, Folded
from tomrt.network import Network
from tomrt.schema import Category, Field, Number, Schema, output_scaling, scaling

Arrays = dict[str, NDArray[Any] | Blocks]


def fold(network: Network, schema: Schema) -> Folded:
    is_number = np.repeat(
        [isinstance(column, Number) for column in schema.columns],
        [column.size for column in schema.columns],
    )
    own = _fold_tom if network.architecture.kind == "tom" else _fold_csmtl
    arrays = own(network, schema, is_number)
    return Folded(
        column_sizes=_sizes(schema.columns),
        column_scaling=scaling(schema.columns),
        scaled_sum=network.architecture.scaled_sum,
        core=_blocks(network, network.architecture.blocks("core"), None),
        target_sizes=_sizes(schema.targets),
        target_scaling=output_scaling(schema.targets),
        **{name: a if isinstance(a, Blocks) else _single(a) for name, a in arrays.items()},  # type: ignore[arg-type]
    )


def _fold_tom(network: Network, schema: Schema, is_number: NDArray[np.bool_]) -> Arrays:
    weights = network.weights
    z_in = weights["embeddings"][schema.inputs.start : schema.inputs.stop].astype(np.float64)
    z_out = weights["embeddings"][schema.outputs.start : schema.outputs.stop].astype(np.float64)

    encoder = network.architecture.blocks("encoder")
    gamma, beta = _film(network, "encoder", z_in)
    slope = gamma * weights["encoder.input.weight"].T
    intercept = gamma * weights["encoder.input.bias"] + beta
    at_one = (slope + intercept)[~is_number]

    # The last block and the output layer collapse into two dot products.
    decoder = network.architecture.blocks("decoder")
    gamma, beta = _film(network, "decoder", z_out)
    linear = gamma * weights["decoder.output.weight"]
    bias = beta @ weights["decoder.output.weight"][0] + weights["decoder.output.bias"]
    last = _blocks(network, decoder[-1:], z_out)
    return {
        "slope": slope[is_number],
        "intercept": intercept[is_number],
        "encoder": _blocks(network, encoder, z_in[is_number]),
        "categories": plain.residual(
            at_one, _blocks(network, encoder, z_in[~is_number]), slice(None)
        ),
        "offset": np.zeros(network.architecture.width),
        "decoder": _blocks(network, decoder[:-1], z_out),
        "linear": linear,
        "rectified": ((linear * last.gain) @ last.weight.mT).sum(axis=0),
        "bias": bias + (linear * last.shift).sum(axis=(0, 2)),
    }


def _fold_csmtl(network: Network, schema: Schema, is_number: NDArray[np.bool_]) -> Arrays:
    """Its first layer is a sum of linear encoders, and the task's own weights are an offset."""
    weights = network.weights
    vectors = np.concatenate([weights["input.weight"].T, weights["embeddings"]])[: len(is_number)]
    return {
        "slope": vectors[is_number],
        "intercept": np.zeros_like(vectors[is_number]),
        "encoder": _blocks(network, [], vectors[is_number]),
        "categories": vectors[~is_number],
        "offset": weights["input.bias"].astype(np.float64)
        + weights["embeddings"][schema.first_variable],
        "decoder": _blocks(network, [], weights["output.weight"]),
        "linear": np.zeros_like(weights["output.weight"]),
        "rectified": weights["output.weight"],
        "bias": weights["output.bias"],
    }


def _film(network: Network, layer: str, z: NDArray[Any]) -> list[NDArray[Any]]:
    terms = z @ network.weights[f"{layer}.film.weight"].T + network.weights[f"{layer}.film.bias"]
    return np.split(terms, 2, axis=1)


def _blocks(network: Network, names: Sequence[str], z: NDArray[Any] | None) -> Blocks:
    weights, width = network.weights, network.architecture.width
    matrices = np.empty((len(names), width, width), dtype=np.float32)
    gain, shift = np.empty((2, len(names), 1 if z is None else len(z), width))
    for index, name in enumerate(names):
        gamma, beta = (1.0, 0.0) if z is None else _film(network, name, z)
        alpha = float(weights[f"{name}.alpha"])
        matrices[index] = weights[f"{name}.linear.weight"].T
        gain[index] = alpha * gamma
        shift[index] = alpha * (gamma * weights[f"{name}.linear.bias"] + beta)
    return Blocks(matrices, _single(gain), _single(shift))


def _single(array: NDArray[Any]) -> NDArray[np.float32]:
    if not (np.abs(array) <= np.finfo(np.float32).max).all():
        raise TomrtError("the model's weights overflow float32. Train it again.")
    return array.astype(np.float32)


def _sizes(fields: Sequence[Field]) -> NDArray[np.int32]:
    return np.array([f.size if isinstance(f, Category) else 0 for f in fields], dtype=np.int32)
