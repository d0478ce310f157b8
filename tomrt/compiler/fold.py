"""Fold a task's embeddings into its network, in float64. They are constant when serving.

FiLM's terms depend on a variable's embedding alone, so each block keeps its shared matrix and gets
a gain and a shift for each variable. A category's input is always 1, so its whole encoding is a
constant. csMTL folds to the same arrays, with no blocks in its encoder or decoder.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.kernels import reference
from tomrt.kernels.folded import Blocks, Folded, distinct_knots
from tomrt.schema.fields import Category, Field, are_numbers
from tomrt.schema.network import Network
from tomrt.schema.scaling import output_scaling, scaling
from tomrt.schema.tasks import Schema

Arrays = dict[str, NDArray[Any] | Blocks]

_LARGEST = float(np.finfo(np.float32).max)


def fold(network: Network, schema: Schema) -> Folded:
    return Compiler(network).fold(schema)


class Compiler:
    """Folds the tasks of one network.

    They get the very same arrays for its matrices and core, which is how a backend knows to keep
    one copy.
    """

    def __init__(self, network: Network) -> None:
        self._shape, self._weights = network.architecture, network.weights
        self._encoder, decoder = self._shape.blocks("encoder"), self._shape.blocks("decoder")
        self._decoder, self._last = decoder[:-1], decoder[-1:]
        core = self._shape.blocks("core")
        self._matrices = {
            tuple(names): self._stacked(names)
            for names in (self._encoder, core, self._decoder, self._last)
        }
        self._core = self._blocks(core, None)
        self._family: Folded | None = None  # A network has at most one.

    def fold(self, schema: Schema) -> Folded:
        schema = schema.for_network
        if schema.family:
            self._family = self._family or self.fold(schema.shared)
            return schema.folded_from(self._family)
        is_number = are_numbers(schema.columns)
        own = self._fold_tom if self._shape.kind == "tom" else self._fold_csmtl
        arrays = own(schema, is_number)
        inputs = slice(schema.inputs.start, schema.inputs.stop)
        knots = self._weights["knots"][inputs][is_number] if self._shape.fixed_knots else None
        if knots is not None and self._shape.knot_offsets:
            rows = self._weights["offset_rows"][inputs][is_number].astype(np.intp)
            arrays["knot_offsets"] = self._weights["knot_offsets"][rows, distinct_knots(knots)]
        return Folded(
            column_sizes=_sizes(schema.columns),
            column_scaling=scaling(schema.columns),
            knots=knots,
            scaled_sum=self._shape.scaled_sum,
            core=self._core,
            target_sizes=_sizes(schema.output_fields),
            target_scaling=output_scaling(schema.output_fields),
            **{name: a if isinstance(a, Blocks) else _single(a) for name, a in arrays.items()},  # type: ignore[arg-type]
        )

    def _fold_tom(self, schema: Schema, is_number: NDArray[np.bool_]) -> Arrays:
        weights = self._weights
        z_in, z_out = (
            weights["embeddings"][rows.start : rows.stop].astype(np.float64)
            for rows in (schema.inputs, schema.outputs)
        )
        gamma, beta = self._film("encoder", z_in)
        slope = gamma * weights["encoder.input.weight"].T
        intercept = gamma * weights["encoder.input.bias"] + beta
        categories = (slope + intercept)[~is_number]
        if len(categories):
            blocks = self._blocks(self._encoder, z_in[~is_number])
            categories = reference.residual(categories, blocks, slice(None))

        # The last block and the output layer collapse into two dot products.
        gamma, beta = self._film("decoder", z_out)
        linear = gamma * weights["decoder.output.weight"]
        bias = beta @ weights["decoder.output.weight"][0] + weights["decoder.output.bias"]
        last = self._blocks(self._last, z_out)
        return {
            "slope": slope[is_number],
            "intercept": intercept[is_number],
            "encoder": self._blocks(self._encoder, z_in[is_number]),
            "categories": categories,
            "offset": np.zeros(self._shape.width),
            "decoder": self._blocks(self._decoder, z_out),
            "linear": linear,
            "rectified": ((linear * last.gain) @ last.weight.mT).sum(axis=0),
            "bias": bias + (linear * last.shift).sum(axis=(0, 2)),
        }

    def _fold_csmtl(self, schema: Schema, is_number: NDArray[np.bool_]) -> Arrays:
        """csMTL's arrays: its first layer is a sum of linear encoders, and the task's weights an
        offset.
        """
        weights = self._weights
        primary = weights["input.weight"].T
        vectors = np.concatenate([primary, weights["embeddings"][: len(is_number) - len(primary)]])
        return {
            "slope": vectors[is_number],
            "intercept": np.zeros_like(vectors[is_number]),
            "encoder": self._blocks([], vectors[is_number]),
            "categories": vectors[~is_number],
            "offset": weights["input.bias"].astype(np.float64)
            + weights["embeddings"][schema.first_variable],
            "decoder": self._blocks([], weights["output.weight"]),
            "linear": np.zeros_like(weights["output.weight"]),
            "rectified": weights["output.weight"],
            "bias": weights["output.bias"],
        }

    def _film(self, layer: str, z: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        terms = z @ self._weights[f"{layer}.film.weight"].T + self._weights[f"{layer}.film.bias"]
        return terms[:, : self._shape.width], terms[:, self._shape.width :]

    def _stacked(self, names: Sequence[str]) -> NDArray[np.float32]:
        matrices = np.empty((len(names), self._shape.width, self._shape.width), dtype=np.float32)
        for matrix, name in zip(matrices, names, strict=True):
            matrix[:] = self._weights[f"{name}.linear.weight"].T
        return matrices

    def _blocks(self, names: Sequence[str], z: NDArray[Any] | None) -> Blocks:
        terms = np.empty((2, len(names), 1 if z is None else len(z), self._shape.width))
        for index, name in enumerate(names):
            gamma, beta = (1.0, 0.0) if z is None else self._film(name, z)
            alpha = float(self._weights[f"{name}.alpha"])
            terms[0, index] = alpha * gamma
            terms[1, index] = alpha * (gamma * self._weights[f"{name}.linear.bias"] + beta)
        return Blocks(self._matrices[tuple(names)], *_single(terms))


def _single(array: NDArray[Any]) -> NDArray[np.float32]:
    if array.size and not np.abs(array).max() <= _LARGEST:
        raise TomrtError("the model's weights overflow float32. Train it again.")
    return array.astype(np.float32)


def _sizes(fields: Sequence[Field]) -> NDArray[np.int32]:
    return np.array([f.size if isinstance(f, Category) else 0 for f in fields], dtype=np.int32)
