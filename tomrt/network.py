"""A trained network as plain arrays: what training hands to export, and a file to the runtime."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tomrt.errors import TomrtError
from tomrt.limits import MAX_DEPTH, MAX_EMBEDDING_SIZE, MAX_WIDTH


@dataclass(frozen=True)
class Architecture:
    width: int = 128
    depth: int = 3
    embedding_size: int = 64
    # Divide the sum by the root of the number of observed variables. The paper does not.
    scaled_sum: bool = True

    def __post_init__(self) -> None:
        limits = {"width": MAX_WIDTH, "depth": MAX_DEPTH, "embedding_size": MAX_EMBEDDING_SIZE}
        for name, most in limits.items():
            value = getattr(self, name)
            if not isinstance(value, int) or not 1 <= value <= most:
                raise TomrtError(f"{name} must be a whole number from 1 to {most}, not {value!r}.")

    def blocks(self, part: str) -> list[str]:
        """The names of the residual blocks of "encoder", "core" or "decoder"."""
        count = self.depth if part == "core" else self.depth - 1
        return [f"{part}.blocks.{index}" for index in range(count)]

    def shapes(self, variables: int) -> dict[str, tuple[int, ...]]:
        """Every weight's name and shape."""
        width, film = self.width, (2 * self.width, self.embedding_size)
        layers = {
            "encoder.input": (width, 1),
            "encoder.film": film,
            "decoder.film": film,
            "decoder.output": (1, width),
        }
        shapes: dict[str, tuple[int, ...]] = {"embeddings": (variables, self.embedding_size)}
        for part in ("encoder", "core", "decoder"):
            for block in self.blocks(part):
                shapes[f"{block}.alpha"] = ()
                layers[f"{block}.linear"] = (width, width)
                if part != "core":
                    layers[f"{block}.film"] = film
        for layer, shape in layers.items():
            shapes |= {f"{layer}.weight": shape, f"{layer}.bias": shape[:1]}
        return shapes


@dataclass(frozen=True)
class Network:
    architecture: Architecture
    weights: Mapping[str, NDArray[np.float32]]
