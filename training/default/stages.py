"""The two stages of training, and the examples that a task brings to each.

The first leaves the validation rows out, and so gives the summary its honest scores. The last
learns every row.
"""

from dataclasses import dataclass, field

import numpy as np

from tomrt.base.errors import about
from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Number
from tomrt.training.data.dataset import Dataset
from tomrt.training.loop.budget import Budget
from tomrt.training.loop.sampler import Examples
from tomrt.training.loop.schedule import ConstantRate, Cosine, LinearDecay
from tomrt.training.run.training_run import Run
from tomrt.training.teachers.soft_labels import JUDGED_ROWS, Teachers

# The share of a family's last examples that name no member. More would cost the known ones
# accuracy.
_UNKNOWN_MEMBER_SHARE = 0.1


@dataclass(frozen=True)
class Stage:
    """One stage of a run: its name in the progress bar, its schedule and its share of the work."""

    title: str
    schedule: type[Cosine]
    # Its shares of the steps, and of the rows that the user's teacher may label.
    steps: float
    teacher_rows: float


FIRST = Stage("training", ConstantRate, 0.35, 0.25)
LAST = Stage("training on all rows", LinearDecay, 0.65, 0.6)
VALIDATING_SHARE = 1 - FIRST.teacher_rows - LAST.teacher_rows


@dataclass(eq=False)
class TrainingTask:
    """A dataset on its way through the stages, with its teachers and the examples that they
    made.
    """

    dataset: Dataset
    teachers: Teachers
    run: Run
    # The augmented rows that it may have in the last stage.
    most_rows: int
    examples: dict[Stage, Examples] = field(default_factory=dict)
    # If it is compared with its teachers: their predictions for the validation rows, or NaN where
    # they gave none.
    teachers_predictions: Float32s | None = None

    @property
    def is_compared_with_teachers(self) -> bool:
        """Whether the teachers must predict the validation rows.

        The summary scores a user's teacher there, and the default ones set a log link's total.
        """
        targets = self.dataset.schema.targets
        has_log_link = any(isinstance(target, Number) and target.loss for target in targets)
        return bool(self.run.teaching.names) or has_log_link

    def examples_for(self, stage: Stage, budget: Budget) -> Examples:
        """A stage's examples, which the teachers label when they are first asked for."""
        if stage not in self.examples:
            if stage is LAST:  # Teachers keep what they found out in the first stage.
                self.examples_for(FIRST, budget.take(0))
            with about(self.dataset.schema.name):
                self.examples[stage] = self._labelled(stage, budget)
        return self.examples[stage]

    def _labelled(self, stage: Stage, budget: Budget) -> Examples:
        dataset, teachers, teaching = self.dataset, self.teachers, self.run.teaching
        rng = self.run.generator(dataset.schema.name, stage.title)
        real = dataset.train if stage is FIRST else dataset.whole
        held = dataset.validation.part(slice(None if stage is FIRST else 0))
        teachers.fit(real, rng, budget.take(0.7, "fitting teachers"))
        if not teachers.teach:
            rows, held = teachers.real_rows(real), teachers.real_rows(held)
            return Examples(dataset.schema, rows, held, len(real))
        if self.is_compared_with_teachers and len(held):
            stride = -(-len(held) // max(1, teaching.bounded(len(held), VALIDATING_SHARE)))
            predictions = teachers.predictions(held.part(slice(None, None, stride)))
            self.teachers_predictions = np.full(
                (len(held), predictions.shape[1]), np.nan, np.float32
            )
            self.teachers_predictions[::stride] = predictions
        count = teaching.bounded(int(self.most_rows * stage.steps / LAST.steps), stage.teacher_rows)
        rows = teachers.soft_labels(count, rng, budget.take(0.7, "labelling"))
        if dataset.task_column and stage is LAST:
            count = 1 + int(_UNKNOWN_MEMBER_SHARE * len(rows))
            rows = rows.joined(teachers.for_unknown_members(count, rng, budget))
        judged = min(JUDGED_ROWS, len(rows) // 6) if stage is FIRST else 0
        rows, unlearned = rows.part(slice(judged, None)), rows.part(slice(judged))
        # Rows near those that it learns are easier than new ones, and far ones are harder.
        if judged and len(held) and not (dataset.task_column or teaching.names):
            unlearned = teachers.near(held, judged, rng).joined(unlearned.part(slice(judged // 2)))
        return Examples(dataset.schema, rows, unlearned, len(real), are_soft=True)
