"""TOM or csMTL with a context vector for each member of a family, as it is trained."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tomrt.editing.frozen import Snapshot
from tomrt.editing.joining import RANK
from tomrt.kernels.folded import Float32s
from tomrt.network import Architecture, Network
from tomrt.schema import Schema, starts
from tomrt.training.models import eager
from tomrt.training.models.csmtl import CsMTL
from tomrt.training.models.tom import TOM


class FamilyModel(nn.Module):
    def __init__(self, shared: eager.Model, members: int, columns: int) -> None:
        super().__init__()
        self.shared = shared
        self.member_embeddings = nn.Parameter(torch.zeros(members, RANK))
        self.directions = nn.Linear(RANK, shared.shape.width)
        nn.init.zeros_(self.directions.bias)
        # A member could not be one more term of a sum that is scaled by its count of terms.
        if isinstance(shared, TOM):
            shared.sum_factor = columns**-0.5

    def contexts(self, members: Tensor) -> Tensor:
        """Zero for an unknown member, which is -1."""
        known: Tensor = self.directions(self.member_embeddings[members])
        return known * (members >= 0)[:, None]

    @torch.no_grad()
    def all_contexts(self) -> Float32s:
        return np.asarray(self.directions(self.member_embeddings).cpu().numpy())

    def network(self) -> Network:
        return network_of(self.shared)


def network_of(shared: eager.Model) -> Network:
    """With TOM's `sum_factor` inside the weights. A ReLU passes a positive factor through."""
    network = eager.to_network(shared)
    weights, shape = network.weights, network.architecture
    if isinstance(shared, TOM):
        scaled = [weights["encoder.film.weight"], weights["encoder.film.bias"]]
        scaled += [weights["knot_offsets"]] if shape.knot_offsets else []
        for block in shape.blocks("encoder"):
            shifts = (weights[f"{block}.film.{part}"][shape.width :] for part in ("weight", "bias"))
            scaled += [weights[f"{block}.linear.bias"], *shifts]
        for weight in scaled:
            weight *= shared.sum_factor
    return network


Student = eager.Model | FamilyModel


def untrained(
    shape: Architecture, tasks: Sequence[Schema], deviation: float, skip_init: bool
) -> eager.Model:
    """`deviation` is that of TOM's embeddings."""
    if shape.kind == "tom":
        model: eager.Model = TOM(shape, tasks[-1].outputs.stop, deviation)
    else:
        sizes = starts(tasks[0].primary)[-1], len(tasks[0].outputs)
        model = CsMTL(shape, tasks[-1].first_variable + 1, *sizes)
    if not skip_init:
        model.open_blocks()
    return model


def snapshot(model: Student) -> Snapshot:
    if isinstance(model, FamilyModel):
        return Snapshot(model.network(), model.all_contexts())
    return Snapshot(eager.to_network(model))
