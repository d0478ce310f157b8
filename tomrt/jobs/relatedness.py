"""`tomrt inspect --relatedness`: how alike a model's tasks are.

A family's members are compared by their predictions, and other csMTL tasks by their context
weights.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tomrt.backends import native
from tomrt.backends.interface import Options
from tomrt.base.charts import chart
from tomrt.base.display import printable, text_table
from tomrt.base.errors import TomrtError, listed
from tomrt.compiler.fold import fold
from tomrt.compiler.probes import probe_cells
from tomrt.family.schemas import FamilySchema
from tomrt.forecast.window_forecaster import WindowForecaster
from tomrt.modelfile.contents import Contents
from tomrt.schema.fields import Category, spans, starts, variable_names
from tomrt.schema.tasks import Schema

_MOST_LISTED, _MOST_IN_MATRIX, _BAR = 40, 12, 20
# Members are compared on so many made-up rows, or fewer if all predictions would pass the second
# number. More rows give steadier correlations.
_PROBES, _MOST_PREDICTIONS = 256, 1 << 22


def task_vectors(
    contents: Contents, primary: str | None = None
) -> tuple[list[str], NDArray[np.float64]]:
    """The names of the tasks that can be compared with `primary`, and a unit vector for each."""
    own = [
        f for f in contents.families if primary is None or primary == f.name or primary in f.rows
    ]
    if own and isinstance(forecaster := own[0].shared.forecaster, WindowForecaster):
        names, vectors = list(own[0].members), _recent_courses(forecaster)
    elif own:
        names, vectors = (
            list(own[0].members),
            _departures(contents, FamilySchema.of(own[0]).for_network),
        )
    elif contents.tasks and contents.networks[0].architecture.kind == "csmtl":
        first, tasks = contents.tasks[0], contents.tasks if len(contents.tasks) > 1 else ()
        rows = {task.name: task.first_variable for task in tasks}
        for column, span in zip(first.context_columns, spans(first.context_columns), strict=True):
            if isinstance(column, Category):
                rows |= zip(variable_names((column,)), range(span.start, span.stop), strict=True)
        names = list(rows)
        if names == variable_names(first.columns[-1:]):
            vectors = _departures(contents, first)
        else:
            vectors = contents.networks[0].weights["embeddings"][list(rows.values())].astype("f8")
            vectors -= vectors.mean(axis=1, keepdims=True)
    elif contents.families:
        raise TomrtError(
            f"{primary!r} is in no family. Choose from {listed(contents.families[0].members)}."
        )
    else:
        raise TomrtError(
            "relatedness compares a family's tasks or csMTL's, and this model is TOM with no "
            "family. Use --plot alone."
        )
    if len(names) < 2:
        raise TomrtError(
            f"relatedness compares 2 or more tasks or context labels, not {len(names)}."
        )
    return names, vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


def _recent_courses(forecaster: WindowForecaster) -> NDArray[np.float64]:
    """Each member's standardised targets in the latest periods. Such members have no vectors."""
    members, length = np.arange(len(forecaster.last_periods)), min(forecaster.design.length, 128)
    periods = (np.full(len(members), forecaster.latest - back) for back in range(length))
    values = np.ma.masked_invalid([forecaster.recalled(members, own) for own in periods])
    standardised = ((values - values.mean(axis=0)) / values.std(axis=0)).filled(0)
    return np.asarray(standardised.transpose(1, 0, 2).reshape(len(members), -1))


def _departures(contents: Contents, schema: Schema) -> NDArray[np.float64]:
    """How the predictions for each label of the last column differ from their mean.

    They are taken on made-up rows. The embeddings themselves would not do: a network can give far
    apart ones the same meaning.
    """
    task, count = fold(contents.network_of(schema), schema), schema.columns[-1].size
    run = native.open_backend(Options.checked()).compile(task).predictions
    units = np.repeat(task.target_scaling[1], np.maximum(task.target_sizes, 1))
    found = []
    probes = max(8, min(_PROBES, _MOST_PREDICTIONS // (count * task.outputs)))
    for row in probe_cells(task, probes, missing=0):
        cells = np.tile(row, (count, 1))
        cells[:, -1] = np.arange(count)
        found.append((run(cells) / units)[:, : starts(schema.targets)[-1]])
    predictions = np.stack(found, axis=1)
    # Two members would always depart from their own mean in opposite ways.
    return np.asarray(predictions - predictions.mean(axis=0 if count > 2 else (0, 1))).reshape(
        count, -1
    )


def _ranked(contents: Contents, primary: str | None) -> tuple[str, list[tuple[str, float]], int]:
    """The task, the most and the least related to it, and how many lie between those."""
    names, vectors = task_vectors(contents, primary)
    if primary in [family.name for family in contents.families]:
        primary = None
    if primary not in (None, *names):
        raise TomrtError(
            f"the model has no task or context {primary!r}. Choose from {listed(names)}."
        )
    row = names.index(primary) if primary else 0
    found = vectors @ vectors[row]
    order = [place for place in np.argsort(-found, kind="stable") if place != row]
    skipped = max(0, len(order) - _MOST_LISTED)
    del order[_MOST_LISTED // 2 : _MOST_LISTED // 2 + skipped]
    return names[row], [(names[place], float(found[place])) for place in order], skipped


def relatedness_as_text(contents: Contents, primary: str | None) -> str:
    """A table of the other tasks' correlations with `primary`, and for few tasks the whole
    matrix.
    """
    name, others, skipped = _ranked(contents, primary)
    bars = [
        [other, f"{r:+.2f}", f"{'#' * round(-_BAR * r):>{_BAR}}|{'#' * round(_BAR * r)}"]
        for other, r in others
    ]
    if skipped:
        bars.insert(_MOST_LISTED // 2, [f"({skipped:,} more)", "", ""])
    parts = [text_table([f"related to {name}", "correlation", ""], bars)]
    if len(others) < _MOST_IN_MATRIX:
        names, vectors = task_vectors(contents, primary)
        rows = [
            [other, *(f"{r:+.2f}" for r in row)]
            for other, row in zip(names, vectors @ vectors.T, strict=True)
        ]
        parts.append(text_table(["", *names], rows))
    return "\n\n".join(parts)


def draw_relatedness(contents: Contents, primary: str | None, path: Path) -> None:
    """Write a bar chart of the other tasks' correlations with `primary`."""
    name, shown, _ = _ranked(contents, primary)
    with chart(path, 6, 1.2 + 0.3 * len(shown)) as figure:
        panel = figure.subplots()
        panel.barh(
            range(len(shown)), [r for _, r in shown], tick_label=[printable(n) for n, _ in shown]
        )
        panel.axvline(0, color="0.3", linewidth=1)
        panel.set(
            xlim=(-1, 1),
            title=f"Related to {printable(name)}",
            xlabel="correlation",
        )
        panel.invert_yaxis()
