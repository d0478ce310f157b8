"""From probabilities to decisions: the class that matters, its threshold, and a row's reasons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import TomrtError
from tomrt.cells.positive import codes_of, with_positive
from tomrt.schema.fields import Category, Field, Label

# A column that moves a prediction by less than this share of the row's largest move is no reason.
_LEAST_REASON = 1e-4


class Threshold(NamedTuple):
    """A rule that chooses the class of this `code` where it has at least this `probability`."""

    code: int
    probability: float

    def choices(self, probabilities: NDArray[Any]) -> NDArray[np.intp]:
        """Each row's code: this class, or else the most likely of the others."""
        others = np.where(np.arange(probabilities.shape[1]) == self.code, -1, probabilities)
        is_chosen = probabilities[:, self.code] >= self.probability
        return np.asarray(np.where(is_chosen, self.code, others.argmax(axis=1)))


@dataclass(frozen=True)
class Decisions:
    """What a command's `--positive` and `--threshold` say of a task's classes."""

    # The task's, with the positive classes that then hold.
    targets: tuple[Field, ...] = ()
    thresholds: Mapping[str, Threshold] = field(default_factory=dict)
    # For the user, on what was left open.
    notes: tuple[str, ...] = ()

    def target(self, own: Field) -> Field:
        """One of the task's targets, with the positive class that now holds."""
        return next((target for target in self.targets if target.name == own.name), own)


def decisions_for(
    targets: tuple[Field, ...], positive: Sequence[Label] = (), thresholds: Sequence[str] = ()
) -> Decisions:
    """Read those options. A threshold is P or LABEL=P, whose label is positive if no other is."""
    targets, found, notes = with_positive(targets, positive), dict[str, Threshold](), []
    for text in thresholds:
        label, is_named, probability = _parsed(text)
        codes = codes_of(label, targets, "--threshold") if is_named else _positive_codes(targets)
        if codes.keys() & found.keys():
            raise TomrtError("--threshold is given twice for one target. Give one.")
        found |= {name: Threshold(code, probability) for name, code in codes.items()}
        notes += [
            f"--threshold {text} chooses {t.labels[codes[t.name]]!r} for {t.name!r} where that "
            f"class has a probability of {text} or more. LABEL={text} would name another."
            for t in targets
            if isinstance(t, Category) and t.name in codes and not is_named
        ]
        targets = tuple(
            replace(t, positive=codes[t.name])
            if isinstance(t, Category) and is_named and t.name in codes and t.named_positive is None
            else t
            for t in targets
        )
    return Decisions(targets, found, tuple(notes))


def _parsed(text: str) -> tuple[str, bool, float]:
    label, equals, written = text.rpartition("=")
    try:
        probability = float(written)
    except ValueError:
        probability = np.nan
    if not 0 <= probability <= 1:
        raise TomrtError(
            f"--threshold is a probability from 0 to 1, as in bad=0.2 or 0.2, and not {text!r}."
        )
    return label, bool(equals), probability


def _positive_codes(targets: Sequence[Field]) -> dict[str, int]:
    classes = [target for target in targets if isinstance(target, Category)]
    if not (codes := {t.name: t.positive_code for t in classes if t.positive_code is not None}):
        cure = "Name a class, as in --threshold LABEL=P" if classes else "Leave it out"
        raise TomrtError(f"a bare --threshold is for a target of two classes. {cure}.")
    return codes


def what_counts_against(target: Field) -> str:
    """Words for what a reason raises. A risk model's positive class is the event to avoid."""
    if not isinstance(target, Category):
        return f"the predicted {target.name!r}"
    if target.positive_code is None:
        raise TomrtError(
            f"{target.name!r} has {target.size} classes. Name the one that counts against a row "
            "in --positive."
        )
    return f"the probability of {target.labels[target.positive_code]!r}"


def reasons(values: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """From Shapley values, the `count` columns that raise each row most, in order, or -1
    for none.
    """
    order = np.argsort(-values, axis=1, kind="stable")[:, :count]
    least = _LEAST_REASON * np.abs(values).max(axis=1, keepdims=True)
    return np.asarray(np.where(np.take_along_axis(values, order, axis=1) > least, order, -1))
