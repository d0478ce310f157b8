"""A forecaster's monotone constraints: on each series' slopes, and on the row network."""

from collections.abc import Sequence

import msgspec
import torch

from tomrt.base.errors import TomrtError
from tomrt.forecast.forecaster import COLUMN
from tomrt.forecast.window_design import Regressor, WindowDesign
from tomrt.schema.fields import starts
from tomrt.schema.tasks import Schema
from tomrt.training.models.monotone import Monotone, Readout
from tomrt.training.models.tom import TOM

# Of the mean and the median. The two scales stay still, so every quantile follows the median.
_READOUTS = Readout(0, 1), Readout(1, 1), Readout(0, 0), Readout(0, 0)


def channel_directions(task: Schema) -> list[int]:
    """For each column, the way in which it may move the channels, or 0 for any."""
    # The channel of two classes is the second's share.
    turns = {-1 if getattr(target, "positive_code", 1) == 0 else 1 for target in task.targets}
    if len(turns) > 1 and task.constraints:
        raise TomrtError(
            "over time, constraints on several targets need each positive class to be the second "
            "in sorted order. Rename its labels, or train that target apart."
        )
    return [min(turns) * task.constraints.get(column.name, 0) for column in task.columns]


def with_slope_signs(regressors: tuple[Regressor, ...], task: Schema) -> tuple[Regressor, ...]:
    """The regressors, each with the sign that its column's constraint gives every series' slope."""
    directions = channel_directions(task)
    return tuple(msgspec.structs.replace(r, sign=directions[r.column]) for r in regressors)


def constrain(model: TOM, design: WindowDesign, task: Schema, features: Schema) -> Monotone:
    """Make the row network monotone in each of its `features` that a constrained column moves."""
    of_columns, signs = channel_directions(task), [each.sign for each in design.regressors]
    of_effects = [int(any(signs))]
    by_kind: dict[str, Sequence[int]] = {
        COLUMN: of_columns,
        "deviation": signs,
        "effect": of_effects,
        "baseline": of_effects,
    }
    directions = {
        place: direction
        for place, feature in enumerate(design.features)
        if feature.kind in by_kind and (direction := by_kind[feature.kind][feature.index])
    }
    has_offsets = torch.zeros(len(model.embeddings), dtype=torch.bool)
    has_offsets[[starts(features.columns)[place] for place in directions]] = True
    model.give_offsets(has_offsets)
    return Monotone(model, features, directions, _READOUTS)
