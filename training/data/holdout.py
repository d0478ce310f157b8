"""Choose the validation rows: evenly at random, the latest, or whole groups."""

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.arrays import distinct
from tomrt.cells.columns import to_numbers
from tomrt.cells.label_counts import Column
from tomrt.schema.fields import Category, Field
from tomrt.training.data.column_kinds import encode_column
from tomrt.training.data.date_fields import date_fields

# More would score more surely, and leave the first stage less to learn from.
VALIDATION_SHARE = 0.15
MAX_VALIDATION_ROWS = 5_000
# A larger family is trained and validated on a sample of this many members.
MOST_TRAINED_MEMBERS = 2_000


def latest_rows(column: Column, date_order: str | None) -> NDArray[np.bool_]:
    """A mask of the latest VALIDATION_SHARE of the rows. Those of one moment stay together."""
    if fields := date_fields(column, np.arange(len(column.rows)), date_order):
        times = encode_column(column, fields[0])
    else:
        try:
            times = to_numbers(column.array, column.name, column.rows)
        except TomrtError as error:
            raise TomrtError(
                f"{error} --validate-after needs dates or numbers that vary."
            ) from None
    moments, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    if len(moments) < 2:
        raise TomrtError(
            f"{column.name!r} has no later rows to validate on. Choose another column."
        )
    after = counts.sum() - np.cumsum(counts)[:-1]
    return np.asarray(times > moments[np.abs(after - VALIDATION_SHARE * len(times)).argmin()])


def whole_groups(column: Column) -> NDArray[np.bool_]:
    """A mask of whole groups with about VALIDATION_SHARE of the rows, the same in every run."""
    groups = np.unique(distinct(column.array)[1], return_inverse=True)[1]
    counts = np.bincount(groups)
    if len(counts) < 2:
        raise TomrtError(f"{column.name!r} has one group, so none can be held out. Choose another.")
    order = np.random.default_rng(0).permutation(len(counts))
    # A group that is most of the table is held out last.
    order = order[np.argsort(counts[order] > len(groups) / 2, kind="stable")]
    held = np.abs(np.cumsum(counts[order])[:-1] - VALIDATION_SHARE * len(groups)).argmin() + 1
    return np.isin(groups, order[:held])


def at_random(
    rows: NDArray[np.intp],
    truth: NDArray[np.float64],
    target: Field,
    members: NDArray[np.intp] | None,
    rng: np.random.Generator,
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The training and the validation rows, drawn evenly across members and the target.

    Every class keeps a training row.
    """
    shuffled = rng.permutation(rows)
    ordered = shuffled[np.argsort(truth[shuffled], kind="stable")]
    if members is not None:
        ordered = ordered[np.argsort(members[ordered], kind="stable")]
    spare = ordered
    if isinstance(target, Category):
        spare = np.delete(ordered, np.unique(truth[ordered], return_index=True)[1])
    most = MAX_VALIDATION_ROWS * (
        1 if members is None else 1 + int(members.max()) // MOST_TRAINED_MEMBERS
    )
    count = min(max(1, round(VALIDATION_SHARE * len(rows))), most, len(spare))
    held = spare[((np.arange(count) + rng.random()) * len(spare) / max(count, 1)).astype(np.intp)]
    return np.setdiff1d(rows, held), np.sort(held)


def trained_members(members: int, seed: int) -> NDArray[np.intp]:
    """The members that a family's network is trained on: all, or a sample of a very large one."""
    return np.sort(np.random.default_rng(seed).permutation(members)[:MOST_TRAINED_MEMBERS])
