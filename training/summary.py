"""How a run went: each target's validation score beside a constant guess."""

from dataclasses import dataclass, replace

import numpy as np

from tomrt.backends import native
from tomrt.backends.interface import Options
from tomrt.base.display import number, text_table
from tomrt.compiler.fold import fold
from tomrt.inference.scores import score
from tomrt.network import Network
from tomrt.schema import Category, Schema, number_from, spans
from tomrt.training.data.dataset import Dataset


@dataclass(frozen=True)
class TargetScore:
    task: str
    target: str
    classes: int | None  # None for a number.
    metric: str
    score: float
    constant_guess: float
    rows: int


@dataclass(frozen=True)
class Summary:
    scores: tuple[TargetScore, ...]
    notes: tuple[str, ...]
    steps: int
    seconds: float
    device: str
    cut_short: bool
    interrupted: bool

    def __str__(self) -> str:
        header = ["task", "target", "taken as", "metric", "validation", "constant guess", "rows"]
        rows = [
            [
                *(s.task, s.target, f"class (of {s.classes})" if s.classes else "number", s.metric),
                *(number(s.score), number(s.constant_guess), f"{s.rows:,}"),
            ]
            for s in self.scores
        ]
        ending = ", cut short by the time limit" if self.cut_short else ""
        ending = ", then interrupted: this is the best model so far" if self.interrupted else ending
        timing = (
            f"Trained for {self.steps:,} steps in {self.seconds:.0f} s on {self.device}{ending}."
        )
        return "\n".join([*self.notes, text_table(header, rows), timing])


def validation_scores(network: Network, schema: Schema, dataset: Dataset) -> list[TargetScore]:
    """On the compiled kernel, so with the true encoder and the weights as they are exported."""
    task = fold(network, schema)
    scaled_already = np.vstack([np.zeros(len(schema.columns)), np.ones(len(schema.columns))])
    task = replace(task, column_scaling=np.vstack([scaled_already, task.column_scaling[2:]]))
    answers = native.open_backend(Options(1)).compile(task).answers(dataset.validation.cells)
    found = []
    for index, (target, span) in enumerate(zip(schema.targets, spans(schema.targets), strict=True)):
        truth = dataset.validation.targets[:, index].astype(np.float64)
        known = dataset.train.targets[:, index].astype(np.float64)
        known = known[~np.isnan(known)] if not np.isnan(known).all() else np.zeros(1)
        if isinstance(target, Category):
            predicted = answers[:, span].argmax(axis=1)
            guess = float(np.bincount(known.astype(np.intp)).argmax())
        else:
            predicted = number_from(target, answers[:, span.start])
            truth = truth * target.scale + target.centre
            guess = float(known.mean()) * target.scale + target.centre
        ours, constant = score(target, predicted, truth), score(target, np.array(guess), truth)
        classes = target.size if isinstance(target, Category) else None
        figures = (ours.metric, ours.value, constant.value, ours.rows)
        found.append(TargetScore(schema.name, target.name, classes, *figures))
    return found
