"""What a family's training minimises: its loss on rows of all its members, against soft labels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tomrt.schema import Category, Schema, are_numbers, spans, variable_values
from tomrt.training.data.family import MemberRows, runs
from tomrt.training.data.weights import RowDraws
from tomrt.training.loop.distributed import ProcessGroup
from tomrt.training.loop.recipe import Recipe
from tomrt.training.models import fast_step
from tomrt.training.models.family import FamilyModel
from tomrt.training.models.grid import Grid
from tomrt.training.models.tom import TOM
from tomrt.training.teachers.family_labels import UNKNOWN, UNKNOWN_SHARE

_MONITORED_ROWS = 2_048
# It keeps contexts near each other, so that those between them make sense for a newcomer.
_CONTEXT_DECAY = 0.02


class FamilyObjective:
    def __init__(
        self,
        model: FamilyModel,
        schema: Schema,
        lessons: MemberRows,
        chances: np.ndarray,
        validation: MemberRows,
        recipe: Recipe,
        rng: np.random.Generator,
        processes: ProcessGroup,
    ) -> None:
        """Both sets of rows hold answers. `chances` are each member's, of being drawn."""
        self._model, self._schema, self._recipe, self._rng = model, schema, recipe, rng
        self._lessons, self._draws = lessons, RowDraws(lessons.weights, rng)
        self._validation = validation.take(
            slice(None, None, 1 + len(validation) // _MONITORED_ROWS)
        )
        self._starts, self._stops = np.array([(r.start, r.stop) for r in runs(lessons.members)]).T
        drawn = lessons.members[self._starts]
        # With no teacher to answer for unknown members, real rows hide theirs now and then.
        self._hidden_members = 0 if drawn[0] == UNKNOWN else UNKNOWN_SHARE
        weights = np.where(drawn == UNKNOWN, UNKNOWN_SHARE * chances.sum(), chances[drawn])
        self._bounds = np.cumsum(weights) / weights.sum()
        self._rows = -(-recipe.rows_per_step // processes.count)
        self._in_parallel = processes.parallel(model)
        self._grid = None
        if isinstance(model.shared, TOM) and (knots := model.shared.knots_of(schema)) is not None:
            self._grid = Grid(schema, knots.cpu().numpy()[None, are_numbers(schema.columns)], rng)

    def backward(self) -> float:
        rng = self._rng
        drawn = np.searchsorted(self._bounds[:-1], rng.random(self._rows))
        rows = self._lessons.take(self._draws.between(self._starts[drawn], self._stops[drawn]))
        rows.cells[rng.random(rows.cells.shape, dtype=np.float32) < self._recipe.hidden_cells] = (
            np.nan
        )
        rows.members[rng.random(len(rows)) < self._hidden_members] = UNKNOWN
        loss = self._in_parallel(lambda: self._loss(rows, training=True))
        torch.autograd.backward(loss)
        return loss.item()

    @torch.no_grad()
    def validation(self) -> float:
        return float(self._loss(self._validation, training=False)) if len(self._validation) else 0.0

    def _loss(self, rows: MemberRows, training: bool) -> Tensor:
        model, recipe, penalties = self._model, self._recipe, []
        device = model.member_embeddings.device
        members = torch.from_numpy(rows.members).to(device)
        contexts = model.contexts(members)

        def active(h: Tensor) -> Tensor:
            passed = torch.dropout(h.relu(), recipe.dropout, training)
            if training and recipe.sparsity:
                penalties.append(recipe.sparsity * passed.mean())
            return passed

        if training:
            penalties.append(_CONTEXT_DECAY * contexts.square().mean())
        if self._grid and isinstance(model.shared, TOM):
            batch = self._grid.interpolate(rows.cells)
            batch = replace(batch, weights=batch.weights * np.float32(model.encoder_scale))
            (y,) = fast_step.forward(
                model.shared, [self._schema.outputs], [batch], active, contexts
            )
        else:
            values = torch.from_numpy(variable_values(self._schema.columns, rows.cells)).to(device)
            y = model.shared.for_task(self._schema, values, contexts)
        answers = torch.from_numpy(rows.targets).to(device)
        each = misfits(self._schema, y, answers)
        if not training and rows.weights is not None:  # Training draws its rows by them.
            each *= torch.from_numpy(rows.weights).to(device)[:, None]
        return sum(penalties, each.mean())


def misfits(schema: Schema, outputs: Tensor, answers: Tensor) -> Tensor:
    """[rows, targets] of cross-entropy or squared error, and 0 where an answer is NaN."""
    found = []
    for target, span in zip(schema.targets, spans(schema.targets), strict=True):
        y, wanted = outputs[:, span], answers[:, span].nan_to_num()
        each = (
            -wanted * y.log_softmax(dim=1)
            if isinstance(target, Category)
            else (y - wanted).square()
        )
        found.append(each.sum(dim=1) * ~answers[:, span.start].isnan())
    return torch.stack(found, dim=1)
