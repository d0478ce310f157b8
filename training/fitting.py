"""`fit`: choose a plan, and take the tables through it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from tomrt.base.errors import TomrtError, listed
from tomrt.base.paths import PathLike
from tomrt.network import KINDS
from tomrt.schema import Number
from tomrt.training.data.dataset import Dataset
from tomrt.training.families.gathering import found_families, with_long_tables_split
from tomrt.training.loop import known_embeddings
from tomrt.training.loop.checkpoint import Checkpoint
from tomrt.training.loop.fingerprint import identify
from tomrt.training.loop.losses import LOSSES
from tomrt.training.loop.quantiles import checked_levels
from tomrt.training.loop.recipe import planned_steps, with_true_encoder
from tomrt.training.loop.run import start
from tomrt.training.plans import assembly, csmtl, default, paper, shared
from tomrt.training.plans.family import train_families
from tomrt.training.plans.plan import Plan, Settings, for_recipe, with_quantiles
from tomrt.training.plans.validation import finish
from tomrt.training.records import as_trained, checked_tags
from tomrt.training.table import Table, checked_tables
from tomrt.training.teachers.estimator import Teaching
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
    teacher: Any = None,
    teacher_rows: int | None = None,
    quantiles: Iterable[float] | None = None,
    checkpoint: PathLike | None = None,
    device: str | None = None,
    progress: bool = True,
    tags: Mapping[str, object] | None = None,
) -> TrainedModel:
    """Train one model, "tom" or "csmtl", on all the tables. docs/training.md explains each option.

    None takes the value of the `preset`, which is "default", "shared" or "paper". A run repeats
    exactly for a seed on one machine, unless `time_limit`, in seconds, cuts it short. With a
    `checkpoint` folder, the same call resumes a killed run. Ctrl-C returns the best model so far.

    `teacher` is a scikit-learn classifier, regressor or pipeline, or a list with one of each. The
    network learns its answers, of which it gives at most `teacher_rows` for a table.
    `quantiles` are the levels for `predict_quantiles`, such as [0.05, 0.5, 0.95]. `tags` are your
    own notes for the model's file.
    """
    own_tags = checked_tags(tags)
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
    teaching = Teaching.checked(teacher, teacher_rows, tables)
    levels = checked_levels(quantiles)
    if levels and not settings.are_plain:
        raise TomrtError(
            "quantiles do not go with --autoencode, --subsets, --embeddings or --loss."
        )
    if teaching.names and (preset != "default" or not settings.are_plain):
        raise TomrtError(
            "a teacher does not go with --autoencode, --subsets, --embeddings, --loss or another "
            "--preset. Leave one out."
        )

    with start(seed, steps, time_limit, device, progress, alone=False) as run:
        run.teaching, run.quantiles = teaching, levels
        run.checkpoint = None if checkpoint is None else Checkpoint(checkpoint)
        family_recipe, is_current = plan.family_recipe(settings), True
        if run.checkpoint and run.checkpoint.version == 1:
            run.teaching = replace(teaching, boosts=False)
            recipe, family_recipe, is_current = with_true_encoder(recipe), None, False
        lone, families = found_families(tables, family_recipe, plan.open_to, run)
        assembly.check_room(assembly.NOTHING, len(lone), families)
        datasets = [for_recipe(d, recipe) for d in plan.prepare(lone, run.rng)] if lone else []
        everything = datasets + [data.dataset for data in families]
        # Checkpoints hold a hash of this list, so it must stay as it is.
        asked = [run.seed, model, preset, steps, width, depth, embedding_size, loss]
        asked += [autoencode, subsets, learn_embeddings, *(data.membership() for data in families)]
        asked += [*teaching.names, teaching.rows] if teaching.names or teaching.rows else []
        _check_use(teaching, everything, datasets if model == "csmtl" else [])
        if levels:
            _check_quantiles(everything, datasets if model == "csmtl" else [])
        identify(run, everything, [*asked, *levels], known)
        datasets = with_quantiles(datasets, run)
        everything[: len(datasets)] = datasets

        with run.stopping_on_ctrl_c():
            if plan is default.PLAN and is_current and settings.are_plain and not teaching.names:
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
        trained = finish(run, contents, everything)
    shape = contents.networks[0].architecture
    used = {
        "model": model,
        "preset": "shared" if plan is shared.PLAN else preset,
        "seed": run.seed,
        "steps": trained.summary.steps,
        "time_limit": time_limit,
        **{name: getattr(shape, name) for name in ("width", "depth", "embedding_size")},
        "loss": loss,
        "autoencode": bool(autoencode),
        "subsets": bool(subsets),
        "known_embeddings": len(known),
        "learn_embeddings": bool(learn_embeddings),
        "teacher": list(teaching.names),
        "teacher_rows": teaching.rows,
        "quantiles": list(levels),
        "device": trained.summary.device,
    }
    return as_trained(trained, used, own_tags)


def _check_use(
    teaching: Teaching, datasets: Sequence[Dataset], lone_csmtl: Sequence[Dataset]
) -> None:
    if teaching.names and lone_csmtl:
        raise TomrtError(
            "under csMTL only a family takes a teacher. Pass --task-column, or use TOM."
        )
    if teaching.names and not any(any(teaching.covers(d.schema.targets)) for d in datasets):
        kind, flag = (
            ("classifier", "classification")
            if teaching.regressor is None
            else ("regressor", "regression")
        )
        raise TomrtError(
            f"the teacher is a {kind}, and no target is for one. "
            f"Give the other kind, or pass --{flag}."
        )


def _check_quantiles(datasets: Sequence[Dataset], lone_csmtl: Sequence[Dataset]) -> None:
    if lone_csmtl:
        raise TomrtError("under csMTL only a family has quantiles. Pass --task-column, or use TOM.")
    if not any(isinstance(target, Number) for d in datasets for target in d.schema.targets):
        raise TomrtError(
            "quantiles are for a number, and every target is a class. Pass --regression."
        )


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
