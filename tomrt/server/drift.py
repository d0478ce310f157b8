"""Count the cells that are unlike training's: missing, unseen or out of range."""

from collections import Counter
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from tomrt.cells.rows import KEYS, ODD_TIMES, UNKNOWN_MEMBERS, RowCounts
from tomrt.inference.predictor import Predictor
from tomrt.kernels.folded import Floats
from tomrt.schema.fields import Number, source_of
from tomrt.schema.scaling import scaling
from tomrt.schema.tasks import Schema
from tomrt.server.served import ServedTask

KINDS = {
    "missing": "Cells with no value.",
    "unseen": "Categories that training never saw.",
    "out_of_range": "Numbers and dates that were clipped to training's range.",
}
# A range's ends are stored as float32, in standard deviations.
_ROUNDING = 1e-5

_RANGES: WeakKeyDictionary[Predictor, tuple[Floats, Floats]] = WeakKeyDictionary()

# By column and kind.
Tally = Counter[tuple[str, str]]


def unseen_cells(task: ServedTask, counts: RowCounts) -> Tally:
    """The tally of a request's unseen categories.

    They are NaN by the time that `odd_cells` sees them, so it has negative counts of missing cells
    too.
    """
    found = Tally()
    for name, cells in counts.unseen.items():
        # A zero would use up one of the metrics' few labelled columns.
        if cells and name not in (*ODD_TIMES, KEYS):
            column = (
                task.engine.schema.columns[-1].name
                if name == UNKNOWN_MEMBERS
                else task.engines_name(name)
            )
            found[column, "unseen"], found[column, "missing"] = cells, -cells
    return found


def odd_cells(engine: Predictor, parts: Sequence[Floats]) -> Tally:
    """The tally of missing and out-of-range cells in these batches of an engine's input."""
    schema, cells = engine.schema, np.concatenate(parts, dtype=np.float64)
    missing = np.isnan(cells)
    if converting := schema.to_shared_units:
        # A column that a member never had is not missing.
        missing &= ~np.isnan(converting.apply(np.zeros(cells.shape), cells))
        cells = converting.apply(cells, cells)
    least, most = _RANGES.get(engine) or _RANGES.setdefault(engine, _range_of(schema))
    beyond = (cells < least) | (cells > most)
    found = Tally()
    for kind, counts in (("missing", missing.sum(axis=0)), ("out_of_range", beyond.sum(axis=0))):
        for place in np.flatnonzero(counts):
            column = schema.columns[place]
            # A date counts once, and a forecaster's times are meant to move on.
            is_ahead = kind == "out_of_range" and column.name in schema.time_columns
            is_unasked = source_of(column) in (*schema.past_only_columns, *schema.optional_columns)
            if not (is_ahead or is_unasked or (isinstance(column, Number) and column.period)):
                found[source_of(column), kind] = int(counts[place])
    return found


def _range_of(schema: Schema) -> tuple[Floats, Floats]:
    centre, scale, low, high = scaling(schema.columns)
    return centre + scale * (low - _ROUNDING), centre + scale * (high + _ROUNDING)
