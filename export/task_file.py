"""Write one task's graph, once it agrees with the NumPy reference. It needs no PyTorch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.backends import sessions
from tomrt.base.paths import PathLike, atomic_write, check_output
from tomrt.compiler.fold import fold
from tomrt.compiler.probes import random_cells
from tomrt.export.checks import check_gap
from tomrt.export.task_graph import task_graph
from tomrt.inference.decoding import ClassDecoder, decoders_of
from tomrt.kernels import reference
from tomrt.kernels.folded import Folded
from tomrt.modelfile.reader import read_model
from tomrt.schema.fields import Category, Field, source_of
from tomrt.schema.scaling import scaling
from tomrt.schema.tasks import Schema
from tomrt.schema.transforms import around_network, deriving

_PROBE_ROWS = 64


def task_to_onnx(model: PathLike, task: str, path: PathLike) -> None:
    """Write one task of a model file as a graph that onnxruntime runs without tomrt."""
    contents = read_model(model)
    schema = contents.schema(task)
    check_output(path, [model])
    network = contents.network_of(schema)
    data = task_graph(network, schema)
    folded = fold(network, schema)
    given = probe_rows(schema, _PROBE_ROWS)
    feed = {c.name: _as_input(c, own) for c, own in zip(schema.given, given.T, strict=True)}
    outputs = iter(sessions.start(data, threads=1).run(None, feed))
    predictions, moved = _reference_predictions(schema, folded, given)
    gaps = []
    for decoder in decoders_of(schema):
        predicted = next(outputs)
        if isinstance(decoder, ClassDecoder):
            gaps.append(next(outputs) - decoder.probabilities(predictions))
            continue
        expected = decoder.decode(predictions)
        unit = abs(decoder.decode(moved) - expected) + 1e-9 * decoder.target.scale
        unit = (unit + (not schema.forecaster) * (expected == 0) * decoder.target.scale)[:, None]
        gaps.append((predicted - expected)[:, None] / unit)
        if schema.quantiles:
            expected = decoder.quantiles(predictions)
            # Two quantiles that agree may still round to neighbouring counts.
            apart = (abs(next(outputs) - expected) - decoder.target.counts).clip(0)
            gaps.append(apart / (unit + np.ptp(expected, axis=1, keepdims=True)))
    check_gap(
        task, float(np.nan_to_num(np.abs(np.hstack(gaps)), nan=np.inf).max()), "the reference"
    )
    with atomic_write(path) as file:
        file.write(data)


def _reference_predictions(schema: Schema, folded: Folded, given: NDArray[np.float64]) -> list[Any]:
    """The predictions by NumPy alone, and again with each output larger by its scale.

    The difference between the two is the unit in which the export's error is measured.
    """
    cells, around = deriving(schema).reference(given, given), around_network(schema)
    for transform in around.before:
        cells = transform.reference(cells, cells)
    outputs = reference.predictions(folded, cells.reshape(len(cells) * around.passes, -1))
    scales = folded.target_scaling[1].repeat(np.maximum(folded.target_sizes, 1))
    both = [each.reshape(len(cells), -1) for each in (outputs, outputs + scales)]
    return [around.after.reference(each, cells) for each in both] if around.after else both


def probe_rows(schema: Schema, rows: int) -> NDArray[np.float64]:
    """Made-up cells for the user's columns."""
    sizes = np.array([c.size * isinstance(c, Category) for c in schema.columns])
    cells, rng = random_cells(scaling(schema.columns), sizes, rows), np.random.default_rng(0)
    given: dict[str, NDArray[Any]] = {}
    for column, own in zip(schema.columns, cells.T, strict=True):
        given.setdefault(source_of(column), own)
    if keys := schema.keys:
        codes = rng.choice(schema.key_codes, rows) + 0 * cells[:, -1:]
        given |= {key.name: own for key, own in zip(keys, codes.T, strict=True)}
    if forecaster := schema.forecaster:
        # Times in several columns keep the cells that they have.
        periods = rng.integers(1, 9, rows) + forecaster.latest
        for name in schema.time_columns[: len(schema.time_columns) == 1]:
            given[name] = forecaster.design.frequency.times(periods)
    return np.column_stack([given[column.name] for column in schema.given]).astype(np.float64)


def _as_input(column: Field, cells: NDArray[np.float64]) -> NDArray[np.generic]:
    if not isinstance(column, Category):
        return cells.copy()
    return np.array(
        ["" if np.isnan(c) else str(column.labels[int(c)]) for c in cells], dtype=object
    )
