"""What is timed: a task, and batches of rows in the form that each contender takes."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.bench.synthetic import random_model
from tomrt.compiler.fold import fold
from tomrt.kernels.folded import Floats, Folded
from tomrt.modelfile.contents import Contents
from tomrt.schema.fields import Category
from tomrt.schema.network import Network
from tomrt.schema.scaling import scale_cells, variable_values
from tomrt.schema.tasks import Schema

FULL_ROWS = (1, 32, 1_024, 65_536)
DEFAULT_ROWS = (1, 1_024)


@dataclass(frozen=True)
class Workload:
    """A task with its network, from which each contender makes its own form."""

    network: Network
    schema: Schema

    @cached_property
    def folded(self) -> Folded:
        return fold(self.network, self.schema)

    def expected_of(self, as_published: bool) -> Folded:
        """The task that a contender must compute. As published, the encoder runs on every cell."""
        return replace(self.folded, knots=None) if as_published else self.folded

    @property
    def contents(self) -> Contents:
        return Contents((self.network,), (replace(self.schema, network=0),))

    @property
    def is_classifier(self) -> bool:
        return len(self.schema.targets) == 1 and isinstance(self.schema.targets[0], Category)

    @property
    def has_fixed_knots(self) -> bool:
        return self.network.architecture.fixed_knots

    def describe(self) -> dict[str, Any]:
        return {
            "task": self.schema.name,
            "variables": len(self.schema.inputs),
            "outputs": len(self.schema.outputs),
            "width": self.network.architecture.width,
            "depth": self.network.architecture.depth,
            "fixed_knots": self.has_fixed_knots,
        }

    def unfolded_flops(self, encoder: bool) -> int:
        """Operations per row of the network as written, with its `encoder` run or read from
        tables.
        """
        shape = self.network.architecture
        variables = len(self.schema.inputs) + len(self.schema.outputs)
        inputs, outputs = len(self.schema.inputs), len(self.schema.outputs)
        matmuls = len(shape.blocks("core")) + outputs * len(shape.blocks("decoder"))
        matmuls += encoder * inputs * len(shape.blocks("encoder"))
        return 2 * shape.width * (matmuls * shape.width + 2 * variables)

    def folded_flops(self, tables: bool) -> int:
        """Operations per row of the folded task. A zero that a kernel skips still counts."""
        task = self.folded
        encoder = 0 if tables else len(task.slope) * task.encoder.weight.size
        return 2 * (task.multiply_adds + encoder)

    def users_rows(self, cells: Floats) -> Any:
        """Cells as a user would pass them: an array if all are numbers, else dicts or an Arrow
        table.
        """
        if not self.folded.column_sizes.any():
            return cells
        import pyarrow as pa

        table = pa.table(
            {
                c.name: np.array(c.labels)[x.astype(np.intp)] if isinstance(c, Category) else x
                for c, x in zip(self.schema.columns, cells.T, strict=True)
            }
        )
        return table.to_pylist() if len(cells) <= 32 else table

    def peers_rows(self, cells: Floats) -> NDArray[np.float32]:
        """Cells as the peers get them: already scaled and encoded, at no cost."""
        return variable_values(self.schema.columns, scale_cells(self.schema.columns, cells))


def of_model(contents: Contents) -> Iterator[Workload]:
    """A workload for each lone task and family. A date's parts are timed as plain numbers."""
    for schema in (task.for_network for task in contents.schemas):
        undated = [c if isinstance(c, Category) else replace(c, source="") for c in schema.columns]
        plain = tuple(
            t if isinstance(t, Category) else replace(t, conformal_factors=())
            for t in schema.targets
        )
        timed = replace(schema, columns=tuple(undated), targets=plain, quantiles=())
        yield Workload(contents.network_of(schema), timed)


def of_grid(full: bool) -> Iterator[Workload]:
    depths, outputs = ((3, 10), (2, 10)) if full else ((3,), (2,))
    for depth, count, variables in itertools.product(depths, outputs, (4, 30, 256)):
        yield from of_model(random_model(variables, count, depth))
