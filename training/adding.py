"""`add`: teach a trained model one more table, with none of the old data."""

from tomrt import modelfile
from tomrt.base.errors import TomrtError, about
from tomrt.base.limits import MAX_TASKS
from tomrt.base.paths import PathLike
from tomrt.training.loop.run import start
from tomrt.training.plans.add_csmtl import add_to_csmtl
from tomrt.training.plans.add_tom import add_to_tom
from tomrt.training.table import Table, checked_tables
from tomrt.training.trained import TrainedModel, contents_of

_PLANS = {"tom": add_to_tom, "csmtl": add_to_csmtl}


def add(
    model: TrainedModel | PathLike,
    table: Table,
    seed: int = 0,
    *,
    min_skill: float | None = None,
    time_limit: float | None = None,
    steps: int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> TrainedModel:
    """Return a new model that also knows the table. `model`, a file or from `fit`, is unchanged.

    TOM learns the task's embeddings alone, so every old answer keeps its bits. csMTL learns the
    task in a short-term network, and raises TomrtError unless that removes `min_skill` (0.2) of a
    constant guess's error; then it consolidates. Under csMTL, rows for a known task are practice.
    """
    contents = contents_of(model) if isinstance(model, TrainedModel) else modelfile.read(model)
    checked_tables([table])
    if len(contents.tasks) >= MAX_TASKS:
        raise TomrtError(f"the model already has {MAX_TASKS:,} tasks. Train another one.")
    with start(seed, steps, time_limit, device, progress) as run, about(table.name):
        return _PLANS[contents.networks[0].architecture.kind](contents, table, min_skill, run)
