"""Encode cells as features for the least-squares teachers and the forest."""

import numpy as np

from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Field, Number

# A category's commonest so many labels get a feature each. More would slow the kernels.
MOST_LABELS = 256
# The ramps of each number, in a table of up to so many numbers.
_RAMPS, _MOST_RAMPED_COLUMNS = 6, 100
_SAMPLE_ROWS = 20_000


class FeatureEncoder:
    """Gives numbers with gaps at their mean, common labels as one-hot, and flags for what is
    missing.

    With `ramps`, those between each number's quantiles follow, so that a linear kernel can bend.
    """

    def __init__(self, columns: tuple[Field, ...], cells: Float32s, ramps: bool = False) -> None:
        sample = cells[:: -(-len(cells) // _SAMPLE_ROWS)]
        self._labels, self._ramps = {}, {}
        owners, numbers = [], [i for i, column in enumerate(columns) if isinstance(column, Number)]
        for place, column in enumerate(columns):
            seen = sample[~np.isnan(sample[:, place]), place]
            if not isinstance(column, Number):
                counts = np.bincount(seen.astype(np.intp), minlength=column.size)
                self._labels[place] = np.argsort(-counts, kind="stable")[:MOST_LABELS]
            elif ramps and len(np.unique(seen)) > 4 and len(numbers) <= _MOST_RAMPED_COLUMNS:
                self._ramps[place] = np.unique(np.quantile(seen, np.linspace(0, 1, _RAMPS + 1)))
            owners += [place] * min(column.size, MOST_LABELS)
        self._columns = columns
        self._gapped = [place for place in numbers if np.isnan(sample[:, place]).any()]
        owners += [len(columns) + place for place in self._gapped]
        for place, edges in self._ramps.items():
            owners += [2 * len(columns) + place] * (len(edges) - 1)
        # For each feature, the group whose settings it has.
        self.groups = np.unique(owners, return_inverse=True)[1]

    def __call__(self, cells: Float32s) -> Float32s:
        parts = [
            cells[:, place, None] == self._labels[place]
            if place in self._labels
            else np.nan_to_num(cells[:, place, None])
            for place in range(len(self._columns))
        ]
        parts.append(np.isnan(cells[:, self._gapped]))
        for place, edges in self._ramps.items():
            ramps = ((cells[:, place, None] - edges[:-1]) / np.diff(edges)).clip(0, 1)
            parts.append(
                np.nan_to_num(ramps - 1 + (np.arange(len(edges) - 1) + 0.5) / (len(edges) - 1))
            )
        return np.hstack(parts, dtype=np.float32)
