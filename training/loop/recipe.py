"""`Recipe`: the hyperparameters of one way to train. docs/training.md gives the reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tomrt.schema.network import Architecture

# A table up to this size gets all of a recipe's noise, and a numeric target this share of that.
_FULL_NOISE_ROWS, _NUMBER_NOISE = 600, 0.25
# A table gets so many steps times its rows to this power. More gain little, and take that longer.
_STEPS, STEP_POWER = 35, 0.42
_LEAST_STEPS, _MOST_STEPS = 200, 50_000
# Tables in one step teach each other, so their steps are divided by their number to this power.
_SHARING_POWER = 0.9


@dataclass(frozen=True)
class Sizing:
    """When a wider network is tried and kept, and whether it then drops knots.

    A network's error is against its teachers, as a share of a constant guess's on the real rows.
    """

    # With these, it is a share of about the lesser of the teachers' own error and what they remove.
    # Their error counts as so much more of the constant's, for a number and for a class.
    noise_floors: tuple[float, float] | None = None
    # At width 16, and at any other, a network this near to its teachers has nothing left to gain.
    near_teachers: tuple[float, float] = (0.035, 0.07)
    # A wider network must remove this much more.
    least_gain: float = 0.005
    # That is so at width 32. It grows as this power of the width, as the network's cost does.
    gain_power: float = 0
    prunes_knots: bool = False

    def gain_needed(self, width: int) -> float:
        return self.least_gain * math.pow(width / 32, self.gain_power)


@dataclass(frozen=True)
class Recipe:
    """A network's shape, and how it is trained: batches, loss, optimiser, teachers and noise."""

    architecture: Architecture = Architecture()  # noqa: RUF009
    # The widths and depths to choose from, smallest first. With none, the architecture's own.
    sizes: tuple[tuple[int, int], ...] = ()
    sizing: Sizing = Sizing()
    # Whether all the lone tables train one network.
    shares_network: bool = True
    # Of TOM's first embeddings.
    embedding_deviation: float = 0.1
    # Whether residual blocks start closed, as in the paper. That is steadier, and learns slower.
    skip_init: bool = True

    tasks_per_step: int = 8
    # Tables are drawn in proportion to this power of their rows.
    size_power: float = 0.5
    rows_per_step: int = 512
    most_rows_per_task: int = 128
    with_replacement: bool = True
    # Without fixed knots, a step runs the encoder on this many that move, or if None on every cell.
    knots: int | None = 8

    # Of the classes.
    loss: str = "cross-entropy"
    label_smoothing: float = 0.03
    autoencode: bool = False
    subsets: bool = False

    learning_rate: float = 2e-3
    # The embeddings and the knots' offsets learn so many times as fast.
    embedding_boost: float = 10
    offset_boost: float = 6
    weight_decay: float = 0.01
    second_moment: float = 0.999
    # Above 0, the blocks' square matrices learn by Muon at this rate, in place of Adam.
    matrix_rate: float = 0
    gradient_clip: float = 1.0
    # The weight of an L1 penalty on the ReLUs after the sum, since the CPU kernel skips zeros.
    # Only the last stage has it: from the start, it slows wide tables' learning.
    sparsity: float = 0
    # Else the gradient has an L2 term, as in Adam before AdamW.
    decoupled_weight_decay: bool = True
    # Add the tasks' gradients, in place of taking their mean.
    sums_gradients: bool = False
    # Validate on the share of wrong classes, in place of the loss.
    validates_on_error: bool = False

    # Validate and keep an EMA of the weights, which is steady at a high learning rate.
    ema: bool = False
    # That exponential moving average covers about this share of the steps so far.
    ema_share: float = 0.05
    # The most rows that a teacher labels for a table, in each stage.
    teacher_rows: int = 0
    # Past this, a lone table's real rows teach a network about as well as a teacher would.
    most_taught_rows: int = 100_000
    # Multiplies the planned steps.
    effort: float = 1
    # A small table gets two steps for each row, up to this many, to learn its teachers closely.
    small_table_steps: int = 0

    # Noise against overfitting: dropout, and the shares of a batch's cells that are hidden or
    # swapped.
    dropout: float = 0.25
    hidden_cells: float = 0.10
    # However large or well taught a table is, it needs some practice at missing cells.
    least_hidden_cells: float = 0.01
    swapped_cells: float = 0.15
    # A larger table's noise falls as this power of its rows.
    noise_fading: float = 0.5

    def noise(self, train_rows: int, has_number_target: bool) -> float:
        """The share of the noise that a table gets: all of it if it is small, then less.

        Noise pulls a regression towards the mean, while a class boundary stays where it is.
        """
        share = min(1.0, math.pow(_FULL_NOISE_ROWS / train_rows, self.noise_fading))
        return share * (_NUMBER_NOISE if has_number_target else 1)


# How a narrow network learns in few steps, whether it is the student or one of its teachers.
NARROW_NETWORK = Recipe(
    skip_init=False,
    rows_per_step=1_024,
    most_rows_per_task=1_024,
    label_smoothing=0,
    learning_rate=8e-3,
    second_moment=0.95,
    matrix_rate=0.03,
    ema=True,
    noise_fading=1.5,
)


def planned_steps(recipe: Recipe, train_rows: Sequence[int]) -> int:
    """The steps for tables of these sizes.

    A larger one gets more, and those in one step share it.
    """
    together = min(len(train_rows), recipe.tasks_per_step) ** _SHARING_POWER
    steps = _STEPS * recipe.effort * sum(rows**STEP_POWER for rows in train_rows) / together
    return min(
        _MOST_STEPS,
        max(_LEAST_STEPS, round(steps), min(recipe.small_table_steps, 2 * sum(train_rows))),
    )
