"""`remove`: take tasks out of a trained model."""

from tomrt.base.errors import TomrtError, listed
from tomrt.base.paths import PathLike
from tomrt.modelfile.changes import without_tasks
from tomrt.training.data.table import Names, as_names
from tomrt.training.results.recording import with_updated_record
from tomrt.training.results.summary import Summary
from tomrt.training.results.trained import TrainedModel, read_contents


def remove(model: TrainedModel | PathLike, tasks: Names) -> TrainedModel:
    """Return a new model without these tasks or whole families. `model` is unchanged.

    Every other prediction is bit-identical. The shared weights are not trained again, so they still
    hold what the tasks' rows taught them.
    """
    contents, names = read_contents(model), as_names(tasks)
    if not names:
        raise TomrtError("name at least one task to remove.")
    for name in names:
        contents.schema(name)
    smaller = without_tasks(contents, set(names))
    if not smaller.names:
        raise TomrtError("that would leave the model with no task. Delete its file instead.")
    gone = [name for name in contents.names if name not in smaller.names]
    notes = [f"removed {listed(gone, 6)}"]
    labels = {
        x
        for family in contents.families
        for x, n in zip(family.labels, family.members, strict=True)
        if n not in smaller.names
    }
    for family in smaller.families:
        pairs = zip(family.labels, family.members, strict=True)
        if staying := [name for label, name in pairs if label in labels or label in names]:
            notes.append(f"the family {family.name!r} still has {listed(staying, 6)}")
    summary = Summary((), tuple(notes), 0, 0, "cpu", False, False)
    return with_updated_record(TrainedModel(smaller, summary), contents.record, {}, {})
