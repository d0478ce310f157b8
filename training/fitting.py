"""`fit`: choose a plan, and take the tables through it."""

from collections.abc import Iterable, Mapping

from numpy.typing import ArrayLike

from tomrt.base.errors import TomrtError, listed
from tomrt.base.paths import PathLike
from tomrt.network import KINDS
from tomrt.training.loop import known_embeddings
from tomrt.training.loop.checkpoint import Checkpoint
from tomrt.training.loop.fingerprint import identify
from tomrt.training.loop.losses import LOSSES
from tomrt.training.loop.recipe import with_true_encoder
from tomrt.training.loop.run import start
from tomrt.training.plans import csmtl, default, paper
from tomrt.training.plans.plan import Plan, Settings, for_recipe
from tomrt.training.plans.validation import finish
from tomrt.training.table import Table, checked_tables
from tomrt.training.trained import TrainedModel

# By model and preset.
PLANS = {
    ("tom", "default"): default.PLAN,
    ("tom", "paper"): paper.PLAN,
    ("csmtl", "default"): csmtl.PLAN,
}


def fit(
    tables: Iterable[Table],
    seed: int = 0,
    *,
    model: str = "tom",
    preset: str = "default",
    time_limit: float | None = None,
    steps: int | None = None,
    width: int | None = None,
    depth: int | None = None,
    embedding_size: int | None = None,
    loss: str | None = None,
    autoencode: bool = False,
    subsets: bool | None = None,
    embeddings: Mapping[str, ArrayLike] | None = None,
    learn_embeddings: bool = False,
    checkpoint: PathLike | None = None,
    device: str | None = None,
    progress: bool = True,
) -> TrainedModel:
    """Train one model, "tom" or "csmtl", on all the tables. docs/training.md explains each option.

    None takes the value of the `preset`, which is "default" or "paper". A run repeats exactly for
    a seed on one machine, unless `time_limit`, in seconds, cuts it short. With a `checkpoint`
    folder, the same call resumes a killed run. Ctrl-C returns the best model so far.
    """
    tables = checked_tables([tables] if isinstance(tables, Table) else list(tables))
    known = known_embeddings.checked(embeddings or {}, embedding_size)
    if known:
        embedding_size = len(next(iter(known.values())))
    subsets = autoencode if subsets is None else subsets
    plan = _plan(model, preset)
    _check_choice("loss", loss or LOSSES[0], LOSSES)
    settings = Settings(width, depth, embedding_size, loss, autoencode, subsets, bool(known))
    recipe = plan.recipe(settings, tables)

    with start(seed, steps, time_limit, device, progress, alone=False) as run:
        run.checkpoint = None if checkpoint is None else Checkpoint(checkpoint)
        if run.checkpoint and run.checkpoint.version == 1:
            recipe = with_true_encoder(recipe)
        datasets = [for_recipe(dataset, recipe) for dataset in plan.prepare(tables, run.rng)]
        # Checkpoints hold a hash of this list, so it must stay as it is.
        asked = [run.seed, model, preset, steps, width, depth, embedding_size, loss]
        identify(run, datasets, [*asked, autoencode, subsets, learn_embeddings], known)
        tasks = [dataset.schema for dataset in datasets]
        network = plan.untrained(recipe, datasets).to(run.device)
        given = known_embeddings.place(known, tasks, network.embeddings) if known else None
        frozen = None if learn_embeddings else given
        with run.stopping_on_ctrl_c():
            contents = plan.train(network, datasets, recipe, run, frozen)
        return finish(run, contents, datasets)


def _plan(model: str, preset: str) -> Plan:
    _check_choice("model", model, KINDS)
    _check_choice("preset", preset, dict.fromkeys(name for _, name in PLANS))
    if (model, preset) not in PLANS:
        raise TomrtError(
            f"{KINDS[model]} does not take --preset {preset}. Leave that out, or use TOM."
        )
    return PLANS[model, preset]


def _check_choice(name: str, value: str, offered: Iterable[str]) -> None:
    if value not in offered:
        raise TomrtError(f"there is no {name} {value!r}. Choose from {listed(offered)}.")
