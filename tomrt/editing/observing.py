"""Read a user's rows, with their targets, for a task over time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.arrays import distinct, named_columns, to_array
from tomrt.cells.columns import to_codes, to_numbers, without
from tomrt.cells.containers import is_column
from tomrt.cells.derived_rows import DerivedRowReader
from tomrt.cells.label_counts import Column
from tomrt.cells.labels import UNSEEN, LabelCodes
from tomrt.cells.names import positions
from tomrt.cells.records import one_record
from tomrt.cells.rows import notations_of
from tomrt.editing.remembering import Observed
from tomrt.family import Member
from tomrt.inference.predictor import Predictor
from tomrt.likelihoods import likelihood_of
from tomrt.schema import Category, Field, Schema, scaling
from tomrt.transforms import deriving

# A longer leap than this many periods, and than all of the model's past, is taken for a slip.
_LONGEST_LEAP = 100


@dataclass(frozen=True)
class Observation:
    """The rows that have a target. An unknown member is -1."""

    observed: Observed
    # Where the table has them, and a cell for each of the user's columns.
    places: NDArray[np.intp]
    given: NDArray[np.floating]
    # The task columns of some of them.
    keys: Callable[[NDArray[np.intp]], list[Column]]
    warnings: list[str]


def check_over_time(predictor: Predictor) -> None:
    if not predictor.schema.memory:
        raise TomrtError(
            f"task {predictor.name!r} has no time column, so it has no periods to learn. Train it "
            "again with --time-column, or give `tomrt add` all of a task's rows to fit it anew."
        )


def observe(predictor: Predictor, rows: Any) -> Observation:
    check_over_time(predictor)
    schema, reader, warnings = predictor.schema, predictor.reader, list[str]()
    assert schema.memory and isinstance(reader, DerivedRowReader)
    rows = one_record(reader.with_index(rows), [*predictor.columns, *predictor.targets])
    if isinstance(rows, Mapping) and not any(map(is_column, rows.values())):
        rows = [rows]
    header, column_at = named_columns(rows)
    if not header:
        header, column_at = named_columns(
            rows := {n: [] for n in (*reader.names, *predictor.targets)}
        )

    def column(name: str, cure: str = "Learning needs it") -> Any:
        return without(reader.na, to_array(column_at(positions([name], header, cure)[0])))

    targets = np.column_stack([_truth(schema, t, column(t.name), warnings) for t in schema.targets])
    given, places = reader.as_given(rows), np.flatnonzero(~np.isnan(targets).all(axis=1))
    if len(places) < len(given):
        given, targets = given[places], targets[places]
    if np.isinf(given).any():
        predictor.answers(predictor.read(rows))  # It names the cell.
    periods = _periods(schema, given[:, reader.names.index(schema.time_column)], places)
    observed = Observed(
        deriving(schema).members_of(given), periods, targets, _covariates(schema, given)
    )

    def keys(some: NDArray[np.intp]) -> list[Column]:
        own = places[some]
        return [Column(name, column(name).take(own), own) for name in schema.task_columns]

    return Observation(observed, places, given, keys, warnings)


def _truth(schema: Schema, target: Field, cells: Any, warnings: list[str]) -> NDArray[np.float64]:
    if isinstance(target, Category):
        codes = to_codes(cells, LabelCodes(target.labels))
        if (unknown := codes == UNSEEN).any():
            warnings.append(
                f"skipped {unknown.sum():,} values of {target.name!r} that are no class of the "
                f"model's: {listed(distinct(cells.filter(unknown))[0][:-1], 6)}. "
                "Train again to add them."
            )
        return np.where(unknown, np.nan, codes)
    y = to_numbers(cells, target.name, range(len(cells)), notations_of(schema)[target.name])
    if len(bad := np.flatnonzero(likelihood_of(target).is_invalid(y))):
        raise TomrtError(
            f"column {target.name!r}, row {bad[0] + 1}: {y[bad[0]]:g} does not suit the "
            f"{target.loss} loss, which takes {likelihood_of(target).valid}. Correct it."
        )
    return y


def _periods(schema: Schema, times: NDArray[Any], places: NDArray[np.intp]) -> NDArray[np.float64]:
    memory, name = schema.memory, schema.time_column
    assert memory
    periods = memory.clock.periods(times.astype(np.float64))
    if np.isnan(periods).any():
        row = places[np.isnan(periods).argmax()] + 1
        raise TomrtError(
            f"column {name!r}, row {row}: it has no time. Fill the cell, or remove the row."
        )
    later = np.append(memory.latest, np.unique(periods[periods > memory.latest]))
    # Else its task would skip every true period until then.
    if len(leaps := np.flatnonzero(np.diff(later) > max(_LONGEST_LEAP, memory.latest))):
        before, after = later[leaps[0] : leaps[0] + 2]
        raise TomrtError(
            f"column {name!r}, row {places[(periods == after).argmax()] + 1}: it is "
            f"{after - before:,.0f} periods after {memory.clock.shown(before)}, with none between. "
            "Correct it, or train again."
        )
    return periods


def _covariates(schema: Schema, given: NDArray[Any]) -> NDArray[np.float64]:
    """Within training's range, as the network sees them. A member may lack some."""
    assert schema.memory
    names = [column.name for column in schema.given]
    places = list(schema.places if isinstance(schema, Member) else range(len(schema.columns)))
    found = np.full((len(given), len(schema.memory.covariates)), np.nan)
    for own, covariate in zip(found.T, schema.memory.covariates, strict=True):
        if covariate.column in places:
            column = schema.columns[places.index(covariate.column)]
            centre, scale, low, high = scaling((column,))[:, 0]
            own[:] = given[:, names.index(column.name)].clip(
                centre + scale * low, centre + scale * high
            )
    return found
