"""Draw a map of a model's embeddings."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tomrt.base.charts import chart
from tomrt.base.display import printable
from tomrt.modelfile.contents import Contents
from tomrt.schema.fields import variable_names

_MOST_LABELS = 60


def draw_embeddings(contents: Contents, path: Path) -> None:
    """Write a scatter plot of the embeddings, along two principal components if they have more."""
    groups: list[tuple[str, str, list[str], NDArray[np.float32]]] = []
    for task in (own.for_network for own in contents.schemas):
        z = contents.network_of(task).weights["embeddings"]
        if contents.network_of(task).architecture.kind == "tom":
            groups.append((task.name, "o", variable_names(task.columns), z[list(task.inputs)]))
            groups.append(
                (task.name, "*", variable_names(task.output_fields), z[list(task.outputs)])
            )
            continue
        if family := next((f for f in contents.families if f.name == task.name), None):
            groups.append((task.name, "*", list(family.members), family.contexts))
            continue
        groups.append((task.name, "*", [task.name], z[[task.first_variable]]))
        if task.name == contents.tasks[0].name and (names := variable_names(task.context_columns)):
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
