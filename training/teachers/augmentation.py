"""Made-up rows near the real ones, for a teacher to label."""

import numpy as np

from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Category, Field, Number
from tomrt.schema.scaling import scaling
from tomrt.training.data.training_rows import Members, Rows
from tomrt.training.teachers.teacher import Rng

# At the greatest distance: the share of cells that are swapped, and the jitter in deviations. More
# would cover more ground, and stray from where real rows lie.
_MOST_SWAPPED, _MOST_JITTER = 0.4, 0.15
# A column with this few values holds codes or counts, and nothing lies between them.
_FEW_VALUES = 8


def augmented(
    columns: tuple[Field, ...], rows: Rows, origins: Members, distance: Float32s, rng: Rng
) -> Float32s:
    """The rows at `origins`, with some cells swapped within their member, and jittered.

    `distance` is [rows, 1], from 0 for no change to 1.
    """
    cells, order = rows.cells[origins], np.argsort(rows.members, kind="stable")
    row, column = np.nonzero(rng.random(cells.shape, dtype=np.float32) < _MOST_SWAPPED * distance)
    first, end = (
        rows.members[order].searchsorted(rows.members[origins], s) for s in ("left", "right")
    )
    cells[row, column] = rows.cells[order[rng.integers(first[row], end[row])], column]
    is_measured = _are_measured(columns, rows)
    cells += _MOST_JITTER * distance * rng.standard_normal(cells.shape, dtype="f4") * is_measured
    return np.asarray(cells.clip(*scaling(columns)[2:].astype(np.float32)))


def _are_measured(columns: tuple[Field, ...], rows: Rows) -> list[bool]:
    return [
        isinstance(field, Number) and len(np.unique(values)) > _FEW_VALUES
        for field, values in zip(columns, rows.at_most(5_000).cells.T, strict=True)
    ]


def mixed(
    columns: tuple[Field, ...], rows: Rows, origins: Members, distance: Float32s, rng: Rng
) -> Float32s:
    """The rows at `origins`, with their measurements moved up to halfway to another row's.

    Unlike swaps and jitter, this keeps to the directions in which correlated columns really vary.
    """
    cells, others = rows.cells[origins], rows.cells[rng.integers(len(rows), size=len(origins))]
    moves = np.nan_to_num(others - cells) * _are_measured(columns, rows)
    return np.asarray(cells + distance / 2 * moves, np.float32)


def with_borrowed(columns: tuple[Field, ...], rows: Rows, cells: Float32s, rng: Rng) -> Float32s:
    """The cells, with some taken from other members' rows, since a member will meet more than it
    has.

    A column is borrowed less the more it belongs to the member, and never into or out of a gap.
    """
    borrowed = rows.cells[rng.integers(len(rows), size=len(cells))]
    chances = rng.random((len(cells), 1)) * _commonness(columns, rows, rng)
    taken = (rng.random(cells.shape, dtype=np.float32) < chances) & ~np.isnan(cells + borrowed)
    return np.where(taken, borrowed, cells)


def _commonness(columns: tuple[Field, ...], rows: Rows, rng: Rng) -> np.ndarray:
    """How much two rows of one member differ in each column, against any two rows."""
    order = np.lexsort((rng.random(len(rows)), rows.members))
    same = np.flatnonzero(np.diff(rows.members[order]) == 0)
    is_label = [isinstance(column, Category) for column in columns]

    def differences(first: Members, second: Members) -> np.ndarray:
        gaps = np.abs(rows.cells[first] - rows.cells[second])
        seen = (~np.isnan(gaps)).sum(axis=0)
        return np.asarray(np.nansum(np.where(is_label, np.sign(gaps), gaps), 0) / (seen + 1e-9))

    within = differences(order[same], order[same + 1])
    overall = differences(order, rng.permutation(len(rows)))
    return np.minimum(within / (overall + 1e-9), 1) ** 2 if len(same) else np.ones(len(columns))
