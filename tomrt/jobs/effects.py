"""`tomrt inspect --effects`: how a task's predictions move as each column runs through its range.

Each of the task's stored background rows gives one curve, with its other cells held still. These
are individual conditional expectation curves, and their mean is the partial dependence.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tomrt.base.charts import chart, check_chart
from tomrt.base.display import number, printable, text_table
from tomrt.base.paths import check_output
from tomrt.inference.decoding import ClassDecoder, Decoder
from tomrt.inference.predictor import Predictor
from tomrt.inference.shapley import background_cells, check_explainable
from tomrt.jobs.choose_task import pick_task
from tomrt.model.predictors import load_predictors
from tomrt.schema.fields import CONSTRAINT_NAMES, Category, Field, Number, source_of

# A curve has a point for each of so many numbers or labels. More are smoother, and slower.
_POINTS, _MOST_LABELS = 121, 30
_MOST_PANELS, _PANELS_ACROSS = 36, 4
# A move of less than this share of the predictions' size is rounding.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Effect:
    """The curves of one predicted quantity against one column."""

    column: Field
    # What is drawn: a number, or one class's probability.
    quantity: str
    # Numbers in the user's units, or label codes.
    points: NDArray[np.float64]
    curves: NDArray[np.float64]  # [background rows, points]

    @property
    def size(self) -> float:
        """The range of the mean curve."""
        return float(np.ptp(self.curves.mean(axis=0)))

    @property
    def constraint(self) -> str:
        return CONSTRAINT_NAMES.get(getattr(self.column, "monotone", 0), "")

    @property
    def shape(self) -> str:
        """In words, whether the curves rise, fall or do both. Empty for a category."""
        if isinstance(self.column, Category):
            return ""
        least = _ROUNDING * np.abs(self.curves).max()
        rises = (self.curves - np.minimum.accumulate(self.curves, axis=1)).max() > least
        falls = (np.maximum.accumulate(self.curves, axis=1) - self.curves).max() > least
        if rises:
            return "rises and falls" if falls else "only rises"
        return "only falls" if falls else "is flat"


def describe_effects(model: Path, plot: Path | None = None, task: str | None = None) -> str:
    """A table of the columns' effects, also drawn to `plot`.

    A family is shown by its first member.
    """
    predictors = load_predictors(model, "native")
    predictor = predictors[
        task or predictors.contents.only_task or pick_task(predictors.contents, None)
    ]
    if members := predictor.schema.members:
        predictor = predictors[members[0]]
    check_explainable(predictor)
    if plot is not None:
        check_chart(plot)
        check_output(plot, [model])
    found = sorted(effects(predictor), key=lambda each: (not each.constraint, -each.size))
    title = printable(f"The effect of each column on {predictor.name!r}")
    if plot is not None:
        _draw(found[:_MOST_PANELS], title, plot)
    rows = [[e.column.name, e.constraint, e.quantity, number(e.size), e.shape] for e in found]
    header = ["column", "constraint", "predicted", "range of its mean", "the prediction"]
    return f"{title}\n{text_table(header, rows)}"


def effects(predictor: Predictor) -> list[Effect]:
    """An effect for each pair of a target and a user's column that is no date."""
    schema, rows, found = predictor.schema, background_cells(predictor.schema), []
    shown = {column.name for column in schema.given} - {*schema.time_columns}
    for place, column in enumerate(schema.columns):
        if column.name not in shown or source_of(column) != column.name:
            continue
        points = np.arange(min(column.size, _MOST_LABELS), dtype=np.float64)
        if isinstance(column, Number):
            points = column.centre + column.scale * np.linspace(column.low, column.high, _POINTS)
        cells = rows.repeat(len(points), axis=0)
        cells[:, place] = np.tile(points, len(rows))
        predictions = predictor.predictions(cells)
        for decoder in predictor.decoders:
            for quantity, values in _drawn(decoder, predictions).items():
                found.append(Effect(column, quantity, points, values.reshape(len(rows), -1)))
    return found


def _drawn(decoder: Decoder, predictions: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """The quantity to draw, by its title: a number, or the probability of one class.

    That is the positive class, or else the one whose probability moves most.
    """
    if not isinstance(decoder, ClassDecoder):
        return {decoder.name: decoder.decode(predictions)}
    probabilities, code = decoder.probabilities(predictions), decoder.target.positive_code
    code = int(probabilities.var(axis=0).argmax()) if code is None else code
    return {f"P({decoder.name} = {decoder.labels[code]})": probabilities[:, code]}


def _draw(found: list[Effect], title: str, path: Path) -> None:
    across = max(1, min(len(found), 3 if len(found) <= 6 else _PANELS_ACROSS))
    down = max(1, -(-len(found) // across))
    with chart(path, max(5, 3.2 * across), 0.5 + 2.6 * down) as figure:
        figure.suptitle(f"{title}\nThe mean, over the curves of usual rows")
        for index, effect in enumerate(found, 1):
            _draw_one(effect, figure.add_subplot(down, across, index))


def _draw_one(effect: Effect, axes: Any) -> None:
    column, colour = effect.column, "C1" if effect.constraint else "C0"
    style = {"marker": "o", "linestyle": ""} if isinstance(column, Category) else {}
    axes.plot(effect.points, effect.curves.T, color=colour, alpha=0.15, linewidth=0.8, **style)
    axes.plot(effect.points, effect.curves.mean(axis=0), color="black", linewidth=2, **style)
    if isinstance(column, Category):
        labels = [printable(str(label))[:14] for label in column.labels[: len(effect.points)]]
        axes.set_xticks(effect.points, labels, rotation=60, ha="right", size=7)
    else:
        axes.locator_params(axis="x", nbins=4)
    name = printable(column.name)[:30] + f" ({effect.constraint})" * bool(effect.constraint)
    axes.set(xlabel=name, ylabel=printable(effect.quantity)[:30])
