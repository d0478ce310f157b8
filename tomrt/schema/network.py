"""A trained network as plain arrays: what training hands to export, and a file to the runtime."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.base.limits import (
    MAX_DEPTH,
    MAX_EMBEDDING_SIZE,
    MAX_FOLDED_TERMS,
    MAX_VARIABLES,
    MAX_WIDTH,
)
from tomrt.kernels.folded import KNOTS
from tomrt.schema.fields import starts
from tomrt.schema.tasks import Schema

KINDS = {"tom": "TOM", "csmtl": "csMTL"}
# The weights that have a row for each variable.
PER_VARIABLE = ("embeddings", "knots", "offset_rows")
# For a variable with no column to choose them from. A label is observed as 1, which is among them.
EVEN_KNOTS = np.linspace(-3.5, 4, KNOTS, dtype=np.float32)


@dataclass(frozen=True)
class Architecture:
    """The kind and shape of a network: all that says which weights it has."""

    width: int = 128
    depth: int = 3
    embedding_size: int = 64
    # Divide the sum by the root of the number of observed variables. The paper does not.
    scaled_sum: bool = True
    # "tom" or "csmtl". csMTL's depth is its hidden layers, and its embeddings have its width.
    kind: str = "tom"
    # All but the decoder's last block join the core, and so run once per row, not once per output.
    shared_decoder: bool = False
    # The encoder runs at each variable's row of the weight `knots`, and cells interpolate.
    fixed_knots: bool = False
    # A number's encoding at each knot also gains a vector of its own: its row of `knot_offsets`,
    # which `offset_rows` names. Row 0 is all zeros. A shared encoder alone is too stiff.
    knot_offsets: bool = False

    @classmethod
    def csmtl(cls, width: int, depth: int) -> "Architecture":
        return cls(width, depth, width, scaled_sum=False, kind="csmtl")

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise TomrtError(f"the model is {' or '.join(KINDS)}, not {self.kind!r}.")
        tom_only = (self.scaled_sum, self.shared_decoder, self.fixed_knots)
        if self.kind == "csmtl" and (any(tom_only) or self.embedding_size != self.width):
            raise TomrtError("csMTL has only a width and a depth.")
        if self.knot_offsets and not self.fixed_knots:
            raise TomrtError("offsets need fixed knots.")
        limits = {"width": MAX_WIDTH, "depth": MAX_DEPTH, "embedding_size": MAX_EMBEDDING_SIZE}
        for name, most in limits.items():
            value = getattr(self, name)
            if not isinstance(value, int) or not 1 <= value <= most:
                raise TomrtError(f"{name} must be a whole number from 1 to {most}, not {value!r}.")

    @property
    def summary(self) -> str:
        return f"{KINDS[self.kind]} of width {self.width} and depth {self.depth}"

    def check_room(self, task: Schema) -> None:
        """Raise TomrtError if the task has too many variables for a network of this size."""
        count = len(task.inputs) + len(task.outputs)
        if count > (most := min(MAX_VARIABLES, MAX_FOLDED_TERMS // (self.width * self.depth))):
            raise TomrtError(
                f"task {task.name!r} has {count:,} numbers, categories and classes, and the limit "
                f"at this width and depth is {most:,}. Leave some columns out."
            )

    def embeddings_needed(self, tasks: Sequence[Schema]) -> int:
        """How many rows of embeddings the tasks need.

        Raises TomrtError if they cannot share one.
        """
        if self.kind == "tom":
            return max((task.outputs.stop for task in tasks), default=0)
        if any(task.fills for task in tasks):
            raise TomrtError("a csMTL task cannot fill")
        if len({(task.columns, task.context, len(task.outputs)) for task in tasks}) != 1:
            raise TomrtError("its csMTL tasks do not share their columns")
        contexts = starts(tasks[0].context_columns)[-1]
        return max(contexts, *(task.first_variable + 1 for task in tasks))

    def blocks(self, part: str) -> list[str]:
        """The names of the residual blocks of "encoder", "core" or "decoder"."""
        if self.kind == "csmtl":
            count = self.depth - 1 if part == "core" else 0
        else:
            moved = max(self.depth - 2, 0) if self.shared_decoder else 0
            count = self.depth + {"encoder": -1, "core": moved, "decoder": -1 - moved}[part]
        return [f"{part}.blocks.{index}" for index in range(count)]

    def shapes(
        self, variables: int, task: Schema | None = None, offset_rows: int = 1
    ) -> dict[str, tuple[int, ...]]:
        """Every weight's shape, by name. csMTL's follow from any one of its tasks."""
        width, film = self.width, (2 * self.width, self.embedding_size)
        if self.kind == "csmtl":
            assert task is not None
            layers = {
                "input": (width, starts(task.primary)[-1]),
                "output": (len(task.outputs), width),
            }
        else:
            layers = {
                "encoder.input": (width, 1),
                "encoder.film": film,
                "decoder.film": film,
                "decoder.output": (1, width),
            }
        shapes: dict[str, tuple[int, ...]] = {"embeddings": (variables, self.embedding_size)}
        if self.fixed_knots:
            shapes["knots"] = (variables, KNOTS)
        if self.knot_offsets:
            shapes |= {"offset_rows": (variables, 1), "knot_offsets": (offset_rows, KNOTS, width)}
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
    """A network's architecture, and its weights under PyTorch's names."""

    architecture: Architecture
    weights: Mapping[str, NDArray[np.float32]]

    @property
    def variables(self) -> dict[str, NDArray[np.float32]]:
        """The weights that have a row for each variable."""
        return {name: self.weights[name] for name in PER_VARIABLE if name in self.weights}

    def equals(self, other: "Network") -> bool:
        return self.architecture == other.architecture and all(
            np.array_equal(weight, other.weights[name]) for name, weight in self.weights.items()
        )

    def with_variables(self, **variables: NDArray[np.floating]) -> "Network":
        """The same shared weights with other `variables`.

        Offsets that none of them uses are dropped.
        """
        own = {name: variables[name].astype(np.float32) for name in self.variables}
        if self.architecture.knot_offsets:
            used = np.union1d(0, own["offset_rows"])
            own["knot_offsets"] = self.weights["knot_offsets"][used.astype(np.intp)]
            own["offset_rows"] = used.searchsorted(own["offset_rows"]).astype(np.float32)
        return Network(self.architecture, {**self.weights, **own})
