"""`fit`: read the tables, choose their recipes, and train a network for each group of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from numpy.typing import ArrayLike

from tomrt.base.errors import TomrtError, listed
from tomrt.base.paths import PathLike
from tomrt.forecast.forecaster import checked_horizon
from tomrt.modelfile import changes
from tomrt.modelfile.contents import Contents
from tomrt.modelfile.migrations.older_checkpoints import resumption_of
from tomrt.modelfile.record import checked_tags
from tomrt.schema.fields import Number
from tomrt.schema.likelihoods import LOG_LINK_LOSSES
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.table import Table, checked_tables
from tomrt.training.default import tiny_tables
from tomrt.training.default.datasets import (
    lone_datasets,
    lone_tables_and_families,
    with_long_tables_split,
)
from tomrt.training.default.intervals import (
    FORECAST_LEVELS,
    checked_levels,
    with_quantiles,
)
from tomrt.training.default.lone_tables import add_lone_scores, network_groups
from tomrt.training.default.settings import Settings, for_recipe
from tomrt.training.default.trainer import Trainer
from tomrt.training.default.trials import linked
from tomrt.training.family.family_trainer import add_trained_family
from tomrt.training.forecast.forecast_trainer import add_trained_forecaster
from tomrt.training.loop import known_embeddings
from tomrt.training.loop.budget import Budget
from tomrt.training.loop.recipe import Recipe, planned_steps
from tomrt.training.presets import preset_for
from tomrt.training.results.recording import with_new_record
from tomrt.training.results.scoring import Report
from tomrt.training.results.trained import TrainedModel, contents_of
from tomrt.training.run.checkpoint import FORMAT_VERSION, Checkpoint
from tomrt.training.run.fingerprint import identify, membership
from tomrt.training.run.training_run import Run, start_run
from tomrt.training.teachers.estimator import TeacherOptions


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
    network learns its predictions, of which it gives at most `teacher_rows` for a table.
    `quantiles` are the levels for `predict_quantiles`, such as [0.05, 0.5, 0.95]. A table with a
    `time_column` has those three by default, and is trained for predictions up to `horizon` periods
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
    preset_for(settings)  # Refuses a wrong size before any table is read.
    teaching, levels = (
        TeacherOptions.checked(teacher, teacher_rows, tables),
        checked_levels(quantiles),
    )

    with start_run(seed, steps, time_limit, device, progress, alone=False) as run:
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
        run.resumption = resumption_of(version, subsets, loss)
        open_to = settings.open_to if run.resumption.finds_families else "none"
        lone, families = lone_tables_and_families(tables, open_to, settings, run)
        changes.check_room(changes.EMPTY_MODEL, len(lone), [f.member_count for f in families])
        chosen = preset_for(settings, run.resumption)
        datasets = [for_recipe(each, chosen.lone) for each in lone_datasets(lone, settings, run)]
        datasets += [for_recipe(each, chosen.family) for each in families]
        _check_use(settings, run, datasets)
        # Checkpoints hold a hash of this list, so it must stay as it is.
        asked = [run.seed, model, preset, steps, width, depth, embedding_size, loss]
        asked += [autoencode, subsets, learn_embeddings, *map(membership, families)]
        asked += [*teaching.names, teaching.rows] if teaching.names or teaching.rows else []
        asked += [run.horizon] * any(table.time_column is not None for table in tables)
        asked += [list(each.time_options) for each in datasets if each.times]
        asked += [_constraints(each) for each in datasets if each.schema.constraints]
        identify(run, datasets, [*asked, *levels], known)
        with run.stopping_on_ctrl_c():
            settings, trained = train(changes.EMPTY_MODEL, datasets, settings, run, Report())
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
    return with_new_record(trained, used, own_tags, run.member_rows)


def _constraints(dataset: Dataset) -> list[object]:
    """A dataset's constraints and positive classes, for a checkpoint's fingerprint."""
    targets = dataset.schema.targets
    return [dataset.schema.constraints, [getattr(t, "positive_code", None) for t in targets]]


def _leave_old_checkpoint(run: Run) -> None:
    """Set an older checkpoint aside, since nothing trains its kind of forecaster now."""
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


def train(
    contents: Contents,
    datasets: Sequence[Dataset],
    settings: Settings,
    run: Run,
    report: Report,
) -> tuple[Settings, TrainedModel]:
    """Train these datasets into the model. Returns the settings that were used, and that model."""
    datasets = linked(datasets, settings, run)
    if _prefers_shared(datasets, settings, run):
        settings = replace(settings, preset="shared")
        run.notes.append("chose --preset shared, which did better in a short trial")
    datasets = [
        with_quantiles(each, run.quantiles or (FORECAST_LEVELS if each.times else ()))
        for each in datasets
    ]
    for dataset in datasets:
        report.add_notes(dataset)
    lone = [dataset for dataset in datasets if not dataset.task_column]
    preset = preset_for(settings, run.resumption)
    train_lone = preset.train_lone if lone else None
    groups: list[tuple[Sequence[Dataset], Recipe]] = [
        ([d], preset.family) for d in datasets if d.task_column
    ]
    if not train_lone:
        groups += [(group, preset.lone) for group in network_groups(lone, preset.lone)]
    share = 0 if not groups else 0.5 if train_lone else 1
    contents = train_groups(contents, groups, run, report, run.budget.take(share))
    if train_lone and not (contents.names and run.interrupted()):
        contents = train_lone(contents, lone, preset.lone, run, report)
    contents = changes.in_order(contents, [dataset.schema.name for dataset in lone])
    return settings, report.finished(contents, run)


def _prefers_shared(datasets: Sequence[Dataset], settings: Settings, run: Run) -> bool:
    """Whether the user has left the preset open, and the shared one wins a short trial."""
    is_open = settings == Settings(width=settings.width, depth=settings.depth)
    is_open &= run.resumption.tries_shared_preset
    if not is_open or run.teaching.names or any(d.times for d in datasets):
        return False
    if any(dataset.schema.constraints for dataset in datasets):
        return False
    lone = [dataset for dataset in datasets if not dataset.task_column]
    stage = 2 * (len(datasets) - len(lone))
    if (saved := run.resumption.reads_preset_from_weights and run.checkpoint) and (
        size := saved.embedding_size(stage)
    ):
        return size == tiny_tables.SHARED.architecture.embedding_size  # It has chosen already.
    return tiny_tables.wins_trial(lone, preset_for(replace(settings, preset="shared")).lone, run)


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
        f"the {settings.loss} loss is": settings.loss in LOG_LINK_LOSSES,
    }.items():
        if is_asked and not any(isinstance(target, Number) for target in targets):
            raise TomrtError(
                f"{option} for a number, and every target is a class. Pass --regression."
            )
    is_lone_csmtl = settings.model == "csmtl" and not all(
        dataset.task_column for dataset in datasets
    )
    if is_lone_csmtl and (run.quantiles or settings.loss in LOG_LINK_LOSSES):
        raise TomrtError(
            "under csMTL only a family has quantiles or a log link. Pass --task-column, or use TOM."
        )
    if settings.autoencode and (run.quantiles or settings.loss in LOG_LINK_LOSSES):
        raise TomrtError("--autoencode does not go with quantiles or a log link. Leave one out.")


def train_groups(
    contents: Contents,
    groups: Sequence[tuple[Sequence[Dataset], Recipe]],
    run: Run,
    report: Report,
    budget: Budget,
) -> Contents:
    """The contents with a network for each group of datasets, or several where their needs
    differ.
    """
    taken = {*contents.names, *(f.name for f in contents.families)}
    taken |= {dataset.schema.name for datasets, _ in groups for dataset in datasets}
    costs = [planned_steps(recipe, [len(d.train) for d in datasets]) for datasets, recipe in groups]
    for (datasets, recipe), own in budget.each(groups, costs):
        names = [dataset.schema.name for dataset in datasets]
        if run.interrupted():
            run.notes.append(f"{listed(names, 3)} was not trained, and is not in the model")
        elif datasets[0].times:
            own.title = names[0]
            contents = add_trained_forecaster(
                contents, datasets[0], recipe, run, report, own, taken
            )
            taken |= contents.names.keys()
        elif datasets[0].task_column:
            own.title = names[0]
            contents = add_trained_family(contents, datasets[0], recipe, run, report, own, taken)
            taken |= contents.names.keys()
        else:
            own.title = names[0] if len(names) == 1 else f"{len(names):,} tables"
            for trained in Trainer(datasets, recipe, run).networks(own):
                tasks = add_lone_scores(trained, report)
                contents = changes.with_network(contents, trained.final.network, tasks)
    return contents
