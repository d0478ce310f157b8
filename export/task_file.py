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
from tomrt.kernels.folded import Folded
from tomrt.schema import (
    Category,
    Field,
    Schema,
    source_of,
    starts,
)
from tomrt.transforms import around_network, deriving

_PROBE_ROWS = 64


def task_to_onnx(model: PathLike, task: str, path: PathLike) -> None:
    """Write one task of a model file as a graph that onnxruntime runs without tomrt."""
    contents = modelfile.read(model)
    schema = contents.schema(task)
    check_output(path, [model])
    network = contents.network_of(schema)
    data = task_graph(network, schema)
    folded = fold(network, schema)
    given = probe_rows(schema, folded, _PROBE_ROWS)
    feed = {c.name: _as_input(c, own) for c, own in zip(schema.given, given.T, strict=True)}
    outputs = iter(sessions.start(data, threads=1).run(None, feed))
    cells, (before, after) = deriving(schema).reference(given, given), around_network(schema)
    answers = reference.answers(folded, before.reference(cells, cells) if before else cells)
    units = np.ones_like(answers)
    for to_own in (transform.reference for transform in after):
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


def probe_rows(schema: Schema, folded: Folded, rows: int) -> NDArray[np.float64]:
    """Made-up cells for the user's columns."""
    cells, rng = probe_cells(folded, rows), np.random.default_rng(0)
    given: dict[str, NDArray[Any]] = {}
    for column, own in zip(schema.columns, cells.T, strict=True):
        given.setdefault(source_of(column), own)
    if isinstance(schema, Mixed) and (keys := schema.family.keys):
        codes = rng.choice(schema.family.key_codes, rows) + 0 * cells[:, -1:]
        given |= {key.name: own for key, own in zip(keys, codes.T, strict=True)}
    if memory := schema.memory:
        times = memory.clock.starts(rng.integers(1, 9, rows).astype(np.float64) + memory.latest)
        if memory.clock.dates:
            times = times.astype("M8[s]").astype(np.float64) / 86_400
        given[schema.time_column] = times
    return np.column_stack([given[column.name] for column in schema.given]).astype(np.float64)


def _as_input(column: Field, cells: NDArray[np.float64]) -> NDArray[np.generic]:
    if not isinstance(column, Category):
        return cells.copy()
    return np.array(
        ["" if np.isnan(c) else str(column.labels[int(c)]) for c in cells], dtype=object
    )
