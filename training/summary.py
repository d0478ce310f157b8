"""How a run went: each target's validation score beside a constant guess."""

from dataclasses import dataclass

from tomrt.base.display import number, text_table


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
