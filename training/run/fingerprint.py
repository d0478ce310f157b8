"""Tell whether a checkpoint, or another process, had the same rows and settings."""

import hashlib
import json
from collections.abc import Mapping, Sequence

import numpy as np

from tomrt.base.errors import TomrtError
from tomrt.schema.fields import variable_names
from tomrt.training.data.dataset import Dataset
from tomrt.training.run.training_run import Run


def identify(
    run: Run, datasets: Sequence[Dataset], settings: list[object], known: Mapping[str, np.ndarray]
) -> None:
    """Give the checkpoint a digest of these rows and settings, and check that all processes
    agree.
    """
    if run.checkpoint is None and run.processes.count == 1:
        return
    names = [(d.schema.name, variable_names(d.schema.columns + d.schema.targets)) for d in datasets]
    described = [settings, names, {name: vector.tolist() for name, vector in known.items()}]
    digest = hashlib.sha256(json.dumps(described, default=int).encode())
    for rows in (part for d in datasets for part in (d.train, d.validation)):
        for column in (
            *rows.cells.T,
            *rows.targets.T,
            *([] if rows.weights is None else [rows.weights]),
        ):
            # Coarsely, since another machine may round the scaling another way.
            digest.update(np.nan_to_num(np.round(64 * column), nan=2**30).astype("<i4").tobytes())
    for times in (d.times for d in datasets if d.times):
        digest.update(times.values.round(5).astype("<f8").tobytes())
    own = float(int(digest.hexdigest()[:12], 16))
    if run.processes.all_max(own) != -run.processes.all_max(-own):
        raise TomrtError("the processes have different tables or settings. Give all the same.")
    if run.checkpoint:
        run.checkpoint.fingerprint = digest.hexdigest()


def membership(dataset: Dataset) -> str:
    """A digest of which of a family's rows are whose."""
    assert dataset.task_column
    labels = json.dumps(list(dataset.task_column.labels)).encode()
    return hashlib.sha256(labels + dataset.whole.members.astype("<i8").tobytes()).hexdigest()
