"""Embeddings that the user knows, such as positions or times."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.values import loose_name
from tomrt.schema.fields import variable_names
from tomrt.schema.tasks import Schema
from tomrt.training.loop.optimiser import Projection


def checked(known: Mapping[str, ArrayLike], size: int | None) -> dict[str, NDArray[np.float32]]:
    """The user's embeddings as finite vectors of one length, which is `size` if that is given."""
    vectors = {}
    for name, value in known.items():
        try:
            with np.errstate(over="ignore"):
                vector = np.atleast_1d(np.asarray(value, dtype=np.float32))
        except (TypeError, ValueError):
            vector = np.full(1, np.nan, dtype=np.float32)
        size = size or len(vector)
        if vector.shape != (size,) or not np.isfinite(vector).all():
            raise TomrtError(f"the embedding of {name!r} must be {size} finite numbers.")
        vectors[name] = vector
    return vectors


def check_names(known: Collection[str], tasks: Sequence[Schema]) -> None:
    rows = _rows_by_name(tasks) if known else {}
    if unknown := [name for name in known if loose_name(name) not in rows]:
        examples = listed(variable_names(tasks[0].columns + tasks[0].targets), 6)
        raise TomrtError(f"no variable is named {listed(unknown)}. The names are like {examples}.")


def place(
    known: Mapping[str, NDArray[np.float32]], tasks: Sequence[Schema], embeddings: Tensor
) -> Projection:
    """Write the known embeddings into these tasks' rows. Returns a function that does so again."""
    rows, values = _rows_by_name(tasks), embeddings.detach().clone()
    given = torch.zeros(len(embeddings), dtype=torch.bool, device=embeddings.device)
    # A name for one task is longer than the same name for all, and so wins.
    for name in sorted(known, key=lambda name: len(str(name))):
        own = rows.get(loose_name(name), [])
        values[own], given[own] = torch.tensor(known[name]).to(embeddings), True

    def write() -> None:
        embeddings.detach()[given] = values[given]

    write()
    return write


def _rows_by_name(tasks: Sequence[Schema]) -> dict[str, list[int]]:
    """The rows of the embeddings that each name stands for. A name is [TASK:]COLUMN[=LABEL]."""
    rows: dict[str, list[int]] = {}
    for task in tasks:
        names = variable_names(task.columns + task.targets)
        for row, name in enumerate(names, task.first_variable):
            for spelling in (name, f"{task.name}:{name}"):
                rows.setdefault(loose_name(spelling), []).append(row)
    return rows
