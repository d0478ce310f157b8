"""The rows that a forecast is for: each series' next periods, with what is known of them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tomrt.base.errors import TomrtError, listed
from tomrt.cells.arrays import named_columns
from tomrt.cells.containers import is_column
from tomrt.cells.derived_rows import DerivedRowReader
from tomrt.cells.names import columns_in, positions
from tomrt.cells.rows import KEYS, UNKNOWN_MEMBERS, RowCounts
from tomrt.forecast.forecaster import Places, counted, named, no_time
from tomrt.forecast.frequency import Float64s
from tomrt.forecast.planning.series_columns import time_cells
from tomrt.inference.predictor import Predictor
from tomrt.kernels.formulas import value
from tomrt.kernels.transform import computed
from tomrt.schema.fields import Category, source_of


class FutureRows:
    """Makes the cells of each series' next periods, from the user's table of known columns.

    That table may leave out task columns, or the time. Each of its rows then holds for all the
    series that match it, or for all the periods.
    """

    def __init__(self, predictor: Predictor, periods: Float64s, table: Any = None) -> None:
        schema, self.warnings = predictor.schema, list[str]()
        assert schema.forecaster
        self._schema, self._periods, self._forecaster = schema, periods, schema.forecaster
        self._absent: Counter[str] = Counter()
        names, design = [column.name for column in schema.columns], schema.forecaster.design
        keys = schema.family.task_columns if schema.family else []
        # By each known column's place among the task's own: its place in the design.
        self._known = {own: at for own, at in enumerate(schema.places) if at < design.known_columns}
        self._keys = {
            own: keys.index(n)
            for own, at in self._known.items()
            if (n := schema.shared.columns[at].name) in keys
        }
        self.known_places = [
            own
            for own, at in self._known.items()
            if own not in self._keys and at not in design.past_only
        ]
        self._times = [names.index(name) for name in schema.time_columns]
        self._time_cells = time_cells(schema, periods)
        # The table's cells with a last row of none, each member's set of rows, and its row by step.
        self._cells = np.full((1, len(names)), np.nan)
        self._sets, self._row_at = np.zeros(len(schema.key_codes), np.intp), np.full((1, 1), -1)
        if table is not None:
            self._read(predictor, table)

    def _read(self, predictor: Predictor, table: Any) -> None:
        schema, reader, counts = self._schema, predictor.reader, RowCounts()
        assert isinstance(reader, DerivedRowReader)
        table = reader.with_index(table)
        if isinstance(table, Mapping) and not any(map(is_column, table.values())):
            table = [table]
        header = named_columns(table)[0]
        wanted = [source_of(schema.columns[place]) for place in self.known_places]
        if header and not columns_in(wanted, header):
            if not wanted:
                self.warnings.append(
                    "the model has no known columns, so the future's were not read"
                )
                return
            positions(wanted, header, "The future's table holds the columns that are known ahead")
        given = reader.as_given(predictor.with_every_column(table), counts)
        cells, steps, is_used = (
            reader.as_cells(given),
            np.zeros(len(given), np.intp),
            np.ones(len(given), bool),
        )
        has_times = bool(columns_in(schema.time_columns, header))
        if has_times:
            design = self._forecaster.design
            times = computed(
                [design.time(lambda at: value(at - design.known_columns))], cells[:, self._times]
            )
            has_cells = ~np.isnan(cells[:, self.known_places]).all(axis=1)
            if len(untimed := np.flatnonzero(np.isnan(times[:, 0]) & has_cells)):
                raise no_time(schema.time_columns, untimed[0])
            ahead = design.frequency.periods(times[:, 0]) - self._periods[0]
            is_used = (ahead >= 0) & (ahead < len(self._periods))
            is_used &= ~design.frequency.are_days_off(times[:, 0], ahead + self._periods[0])
            steps = np.where(is_used, ahead, 0).astype(np.intp)
        for is_other in predictor.own_rows.others(table).values() if predictor.own_rows else ():
            is_used &= ~is_other
        sets = self._sets_of(given[:, len(reader.names) - len(schema.task_columns) :], header)
        if len(unknown := np.flatnonzero(is_used & (sets < 0))):
            self.warnings.append(
                f"left out {counted(len(unknown))} of the future whose series the model does not "
                f"know: {named(unknown)}. `predict` answers for a new series."
            )
        counts.unseen |= {KEYS: 0, UNKNOWN_MEMBERS: 0}
        self.warnings += filter(None, [counts.warning()])
        rows, width = np.flatnonzero(is_used & (sets >= 0)), len(self._periods) if has_times else 1
        self._keep(cells, rows, sets[rows] * width + steps[rows], width)

    def _sets_of(self, codes: np.ndarray, header: Sequence[object]) -> Places:
        """Each row's set of members, or -1. A set is those that the table cannot tell apart."""
        names = self._schema.task_columns
        told = [names.index(name) for name in columns_in(names, header)]
        is_named = ~np.isnan(codes[:, told]).any(axis=1)
        own = self._schema.key_codes[:, told]
        strides = np.cumprod([1, *(own.max(axis=0) + 1)])[:-1]
        known, self._sets = np.unique(own @ strides, return_inverse=True)
        is_named &= (codes[:, told] <= own.max(axis=0)).all(axis=1)
        keys = np.nan_to_num(codes[:, told]).astype(np.intp) @ strides
        found = known.searchsorted(keys).clip(max=len(known) - 1)
        return np.where(is_named & (known[found] == keys), found, -1)

    def _keep(self, cells: Float64s, rows: Places, places: Places, width: int) -> None:
        """Store a row for each set and period.

        Several must agree, unless the model averages them.
        """
        distinct, first, groups = np.unique(places, return_index=True, return_inverse=True)
        own, kept = cells[rows][:, self.known_places], cells[rows[first]]
        if len(distinct) < len(rows):
            differs = (abs(own - own[first][groups]) > 0).any(axis=1)
            if differs.any() and not self._forecaster.design.has_several_rows:
                row = int(differs.argmax())
                raise TomrtError(
                    f"rows {rows[first[groups[row]]] + 1} and {rows[row] + 1} of the future "
                    "differ, and are for the same series and period. Remove one, or add the column "
                    "that tells them apart."
                )
            for place, column in zip(self.known_places, own.T, strict=True):
                if not isinstance(self._schema.columns[place], Category):
                    sums, counts = (
                        np.bincount(groups, x) for x in (np.nan_to_num(column), column == column)
                    )
                    kept[:, place] = sums / np.where(counts > 0, counts, np.nan)
        self._cells = np.vstack([kept, self._cells])
        self._row_at = np.full((self._sets.max() + 1, width), -1, np.int32)
        self._row_at.flat[distinct] = np.arange(len(distinct))

    def cells(self, members: Places) -> Float64s:
        """These members' cells, as [members * periods, columns]. It counts those that it lacks."""
        schema, steps = self._schema, len(self._periods)
        found = np.empty((len(schema.columns), len(members), steps))
        found[self._times] = self._time_cells.T[:, None]
        rows, steady = self._row_at[self._sets[members]], self._forecaster.steady_cells(members)
        for own, at in self._known.items():
            if own in self._keys:
                assert schema.family
                codes = schema.family.key_codes[schema.series[members], self._keys[own]]
                found[own] = np.where(codes < schema.columns[own].size, codes, np.nan)[:, None]
                continue
            given = self._cells[:, own][rows]
            if at == self._forecaster.design.available or own not in self.known_places:
                found[own] = given
                continue
            found[own] = np.where(np.isnan(given), steady.values[:, [at]], given)
            lacking = np.isnan(found[own]) & steady.is_used[:, [at]]
            self._absent[source_of(schema.columns[own])] += int(lacking.sum())
        if schema.members:
            found[-1] = members[:, None]
        return found.reshape(len(found), -1).T

    def absence_warning(self) -> list[str]:
        """A warning of the known cells that `cells` has lacked, as a list of one or none."""
        if not (absent := +self._absent):
            return []
        return [
            f"{listed(absent)} is not given for {counted(max(absent.values()))}, whose forecasts "
            "take it as usual and have wider intervals. Give it in the future's table (--future)."
        ]
