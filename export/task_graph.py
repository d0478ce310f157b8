"""One task as a folded graph, with its preprocessing and labels inside."""

import json

import numpy as np

from tomrt.cells.values import MissingWords
from tomrt.compiler import folded_graph
from tomrt.compiler.fold import fold
from tomrt.compiler.graph_builder import Graph, ints
from tomrt.export.transform_graph import TransformGraph
from tomrt.kernels.transform import Step
from tomrt.metadata import task_entry
from tomrt.modelfile import FORMAT_VERSION, ONE_TASK_KEY, VERSION_KEY
from tomrt.network import Network
from tomrt.schema import (
    MOST_LOG_SCALE,
    MOST_LOGARITHM,
    Category,
    Field,
    Number,
    Schema,
    extra_names,
    starts,
)
from tomrt.transforms import around_network, deriving


def task_graph(network: Network, schema: Schema) -> bytes:
    extras = extra_names(schema)
    names = (field.name for field in schema.given + schema.targets)
    g = Graph(reserved={*names, *extras.values()})
    na, task = MissingWords(schema.na).numbers, fold(network, schema)
    given = [_input(g, column.name, column, na) for column in schema.given]
    columns = TransformGraph(g, deriving(schema), given).columns(given)
    before, after = around_network(schema)
    shared = TransformGraph(g, before, columns).columns(columns) if before else columns
    cells = g("Concat", *(g("Unsqueeze", column, ints(0)) for column in shared), axis=0)
    answers = folded_graph.target_answers(g, task, *folded_graph.film_sum(g, task, cells))
    for transform in after:
        graph = TransformGraph(g, transform, columns)
        for place, output in enumerate(starts(schema.output_fields)[:-1]):
            if (step := transform.steps[output]) != Step(output):
                own = graph.column(step._replace(source=0), [g("Squeeze", answers[place], ints(1))])
                answers[place] = g("Unsqueeze", own, ints(1))
    error_scales = iter(answers[len(schema.targets) :])
    for target, answer in zip(schema.targets, answers, strict=False):
        if not isinstance(target, Category):
            predicted = _number(g, target, answer)
            g.output(target.name, g("Squeeze", predicted, ints(1)), np.float64, ["rows"])
            if count := len(target.conformal_factors):
                middle = predicted if target.loss or target.squashed else answer
                found = _quantiles(g, target, middle, next(error_scales))
                g.output(extras[target.name], found, np.float64, ["rows", count])
            continue
        labels = np.array(
            target.labels, dtype=object if isinstance(target.labels[0], str) else None
        )
        best = g("Gather", labels, g("ArgMax", answer, axis=1, keepdims=0))
        g.output(target.name, best, labels.dtype, ["rows"])
        g.output(extras[target.name], answer, np.float64, ["rows", target.size])
    properties = {VERSION_KEY: str(FORMAT_VERSION), ONE_TASK_KEY: json.dumps(task_entry(schema))}
    return g.model("task", properties)


def _number(g: Graph, target: Number, answer: str) -> str:
    if target.loss:
        return g("Exp", g("Min", answer, np.float64(MOST_LOGARITHM)))
    if target.squashed:
        span = np.float64(target.scale * (target.high - target.low))
        least = np.float64(target.centre + target.scale * target.low)
        answer = g("Add", g("Mul", g("Sigmoid", answer), span), least)
    return g("Max", answer, np.float64(0)) if target.non_negative else answer


def _quantiles(g: Graph, target: Number, middle: str, log_scale: str) -> str:
    bounded = g("Min", g("Max", log_scale, np.float64(-MOST_LOG_SCALE)), np.float64(MOST_LOG_SCALE))
    steps = g("Mul", g("Exp", bounded), target.scale * np.array(target.conformal_factors))
    found = g("Add", middle, steps)
    found = g("Max", found, np.float64(0)) if target.non_negative else found
    return g("Round", found) if target.counts else found


def _input(g: Graph, name: str, column: Field, na: list[float]) -> str:
    if not isinstance(column, Category):
        cells = g.input(name, np.float64, ["rows"])
        for code in () if column.source else na:
            cells = g("Where", g("Equal", cells, np.float64(code)), np.float64("nan"), cells)
        return cells
    codes = g(
        "LabelEncoder",
        g.input(name, object, ["rows"]),
        domain="ai.onnx.ml",
        keys_strings=[str(label) for label in column.labels],
        values_floats=[float(code) for code in range(column.size)],
        default_float=float("nan"),
    )
    return g.cast(codes, np.float64)
