"""Look at a model's embeddings: a map of them, and csMTL's measure of task relatedness."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tomrt.base.charts import chart
from tomrt.base.display import printable, text_table
from tomrt.base.errors import TomrtError, listed
from tomrt.modelfile import Contents
from tomrt.schema import Category, spans, variable_names

_MOST_LABELS, _MOST_IN_MATRIX, _BAR = 60, 12, 20


def relatedness(contents: Contents) -> tuple[list[str], NDArray[np.float64]]:
    """The contexts' names, and the correlations of their weights to the first hidden layer."""
    network, first = contents.networks[0], contents.tasks[0]
    if network.architecture.kind != "csmtl":
        raise TomrtError("relatedness is csMTL's measure, and this model is TOM. Use --plot alone.")
    rows = {task.name: task.first_variable for task in contents.tasks if len(contents.tasks) > 1}
    for column, span in zip(first.context_columns, spans(first.context_columns), strict=True):
        if isinstance(column, Category):
            rows |= zip(variable_names((column,)), range(span.start, span.stop), strict=True)
    if not 2 <= len(rows) <= 2_000:
        raise TomrtError(
            f"relatedness compares 2 to 2,000 tasks or context labels, not {len(rows):,}."
        )
    weights = network.weights["embeddings"][list(rows.values())].astype(np.float64)
    weights -= weights.mean(axis=1, keepdims=True)
    weights /= np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-30)
    return list(rows), weights @ weights.T


def _ranked(
    names: list[str], matrix: NDArray[np.float64], primary: str | None
) -> tuple[str, list[tuple[str, float]]]:
    if primary not in (None, *names):
        raise TomrtError(
            f"the model has no task or context {primary!r}. Choose from {listed(names)}."
        )
    row = names.index(primary) if primary else 0
    others = [(name, float(matrix[row, place])) for place, name in enumerate(names) if place != row]
    return names[row], sorted(others, key=lambda pair: -pair[1])


def relatedness_text(contents: Contents, primary: str | None) -> str:
    names, matrix = relatedness(contents)
    name, others = _ranked(names, matrix, primary)
    bars = [
        [other, f"{r:+.2f}", f"{'#' * round(-_BAR * r):>{_BAR}}|{'#' * round(_BAR * r)}"]
        for other, r in others
    ]
    parts = [text_table([f"related to {name}", "correlation", ""], bars)]
    if len(names) <= _MOST_IN_MATRIX:
        rows = [
            [other, *(f"{r:+.2f}" for r in row)] for other, row in zip(names, matrix, strict=True)
        ]
        parts.append(text_table(["", *names], rows))
    return "\n\n".join(parts)


def draw_relatedness(contents: Contents, primary: str | None, path: Path) -> None:
    name, others = _ranked(*relatedness(contents), primary)
    shown = others[:_MOST_LABELS]
    with chart(path, 6, 1.2 + 0.3 * len(shown)) as figure:
        panel = figure.subplots()
        panel.barh(
            range(len(shown)), [r for _, r in shown], tick_label=[printable(n) for n, _ in shown]
        )
        panel.axvline(0, color="0.3", linewidth=1)
        panel.set(
            xlim=(-1, 1),
            title=f"Related to {printable(name)}",
            xlabel="correlation of context weights",
        )
        panel.invert_yaxis()


def draw_embeddings(contents: Contents, path: Path) -> None:
    """As they are if they have one or two dimensions, and else along their first two components."""
    groups: list[tuple[str, str, list[str], NDArray[np.float32]]] = []
    for task in contents.tasks:
        z = contents.network_of(task).weights["embeddings"]
        if contents.network_of(task).architecture.kind == "tom":
            groups.append((task.name, "o", variable_names(task.columns), z[list(task.inputs)]))
            groups.append((task.name, "*", variable_names(task.targets), z[list(task.outputs)]))
            continue
        groups.append((task.name, "*", [task.name], z[[task.first_variable]]))
        if task is contents.tasks[0] and (names := variable_names(task.context_columns)):
            groups.append((task.name, "o", names, z[: len(names)]))
    size = max(vectors.shape[1] for *_, vectors in groups)
    points = np.vstack([np.pad(v, [(0, 0), (0, max(2, size) - v.shape[1])]) for *_, v in groups])
    if size > 2:
        centred = points - points.mean(axis=0)
        points = centred @ np.linalg.eigh(centred.T @ centred)[1][:, [-1, -2]]
    tasks = list(dict.fromkeys(name for name, *_ in groups))
    places = np.split(points, np.cumsum([len(names) for _, _, names, _ in groups])[:-1])
    with chart(path, 8, 6.5) as figure:
        panel = figure.subplots()
        handles: dict[str, object] = {}
        for (task_name, marker, names, _), part in zip(groups, places, strict=True):
            colour = f"C{tasks.index(task_name) % 10}"
            dots = panel.scatter(
                *part.T, marker=marker, color=colour, s=70 if marker == "*" else 18
            )
            handles.setdefault(printable(task_name), dots)
            for name, point in zip(
                names if len(points) <= _MOST_LABELS else [], part, strict=False
            ):
                panel.annotate(printable(name), point, (4, 3), textcoords="offset points", size=7)
        if 1 < len(tasks) <= 10:
            panel.legend(handles.values(), handles.keys(), frameon=False)
        stars = "outputs" if contents.networks[0].architecture.kind == "tom" else "tasks"
        panel.set_title(
            f"Embeddings{', first two principal components' * (size > 2)} (stars are {stars})"
        )
