"""Predict on a Dask DataFrame."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from tomrt.base.extras import require
from tomrt.cells.names import positions
from tomrt.inference.output_tables import predicted_table, with_kept_columns
from tomrt.inference.predictor import Predictor
from tomrt.model.task import Task, predictor_of

__all__ = ["predict"]


def predict(task: Task, frame: Any, *, proba: bool = False, keep: Sequence[str] = ()) -> Any:
    """Predict lazily: a DataFrame with the same index and partitions, and `tomrt predict`'s
    columns.

    The task is sent once, and compiles once in each worker.
    """
    dask = require("dask", "dask")
    header = list(frame.columns)
    kept = [header[p] for p in positions([keep] if isinstance(keep, str) else keep, header)]
    needed = dict.fromkeys([*kept, *(header[place] for place in positions(task.columns, header))])
    frame = frame[list(needed)]
    predictor = predictor_of(task)  # As it is now, whatever the task learns before it is computed.
    meta = _partition(frame._meta, predictor, proba, kept)
    sent = dask.delayed(predictor, traverse=False)
    return frame.map_partitions(_partition, sent, proba, kept, meta=meta)


def _partition(frame: Any, predictor: Predictor, proba: bool, kept: list[str]) -> Any:
    placeholders = pa.table({str(name): pa.nulls(len(frame)) for name in kept})
    table = with_kept_columns(placeholders, predicted_table(predictor, frame, proba))
    found = table.to_pandas().set_index(frame.index)
    for name, source in zip(table.column_names, kept, strict=False):
        found[name] = frame[source]
    return found
