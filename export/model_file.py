"""Build a file's bytes, check them against PyTorch, and only then replace the file."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt import modelfile
from tomrt.backends import sessions
from tomrt.base.errors import TomrtError, unknown_task
from tomrt.base.limits import MAX_MODEL_BYTES
from tomrt.base.paths import PathLike, atomic_write, check_output
from tomrt.cells.dates import in_cycle
from tomrt.compiler.fold import fold
from tomrt.compiler.probes import TOLERANCES, difference, probe_cells
from tomrt.export.model_graph import inputs_for, model_graph
from tomrt.export.task_graph import task_graph
from tomrt.kernels.folded import Folded
from tomrt.schema import (
    Category,
    Field,
    Number,
    Schema,
    answers_from,
    number_from,
    scale_cells,
    scaling,
    source_of,
    spans,
    variable_values,
)
from tomrt.training import TrainedModel
from tomrt.training.models import eager

_PROBE_ROWS = 8


def to_onnx(model: TrainedModel, path: PathLike) -> None:
    """Write the whole model as one file, for `tomrt.load`."""
    if not isinstance(model, TrainedModel):
        raise TomrtError(f"to_onnx takes what fit returns, not a {type(model).__name__}.")
    write_model(model._contents, path)


def write_model(contents: modelfile.Contents, path: PathLike) -> None:
    if sum(weight.nbytes for weight in contents.initializers().values()) > 0.9 * MAX_MODEL_BYTES:
        raise TomrtError("the model is too large for one file. Train its tables in two models.")
    data = model_graph(contents)
    stored = modelfile.parse(data, "the exported model")
    session = sessions.start(data, threads=1)
    model_of = lru_cache(1)(lambda index: eager.from_network(contents.networks[index]))
    for schema in sorted(stored.tasks, key=lambda task: task.network):
        task = fold(stored.network_of(schema), schema)
        cells = probe_cells(task, _PROBE_ROWS)
        values = variable_values(schema.columns, scale_cells(schema.columns, cells))
        feed = inputs_for(stored, schema, values)
        found = answers_from(schema.targets, session.run(None, feed)[0])
        _check(schema, task, found, eager.answers(model_of(schema.network), schema, cells))
    with atomic_write(path) as file:
        file.write(data)


def task_to_onnx(model: PathLike, task: str, path: PathLike) -> None:
    """Write one task of a model file as a graph that onnxruntime runs without tomrt."""
    contents = modelfile.read(model)
    schemas = {schema.name: schema for schema in contents.tasks}
    if task not in schemas:
        raise unknown_task(task, schemas)
    check_output(path, [model])
    schema = schemas[task]
    network = contents.network_of(schema)
    data = task_graph(network, schema)
    folded = fold(network, schema)
    cells = probe_cells(folded, 8 * _PROBE_ROWS)
    feed: dict[str, NDArray[Any]] = {}
    for column, values in zip(schema.columns, cells.T, strict=True):
        given = feed.setdefault(source_of(column), _as_input(column, values))
        if isinstance(column, Number):
            values[:] = in_cycle(given, column.period)
    outputs = iter(sessions.start(data, threads=1).run(None, feed))
    found = []
    for target in schema.targets:
        predicted = next(outputs)
        found.append(next(outputs) if isinstance(target, Category) else predicted)
    # This graph has a squashed number's sigmoid inside.
    expected = eager.predictor(network, schema)(cells)
    for target, span in zip(schema.targets, spans(schema.targets), strict=True):
        if not isinstance(target, Category):
            expected[:, span] = number_from(target, expected[:, span])
    in_units = replace(folded, target_scaling=scaling(schema.targets)[:2])
    _check(schema, in_units, np.column_stack(found), expected)
    with atomic_write(path) as file:
        file.write(data)


def _as_input(column: Field, cells: NDArray[np.float64]) -> NDArray[np.generic]:
    if not isinstance(column, Category):
        return cells.copy()
    return np.array(
        ["" if np.isnan(c) else str(column.labels[int(c)]) for c in cells], dtype=object
    )


def _check(
    schema: Schema, task: Folded, found: NDArray[np.float64], expected: NDArray[np.float64]
) -> None:
    gap = difference(task, found, expected)
    if gap > TOLERANCES["float32"]:
        raise TomrtError(
            f"the export of task {schema.name!r} differs from PyTorch by {gap:.2g}, so nothing was "
            "written. Upgrade onnxruntime, or train again with a lower depth."
        )
