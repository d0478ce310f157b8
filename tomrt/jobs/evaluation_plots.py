"""`tomrt evaluate --plot`: reliability and ROC curves for a class, and residuals for a number."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tomrt.base.charts import chart
from tomrt.base.display import printable
from tomrt.inference.class_scores import events_of
from tomrt.inference.scores import Evaluation
from tomrt.schema.fields import Category

_MOST_TARGETS, _MOST_CLASSES, _MOST_POINTS = 6, 10, 5_000
_GUIDE = {"color": "0.6", "linestyle": "--", "linewidth": 1}


def draw_evaluations(evaluations: Sequence[Evaluation], path: Path) -> None:
    """Write a figure with two panels for each target."""
    shown = evaluations[:_MOST_TARGETS]
    with chart(path, 10, 4.4 * len(shown)) as figure:
        for panels, own in zip(figure.subplots(len(shown), 2, squeeze=False), shown, strict=True):
            (_draw_class if own.classes else _draw_number)(own, *panels)


def _draw_class(own: Evaluation, reliability: Any, roc: Any) -> None:
    assert own.classes and isinstance(own.target, Category)
    name, positive, event = printable(own.target.name), own.classes.positive, own.classes.event
    *_, predicted, observed = zip(*event.calibration(), strict=True)
    reliability.axline((0, 0), slope=1, **_GUIDE)
    reliability.plot(predicted, observed, marker="o")
    subject = "the likeliest class" if positive is None else printable(repr(positive))
    reliability.set(title=f"{name}: reliability", ylabel="observed share")
    reliability.set(xlabel=f"predicted probability of {subject}")
    every = zip(own.target.labels, events_of(own.found, own.truth, own.weights), strict=True)
    curves = list(every)[:_MOST_CLASSES] if positive is None else [(positive, event)]
    roc.axline((0, 0), slope=1, **_GUIDE)
    for label, each in curves:
        if rates := each.roc():
            roc.plot(*rates, label=f"AUC {each.auc:.3f}: {printable(str(label))}")
    roc.set(title=f"{name}: ROC", xlabel="false positive rate", ylabel="true positive rate")
    if roc.get_legend_handles_labels()[0]:
        roc.legend(frameon=False, loc="lower right")


def _draw_number(own: Evaluation, scatter: Any, histogram: Any) -> None:
    name, residuals = printable(own.target.name), own.truth - own.found
    some = np.random.default_rng(0).permutation(len(residuals))[:_MOST_POINTS]
    scatter.scatter(own.found[some], residuals[some], s=8, alpha=0.4, linewidths=0)
    scatter.axhline(0, **_GUIDE)
    scatter.set(title=f"{name}: residuals", xlabel="predicted", ylabel="true less predicted")
    histogram.hist(residuals, bins=40, weights=own.weights)
    histogram.axvline(0, **_GUIDE)
    histogram.set(title=f"{name}: their spread", xlabel="true less predicted", ylabel="rows")
