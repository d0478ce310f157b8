"""The training recipes. docs/training.md gives the reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tomrt.network import Architecture


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture = Architecture()  # noqa: RUF009
    embedding_spread: float = 0.1

    tasks_per_step: int = 8
    # Tables are drawn in proportion to this power of their rows.
    size_power: float = 0.5
    rows_per_step: int = 512
    most_rows_per_task: int = 128
    # None runs the true encoder on every cell.
    knots: int | None = 8

    loss: str = "cross-entropy"
    label_smoothing: float = 0.03
    autoencode: bool = False
    subsets: bool = False

    learning_rate: float = 2e-3
    embedding_boost: float = 10
    weight_decay: float = 0.01
    gradient_clip: float = 1.0
    # The paper's optimiser and schedule: Adam with L2 on summed gradients, halved on a plateau.
    as_published: bool = False

    dropout: float = 0.25
    hidden_cells: float = 0.10
    swapped_cells: float = 0.15

    def noise(self, train_rows: int, has_number_target: bool) -> float:
        """The share of the noise that a table gets: all of it up to 600 rows, then less.

        Noise pulls a regression towards the mean, while a class boundary stays where it is.
        """
        return min(1.0, math.sqrt(600 / train_rows)) * (0.25 if has_number_target else 1)


CSMTL = Recipe(
    Architecture.csmtl(width=128, depth=2),
    knots=None,
    learning_rate=5e-3,
    embedding_boost=3,
    dropout=0.1,
    hidden_cells=0.03,
    swapped_cells=0.03,
)

# For the UCI tables, from the paper's appendix C.
PAPER = Recipe(
    Architecture(128, 10, 128, scaled_sum=False),
    embedding_spread=1e-3**0.5,
    tasks_per_step=32,
    size_power=0,
    rows_per_step=32 * 200,
    most_rows_per_task=200,
    knots=None,
    loss="squared-hinge",
    label_smoothing=0,
    learning_rate=1e-3,
    embedding_boost=1,
    weight_decay=1e-5,
    gradient_clip=math.inf,
    as_published=True,
    dropout=0.5,
    hidden_cells=0,
    swapped_cells=0,
)


def planned_steps(train_rows: Sequence[int]) -> int:
    """More tables and larger tables get more steps, both with diminishing returns."""
    return min(20_000, max(200, round(100 * sum(math.sqrt(rows) for rows in train_rows) ** 0.55)))
