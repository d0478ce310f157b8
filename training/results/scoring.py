"""Score tasks on their validation rows, and sum a run up."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tomrt.family.members import Family
from tomrt.inference.decoding import quantiles_around
from tomrt.inference.scores import interval_scores
from tomrt.kernels.folded import Float32s
from tomrt.modelfile.contents import Contents
from tomrt.schema.fields import Category, Field, Number, spans, starts
from tomrt.schema.likelihoods import Likelihoods
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.training_rows import Members, Rows, by_member
from tomrt.training.data.weights import Weights, of_rows, or_ones
from tomrt.training.results.summary import (
    FamilyScore,
    Summary,
    TargetScore,
    skill_warnings,
    target_score,
)
from tomrt.training.results.trained import TrainedModel
from tomrt.training.run.training_run import Run

_LEAST_NOISE = 1e-3


@dataclass
class Report:
    """Collects the notes and scores of a run, for its summary."""

    notes: list[str] = field(default_factory=list)
    scores: dict[str, list[TargetScore]] = field(default_factory=dict)
    families: list[FamilyScore] = field(default_factory=list)
    steps: int = 0

    def add_notes(self, dataset: Dataset) -> None:
        self.notes += [
            f"{dataset.schema.name}: {n}" for n in (*dataset.notes, *dataset.clipping.values())
        ]

    def add_family(
        self,
        family: Family,
        names: Sequence[str],
        dataset: Dataset,
        found: Float32s,
        together: Sequence[FamilyScore],
    ) -> None:
        """Add a family's scores.

        `found` is for the validation rows, whose members count among `names`.
        """
        rows, rows_of = dataset.validation, dict(by_member(dataset.validation.members))
        targets = dataset.schema.targets
        scored = [_as_scored(dataset, place, found) for place in range(len(targets))]
        for member, name in enumerate(names):
            own = rows_of.get(member, slice(0))
            spellings = family.layouts[family.layout_of[family.rows[name]]].targets
            weights = of_rows(rows.weights, own)
            self.scores[name] = [
                target_score(
                    name, replace(t, name=spelling), y[own], guess[own], truth[own], weights
                )
                for t, spelling, (y, guess, truth) in zip(targets, spellings, scored, strict=True)
            ]
        self.families += together

    def finished(self, contents: Contents, run: Run) -> TrainedModel:
        """The trained model with its summary."""
        interrupted, seconds = run.interrupted(), run.processes.clock() - run.started
        self.steps = self.steps or sum(schedule.step for schedule in run.schedules)
        if interrupted and not self.steps:
            raise KeyboardInterrupt
        # One stage may have been held to its share, and a later one have needed less than its own.
        early = (
            run.budget.status.cut_short
            and not interrupted
            and seconds < 0.85 * (run.time_limit or 0)
        )
        notes = [
            *self.notes,
            *run.notes,
            *["one stage was shortened to its share of the time limit"] * early,
        ]
        if run.device.type == "cuda" and "cpu" in run.devices:
            notes.append("networks too small to keep a GPU busy were trained on the CPU")
        shapes: dict[str, list[str]] = {}
        for schema in (*contents.tasks, *(family.shared for family in contents.families)):
            if schema.name in self.scores or any(
                f.together.task == schema.name for f in self.families
            ):
                shapes.setdefault(contents.network_of(schema).architecture.summary, []).append(
                    schema.name
                )
        processes = f" in {run.processes.count} processes" * (run.processes.count > 1)
        scores = tuple(score for name in contents.names for score in self.scores.get(name, ()))
        summary = Summary(
            scores,
            (*notes, *skill_warnings(scores, self.families)),
            self.steps,
            seconds,
            max(run.devices, default="cpu") + processes,
            run.budget.status.cut_short and not early,
            interrupted,
            tuple(self.families),
            tuple((shape, tuple(names)) for shape, names in shapes.items() if self.steps),
        )
        return TrainedModel(contents, summary)


def validation_scores(dataset: Dataset, found: Float32s) -> list[TargetScore]:
    """Each target's score, from the predictions `found` for the validation rows."""
    schema, rows, scores = dataset.schema, dataset.validation, []
    error_scales = iter(found[:, starts(schema.targets)[-1] :].T)
    for place, target in enumerate(schema.targets):
        ours, constant, truth = _as_scored(dataset, place, found)
        scores.append(own := target_score(schema.name, target, ours, constant, truth, rows.weights))
        if isinstance(target, Number) and (logarithms := next(error_scales, None)) is not None:
            ends = (
                dataset.in_own_units(target, np.full(len(rows), y), rows.members) for y in (0, 1)
            )
            units = abs(np.subtract(*ends)) / target.scale
            quantiles = quantiles_around(target, ours, logarithms + np.log(units))
            more = interval_scores(schema.quantiles, quantiles, truth, rows.weights)
            scores[-1] = replace(own, others=own.others + more[:-1])
    return scores


def _as_scored(dataset: Dataset, place: int, found: Float32s) -> tuple[np.ndarray, ...]:
    """A target's predictions, each member's constant guess and the truth, in the members' own
    units.
    """
    rows, train, target = dataset.validation, dataset.train, dataset.schema.targets[place]
    found = found[:, spans(dataset.schema.targets)[place]]
    means = member_means(
        target, train.members, train.targets[:, place], train.weights, dataset.member_count
    )
    if isinstance(target, Category):
        return found, means[rows.members], rows.targets[:, place].astype(np.float64)
    ours, guessed, truth = (
        dataset.in_own_units(target, y, rows.members)
        for y in (found[:, 0], means[rows.members, 0], rows.targets[:, place])
    )
    return tuple(y.clip(min=0 if target.non_negative else -np.inf) for y in (ours, guessed, truth))


def member_means(
    target: Field, members: Members, y: np.ndarray, weights: Weights, count: int
) -> np.ndarray:
    """Each member's mean target, or the family's for one with no rows."""
    known, sums = ~np.isnan(y), np.zeros((count, target.size))
    members, y, weights = members[known], y[known], or_ones(weights, len(y))[known]
    if isinstance(target, Category):
        np.add.at(sums, (members, y.astype(np.intp)), weights)
    else:
        sums[:, 0] = np.bincount(members, weights * y, count)
    sizes = np.bincount(members, weights, count)[:, None]
    overall = sums.sum(axis=0) / (sizes.sum() or 1)
    return np.asarray(np.where(sizes > 0, sums / np.maximum(sizes, 1e-30), overall))


def noise(schema: Schema, rows: Rows, found: Float32s) -> tuple[float, ...]:
    """Each target's mean error. One made-up row keeps a lucky few from claiming certainty."""
    likelihoods = Likelihoods(schema.targets)
    errors = (
        likelihoods.errors(found, likelihoods.encode(rows.targets))
        * or_ones(rows.weights, len(rows))[:, None]
    )
    return tuple(
        ((np.nansum(errors, 0) + 1) / ((~np.isnan(errors)).sum(0) + 1) + _LEAST_NOISE).tolist()
    )


def sharing(
    members: Members, truth: Float32s, together: Float32s, alone: Float32s
) -> tuple[int, float, float] | None:
    """How many members have predictions `alone`, and on them the skill together and alone,
    or None.
    """
    if not (compared := ~np.isnan(alone + truth)[:, 0]).any():
        return None
    guesses = together, alone, np.nanmean(truth, axis=0)
    ours, theirs, whole = (float(np.square(y - truth)[compared].sum()) for y in guesses)
    count = len(np.unique(members[compared]))
    return (count, 100 * (1 - ours / whole), 100 * (1 - theirs / whole)) if whole else None
