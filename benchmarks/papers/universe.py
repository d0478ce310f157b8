"""One set of variables, any subset of which predicts the rest: temperatures, or pixels."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tomrt.kernels._native import Interpolation
from tomrt.kernels.folded import KNOTS
from tomrt.kernels.instruction_sets import instruction_set
from tomrt.schema.network import Architecture
from tomrt.training.loop.optimise import optimise
from tomrt.training.loop.recipe import Recipe
from tomrt.training.loop.schedule import Cosine
from tomrt.training.models.fused_step import FusedStep
from tomrt.training.models.grid import Batch
from tomrt.training.models.tom import TOM

RECIPE = Recipe(
    Architecture(width=48, embedding_size=2),
    embedding_deviation=0.01,
    learning_rate=5e-3,
    embedding_boost=10,
    weight_decay=0,
)
_ROWS, _MOST_OUTPUTS = 32, 128


@dataclass
class Universe:
    """Rows of values from 0 to 1. Each step observes a subset, and any size is as likely."""

    train: np.ndarray
    validation: np.ndarray
    binary: bool

    def fit(
        self, method: str, oracle: np.ndarray, seed: int, steps: int, recipe: Recipe = RECIPE
    ) -> TOM:
        torch.manual_seed(seed)
        self._rng = np.random.default_rng(seed)
        self._model = model = TOM(recipe.architecture, len(oracle), recipe.embedding_deviation)
        if method != "learned":
            start = {
                "zero": 0 * oracle,
                "random": self._rng.normal(0, 1e-3**0.5, oracle.shape),
                "oracle": oracle,
            }[method]
            model.embeddings.requires_grad_(False).copy_(torch.tensor(start))
        self._fused = FusedStep(model)
        optimise(model, _Criterion(self), recipe, Cosine(steps, None))
        return model

    def loss(self, y: Tensor, truth: np.ndarray) -> Tensor:
        function = (
            functional.binary_cross_entropy_with_logits if self.binary else functional.mse_loss
        )
        return function(y, torch.from_numpy(truth))

    def backward(self) -> None:
        rng, variables = self._rng, self.train.shape[1]
        rows = self.train[rng.integers(len(self.train), size=_ROWS)]
        observed = rng.permutation(variables)[: rng.integers(variables) + 1]
        wanted = rng.permutation(variables)[:_MOST_OUTPUTS]
        knots = np.array([0, rng.uniform(0.1, 0.5), rng.uniform(0.5, 0.9), 1])
        count, points = len(observed), np.tile(_centred(knots), (len(observed), 1))
        padded = np.pad(points, [(0, 0), (0, KNOTS - len(knots))], "edge")
        counts, scaled_sum = np.full(count, len(knots)), self._model.shape.scaled_sum
        places = len(knots) * np.arange(count), counts, 0 * counts, points.size
        cells = _centred(rows[:, observed])
        weights = Interpolation(cells, padded, *places, scaled_sum, 1, instruction_set())
        sums = self._fused.sums([Batch(observed, counts, points.ravel(), weights)])
        self.loss(self._fused.outputs(sums, [wanted])[0], rows[:, wanted]).backward()

    @torch.no_grad()
    def score(self, rows: np.ndarray) -> tuple[float, float]:
        """The loss on every variable and on the hidden ones alone, with the true encoder."""
        rng, z = np.random.default_rng(0), self._model.embeddings
        totals, counts = np.zeros(2), np.zeros(2)
        for part in np.array_split(rows, -(-len(rows) // 2)):
            order = rng.permutation(len(z))
            observed, hidden = np.split(order, [rng.integers(len(z)) + 1])
            y = self._model(torch.from_numpy(_centred(part[:, observed])), z[observed], z)
            for place, columns in enumerate((order, hidden)):
                if len(columns):
                    totals[place] += (
                        float(self.loss(y[:, columns], part[:, columns])) * part[:, columns].size
                    )
                    counts[place] += part[:, columns].size
        return tuple(totals / counts)


@dataclass
class _Criterion:
    universe: Universe

    def backward(self) -> None:
        self.universe.backward()

    def validation(self) -> float:
        return (
            self.universe.score(self.universe.validation)[0]
            if len(self.universe.validation)
            else 0.0
        )


def _centred(values: np.ndarray) -> np.ndarray:
    return (4 * (values - 0.5)).astype("f4")
