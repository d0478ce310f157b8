"""`tomrt inspect`: what a model holds, and which backends work here."""

import json
from pathlib import Path
from typing import Any

from tomrt import backends
from tomrt.base.display import printable, text_table
from tomrt.base.errors import TomrtError, listed
from tomrt.base.paths import check_output
from tomrt.family.schemas import FamilySchema
from tomrt.jobs import embeddings
from tomrt.jobs.relatedness import draw_relatedness, relatedness_as_text
from tomrt.modelfile.contents import Contents
from tomrt.modelfile.reader import read_model
from tomrt.modelfile.record import Record
from tomrt.schema.fields import CONSTRAINT_NAMES, Category, Field
from tomrt.schema.tasks import Schema


def describe_model(
    model: Path | None, plot: Path | None = None, relatedness: bool = False, task: str | None = None
) -> str:
    """The text that `tomrt inspect` prints.

    With `relatedness` it says how alike the other tasks are to `task`. A `plot` is drawn of that,
    or else of the embeddings.
    """
    if model is None:
        if plot or relatedness:
            raise TomrtError("--plot and --relatedness need a model. Name its file.")
        return _backends()
    contents = read_model(model)
    if plot is not None:
        check_output(plot, [model])
    if relatedness:
        text = relatedness_as_text(contents, task)
        if plot is not None:
            draw_relatedness(contents, task, plot)
        return text
    if plot is not None:
        embeddings.draw_embeddings(contents, plot)
    return "\n\n".join([_origin(contents), _networks(contents), _columns(contents), _backends()])


def describe_as_json(model: Path) -> str:
    """The JSON that `tomrt inspect --json` prints."""
    contents = read_model(model)

    def entry(task: Schema) -> dict[str, Any]:
        return {
            "columns": [column.name for column in task.given],
            "targets": [target.name for target in task.targets],
            "classes": {t.name: t.labels for t in task.targets if isinstance(t, Category)},
            "positive": {
                t.name: t.labels[t.positive_code]
                for t in task.targets
                if isinstance(t, Category) and t.positive_code is not None
            },
            **{
                name: [column for column, own in task.constraints.items() if own == direction]
                for direction, name in CONSTRAINT_NAMES.items()
            },
            "quantiles": task.quantiles,
            "width": contents.network_of(task).architecture.width,
            "depth": contents.network_of(task).architecture.depth,
        } | (_time_entry(task) if task.forecaster else {})

    families = {
        f.name: entry(f.shared) | {"task_column": f.task_column, "members": f.members}
        for f in contents.families
    }
    found = {"checksum": contents.checksum, **(contents.record or Record()).shown}
    tasks = {task.name: entry(task) for task in contents.tasks}
    return json.dumps(found | {"tasks": tasks, "families": families}, indent=2)


def _time_entry(task: Schema) -> dict[str, Any]:
    assert task.forecaster
    design = task.forecaster.design
    return {
        "time_column": ",".join(task.time_columns),
        "period": design.frequency.name,
        "season": next(iter(design.season_lengths), 0),
        "seasons": design.season_lengths,
        "horizon": design.horizon,
        "available": next(iter(task.optional_columns), None),
        "past_only": task.past_only_columns,
        **design.stated,
    }


def _origin(contents: Contents) -> str:
    record, lines = contents.record or Record(), [f"Checksum {contents.checksum}"]
    if record.trained_at:
        lines.append(f"Trained at {record.trained_at} by tomrt {record.tomrt_version}")
    if record.changed_at:
        lines.append(f"Changed at {record.changed_at} by tomrt {record.changed_by_version}")
    lines += [f"Tag {key}={value}" for key, value in record.tags.items()]
    return "\n".join(map(printable, lines))


def _networks(contents: Contents) -> str:
    lone: dict[str, list[str]] = {}
    for task in contents.tasks:
        lone.setdefault(contents.network_of(task).architecture.summary, []).append(task.name)
    lines = [f"{shape}: {listed(names)}" for shape, names in lone.items()]
    for family in contents.families:
        shape = contents.network_of(family.shared).architecture.summary
        lines.append(f"Family {family.name!r}, on {shape}")
        lines.append(f"  tasks ({len(family.members):,}): {listed(family.members)}")
        if family.units:
            lines.append(f"  with their own scales for: {listed(family.units)}")
    for task in contents.schemas:
        if forecaster := task.forecaster:
            lines.append(
                f"{task.name!r} has learned {listed(task.time_columns)} up to "
                f"{forecaster.learned_up_to}, in {forecaster.member_bytes:,} bytes a task"
            )
    size = sum(weight.size for weight in contents.initializers().values())
    return "\n".join([*lines, f"Networks: {len(contents.networks):,}, with {size:,} parameters"])


def _columns(contents: Contents) -> str:
    rows = [
        [
            schema.name,
            role,
            field.name,
            _holds(field, noun, schema),
        ]
        for schema in (*contents.tasks, *(FamilySchema.of(family) for family in contents.families))
        for role, noun, fields in [
            ("target", "classes", schema.targets),
            (
                "input",
                "categories",
                schema.shared.primary,
            ),
            ("context", "identifiers", schema.context_columns),
            (
                "task column",
                "tasks",
                schema.columns[len(schema.places) :],
            ),
        ]
        for field in fields
    ]
    return text_table(["task", "role", "column", "holds"], rows)


def _holds(field: Field, noun: str, task: Schema) -> str:
    if isinstance(field, Category):
        held = f"{field.size} {noun}: {listed(field.labels, 6)}"
        if field.named_positive is not None or (task.constraints and field in task.targets):
            held += f"; {field.labels[field.positive_code or 0]!r} is positive"
        return held
    if task.forecaster and field.name in task.time_columns:
        return f"times, in periods of {task.forecaster.design.frequency.name}"
    if field.source:
        return f"a cycle of {field.source!r}" if field.period else "dates"
    kind = f"numbers, by the {field.loss} loss" if field.loss else "numbers"
    mean = f"mean {field.scale if field.loss else field.centre:.6g}"
    usual = "relative to each task's level" if task.forecaster and field in task.targets else mean
    kind += f", {CONSTRAINT_NAMES[field.monotone]}" if field.monotone else ""
    return f"{kind}{', with quantiles' * bool(field.conformal_factors)}, {usual}"


def _backends() -> str:
    found = backends.survey().items()
    states = [[name, "yes" if works else "no", detail] for name, (works, detail) in found]
    return text_table(["backend", "works here", ""], states)
