"""Scale the predictions of a log link, so that they add up to the real total on new rows.

The exponential turns any error that is even on the log scale into a bias, which one factor removes.
"""

from dataclasses import replace

import numpy as np

from tomrt.schema.fields import Number, starts
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.training_rows import Rows
from tomrt.training.default.stages import FIRST, LAST, TrainingTask
from tomrt.training.default.trainer import Trained
from tomrt.training.loop.budget import Budget
from tomrt.training.models.snapshot import Snapshot

# A total is taken over at most this many rows, for time.
_MOST_ROWS = 200_000
# With this many validation rows, half of the bias that they show is believed.
_PRIOR_ROWS = 10


def with_totals(dataset: Dataset, task: TrainingTask, trained: Trained) -> Dataset:
    """The dataset with each log link's scale set so that the final network keeps the total."""
    targets = list(dataset.schema.targets)
    for place, target in enumerate(targets):
        if isinstance(target, Number) and target.loss:
            is_users = task.run.teaching.estimator_for(target) is not None
            if is_users or task.teachers_predictions is None:
                bias = _over_real_total(dataset, place, target, trained.final)
            else:
                bias = _over_teachers_total(dataset, place, task, trained)
            targets[place] = replace(target, scale=target.scale / (bias or 1))
    return dataset.with_schema(targets=tuple(targets))


def _over_real_total(dataset: Dataset, place: int, target: Number, network: Snapshot) -> float:
    """The network's total for the real rows, over theirs."""
    rows = dataset.whole.at_most(_MOST_ROWS)
    rows = rows.part(~np.isnan(rows.targets[:, place]))
    predictions = network.predictions(dataset.schema, rows.cells, rows.members)
    found, real = (
        np.average(dataset.in_own_units(target, values, rows.members), weights=rows.weights)
        for values in (
            predictions[:, starts(dataset.schema.targets)[place]],
            rows.targets[:, place],
        )
    )
    return float(found / real) if real else 1.0


def _over_teachers_total(
    dataset: Dataset, place: int, task: TrainingTask, trained: Trained
) -> float:
    """The final network's total for new rows, over that of the default teachers.

    Those teachers keep the real total out of fold. At their own rows they may be far from it, and
    the network follows them there, so the training rows are no guide. The soft labels are one,
    though some lie near those rows. The first stage's validation rows show the bias that they add.
    """
    output = starts(dataset.schema.targets)[place]

    def ratio(network: Snapshot, labelled: Rows) -> float:
        rows = labelled.part(~np.isnan(labelled.targets[:, output])).at_most(_MOST_ROWS)
        if not rows.targets[:, output].any():
            return 1.0
        predictions = network.predictions(dataset.schema, rows.cells, rows.members)
        found, taught = (
            np.average(values[:, output], weights=rows.weights)
            for values in (predictions, rows.targets)
        )
        return float(found / taught)

    assert task.teachers_predictions is not None
    held = replace(dataset.validation, targets=task.teachers_predictions)
    # A run that was interrupted has had no last stage.
    stages = FIRST, FIRST if trained.final is trained.validated else LAST
    first, last = (task.examples_for(stage, Budget()).rows for stage in stages)
    added = ratio(trained.validated, held) / ratio(trained.validated, first)
    return float(ratio(trained.final, last) * added ** (len(held) / (len(held) + _PRIOR_ROWS)))
