"""Notice a table that would gain from a time column, since its errors are autocorrelated."""

import shlex

import numpy as np

from tomrt.schema.fields import Number
from tomrt.schema.likelihoods import Likelihoods
from tomrt.training.data.dataset import Dataset
from tomrt.training.models.snapshot import Snapshot

# A weaker correlation would gain too little to suggest it. It is measured on so many rows.
_LEAST_CORRELATION, _MOST_ROWS = 0.2, 100_000


def autocorrelation_notes(dataset: Dataset, network: Snapshot) -> list[str]:
    """A note if the signs of the errors follow each other along the table's first date."""
    schema = dataset.schema
    dates = [(i, c) for i, c in enumerate(schema.columns) if isinstance(c, Number) and c.source]
    if not dates:
        return []
    place, date = dates[0]
    rows = dataset.whole.part(
        np.lexsort((dataset.whole.cells[:, place], dataset.whole.members))[:_MOST_ROWS]
    )
    truth = Likelihoods(schema.targets).encode(rows.targets)[:, 0]
    errors = np.sign(
        np.nan_to_num(truth - network.predictions(schema, rows.cells, rows.members)[:, 0])
    )
    errors -= (np.bincount(rows.members, errors) / np.bincount(rows.members).clip(1))[rows.members]
    follows = (np.diff(rows.members) == 0) & (np.diff(rows.cells[:, place]) > 0)
    products = (errors[1:] * errors[:-1])[follows] / (errors.var() + 1e-9)
    if len(products) < 30 or products.mean() < max(_LEAST_CORRELATION, 4 / len(products) ** 0.5):
        return []
    return [
        f"{schema.name}: its errors are autocorrelated along {date.source!r}. With --time-column "
        f"{shlex.quote(date.source)} it would learn from each new period"
    ]
