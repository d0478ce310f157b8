"""Keep TOM's weights where its predictions are monotone in some inputs, whatever the row.

Each hidden unit rises with a constrained input's direction, falls with it, or is free of it. A ReLU
keeps that, and so does a weight whose sign agrees with those of its two units. A free unit reads no
signed one. So the constraints are in the weights alone, and no kernel or export needs to know them.
docs/how-it-works.md has the rest.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from tomrt.kernels.folded import distinct_knots
from tomrt.schema.fields import Category, starts
from tomrt.schema.likelihoods import likelihood_of
from tomrt.schema.tasks import Schema
from tomrt.training.models.tom import TOM, CoreBlock, FiLMBlock

# The signed units' share of the width: with one constrained column of many, and with all of them.
_SIGNED_SHARES = 0.4, 0.8


class Readout(NamedTuple):
    """What one output adds: `factor` times one of the signed units' monotone sums."""

    sum: int
    factor: float


class Monotone:
    """Bounds on one TOM's weights, within which it is monotone in some inputs."""

    def __init__(
        self, model: TOM, task: Schema, directions: Mapping[int, int], readouts: Sequence[Readout]
    ) -> None:
        """`directions` are by column, which must have offsets. There is a readout for each output.

        The weights are moved to a good start within the constraints.
        """
        self._model, width = model, model.shape.width
        firsts = starts(task.columns)
        self._inputs = [task.first_variable + firsts[place] for place in directions]
        share = np.interp(len(directions), (1, len(task.columns)), _SIGNED_SHARES)
        self._signed = signed = max(1, min(round(share * width), width - 1))
        self._signs = signs = torch.zeros(width, device=model.embeddings.device)
        signs[:signed] = 1 - 2 * (torch.arange(signed) % 2)
        self._table_signs = signs.new_tensor([*directions.values()])[:, None, None] * signs
        self._bounds: dict[Tensor, tuple[Tensor, Tensor]] = {}
        self._bound_encoder()
        for block in (*model.core.blocks, *model.decoder.blocks):
            self._bound_block(cast(CoreBlock, block))
        self._bound_readouts(task.outputs, readouts)
        self.projection()()

    def projection(self) -> Callable[[], None]:
        """A function that moves the weights back within the bounds, while the knots stay
        the same.
        """
        model, signs = self._model, self._table_signs
        assert model.knots is not None
        rows = model.offset_rows[self._inputs].long()
        distinct = torch.from_numpy(distinct_knots(model.knots[self._inputs].cpu().numpy())).to(
            rows
        )

        @torch.no_grad()
        def project() -> None:
            for weight, (low, high) in self._bounds.items():
                weight.clamp_(low, high)
            # Halfway between the least rising curve above each, and the greatest one below it.
            curves = signs * model.knot_offsets[rows, distinct]
            above, below = curves.cummax(1).values, curves.flip(1).cummin(1).values.flip(1)
            model.knot_offsets[rows[:, 0]] = signs * (above + below) / 2

        return project

    def _ends(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        low, high = (torch.full_like(weight, end) for end in (-math.inf, math.inf))
        return self._bounds.setdefault(weight, (low, high))

    def _fix(self, weight: Tensor, part: object, value: Tensor | float) -> None:
        for end in self._ends(weight):
            end[part] = value  # type: ignore[index]

    def _keep_signs(self, weight: Tensor, part: object, signs: Tensor) -> None:
        """Bound some entries of a weight to these signs. An entry whose sign is 0 is fixed at 0."""
        low, high = self._ends(weight)
        low[part] = torch.where(signs < 0, -math.inf, 0)  # type: ignore[index]
        high[part] = torch.where(signs > 0, math.inf, 0)  # type: ignore[index]

    def _bound_encoder(self) -> None:
        """Give a constrained input's FiLM no gain, so that its encoding moves only by its
        offsets.
        """
        model = self._model
        self._fix(model.embeddings, self._inputs, 0)
        self._fix(model.encoder.film.bias, slice(model.shape.width), 0)

    def _bound_block(self, block: CoreBlock | FiLMBlock) -> None:
        signed = slice(self._signed)
        self._keep_signs(block.linear.weight, (..., signed), self._signs.outer(self._signs[signed]))
        self._keep_signs(block.alpha, ..., torch.ones_like(block.alpha))
        if isinstance(block, FiLMBlock):
            self._fix(block.film.weight, signed, 0)
            self._fix(block.film.bias, signed, 1)

    def _bound_readouts(self, outputs: range, readouts: Sequence[Readout]) -> None:
        """Fix the first entries of each output's embedding to its share of each monotone sum."""
        model, signed, decoder = self._model, slice(self._signed), self._model.decoder
        count = min(1 + max(each.sum for each in readouts), max(1, model.shape.embedding_size // 2))
        for variable, readout in zip(outputs, readouts, strict=True):
            self._fix(model.embeddings, (variable, slice(count)), 0)
            self._fix(model.embeddings, (variable, readout.sum % count), readout.factor)
        self._fix(decoder.output.weight, (0, signed), model.shape.width**-0.5)
        self._fix(decoder.film.bias, signed, 0)
        self._fix(decoder.film.weight, signed, 0)
        gains, signs = (signed, slice(count)), self._signs[signed, None].expand(-1, count)
        self._keep_signs(decoder.film.weight, gains, signs)
        decoder.film.weight.detach()[gains] = signs / 2


def of_task(model: TOM, task: Schema) -> Monotone | None:
    """The bounds for a task with no forecaster, or None if it has no constraints."""
    directions = {place: task.constraints.get(c.name, 0) for place, c in enumerate(task.columns)}
    if not task.constraints:
        return None
    readouts, scales = [], []
    for place, target in enumerate(task.targets):
        if isinstance(target, Category):
            signs = (1 if code == target.positive_code else -1 for code in range(target.size))
            readouts += [Readout(place, sign) for sign in signs]
            continue
        readouts.append(Readout(place, 1))
        # A quantile is mean + factor * scale. That rises with the mean if the scale stays still, or
        # if it is the mean to a power of at most 1 and the quantile is never below zero.
        if target.conformal_factors:
            scales.append(Readout(place, likelihood_of(target).power / 2))
    return Monotone(model, task, {p: d for p, d in directions.items() if d}, readouts + scales)
