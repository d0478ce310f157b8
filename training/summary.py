"""How a run went: each target's validation score beside a constant guess."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tomrt.display import number, text_table
from tomrt.modelfile import Contents
from tomrt.schema import Category, answers_from, number_from, spans
from tomrt.scores import score
from tomrt.training import reference
from tomrt.training.dataset import Dataset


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
        timing = (
            f"Trained for {self.steps:,} steps in {self.seconds:.0f} s on {self.device}{ending}."
        )
        return "\n".join([*self.notes, text_table(header, rows), timing])


def validation_scores(contents: Contents, datasets: Sequence[Dataset]) -> tuple[TargetScore, ...]:
    """Of the weights as they will be exported."""
    found = []
    schemas = {schema.name: schema for schema in contents.tasks}
    model_of = lru_cache(1)(lambda index: reference.from_network(contents.networks[index]))
    for dataset in datasets:
        schema = schemas[dataset.schema.name]
        outputs = reference.outputs(model_of(schema.network), schema, dataset.validation.cells)
        answers = answers_from(schema.targets, outputs)
        for index, (target, span) in enumerate(
            zip(schema.targets, spans(schema.targets), strict=True)
        ):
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
            found.append(
                TargetScore(
                    schema.name,
                    target.name,
                    classes,
                    ours.metric,
                    ours.value,
                    constant.value,
                    ours.rows,
                )
            )
    return tuple(found)
