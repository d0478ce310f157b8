"""The ONNX graph in a model file, which runs any of its tasks. It mirrors training/models."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tomrt.compiler.graph_builder import Graph, ints
from tomrt.kernels.folded import KNOTS, LEAST_GAP
from tomrt.modelfile.contents import Contents, prefix
from tomrt.schema.fields import starts
from tomrt.schema.network import EVEN_KNOTS, Architecture
from tomrt.schema.tasks import Schema

_OUTPUT_SHAPE = ("rows", "outputs")


class _Variables(NamedTuple):
    inputs: str
    outputs: str


def model_graph(contents: Contents) -> bytes:
    """The bytes of the whole model file: the graph, the weights and the metadata."""
    g = Graph()
    g.input("values", np.float32, ["rows", "inputs"])
    g.input("input_variables", np.int64, ["inputs"])
    g.input("output_variables", np.int64, ["outputs"])
    for name, weight in contents.initializers().items():
        g.constant(weight, name)
    # An initializer that is also an input is a default, which a caller may override.
    for index, network in enumerate(contents.networks):
        for name, weight in network.variables.items():
            g.input(prefix(index) + name, np.float32, (f"{prefix(index)}{name}", weight.shape[1]))
    for family in contents.families:
        name = f"{prefix(family.shared.network)}contexts"
        g.input(name, np.float32, (name, family.contexts.shape[1]))
    variables, chosen = _Variables("input_variables", "output_variables"), ""
    if len(contents.networks) > 1:
        variables, chosen = _within_their_network(g, contents, variables)
    outputs = _choose(g, contents, range(len(contents.networks)), variables, chosen)
    g.output("outputs", outputs, np.float32, _OUTPUT_SHAPE)
    return g.model("tomrt", contents.properties())


def inputs_for(
    contents: Contents, task: Schema, values: NDArray[np.float32]
) -> dict[str, NDArray[Any]]:
    """The graph's inputs, by name, that run a lone task or a family on its variables' `values`."""
    if task.members:
        shared = task.shared
        feed = inputs_for(contents, shared, values[:, : len(shared.inputs)])
        members = contents.numbering[task.network].first_member + np.arange(task.columns[-1].size)
        return feed | {
            "values": np.hstack([feed["values"], values[:, len(shared.inputs) :]]),
            "input_variables": np.append(feed["input_variables"], members),
        }
    inputs, outputs = np.array(task.inputs), np.array(task.outputs)
    if contents.network_of(task).architecture.kind == "csmtl":
        inputs = np.append(np.arange(len(inputs)), starts(task.primary)[-1] + task.first_variable)
        values, outputs = (
            np.pad(values, [(0, 0), (0, 1)], constant_values=1),
            np.arange(len(outputs)),
        )
    first = contents.numbering[task.network].start
    return {
        "values": values,
        "input_variables": first + inputs,
        "output_variables": first + outputs,
    }


def _within_their_network(
    g: Graph, contents: Contents, given: _Variables
) -> tuple[_Variables, str]:
    """The variables as rows of their own network's weights, and that network's number.

    The variables say which it is, because onnxruntime-web cannot set an optional input.
    """
    starts, networks, rows = np.array([each.start for each in contents.numbering]), [], []
    for variables in given:
        passed = g("GreaterOrEqual", g("Unsqueeze", variables, ints(1)), starts[1:])
        networks.append(g("ReduceSum", g.cast(passed, np.int64), ints(1), keepdims=0))
        rows.append(g("Sub", variables, g("Gather", starts, networks[-1])))
    return _Variables(*rows), g("ReduceMax", g("Concat", *networks, axis=0), keepdims=0)


def _choose(
    g: Graph, contents: Contents, networks: range, variables: _Variables, chosen: str
) -> str:
    """The outputs of the `chosen` one of these networks. Halving keeps the nesting shallow."""
    if len(networks) == 1:
        architecture = contents.networks[networks[0]].architecture
        start, members = contents.numbering[networks[0]]
        return _network(
            g, architecture, prefix(networks[0]), variables, members and members - start
        )
    half = len(networks) // 2
    branches = {}
    for side, part in (("then_branch", networks[:half]), ("else_branch", networks[half:])):
        inner = g.branch()
        outputs = _choose(inner, contents, part, variables, chosen)
        branches[side] = inner.as_branch(outputs, np.float32, _OUTPUT_SHAPE)
    return g("If", g("Less", chosen, np.int64(networks[half])), **branches)


def _of_variables(g: Graph, weight: str, inputs: str, default: NDArray[np.float32]) -> str:
    """The inputs' rows of a weight. A caller's embeddings may have more, which get the default."""
    row = g("Min", inputs, g("Shape", weight, end=1))
    return g("Gather", g("Concat", weight, default[None], axis=0), row)


def _hats(g: Graph, x: str, knots: str) -> str:
    """Each knot's weight in an interpolation: from [rows, inputs, 1] to [rows, inputs, KNOTS]."""
    left, right = (g("Slice", knots, ints(i), ints(KNOTS - 1 + i), ints(1)) for i in (0, 1))
    gaps = g("Max", g("Sub", right, left), np.float32(LEAST_GAP))
    zero, one = np.float32(0), np.float32(1)
    x = g("Min", x, g("Slice", knots, ints(KNOTS - 1), ints(KNOTS), ints(1)))
    ramps = g("Clip", g("Div", g("Sub", x, left), gaps), zero, one)
    return g(
        "Sub", g("Pad", ramps, ints(1, 0), one, ints(2)), g("Pad", ramps, ints(0, 1), zero, ints(2))
    )


