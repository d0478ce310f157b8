"""Virtual examples: made-up rows that a teacher labels, in place of data that we no longer have."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from tomrt.schema.fields import Category, spans, starts
from tomrt.schema.scaling import scaling, variable_values
from tomrt.schema.tasks import Schema

_MISSING_SHARE = 0.02


@dataclass(frozen=True)
class VirtualRows:
    """Made-up rows for old tasks, which the old network labels so that they are not forgotten."""

    cells: NDArray[np.float32]
    # Each row's task, as its row in the embeddings.
    tasks: NDArray[np.int64]


def virtual_outputs(model: nn.Module, schema: Schema, examples: VirtualRows) -> Tensor:
    z = model.get_parameter("embeddings")
    values = torch.from_numpy(variable_values(schema.columns, examples.cells)).to(z.device)
    tasks = z.index_select(0, torch.from_numpy(examples.tasks).to(z.device))
    outputs: Tensor = model(values, z[: starts(schema.context_columns)[-1]], tasks)
    return outputs


def virtual_cells(
    schema: Schema, real: NDArray[np.float32], count: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Made-up cells: half near the `real` rows, which show how columns go together, and half
    anywhere.
    """
    _, _, low, high = scaling(schema.columns)
    is_label = np.array([isinstance(column, Category) for column in schema.columns])
    shape = (count, len(low))
    even = rng.uniform(low, high + is_label, shape)
    numbers = np.where(rng.random((count, 1)) < 0.5, even, rng.standard_normal(shape))
    cells = np.clip(np.where(is_label, np.floor(even), numbers), low, high)
    borrowed = (rng.random((count, 1)) < 0.5) & (rng.random(shape) < 0.8)
    missing = rng.random(shape) < _MISSING_SHARE
    borrowed[:, len(schema.primary) :] = missing[:, len(schema.primary) :] = False
    cells = np.where(borrowed, real[rng.integers(len(real), size=count)], cells)
    return np.where(missing, np.nan, cells).astype(np.float32)


def imitation(schema: Schema, student: Tensor, teacher: Tensor) -> Tensor:
    """How far the student's probabilities and numbers are from the teacher's."""
    parts = []
    for target, span in zip(schema.targets, spans(schema.targets), strict=True):
        ours, theirs = student[:, span], teacher[:, span]
        if isinstance(target, Category):
            gap = theirs.softmax(dim=1) * (theirs.log_softmax(dim=1) - ours.log_softmax(dim=1))
        else:
            gap = (ours - theirs).square()
        parts.append(gap.sum(dim=1).mean())
    return torch.stack(parts).mean()
