"""Turn a user's table into a schema and arrays for training and validation."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.dates import check_order
from tomrt.cells.names import positions
from tomrt.cells.splits import TRAIN, VAL
from tomrt.family.members import SAME_UNITS
from tomrt.forecast.forecaster import no_time
from tomrt.schema.fields import Category, Number, source_of
from tomrt.schema.scaling import scaling
from tomrt.schema.tasks import Schema
from tomrt.training.data import constraints, holdout, leakage
from tomrt.training.data.background import background
from tomrt.training.data.column_kinds import CLIP, encode_column
from tomrt.training.data.inputs import Inputs, described, encoded_like
from tomrt.training.data.notations import with_notations
from tomrt.training.data.stacking import LongTable
from tomrt.training.data.table import Table, as_names, time_columns_of
from tomrt.training.data.table_columns import read_columns
from tomrt.training.data.targets import (
    target_fields,
    targets_like,
    with_non_negative,
    with_outliers_settled,
)
from tomrt.training.data.time_options import TimeOptions, time_options_of
from tomrt.training.data.times import Times, read_times
from tomrt.training.data.training_rows import Members, Rows
from tomrt.training.data.weights import relative


@dataclass(frozen=True)
class Dataset:
    """A lone table or a family, as its schema and its arrays."""

    schema: Schema
    # The training rows, and then the validation rows.
    whole: Rows
    training_rows: int
    notes: tuple[str, ...] = ()
    # Where the table has each row.
    origins: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp))
    # The targets as the table has them: unclipped, and in each member's own units.
    truth: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 0)))
    # By target, what was done to its outliers.
    clipping: Mapping[str, str] = field(default_factory=dict)
    # Only where the members have contexts: their column and labels.
    task_column: Category | None = None
    units: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    long: LongTable | None = None
    # Only over time: the rows' times, and their inputs as the table has them.
    times: Times | None = None
    given: NDArray[np.float64] | None = None
    time_options: TimeOptions = field(default_factory=TimeOptions)

    @property
    def train(self) -> Rows:
        return self.whole.part(slice(self.training_rows))

    @property
    def validation(self) -> Rows:
        return self.whole.part(slice(self.training_rows, None))

    @property
    def member_count(self) -> int:
        return self.task_column.size if self.task_column else 1

    def known_truth(self, place: int) -> NDArray[np.float64]:
        return np.asarray(self.truth[~np.isnan(self.truth[:, place]), place])

    def has_whole_numbers(self, place: int) -> bool:
        return not (self.known_truth(place) % 1).any()

    def with_schema(self, **changes: Any) -> "Dataset":
        return replace(self, schema=replace(self.schema, **changes))

    def only(self, rows: NDArray[np.bool_]) -> "Dataset":
        """The dataset with the rows that this mask marks."""
        return replace(
            self,
            whole=self.whole.part(rows),
            training_rows=int(rows[: self.training_rows].sum()),
            times=self.times and self.times._replace(values=self.times.values[rows]),
            given=None if self.given is None else self.given[rows],
            origins=self.origins[rows],
            truth=self.truth[rows],
        )

    def units_of(self, name: str, members: Members) -> NDArray[np.float64]:
        """The factors and shifts from these members' own numbers to the family's, as [2, rows]."""
        return self.units[name][:, members] if name in self.units else SAME_UNITS

    def in_own_units(self, number: Number, scaled: NDArray[Any], members: Members) -> NDArray[Any]:
        factors, shifts = self.units_of(number.name, members)
        return np.asarray((scaled * np.float64(number.scale) + number.centre - shifts) / factors)


def _with_times(dataset: Dataset, table: Table, inputs: Inputs, rows: NDArray[np.intp]) -> Dataset:
    columns = list(map(inputs.read, positions(time_columns_of(table), inputs.names)))
    times = read_times(columns, table.dates)
    if len(gaps := rows[np.isnan(times.values[rows])]):
        raise no_time([column.name for column in columns], columns[0].rows[gaps.min()])
    given = np.empty((len(rows), len(dataset.schema.columns)))
    for cells, column in zip(given.T, dataset.schema.columns, strict=True):
        cells[:] = encode_column(inputs.read(inputs.names.index(source_of(column))), column)[rows]
    # A forecaster clips no target: its windows tell the outliers.
    return replace(
        dataset, times=times._replace(values=times.values[rows]), given=given, clipping={}
    )


def prepare(
    table: Table,
    rng: np.random.Generator,
    like: Schema | None = None,
    keep_idle: bool = False,
    members: NDArray[np.intp] | None = None,
    is_validation: NDArray[np.bool_] | None = None,
) -> Dataset:
    """Read a table into a dataset, deciding what each column is and which rows validate.

    With `like`, the table gets that task's fields, and only its context may gain labels.
    `keep_idle` keeps constant columns and row numbers. A family gives each row's member, and its
    split.
    """
    notes: list[str] = []
    check_order(table.dates)
    inputs, targets, split = read_columns(table, notes, like, alone=members is None)
    if is_validation is not None and not is_validation.all():
        split = np.where(is_validation, VAL, TRAIN)
    outputs = target_fields(table, targets, notes) if like is None else targets_like(targets, like)
    truth = np.stack([encode_column(*pair) for pair in zip(targets, outputs, strict=True)], axis=1)
    labelled = ~np.isnan(truth).all(axis=1)
    if not labelled.all():
        notes.append(f"skipped {int((~labelled).sum()):,} rows with no value for the target")
    train = np.flatnonzero(labelled & (split == TRAIN))
    validation = np.flatnonzero(labelled & (split == VAL))
    if len(train) < (2 if members is None or like is None else 1):
        raise TomrtError(f"{len(train)} training rows are too few. Give at least 2.")
    if not len(validation):
        train, validation = holdout.at_random(train, truth[:, 0], outputs[0], members, rng)

    # Every labelled row is trained on in the end, so all of them describe the columns.
    rows = np.concatenate([train, validation])
    truth, unclipped, clipping = truth[rows], truth[rows], dict[str, str]()
    if like is None:
        columns, cells, context = described(table, inputs, rows, keep_idle, notes)
        outputs = with_outliers_settled(outputs, truth, cells, clipping)
        found = inputs.notations.found([each.name for each in columns + outputs])
        columns, outputs = with_notations(columns, found), with_notations(outputs, found)
    else:
        columns, cells, context = encoded_like(inputs, rows, like, table.dates)
    outputs = with_non_negative(outputs, truth, inherited=like is not None)
    centre, scale, _, _ = scaling(outputs)
    truth = ((truth - centre) / scale).astype(np.float32)
    schema = Schema(table.name, columns, outputs, context=context, na=tuple(as_names(table.na)))
    weights = None if inputs.weights is None else relative(inputs.weights[rows])
    whole = Rows(cells, truth, weights, *(() if members is None else (members[rows],)))
    time_options = TimeOptions() if like else time_options_of(table, inputs.names)
    if like is None:
        schema = constraints.constrained(schema, table, inputs.names, time_options)
        notes += constraints.notes_on(schema, whole)
    else:
        constraints.check_same(table, inputs.names, like)
    leaks = leakage.leaks(schema, cells, truth) if columns else []
    notes += [
        note for note in leaks if not any(repr(name) in note for name in time_options.columns)
    ]
    origins = targets[0].rows[rows]
    dataset = Dataset(schema, whole, len(train), tuple(notes), origins, unclipped, clipping)
    if table.time_column is not None:
        dataset = _with_times(replace(dataset, time_options=time_options), table, inputs, rows)
    owners = None if members is None else whole.members
    return dataset.with_schema(
        background=columns and background(columns, cells, truth[:, 0], owners)
    )


def narrowed(dataset: Dataset) -> Dataset:
    """The dataset with every input clipped as a small table's are. Its cells change in place."""
    columns = list(dataset.schema.columns)
    for place, (column, cells) in enumerate(zip(columns, dataset.whole.cells.T, strict=True)):
        if isinstance(column, Number) and max(-column.low, column.high) > CLIP:
            columns[place] = replace(
                column, low=max(column.low, -CLIP), high=min(column.high, CLIP)
            )
            cells.clip(-CLIP, CLIP, out=cells)
    return dataset.with_schema(columns=tuple(columns))
