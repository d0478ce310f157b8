"""The whole model as one graph, for any number of rows and variables. It mirrors `training`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.graphs.builder import Graph, ints
from tomrt.modelfile import Contents, prefix
from tomrt.network import Architecture
from tomrt.schema import Schema, starts

_OUTPUT_SHAPE = ("rows", "outputs")


def model_graph(contents: Contents) -> bytes:
    g = Graph()
    g.input("values", np.float32, ["rows", "inputs"])
    g.input("input_variables", np.int64, ["inputs"])
    g.input("output_variables", np.int64, ["outputs"])
    for name, weight in contents.initializers().items():
        g.constant(weight, name)
    # An initializer that is also an input is a default, which a caller may override.
    for index, network in enumerate(contents.networks):
        shape = (f"{prefix(index)}variables", network.architecture.embedding_size)
        g.input(f"{prefix(index)}embeddings", np.float32, shape)
    if len(contents.networks) > 1:
        g.input(g.constant(np.int64(0), "network"), np.int64, [])
    outputs = _choose(g, contents, range(len(contents.networks)))
    g.output("outputs", outputs, np.float32, _OUTPUT_SHAPE)
    return g.model("tomrt", contents.properties())


def inputs_for(
    contents: Contents, task: Schema, values: NDArray[np.float32]
) -> dict[str, NDArray[Any]]:
    """What the graph needs to run a task on its variables' values."""
    inputs, outputs = np.array(task.inputs), np.array(task.outputs)
    if contents.network_of(task).architecture.kind == "csmtl":
        inputs = np.append(np.arange(len(inputs)), starts(task.primary)[-1] + task.first_variable)
        values, outputs = (
            np.pad(values, [(0, 0), (0, 1)], constant_values=1),
            np.arange(len(outputs)),
        )
    feed: dict[str, NDArray[Any]] = {
        "values": values,
        "input_variables": inputs,
        "output_variables": outputs,
    }
    return feed | {"network": np.array(task.network)} if len(contents.networks) > 1 else feed


def _choose(g: Graph, contents: Contents, networks: range) -> str:
    """Runs the one that the `network` input names. Halving keeps the nesting shallow."""
    if len(networks) == 1:
        return _network(g, contents.networks[networks[0]].architecture, prefix(networks[0]))
    half = len(networks) // 2
    branches = {}
    for side, part in (("then_branch", networks[:half]), ("else_branch", networks[half:])):
        inner = g.branch()
        branches[side] = inner.as_branch(_choose(inner, contents, part), np.float32, _OUTPUT_SHAPE)
    return g("If", g("Less", "network", np.int64(networks[half])), **branches)


def _network(g: Graph, architecture: Architecture, scope: str) -> str:
    def linear(layer: str, h: str) -> str:
        product = g("MatMul", h, g("Transpose", f"{scope}{layer}.weight"))
        return g("Add", product, f"{scope}{layer}.bias")

    def film(layer: str, h: str, z: str) -> str:
        gamma, beta = g.several("Split", 2, linear(f"{layer}.film", z), axis=-1, num_outputs=2)
        return g("Add", g("Mul", gamma, h), beta)

    def blocks(part: str, h: str, z: str | None) -> str:
        for block in architecture.blocks(part):
            branch = linear(f"{block}.linear", g("Relu", h))
            branch = branch if z is None else film(block, branch, z)
            h = g("Add", h, g("Mul", f"{scope}{block}.alpha", branch))
        return h

    if architecture.kind == "csmtl":
        weights = g("Concat", g("Transpose", f"{scope}input.weight"), f"{scope}embeddings", axis=0)
        x = g("Where", g("IsNaN", "values"), np.float32(0), "values")
        h = g("Add", g("MatMul", x, g("Gather", weights, "input_variables")), f"{scope}input.bias")
        y = linear("output", g("Relu", blocks("core", h, None)))
        return g("Gather", y, "output_variables", axis=1)

    z_in = g("Gather", f"{scope}embeddings", "input_variables")
    z_out = g("Gather", f"{scope}embeddings", "output_variables")
    values = g("Unsqueeze", "values", ints(2))
    missing = g("IsNaN", values)
    observed = g.cast(g("Not", missing), np.float32)
    h = film("encoder", linear("encoder.input", g("Where", missing, np.float32(0), values)), z_in)
    h = g("ReduceSum", g("Mul", observed, blocks("encoder", h, z_in)), ints(1))
    if architecture.scaled_sum:
        h = g("Div", h, g("Sqrt", g("Max", g("ReduceSum", observed, ints(1)), np.float32(1))))
    h = blocks("decoder", blocks("core", h, None), z_out)
    return g("Squeeze", linear("decoder.output", film("decoder", h, z_out)), ints(2))
