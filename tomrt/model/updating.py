"""`learn` on a whole model: its contents and its record after new periods."""

from dataclasses import replace
from typing import Any

from tomrt.forecast.learning import Learned, learn_rows
from tomrt.forecast.observed_rows import read_observed
from tomrt.inference.predictor import Predictor
from tomrt.modelfile.changes import check_room
from tomrt.modelfile.contents import Contents
from tomrt.modelfile.record import Record


def learn(
    contents: Contents, predictor: Predictor, rows: Any, afresh: bool = False
) -> tuple[Contents, Learned]:
    """The model once the predictor's task has learned these rows, and what came of them.

    With `afresh`, each member of the rows first forgets its past.
    """
    seen = read_observed(predictor, rows, contents.stated_loss)
    # The predictor's own schema may be one member, or a view that reads other columns.
    task = contents.schema(predictor.schema.shared.name)
    learned = learn_rows(task, predictor, seen, contents, afresh)
    if not (learned.has_changed and (forecaster := learned.task.forecaster)):
        return contents, learned
    if learned.joined:
        check_room(contents, 0, [len(learned.joined)])
    record = contents.record or Record()
    entry = record.learned_entry(task.name, forecaster.learned_up_to, len(learned.members))
    record = record.changed(learned=record.learned | {task.name: entry})
    return replace(contents.replacing(learned.task), record=record), learned
