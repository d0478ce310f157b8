"""Write one task's graph, once it agrees with the NumPy reference. It needs no PyTorch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt import modelfile
from tomrt.backends import sessions
from tomrt.base.paths import PathLike, atomic_write, check_output
from tomrt.compiler.fold import fold
from tomrt.compiler.probes import probe_cells
from tomrt.export.checks import check_gap
from tomrt.export.task_graph import task_graph
from tomrt.family import Mixed
from tomrt.inference.decoding import ClassDecoder, decoders_of
from tomrt.kernels import reference
from tomrt.kernels.transform import in_cycle
from tomrt.schema import (
    Category,
    Field,
    Number,
    Schema,
    source_of,
    starts,
)

_PROBE_ROWS = 64


def task_to_onnx(model: PathLike, task: str, path: PathLike) -> None:
    """Write one task of a model file as a graph that onnxruntime runs without tomrt."""
    contents = modelfile.read(model)
    schema = contents.schema(task)
    check_output(path, [model])
    network = contents.network_of(schema)
    data = task_graph(network, schema)
    folded = fold(network, schema)
    cells = probe_cells(folded, _PROBE_ROWS)
    feed: dict[str, NDArray[Any]] = {}
    for column, values in zip(schema.columns, cells.T, strict=True):
        given = feed.setdefault(source_of(column), _as_input(column, values))
        if isinstance(column, Number):
            values[:] = in_cycle(given, column.period)
    outputs = iter(sessions.start(data, threads=1).run(None, feed))
    answers = reference.answers(folded, _in_shared_units(schema, cells))
    units = np.ones_like(answers)
    if isinstance(schema, Mixed):
        to_own = schema.family.answer_conversion.to_own.reference
        answers, units = to_own(answers, cells), to_own(units, cells) - to_own(0 * units, cells)
    gaps = []
    for decoder, output in zip(decoders_of(schema.targets), starts(schema.targets), strict=False):
        predicted = next(outputs)
        if isinstance(decoder, ClassDecoder):
            gaps.append(next(outputs) - decoder.probabilities(answers))
            continue
        unit = decoder.target.scale * units[:, [output]]
        unit = unit + decoder.predictions(answers)[:, None] * bool(decoder.target.loss)
        gaps.append((predicted - decoder.predictions(answers))[:, None] / unit)
        if schema.quantiles:
            expected = decoder.quantiles(answers)
            # Two quantiles that agree may still round to neighbouring counts.
            apart = (abs(next(outputs) - expected) - decoder.target.counts).clip(0)
            gaps.append(apart / (unit + np.ptp(expected, axis=1, keepdims=True)))
    check_gap(
        task, float(np.nan_to_num(np.abs(np.hstack(gaps)), nan=np.inf).max()), "the reference"
    )
    with atomic_write(path) as file:
        file.write(data)


def _in_shared_units(schema: Schema, cells: NDArray[np.float64]) -> NDArray[np.float64]:
    if not isinstance(schema, Mixed):
        return cells
    return schema.family.column_conversion.to_shared.reference(cells, cells)


def _as_input(column: Field, cells: NDArray[np.float64]) -> NDArray[np.generic]:
    if not isinstance(column, Category):
        return cells.copy()
    return np.array(
        ["" if np.isnan(c) else str(column.labels[int(c)]) for c in cells], dtype=object
    )
