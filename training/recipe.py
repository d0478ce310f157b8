"""The training recipe. docs/training.md gives the reasons."""

import math
from collections.abc import Sequence

TASKS_PER_STEP = 8
ROWS_PER_STEP = 512
KNOTS = 8
GRIDS = 16
LEARNING_RATE = 2e-3
EMBEDDING_BOOST = 10
WEIGHT_DECAY = 0.01
LABEL_SMOOTHING = 0.03
GRADIENT_CLIP = 1.0
VALIDATIONS = 12


def planned_steps(train_rows: Sequence[int]) -> int:
    """More tables and larger tables get more steps, both with diminishing returns."""
    return min(20_000, max(200, round(100 * sum(math.sqrt(rows) for rows in train_rows) ** 0.55)))


def learning_rate_factor(progress: float) -> float:
    """A short warm-up, then cosine decay, as progress goes from 0 to 1."""
    return min(1.0, 0.05 + progress / 0.03) * 0.5 * (1 + math.cos(math.pi * progress))


def noise(train_rows: int) -> float:
    """How much of the noise below a table gets: all of it up to 600 rows, then less."""
    return min(1.0, math.sqrt(600 / train_rows))


DROPOUT = 0.25
HIDDEN_CELLS = 0.10
SWAPPED_CELLS = 0.15
# Noise pulls a regression towards the mean, while a class boundary stays where it is.
REGRESSION_NOISE = 0.25
