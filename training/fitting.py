"""`fit`: read the tables, choose their recipes, and train a network for each group of them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

from numpy.typing import ArrayLike

from tomrt.base.errors import TomrtError, about
from tomrt.base.paths import PathLike
from tomrt.editing import assembly
from tomrt.forecast.interface import checked_horizon
from tomrt.likelihoods import POWERS
from tomrt.modelfile import Contents
from tomrt.record import checked_tags
from tomrt.schema import Number
from tomrt.training import old_checkpoints, tiny_tables
from tomrt.training.data.dataset import Dataset
from tomrt.training.gathering import gathered, lone_datasets, with_long_tables_split
from tomrt.training.intervals import FORECAST_LEVELS, checked_levels, with_quantiles
from tomrt.training.loop import known_embeddings
from tomrt.training.loop.checkpoint import FORMAT_VERSION, Checkpoint
from tomrt.training.loop.fingerprint import identify, membership
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.run import Run, start
from tomrt.training.paper import csmtl, tom
from tomrt.training.plan import DEFAULT, FAMILY, groups_of, train_groups
from tomrt.training.records import as_trained
from tomrt.training.scoring import Report
from tomrt.training.settings import Settings, for_recipe
from tomrt.training.table import Table, checked_tables
from tomrt.training.teachers.estimator import Teaching
from tomrt.training.trained import TrainedModel, contents_of
from tomrt.training.trainer import LEAST_TAUGHT_STEPS
from tomrt.training.trials import with_links

_PUBLISHED = {("csmtl", "default"): csmtl.train, ("tom", "paper"): tom.train}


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
    horizon: int | None = None,
    checkpoint: PathLike | None = None,
    device: str | None = None,
    progress: bool = True,
    tags: Mapping[str, object] | None = None,
) -> TrainedModel:
    """Train one model, "tom" or "csmtl", on all the tables. docs/training.md explains each option.

    None takes the value of the `preset`, which is "default", "shared" or "paper". A run repeats
    exactly for a seed on one machine, unless `time_limit`, in seconds, cuts it short. With a
    `checkpoint` folder, the same call resumes a killed run. Ctrl-C returns the best model so far.

    With no `width`, each network is the narrowest that keeps its skill. The `loss` "poisson",
    "tweedie" or "gamma" gives numbers a log link, which by default they get where it does better.
    `teacher` is a scikit-learn classifier, regressor or pipeline, or a list with one of each. The
    network learns its answers, of which it gives at most `teacher_rows` for a table.
    `quantiles` are the levels for `predict_quantiles`, such as [0.05, 0.5, 0.95]. A table with a
    `time_column` has those three by default, and is trained for answers up to `horizon` periods
    ahead, or else for a horizon that suits its period.

    `tags` are your own notes for the model's file.
    """
    own_tags = checked_tags(tags)
    tables = with_long_tables_split(
        checked_tables([tables] if isinstance(tables, Table) else tables)
    )
    known = known_embeddings.checked(embeddings or {}, embedding_size)
    if known:
        embedding_size = len(next(iter(known.values())))
    subsets = autoencode if subsets is None else subsets
    settings = Settings(
        model, preset, width, depth, embedding_size, loss, autoencode, subsets, len(known)
    )
    recipes(settings)  # Refuses a wrong size before any table is read.
    teaching, levels = Teaching.checked(teacher, teacher_rows, tables), checked_levels(quantiles)

    with start(seed, steps, time_limit, device, progress, alone=False) as run:
        run.teaching, run.quantiles, run.horizon = (
            teaching,
            levels,
            _checked_horizon(horizon, tables),
        )
        run.known, run.keeps_known = known, not learn_embeddings
        run.checkpoint = None if checkpoint is None else Checkpoint(checkpoint)
        if any(table.time_column is not None for table in tables):
            _leave_old_checkpoint(run)
        version = run.checkpoint.version if run.checkpoint else FORMAT_VERSION
        # Before format 3, these settings kept matching tables apart.
        was_apart = version == 1 or (
            version == 2 and (subsets or loss not in (None, "cross-entropy"))
        )
        lone, families = gathered(tables, "none" if was_apart else settings.open_to, settings, run)
        assembly.check_room(assembly.NOTHING, len(lone), [f.member_count for f in families])
        for_lone, for_families = recipes(settings, version)
        datasets = [for_recipe(each, for_lone) for each in lone_datasets(lone, settings, run)]
        datasets += [for_recipe(each, for_families) for each in families]
        _check_use(settings, run, datasets)
        # Checkpoints hold a hash of this list, so it must stay as it is.
        asked = [run.seed, model, preset, steps, width, depth, embedding_size, loss]
        asked += [autoencode, subsets, learn_embeddings, *map(membership, families)]
        asked += [*teaching.names, teaching.rows] if teaching.names or teaching.rows else []
        asked += [run.horizon] * any(table.time_column is not None for table in tables)
        asked += [list(each.meaning) for each in datasets if each.times]
        asked += [_constraints(each) for each in datasets if each.schema.constraints]
        identify(run, datasets, [*asked, *levels], known)
        with run.stopping_on_ctrl_c():
            settings, trained = train(assembly.NOTHING, datasets, settings, run, Report(), version)
    shape = contents_of(trained).networks[0].architecture
    used = asdict(settings) | {
        "seed": run.seed,
        "steps": trained.summary.steps,
        "time_limit": time_limit,
        **{name: getattr(shape, name) for name in ("width", "depth", "embedding_size")},
        "learn_embeddings": bool(learn_embeddings),
        "teacher": list(teaching.names),
        "teacher_rows": teaching.rows,
        "quantiles": list(levels),
        **({} if horizon is None else {"horizon": run.horizon}),
        "device": trained.summary.device,
    }
    return as_trained(trained, used, own_tags, run.member_rows)


def _constraints(dataset: Dataset) -> list[object]:
    targets = dataset.schema.targets
    return [dataset.schema.constraints, [getattr(t, "positive_code", None) for t in targets]]


def _leave_old_checkpoint(run: Run) -> None:
    """The forecaster that an older checkpoint was training is of a kind that nothing trains now."""
    if run.checkpoint and run.checkpoint.version < FORMAT_VERSION:
        if not run.processes.all_max(0) and not run.processes.rank:
            aside = run.checkpoint.start_afresh()
            run.notes.append(
                f"started afresh, as an older tomrt wrote the checkpoint. That is now in {aside}"
            )
        run.processes.all_max(0)  # The other processes wait for the first.
        run.checkpoint.version = FORMAT_VERSION


def _checked_horizon(horizon: int | None, tables: Sequence[Table]) -> int | None:
    if horizon is None:
        return None
    if all(table.time_column is None for table in tables):
        raise TomrtError("a horizon is for tables over time. Pass --time-column, or leave it out.")
    return checked_horizon(horizon)


def recipes(settings: Settings, version: int = FORMAT_VERSION) -> tuple[Recipe, Recipe]:
    """Of lone tables, and of families, under this version of a checkpoint's format."""
    default, family = (
        (DEFAULT, FAMILY) if version == FORMAT_VERSION else old_checkpoints.recipes_of(version)
    )
    lone = {"default": default, "shared": tiny_tables.SHARED, "paper": tom.PAPER}[settings.preset]
    lone, family = (csmtl.CSMTL, csmtl.FAMILY) if settings.model == "csmtl" else (lone, family)
    return settings.applied(lone), settings.applied(family, is_family=True)


