"""`tomrt inspect --importance`: how far each column moves the predictions for a file's rows."""

from pathlib import Path

import numpy as np

from tomrt.base.charts import chart, check_chart
from tomrt.base.display import number, printable, text_table
from tomrt.base.errors import TomrtError, about
from tomrt.base.paths import check_output
from tomrt.cells.rows import RowCounts
from tomrt.formats.dialect import Dialect
from tomrt.inference.predictor import Predictor
from tomrt.inference.shapley import check_explainable, shapley_values
from tomrt.jobs.arguments import FileArgument
from tomrt.jobs.choose_task import pick_predictor
from tomrt.jobs.predict_file import read_for
from tomrt.kernels.folded import Floats
from tomrt.model.predictors import load_predictors

# A larger file is sampled down to this, which keeps the command quick.
_MOST_ROWS, _MOST_CELLS = 5_000, 500_000
_MOST_DRAWN, _MOST_PANELS, _BAR_WIDTH = 30, 6, 30

# By target, the columns with their mean absolute Shapley values, the largest first.
Importances = dict[str, list[tuple[str, float]]]


def describe_importance(
    model: Path,
    path: Path,
    dialect: Dialect,
    plot: Path | None = None,
    task: str | None = None,
    task_column: str | None = None,
    allow_missing: bool = False,
) -> str:
    """A table of the columns' mean absolute Shapley values, also drawn to `plot`."""
    predictor = pick_predictor(
        load_predictors(model), task, FileArgument(None, path, ""), task_column, dialect
    )
    check_explainable(predictor)
    if plot is not None:
        check_chart(plot)
        check_output(plot, [model, path])
    table, counts = read_for(predictor, path, dialect, allow_missing), RowCounts()
    with about(path):
        if not table.num_rows:
            raise TomrtError("it has no rows to explain. Add some.")
        cells = predictor.read(table, counts=counts)
    counts.warn()
    most = min(_MOST_ROWS, _MOST_CELLS // cells.shape[1])
    cells = cells[np.random.default_rng(0).permutation(len(cells))[:most]]
    found = _importances(predictor, cells)
    if plot is not None:
        _draw(found, plot)
    rows = [
        [target, column, number(size), "#" * round(_BAR_WIDTH * size / (own[0][1] or 1))]
        for target, own in found.items()
        for column, size in own
    ]
    title = f"Mean absolute Shapley values of {predictor.name!r}, over {len(cells):,} rows"
    return f"{printable(title)}\n{text_table(['target', 'column', 'importance', ''], rows)}"


def _importances(predictor: Predictor, cells: Floats) -> Importances:
    found = {}
    every = shapley_values(predictor, cells)
    for target in predictor.schema.targets:
        sizes = np.abs(every[target.name].of_class(target.named_positive).values).mean(axis=0)
        # What one class gains another loses, so half of their sum is the probability that moves.
        sizes = sizes.sum(axis=1) / 2 if sizes.ndim > 1 else sizes
        pairs = zip(predictor.columns, sizes.tolist(), strict=True)
        found[target.name] = sorted(pairs, key=lambda pair: -pair[1])
    return found


def _draw(found: Importances, path: Path) -> None:
    panels = list(found.items())[:_MOST_PANELS]
    bars = min(len(panels[0][1]), _MOST_DRAWN)
    with chart(path, 6 * len(panels), 1.2 + 0.3 * bars) as figure:
        for axes, (target, own) in zip(
            figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
        ):
            names, sizes = zip(*own[:bars][::-1], strict=True)
            axes.barh(range(bars), sizes, tick_label=[printable(name)[:40] for name in names])
            axes.set(title=printable(target), xlabel="mean absolute Shapley value")