def _without_members(g: Graph, scope: str, inputs: str, first_member: int) -> tuple[str, str, str]:
    """The values and variables with the members unobserved, and each row's context."""
    first, zero = np.int64(first_member), np.int64(0)
    is_member = g("GreaterOrEqual", inputs, first)
    counted = g("And", is_member, g("Not", g("IsNaN", "values")))
    vectors = g("Gather", f"{scope}contexts", g("Max", g("Sub", inputs, first), zero))
    contexts = g("MatMul", g("Where", counted, "values", np.float32(0)), vectors)
    values = g("Where", is_member, np.float32("nan"), "values")
    return values, g("Where", is_member, zero, inputs), contexts


def _network(
    g: Graph, architecture: Architecture, scope: str, variables: _Variables, first_member: int
) -> str:
    given, contexts = "values", None
    if first_member:
        given, inputs, contexts = _without_members(g, scope, variables.inputs, first_member)
        variables = _Variables(inputs, variables.outputs)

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
        x = g("Where", g("IsNaN", given), np.float32(0), given)
        h = g("Add", g("MatMul", x, g("Gather", weights, variables.inputs)), f"{scope}input.bias")
        h = g("Add", h, contexts) if contexts else h
        y = linear("output", g("Relu", blocks("core", h, None)))
        return g("Gather", y, variables.outputs, axis=1)

    z_in = g("Gather", f"{scope}embeddings", variables.inputs)
    z_out = g("Gather", f"{scope}embeddings", variables.outputs)
    values = g("Unsqueeze", given, ints(2))
    missing = g("IsNaN", values)
    observed = g.cast(g("Not", missing), np.float32)
    x = g("Where", missing, np.float32(0), values)

    def encoder(x: str, z: str) -> str:
        return blocks("encoder", film("encoder", linear("encoder.input", x), z), z)

    if architecture.fixed_knots:
        knots = _of_variables(g, f"{scope}knots", variables.inputs, EVEN_KNOTS)
        at_knots = encoder(g("Unsqueeze", knots, ints(2)), g("Unsqueeze", z_in, ints(1)))
        if architecture.knot_offsets:
            rows = _of_variables(g, f"{scope}offset_rows", variables.inputs, np.zeros(1, "f4"))
            rows = g("Squeeze", g.cast(rows, np.int64), ints(1))
            at_knots = g("Add", at_knots, g("Gather", f"{scope}knot_offsets", rows))
        weights = g("Flatten", g("Mul", observed, _hats(g, x, knots)), axis=1)
        h = g("Unsqueeze", g("MatMul", weights, g("Flatten", at_knots, axis=2)), ints(1))
    else:
        h = g("ReduceSum", g("Mul", observed, encoder(x, z_in)), ints(1))
    if architecture.scaled_sum:
        h = g("Div", h, g("Sqrt", g("Max", g("ReduceSum", observed, ints(1)), np.float32(1))))
    if contexts:
        h = g("Add", h, g("Unsqueeze", contexts, ints(1)))
    h = blocks("decoder", blocks("core", h, None), z_out)
    return g("Squeeze", linear("decoder.output", film("decoder", h, z_out)), ints(2))
