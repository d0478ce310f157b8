"""Networks of any shape with random weights, for timing without training."""

import numpy as np

from tomrt.modelfile.contents import Contents
from tomrt.schema.fields import Category, Number
from tomrt.schema.network import Architecture, Network
from tomrt.schema.tasks import Schema


def random_network(
    architecture: Architecture, variables: int, task: Schema | None = None
) -> Network:
    """Random weights, scaled so that every block matters and about half of the ReLUs are active."""
    rng = np.random.default_rng(0)
    weights = {}
    for name, shape in architecture.shapes(variables, task, 1 + variables).items():
        if name.endswith("alpha"):
            value = np.asarray(rng.uniform(0.5, 1) / np.sqrt(architecture.depth))
        elif name == "knots":
            value = np.sort(np.linspace(-3, 3, shape[1]) + rng.uniform(-0.2, 0.2, shape))
        elif name == "offset_rows":
            value = 1 + np.arange(variables)[:, None]
        elif name == "knot_offsets":
            value = rng.normal(0, 0.2, shape) * (np.arange(1 + variables) > 0)[:, None, None]
        elif name == "embeddings":
            value = rng.normal(size=shape)
        else:
            value = rng.normal(size=shape) * (1 / np.sqrt(shape[1]) if len(shape) == 2 else 0.1)
        weights[name] = value.astype(np.float32)
    return Network(architecture, weights)


def random_model(variables: int, outputs: int, depth: int, width: int = 128) -> Contents:
    """One classifier over standardised numeric columns, shaped as training shapes it by default."""
    columns = tuple(Number(f"x{i}", 0.0, 1.0, -3.0, 3.0) for i in range(variables))
    schema = Schema(f"{variables}x{outputs}", columns, (Category("y", tuple(range(outputs))),))
    shape = Architecture(width, depth, shared_decoder=True, fixed_knots=True)
    return Contents((random_network(shape, variables + outputs),), (schema,))
