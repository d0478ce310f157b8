"""Read a user's rows with their targets, for a forecaster to learn or to be scored on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec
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
from tomrt.forecast.forecaster import Observed, counted, named, no_time
from tomrt.forecast.window_forecaster import WindowForecaster
from tomrt.inference.predictor import Predictor
from tomrt.kernels.formulas import value
from tomrt.kernels.transform import computed
from tomrt.schema.fields import Category, Field
from tomrt.schema.likelihoods import likelihood_of
from tomrt.schema.tasks import Schema


@dataclass(frozen=True)
class Observation:
    """The rows that have a target, as read. An unknown member is -1."""

    observed: Observed
    # The task columns of some of them.
    keys: Callable[[NDArray[np.intp]], list[Column]]
    warnings: list[str]


def _check_over_time(predictor: Predictor) -> None:
    if not predictor.schema.forecaster:
        raise TomrtError(
            f"task {predictor.name!r} has no time column, so it has no periods to learn. Train it "
            "again with --time-column, or give `tomrt add` all of a task's rows to fit it anew."
        )


def for_learning(predictor: Predictor) -> Predictor:
    """The predictor, or a copy that also reads the columns that are known only afterwards."""
    _check_over_time(predictor)
    forecaster = predictor.schema.forecaster
    if not (isinstance(forecaster, WindowForecaster) and forecaster.design.past_only):
        return predictor
    design = msgspec.structs.replace(forecaster.design, past_only=())
    return predictor.with_schema(
        replace(predictor.schema, forecaster=replace(forecaster, design=design))
    )


def read_observed(predictor: Predictor, rows: Any, stated_loss: object = None) -> Observation:
    """Read rows in any container. A target must suit its loss only if that is the `stated_loss`."""
    predictor = for_learning(predictor)
    schema, reader, warnings = predictor.schema, predictor.reader, list[str]()
    assert schema.forecaster and isinstance(reader, DerivedRowReader)
    predictor.check_own(rows)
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

    each = (_truth(schema, t, column(t.name), stated_loss, warnings) for t in schema.targets)
    targets, given = np.column_stack([*each]), reader.as_given(rows)
    if np.isinf(given).any():
        predictor.predictions(predictor.read(rows))  # It names the cell.
    cells, design = reader.as_cells(given), schema.forecaster.design
    converting = schema.to_shared_units
    shared = schema.to_shared_columns(converting.apply(cells, cells) if converting else cells)
    times = computed([design.time(value)], shared)[:, 0]
    periods, is_kept = design.frequency.periods(times), np.array(~np.isnan(targets).all(axis=1))
    if len(untimed := np.flatnonzero(is_kept & np.isnan(periods))):
        raise no_time(schema.time_columns, untimed[0])
    if len(off := np.flatnonzero(is_kept & design.frequency.are_days_off(times, periods))):
        warnings.append(
            f"skipped {counted(len(off))} from weekdays that training had none of: {named(off)}. "
            "If those count now, train again."
        )
        is_kept[off] = False
    members = schema.series_of(cells)
    known = np.asarray(shared[:, : design.known_columns], np.float64)
    observed = Observed(members, periods, times, targets, known, np.arange(len(cells)))
    observed = observed if is_kept.all() else observed.part(is_kept)

    def keys(some: NDArray[np.intp]) -> list[Column]:
        own = observed.rows[some]
        return [Column(name, column(name).take(own), own) for name in schema.task_columns]

    return Observation(observed, keys, warnings)


def _truth(
    schema: Schema, target: Field, cells: Any, stated_loss: object, warnings: list[str]
) -> NDArray[np.float64]:
    """A target's cells as numbers or label codes. A class that the model lacks gives NaN."""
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
    if target.loss == stated_loss and len(
        bad := np.flatnonzero(likelihood_of(target).is_invalid(y))
    ):
        raise TomrtError(
            f"column {target.name!r}, row {bad[0] + 1}: {y[bad[0]]:g} does not suit the "
            f"{target.loss} loss, which takes {likelihood_of(target).valid}. Correct it."
        )
    return y
