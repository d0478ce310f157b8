"""Networks that learn a table's real rows, as one teacher of a blend.

They overfit soon, so each stops at its best on a fold. Their errors are unlike those of trees.
"""

from dataclasses import replace

import numpy as np
import torch

from tomrt.kernels.folded import Float32s
from tomrt.schema.fields import Number
from tomrt.schema.network import Architecture
from tomrt.schema.tasks import Schema
from tomrt.training.data.dataset import Dataset
from tomrt.training.data.training_rows import Members, Rows
from tomrt.training.loop.budget import Budget
from tomrt.training.loop.objective import Objective
from tomrt.training.loop.optimise import optimise
from tomrt.training.loop.recipe import NARROW_NETWORK, STEP_POWER
from tomrt.training.loop.sampler import Examples
from tomrt.training.loop.schedule import Cosine
from tomrt.training.loop.untrained import new_model
from tomrt.training.models.family_model import snapshot
from tomrt.training.models.snapshot import Snapshot
from tomrt.training.teachers.folds import Folds
from tomrt.training.teachers.teacher import Problem, Rng

_RECIPE = replace(
    NARROW_NETWORK, architecture=Architecture(32, 2, 32, shared_decoder=True, fixed_knots=True)
)
# Its steps, times its rows to STEP_POWER. Under a third of a student's, since it soon overfits.
_STEPS = 10


class NetworkTeacher:
    """A network for each fold, trained only once.

    Rows that a later fit adds are new to them all.
    """

    def __init__(self, problem: Problem, folds: Folds) -> None:
        target, self._folds = problem.target, folds
        if isinstance(target, Number):
            target = replace(target, conformal_factors=(), squashed=False)
        self._schema = Schema("", problem.columns, (target,))
        self._networks: list[Snapshot] = []
        self._left_out: Float32s

    def fit(self, rows: Rows, rng: Rng, budget: Budget) -> Float32s:
        if self._networks:
            new = rows.part(slice(len(self._left_out), None))
            return np.vstack([self._left_out, self.predict(new.cells, new.members)])
        folds, self._left_out = self._folds(rows, rng), np.full_like(rows.targets, np.nan)
        if rows.targets.shape[1] > 1:
            rows = replace(rows, targets=rows.targets.argmax(axis=1, keepdims=True).astype("f4"))
        for fold, own in budget.each(np.unique(folds[folds >= 0]).tolist()):
            held = rows.part(folds == fold)
            self._networks.append(
                network := self._trained(rows.part(folds != fold), held, rng, own)
            )
            self._left_out[folds == fold] = network.predictions(
                self._schema, held.cells, held.members
            )
        return self._left_out

    def predict(self, cells: Float32s, members: Members) -> Float32s:
        each = [network.predictions(self._schema, cells, members) for network in self._networks]
        return np.asarray(np.mean(each, axis=0))

    def _trained(self, kept: Rows, held: Rows, rng: Rng, budget: Budget) -> Snapshot:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(rng.integers(2**62)))
            dataset = Dataset(self._schema, kept, len(kept))
            model, _ = new_model([dataset], _RECIPE.architecture, _RECIPE)
        examples = Examples(self._schema, kept, held, len(kept))
        objective = Objective(model, [examples], _RECIPE, rng, threads=budget.status.most_threads)
        schedule = Cosine(int(_STEPS * len(kept) ** STEP_POWER), None)
        optimise(
            model,
            objective,
            _RECIPE,
            schedule,
            before_step=lambda _: not budget.is_spent(schedule.progress),
        )
        return snapshot(model)