def train(
    contents: Contents,
    datasets: Sequence[Dataset],
    settings: Settings,
    run: Run,
    report: Report,
    version: int = FORMAT_VERSION,
) -> tuple[Settings, TrainedModel]:
    """The model with these too, and the settings that they were trained by in the end."""
    datasets = linked(datasets, settings, run, version)
    if _prefers_shared(datasets, settings, run, version):
        settings = replace(settings, preset="shared")
        run.notes.append("chose --preset shared, which did better in a short trial")
    datasets = [
        with_quantiles(each, run.quantiles or (FORECAST_LEVELS if each.times else ()))
        for each in datasets
    ]
    for dataset in datasets:
        report.add_notes(dataset)
    lone = [dataset for dataset in datasets if not dataset.task_column]
    for_lone, for_families = recipes(settings, version)
    published = _PUBLISHED.get((settings.model, settings.preset)) if lone else None
    groups: list[tuple[Sequence[Dataset], Recipe]] = [
        ([d], for_families) for d in datasets if d.task_column
    ]
    groups += [] if published else [(group, for_lone) for group in groups_of(lone, for_lone)]
    share = 0 if not groups else 0.5 if published else 1
    contents = train_groups(contents, groups, run, report, run.budget.take(share))
    if published and not (contents.names and run.interrupted()):
        contents = published(contents, lone, for_lone, run, report)
    elif version < old_checkpoints.FIRST_WITH_OWN_NETWORKS and settings.preset == "default":
        contents = old_checkpoints.with_copies(contents, lone, for_lone, run, report)
    contents = assembly.in_order(contents, [dataset.schema.name for dataset in lone])
    return settings, report.finished(contents, run)


