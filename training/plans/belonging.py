"""Whether a table that has a family's columns also has its rules."""

from collections.abc import Sequence

import numpy as np

from tomrt.base.errors import about
from tomrt.cells.columns import to_codes
from tomrt.cells.labels import LabelCodes
from tomrt.cells.names import positions
from tomrt.family import Family
from tomrt.network import Network
from tomrt.schema import Category, spans
from tomrt.training.data.family import MemberRows
from tomrt.training.data.table_columns import read_columns
from tomrt.training.data.weights import of_rows, or_ones
from tomrt.training.families.joining import Joiner
from tomrt.training.loop.run import Run
from tomrt.training.plans.add_members import LEAST_JUDGED_ROWS, prepare_newcomers
from tomrt.training.table import Table
from tomrt.training.teachers.distillation import MOST_ROWS, as_answers
from tomrt.training.teachers.features import Features
from tomrt.training.teachers.own import OwnTeachers

# It stays apart if its own teacher's error is at most this share of the family's.
_CLEAR_WIN = 0.85
_HELD_SHARE = 3


def misfits(network: Network, family: Family, tables: Sequence[Table], run: Run) -> list[Table]:
    """Those that were only recognised, and are better off as lone tasks. Each gets a note."""
    found = []
    for table in tables:
        if table.family or table.task_column or table.name in family.rows:
            continue
        with about(table.name):
            _, targets, split = read_columns(table, [], family.shared)
            places = positions([t.name for t in family.shared.targets], [t.name for t in targets])
        if any(
            (to_codes(targets[place].array, LabelCodes(target.labels)) < 0).any()
            for target, place in zip(family.shared.targets, places, strict=True)
            if isinstance(target, Category)
        ):
            reason = "has classes that the family does not"
        elif len(split) >= LEAST_JUDGED_ROWS and _is_better_alone(network, family, table, run):
            reason = "follows other rules"
        else:
            continue
        found.append(table)
        run.notes.append(
            f"{table.name}: it has the columns of {family.name!r} but {reason}, so it stays apart"
        )
    return found


def _is_better_alone(network: Network, family: Family, table: Table, run: Run) -> bool:
    data, schema = prepare_newcomers(family, [table], run), family.shared
    assert data.dataset.whole is not None
    rng = np.random.default_rng(run.seed)
    rows = MemberRows.of(data.dataset.whole, data.members)
    rows = rows.take(rng.permutation(len(rows))[:MOST_ROWS])
    is_held = np.arange(len(rows)) % _HELD_SHARE == 0
    kept, held = rows.take(~is_held), rows.take(is_held)
    joiner = Joiner(network, schema, family.prior, family.noise)
    context = joiner.contexts(kept, 1, run)
    if not joiner.unsuited(held, context)[0]:
        return False
    features, truth = Features(schema.columns, kept.cells), as_answers(schema.targets, held.targets)
    x, answers = features(kept.cells)[:, : features.plain], as_answers(schema.targets, kept.targets)
    alone = []
    for target, span in zip(schema.targets, spans(schema.targets), strict=True):
        known = ~np.isnan(answers[:, span.start])
        own = OwnTeachers(
            x[known],
            kept.members[known],
            answers[known, span],
            isinstance(target, Category),
            of_rows(kept.weights, known),
        )
        own.fit([0], rng, lambda: False)
        alone.append(own.predict(features(held.cells), held.members))
    found = np.hstack(alone), joiner.frozen.answers(held.cells, context)
    ours, theirs = (
        or_ones(held.weights, len(held)) @ np.nansum(np.square(each - truth), axis=1)
        for each in found
    )
    return bool(ours < _CLEAR_WIN * theirs)
