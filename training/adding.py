"""`add`: teach a trained model more tables, with none of the old data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace as replaced

from tomrt.base.errors import TomrtError, listed
from tomrt.base.paths import PathLike
from tomrt.family.schemas import FamilySchema
from tomrt.modelfile import changes
from tomrt.modelfile.contents import Contents
from tomrt.modelfile.record import Record, checked_tags
from tomrt.schema.likelihoods import LOSSES
from tomrt.schema.tasks import Schema
from tomrt.training.data.constraints import inheriting
from tomrt.training.data.grouping import input_names, recognised
from tomrt.training.data.table import Table, checked_tables
from tomrt.training.default.datasets import (
    lone_datasets,
    lone_tables_and_families,
    with_long_tables_split,
)
from tomrt.training.default.settings import PRESETS, Settings, for_recipe
from tomrt.training.family.new_members import add_members, misfits
from tomrt.training.fitting import train
from tomrt.training.forecast.histories import with_histories
from tomrt.training.presets import preset_for
from tomrt.training.results.recording import with_updated_record
from tomrt.training.results.scoring import Report
from tomrt.training.results.trained import TrainedModel, read_contents
from tomrt.training.run.training_run import start_run


def add(
    model: TrainedModel | PathLike,
    table: Table | Iterable[Table],
    seed: int = 0,
    *,
    replace: bool = False,
    min_skill: float | None = None,
    time_limit: float | None = None,
    steps: int | None = None,
    device: str | None = None,
    progress: bool = True,
    tags: Mapping[str, object] | None = None,
) -> TrainedModel:
    """Return a new model that also knows the tables. `model`, a file or from `fit`, is unchanged.

    A table with a family's columns joins it, and a known member is fitted again from these rows. So
    is a known lone task, with `replace`. Under TOM every other prediction is bit-identical. csMTL
    raises TomrtError unless it removes `min_skill` of the old model's error on the rows.
    docs/families.md has the rest.
    """
    contents, own_tags = read_contents(model), checked_tags(tags)
    record = contents.record
    given, known = (
        [table] if isinstance(table, Table) else table,
        [FamilySchema.of(f) for f in contents.families],
    )
    tables = with_long_tables_split(checked_tables(given, [*known, *contents.tasks]))
    settings, report = _settings_of(contents), Report()
    preset = preset_for(settings)
    loss = preset.family.loss
    with start_run(seed, steps, time_limit, device, progress) as run:
        schemas = contents.schemas
        run.record = record or Record()
        run.horizon = max(
            (t.forecaster.design.horizon for t in schemas if t.forecaster), default=None
        )
        run.quantiles = next((t.quantiles for t in schemas if t.quantiles and not t.forecaster), ())
        if any(table.time_column for table in tables):
            run.quantiles = next((t.quantiles for t in schemas if t.quantiles), ())
        joining, others = recognised(tables, contents.families, {t.name for t in contents.tasks})
        for family in (family for family in contents.families if family.name in joining):
            own, network = joining[family.name], contents.network_of(family.shared)
            if family.shared.forecaster:
                contents = with_histories(contents, family.name, own, run)
                continue
            apart = misfits(network, family, own, loss, run) if settings.model == "tom" else []
            others += [_in_place_of(family.shared, table) for table in apart]
            if own := [table for table in own if table not in apart]:
                contents = add_members(
                    contents, family, own, min_skill, loss, preset.consolidate, run, report
                )
        over_time = {task.name for task in contents.tasks if task.forecaster and not replace}
        for table in (table for table in others if table.name in over_time):
            contents = with_histories(contents, table.name, [table], run)
        others = [table for table in others if table.name not in over_time]
        refitted = [t for t in others if t.name in contents.names and t.task_column is None]
        others = [_in_place_of(contents.schema(t.name), t) if t in refitted else t for t in others]
        taken = {*contents.names, *(f.name for f in contents.families)} - {t.name for t in refitted}
        open_to = (
            "none"
            if settings.model == "csmtl" and contents.tasks
            else Settings(settings.model).open_to
        )
        lone, families = lone_tables_and_families(
            others, open_to, Settings(settings.model), run, taken
        )
        _check_names(contents, lone, taken, replace, settings)
        changes.check_room(contents, len(lone) - len(refitted), [f.member_count for f in families])
        contents = changes.without_tasks(contents, {table.name for table in refitted if replace})
        if contents.tasks and preset.add_lone:
            part = changes.lone_part(contents)
            for table in lone:
                part = preset.add_lone(part, table, settings, preset.lone, min_skill, run, report)
            contents = changes.with_lone_part(contents, part)
            lone = []
        datasets = [for_recipe(each, preset.lone) for each in lone_datasets(lone, settings, run)]
        datasets += [for_recipe(each, preset.family) for each in families]
        _, grown = train(contents, datasets, settings, run, report)
    return with_updated_record(grown, record, own_tags, run.member_rows)


def _in_place_of(task: Schema, table: Table) -> Table:
    """The table as a lone one that takes a task's place, with its constraints and positive
    class.
    """
    return replaced(inheriting(table, task, list(input_names(table))), family=False)


def _settings_of(contents: Contents) -> Settings:
    """The settings that a model was trained by.

    For format 1, which has no record, they are inferred.
    """
    recorded = contents.record.settings if contents.record else {}
    fields = [field for task in contents.tasks for field in task.columns + task.targets]
    loss = "binary-cross-entropy" if any(getattr(f, "squashed", False) for f in fields) else None
    fills = any(task.fills for task in contents.tasks)
    preset = recorded.get("preset")
    loss = recorded.get("loss") if recorded.get("loss") in LOSSES else loss
    preset = (
        preset
        if preset in PRESETS and contents.networks[0].architecture.kind == "tom"
        else "default"
    )
    loss = loss or ("squared-hinge" if preset == "paper" else None)
    return Settings(
        contents.networks[0].architecture.kind,
        str(preset),
        loss=loss,
        autoencode=fills,
        subsets=fills,
    )


def _check_names(
    contents: Contents, lone: Sequence[Table], taken: set[str], replace: bool, settings: Settings
) -> None:
    """Refuse a lone table whose name the model has, unless it may replace or practise that task."""
    if clash := [table.name for table in lone if table.name in taken]:
        raise TomrtError(f"{listed(clash)} is a family. Give another name, as in NAME=FILE:TARGET.")
    # To csMTL, more rows for a lone task are practice.
    practised = {task.name for task in contents.tasks if settings.model == "csmtl"}
    for table in lone:
        if table.name in contents.names and not (replace or table.name in practised):
            raise TomrtError(
                f"{table.name}: the model has a task of this name. Pass --replace to fit it again, "
                "or give it another name, as in NAME=FILE:TARGET."
            )