def _prefers_shared(
    datasets: Sequence[Dataset], settings: Settings, run: Run, version: int
) -> bool:
    is_open = settings == Settings(width=settings.width, depth=settings.depth)
    if not is_open or run.teaching.names or version == 1 or any(d.times for d in datasets):
        return False
    if any(dataset.schema.constraints for dataset in datasets):
        return False
    lone = [dataset for dataset in datasets if not dataset.task_column]
    stage = 2 * (len(datasets) - len(lone))
    if run.checkpoint and version == 2 and (size := run.checkpoint.embedding_size(stage)):
        return size == tiny_tables.SHARED.architecture.embedding_size  # It has chosen already.
    return tiny_tables.wins_trial(lone, recipes(replace(settings, preset="shared"))[0], run)


def linked(
    datasets: Sequence[Dataset], settings: Settings, run: Run, version: int = FORMAT_VERSION
) -> list[Dataset]:
    """With the log link where it is asked for, or where the default finds it better."""
    # csMTL's lone tasks share one scale, and so would have to share a link.
    is_open = (settings.model, settings.preset) == ("tom", "default")
    is_open &= version >= old_checkpoints.FIRST_WITH_OWN_NETWORKS
    is_open &= not settings.autoencode and settings.loss in (None, "cross-entropy")
    is_open &= (run.steps or LEAST_TAUGHT_STEPS) >= LEAST_TAUGHT_STEPS
    loss = None if is_open else settings.loss or "squared-error"
    found = []
    for dataset, own in run.budget.take(0.05, "choosing links").each(datasets):
        with nullcontext() if dataset.long else about(dataset.schema.name):
            found.append(with_links(dataset, loss, run.seed, own))
    return found


def _check_use(settings: Settings, run: Run, datasets: Sequence[Dataset]) -> None:
    """Refuse an option that no table can take."""
    known_embeddings.check_names(run.known, [dataset.schema for dataset in datasets])
    targets = [target for dataset in datasets for target in dataset.schema.targets]
    if run.teaching.names and not any(run.teaching.estimator_for(t) is not None for t in targets):
        kind = "classifier" if run.teaching.regressor is None else "regressor"
        flag = "--classification" if run.teaching.regressor is None else "--regression"
        raise TomrtError(
            f"the teacher is a {kind}, and no target is for one. "
            f"Give the other kind, or pass {flag}."
        )
    for option, is_asked in {
        "quantiles are": run.quantiles,
        f"the {settings.loss} loss is": settings.loss in POWERS,
    }.items():
        if is_asked and not any(isinstance(target, Number) for target in targets):
            raise TomrtError(
                f"{option} for a number, and every target is a class. Pass --regression."
            )
    is_lone_csmtl = settings.model == "csmtl" and not all(
        dataset.task_column for dataset in datasets
    )
    if is_lone_csmtl and (run.quantiles or settings.loss in POWERS):
        raise TomrtError(
            "under csMTL only a family has quantiles or a log link. Pass --task-column, or use TOM."
        )
    if settings.autoencode and (run.quantiles or settings.loss in POWERS):
        raise TomrtError("--autoencode does not go with quantiles or a log link. Leave one out.")
