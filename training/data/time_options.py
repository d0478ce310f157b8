"""The options of a table over time: its holidays, stock-outs, and how its rows make periods."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.columns import to_codes, try_numbers
from tomrt.cells.label_counts import Column, count_labels
from tomrt.cells.labels import LabelCodes
from tomrt.cells.names import columns_in, positions, task_columns_in
from tomrt.forecast.frequency import NAMED_PERIODS
from tomrt.schema.fields import Category, Field, Label, Number
from tomrt.training.data.table import Table

_CHOICES = {
    "aggregate": ("sum", "mean"),
    "period": tuple(NAMED_PERIODS),
    "missing_periods": ("zero",),
}
# The ways to write false and true.
_FLAGS: list[tuple[Label, Label]] = [
    (False, True),
    ("no", "yes"),
    ("n", "y"),
    ("f", "t"),
    ("closed", "open"),
]


class TimeOptions(NamedTuple):
    """Those options as `Table` has them, with columns spelled as the table's own."""

    holidays: str | None = None
    available: str | None = None
    past_only: tuple[str, ...] = ()
    aggregate: Literal["sum", "mean"] | None = None
    period: str | None = None
    missing_periods: str | None = None

    @property
    def columns(self) -> list[str]:
        """The columns that it may name.

        `holidays` is a region unless the table has such a column.
        """
        return [*filter(None, (self.holidays, self.available)), *self.past_only]


def time_options_of(table: Table, inputs: Sequence[str]) -> TimeOptions:
    """A table's checked options. `inputs` names its columns, but for targets and dropped ones."""
    stated = [name for name in TimeOptions._fields if getattr(table, name) not in (None, (), [])]
    if stated and table.time_column is None:
        raise TomrtError(
            f"--{stated[0].replace('_', '-')} is for a table over time. Pass --time-column."
        )
    for option, choices in _CHOICES.items():
        if (given := getattr(table, option)) not in (None, *choices):
            raise TomrtError(
                f"--{option.replace('_', '-')} is one of {listed(choices)}, not {given!r}."
            )
    if table.period and not table.aggregate:
        raise TomrtError("--period joins rows into periods. Say how, with --aggregate sum or mean.")

    def spelled(names: Sequence[str], flag: str) -> tuple[str, ...]:
        return tuple(inputs[place] for place in positions(names, inputs, f"Check {flag}"))

    holidays = table.holidays
    if holidays is not None and columns_in([str(holidays)], inputs):
        (holidays,) = spelled([str(holidays)], "--holidays")
    available = (
        None if table.available is None else spelled([str(table.available)], "--available")[0]
    )
    past_only = spelled(task_columns_in(table.past_only, inputs), "--past-only")
    return TimeOptions(
        holidays, available, past_only, table.aggregate, table.period, table.missing_periods
    )


def availability_field(column: Column) -> Field:
    """The field for `--available`.

    Its cell, a number or a code, is 0 where nothing could be sold.
    """
    if not pa.types.is_boolean(column.array.type) and not np.isinf(try_numbers(column.array)).any():
        return Number(column.name, 0.0, 1.0, 0.0, 1e6)
    for labels in _FLAGS:
        if not (to_codes(column.array, LabelCodes(labels)) < 0).any():
            return Category(column.name, labels)
    raise TomrtError(
        f"--available {column.name!r} holds {listed(count_labels(column.array), 4)}. Write true "
        "and false, yes and no, or the number in stock."
    )
