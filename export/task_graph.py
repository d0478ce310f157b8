"""Build one task's ONNX graph, with its embeddings folded in and its preprocessing inside."""

import json
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from tomrt.cells.labels import UNSEEN, LabelCodes, usual_cases
from tomrt.cells.values import MISSING_WORDS, MissingWords
from tomrt.compiler import folded_graph
from tomrt.compiler.fold import fold
from tomrt.compiler.graph_builder import Graph, ints
from tomrt.export.transform_graph import TransformGraph
from tomrt.kernels.folded import Folded
from tomrt.modelfile.contents import FORMAT_VERSION, ONE_TASK_KEY, VERSION_KEY
from tomrt.modelfile.metadata import task_entry
from tomrt.schema.fields import MOST_LOG_SCALE, Category, Field, Number, starts
from tomrt.schema.network import Network
from tomrt.schema.scaling import MOST_LOGARITHM
from tomrt.schema.tasks import Schema, extra_names
from tomrt.schema.transforms import around_network, deriving

# It is true in the rows that have a label that the model does not know.
UNKNOWN_OUTPUT = "has_unknown_label"
# Up to so many labels, each is also known with a stray space. More would make the graph large.
_MOST_PADDED = 1_000


def task_graph(network: Network, schema: Schema) -> bytes:
    """The bytes of a graph that has an input for each of the task's columns."""
    extras = extra_names(schema)
    names = (field.name for field in schema.given + schema.targets)
    taken, unknown = {*names, *extras.values()}, UNKNOWN_OUTPUT
    while unknown in taken:
        unknown += "_"
    g = Graph(reserved={*taken, unknown})
    task = fold(network, schema)
    given, unseen = zip(*(_input(g, column, schema) for column in schema.given), strict=True)
    transforms, around = TransformGraph(g), around_network(schema)
    columns = transforms.columns(deriving(schema), given, given)
    for transform in around.before:
        columns = transforms.columns(transform, columns, columns)
    outputs = _network_outputs(g, task, columns, around.passes)
    predictions = transforms.columns(around.after, outputs, columns) if around.after else outputs
    error_scales, own = iter(predictions[starts(schema.targets)[-1] :]), iter(predictions)
    for target in schema.targets:
        if isinstance(target, Category):
            probabilities = _stacked(g, [next(own) for _ in target.labels], axis=1)
            is_text = isinstance(target.labels[0], str)
            labels = np.array(target.labels, dtype=object if is_text else None)
            best = g("Gather", labels, g("ArgMax", probabilities, axis=1, keepdims=0))
            g.output(target.name, best, labels.dtype, ["rows"])
            g.output(extras[target.name], probabilities, np.float64, ["rows", target.size])
            continue
        y, count = next(own), len(target.conformal_factors)
        predicted = y if schema.forecaster else _number(g, target, y)
        g.output(target.name, predicted, np.float64, ["rows"])
        if not count:
            continue
        if schema.forecaster:
            found = _stacked(g, [next(own) for _ in range(count)], axis=1)
        else:
            middle = predicted if target.loss or target.squashed else y
            both = (g("Unsqueeze", each, ints(1)) for each in (middle, next(error_scales)))
            found = _quantiles(g, target, *both)
        g.output(extras[target.name], found, np.float64, ["rows", count])
    if flags := list(filter(None, unseen)):
        g.output(unknown, reduce(partial(g, "Or"), flags), np.bool_, ["rows"])
    properties = {VERSION_KEY: str(FORMAT_VERSION), ONE_TASK_KEY: json.dumps(task_entry(schema))}
    return g.model("task", properties)


def _stacked(g: Graph, columns: Sequence[str], axis: int) -> str:
    return g("Concat", *(g("Unsqueeze", column, ints(axis)) for column in columns), axis=axis)


def _network_outputs(g: Graph, task: Folded, columns: Sequence[str], passes: int) -> list[str]:
    """A column for each output of each pass. The passes run together, as more rows."""
    size = len(columns) // passes
    if passes > 1:
        columns = [g("Concat", *columns[place::size], axis=0) for place in range(size)]
    sums = folded_graph.film_sum(g, task, _stacked(g, columns, axis=0))
    predictions = g("Concat", *folded_graph.target_predictions(g, task, *sums), axis=1)
    outputs = [g("Gather", predictions, np.int64(output), axis=1) for output in range(task.outputs)]
    if passes == 1:
        return outputs
    each = [g.several("Split", passes, output, num_outputs=passes) for output in outputs]
    return [output for own in zip(*each, strict=True) for output in own]


def _number(g: Graph, target: Number, y: str) -> str:
    if target.loss:
        return g("Exp", g("Min", y, np.float64(MOST_LOGARITHM)))
    if target.squashed:
        span = np.float64(target.scale * (target.high - target.low))
        least = np.float64(target.centre + target.scale * target.low)
        y = g("Add", g("Mul", g("Sigmoid", y), span), least)
    return g("Max", y, np.float64(0)) if target.non_negative else y


def _quantiles(g: Graph, target: Number, middle: str, log_scale: str) -> str:
    bounded = g("Min", g("Max", log_scale, np.float64(-MOST_LOG_SCALE)), np.float64(MOST_LOG_SCALE))
    steps = g("Mul", g("Exp", bounded), target.scale * np.array(target.conformal_factors))
    found = g("Add", middle, steps)
    found = g("Max", found, np.float64(0)) if target.non_negative else found
    return g("Round", found) if target.counts else found


def _input(g: Graph, column: Field, schema: Schema) -> tuple[str, str | None]:
    """Add a column's input. Returns its cells, and for a category whether each label is unknown."""
    na = MissingWords(schema.na)
    if not isinstance(column, Category):
        cells = g.input(column.name, np.float64, ["rows"])
        for code in () if column.source else na.numbers:
            cells = g("Where", g("Equal", cells, np.float64(code)), np.float64("nan"), cells)
        return cells, None
    reader = LabelCodes(column.labels, column.name in schema.task_columns)
    texts = _spellings([*reader.written, *column.spellings, *MISSING_WORDS, *schema.na, ""])
    known = {text: np.nan if text in na else reader.code(text) for text in texts}
    known = {text: code for text, code in known.items() if code != UNSEEN}
    encoded = g(
        "LabelEncoder",
        g.input(column.name, object, ["rows"]),
        domain="ai.onnx.ml",
        keys_strings=list(known),
        values_floats=list(known.values()),
        default_float=UNSEEN,
    )
    is_unseen = g("Equal", codes := g.cast(encoded, np.float64), np.float64(UNSEEN))
    return g("Where", is_unseen, np.float64("nan"), codes), is_unseen


def _spellings(labels: Sequence[str]) -> list[str]:
    """Each label in its usual cases, as a number with and without .0, and with a stray space."""
    found = usual_cases(labels)
    found |= {f"{x}.0" if x.isdigit() else x.removesuffix(".0") for x in found}
    found |= {"0", "1", "true", "false", "True", "False", "TRUE", "FALSE", "NaN"}
    padded = (form.format(x) for x in found for form in ("{} ", " {}"))
    return sorted({*found, *(padded if len(labels) <= _MOST_PADDED else ())})
