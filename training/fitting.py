"""`fit`: choose a plan, and take the tables through it."""

from collections.abc import Iterable, Mapping

from numpy.typing import ArrayLike

from tomrt.base.errors import TomrtError, listed
from tomrt.base.paths import PathLike
from tomrt.network import KINDS
from tomrt.training.families.gathering import found_families, with_long_tables_split
from tomrt.training.loop import known_embeddings
from tomrt.training.loop.checkpoint import Checkpoint
from tomrt.training.loop.fingerprint import identify
from tomrt.training.loop.losses import LOSSES
from tomrt.training.loop.recipe import planned_steps, with_true_encoder
from tomrt.training.loop.run import start
from tomrt.training.plans import assembly, csmtl, default, paper, shared
from tomrt.training.plans.family import train_families
from tomrt.training.plans.plan import Plan, Settings, for_recipe
from tomrt.training.plans.validation import finish
from tomrt.training.table import Table, checked_tables
from tomrt.training.trained import TrainedModel

# By model and preset.
PLANS = {
    ("tom", "default"): default.PLAN,
    ("tom", "paper"): paper.PLAN,
    ("tom", "shared"): shared.PLAN,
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

    None takes the value of the `preset`, which is "default", "shared" or "paper". A run repeats
    exactly for a seed on one machine, unless `time_limit`, in seconds, cuts it short. With a
    `checkpoint` folder, the same call resumes a killed run. Ctrl-C returns the best model so far.
    """
    tables = with_long_tables_split(
        checked_tables([tables] if isinstance(tables, Table) else tables)
    )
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
        family_recipe, is_current = plan.family_recipe(settings), True
        if run.checkpoint and run.checkpoint.version == 1:
            recipe, family_recipe, is_current = with_true_encoder(recipe), None, False
        lone, families = found_families(tables, family_recipe, plan.open_to, run)
        assembly.check_room(assembly.NOTHING, len(lone), families)
        datasets = [for_recipe(d, recipe) for d in plan.prepare(lone, run.rng)] if lone else []
        everything = datasets + [data.dataset for data in families]
        # Checkpoints hold a hash of this list, so it must stay as it is.
        asked = [run.seed, model, preset, steps, width, depth, embedding_size, loss]
        asked += [autoencode, subsets, learn_embeddings, *(data.membership() for data in families)]
        identify(run, everything, asked, known)

        with run.stopping_on_ctrl_c():
            if plan is default.PLAN and is_current and settings.are_plain:
                other = shared.PLAN.recipe(settings, lone)
                if shared.wins_trial(datasets, other, run):
                    plan, recipe = shared.PLAN, other
                    run.notes.append("chose --preset shared, which did better in a short trial")
            lone_steps = planned_steps(recipe, [len(d.train) for d in datasets]) if lone else 0
            names = [table.name for table in lone]
            contents = train_families(
                assembly.NOTHING, families, family_recipe, run, names, lone_steps
            )
            if lone and contents.names and run.interrupted():
                run.notes.append(
                    "the tables outside families were not trained, and are not in the model"
                )
            elif lone:
                network = plan.untrained(recipe, datasets).to(run.device)
                tasks = [dataset.schema for dataset in datasets]
                given = known_embeddings.place(known, tasks, network.embeddings) if known else None
                part = plan.train(
                    network, datasets, recipe, run, None if learn_embeddings else given
                )
                contents = assembly.with_lone_part(contents, part)
        return finish(run, contents, everything)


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
