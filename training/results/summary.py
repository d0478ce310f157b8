"""The summary of a run: each target's validation score beside a constant guess's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tomrt.base.display import figures, number, printable, text_table
from tomrt.base.errors import listed
from tomrt.inference.scores import score
from tomrt.schema.fields import Category, Field

# A larger family's members get no rows of their own.
_MOST_LISTED = 12
# Where a constant guess is right this often, the summary leads with AUC.
_RARE_FROM = 0.75
# A number's error must be below this share of a constant guess's.
_LEAST_SKILL = 0.98


@dataclass(frozen=True)
class TargetScore:
    """One target's validation score."""

    task: str
    target: str
    classes: int | None  # None for a number.
    metric: str
    score: float
    constant_guess: float
    rows: int
    # Further metrics by name: log_loss and auc, or mae and r2.
    others: tuple[tuple[str, float], ...] = ()
    # Every metric of the user's own teacher.
    teacher: tuple[tuple[str, float], ...] = ()
    # Over time, a number's score if each period repeats the last one of its phase.
    naive: float | None = None

    @property
    def has_skill(self) -> bool:
        """Whether it beats a constant guess by more than luck would, on so many rows."""
        if not self.classes:
            return not self.score >= _LEAST_SKILL * self.constant_guess
        luck = (self.constant_guess * (1 - self.constant_guess) / max(self.rows, 1)) ** 0.5
        auc = dict(self.others).get("auc", 0.5)
        rare_rows = max(self.rows * (1 - self.constant_guess), 1)
        return bool(self.score > self.constant_guess + luck or auc > 0.5 + 0.5 / rare_rows**0.5)

    def cells(self, with_teacher: bool = False, with_naive: bool = False) -> list[str]:
        """Its row of the summary. It leads with AUC where accuracy would hide the model's skill."""
        lead, others = (self.metric, self.score, self.constant_guess), dict(self.others)
        if "auc" in others and self.constant_guess >= _RARE_FROM:
            lead, others = ("auc", others.pop("auc"), 0.5), {self.metric: self.score, **others}
        kind = f"class (of {self.classes})" if self.classes else "number"
        theirs = [number(dict(self.teacher).get(lead[0], np.nan))] * with_teacher
        theirs += ["" if self.naive is None else number(self.naive)] * with_naive
        shown = lead[0], number(lead[1]), *theirs, number(lead[2]), f"{self.rows:,}"
        return [self.task, self.target, kind, *shown, figures(list(others.items()))]


def target_score(
    task: str,
    target: Field,
    found: np.ndarray,
    guessed: np.ndarray,
    truth: np.ndarray,
    weights: np.ndarray | None = None,
) -> TargetScore:
    ours, constant = (score(target, each, truth, weights) for each in (found, guessed))
    classes = target.size if isinstance(target, Category) else None
    # What suits counts and amounts would only crowd the summary of any other number.
    shown = isinstance(target, Category) or target.loss
    others = (
        ours.others if shown else tuple(pair for pair in ours.others if pair[0] in ("mae", "r2"))
    )
    return TargetScore(
        task, target.name, classes, ours.metric, ours.value, constant.value, ours.rows, others
    )


@dataclass(frozen=True)
class FamilyScore:
    """One target of a family, over all of its members."""

    together: TargetScore
    members: tuple[str, ...]
    # On a sample of members: their count, the family's skill, and that of a teacher for each alone.
    sharing: tuple[int, float, float] | None = None

    def remark(self) -> str:
        assert self.sharing
        count, together, alone = self.sharing
        gain = f"gained {together - alone:.1f} points" if together > alone else "gained nothing"
        sample = f", on {count} of its tasks" if count < len(self.members) else ""
        return (
            f"{self.together.task}: sharing {gain}. Of a constant guess's squared error in "
            f"{self.together.target!r}, it removes {together:.1f}% together and {alone:.1f}% with "
            f"each task alone{sample}."
        )


def skill_warnings(scores: Sequence[TargetScore], families: Sequence[FamilyScore]) -> list[str]:
    """A warning of the tasks that are no better than a constant guess, as a list of one or none."""
    members = {member for family in families for member in family.members}
    judged = [*(f.together for f in families), *(s for s in scores if s.task not in members)]
    weak = [f"{s.task}:{s.target}" for s in judged if s.rows and not s.has_skill]
    warning = (
        f"warning: no better than a constant guess in validation: {listed(weak, 6)}. Check the "
        "target, or give more rows or more telling columns"
    )
    return [warning] * bool(weak)


@dataclass(frozen=True)
class Summary:
    """How a run went. Print it to see its notes and a table of its scores."""

    scores: tuple[TargetScore, ...]
    notes: tuple[str, ...]
    steps: int
    seconds: float
    device: str
    cut_short: bool
    interrupted: bool
    families: tuple[FamilyScore, ...] = ()
    # Each size of network that was trained, with its lone tasks and families.
    networks: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def __str__(self) -> str:
        if not self.scores:
            return "\n".join(self.notes)
        header = ["task", "target", "taken as", "metric", "validation", "constant guess", "rows"]
        hidden = {m for f in self.families if len(f.members) > _MOST_LISTED for m in f.members}
        shown = [
            *(
                replace(f.together, task=f"{f.together.task} ({len(f.members):,} tasks)")
                for f in self.families
                if len(f.members) > 1
            ),
            *(each for each in self.scores if each.task not in hidden),
        ]
        taught = any(each.teacher for each in shown)
        is_over_time = any(each.naive is not None for each in shown)
        header[5:5] = ["teacher"] * taught + ["seasonal naive"] * is_over_time
        header += ["also"] * any(each.others for each in shown)
        rows = [each.cells(taught, is_over_time)[: len(header)] for each in shown]
        ending = ", cut short by the time limit" if self.cut_short else ""
        ending = ", then interrupted: this is the best model so far" if self.interrupted else ending
        timing = (
            f"Trained for {self.steps:,} steps in {self.seconds:.0f} s on {self.device}{ending}."
        )
        timing = timing if self.steps else f"Fitted in {self.seconds:.2f} s."
        sharing = [printable(family.remark()) for family in self.families if family.sharing]
        sizes = [printable(f"{shape}: {listed(names)}.") for shape, names in self.networks]
        return "\n".join([*self.notes, text_table(header, rows), *sharing, *sizes, timing])
