"""TOM or csMTL with a context vector for each member of a family, as it is trained."""

import numpy as np
import torch
from torch import Tensor, nn

from tomrt.kernels.folded import Float32s
from tomrt.schema.network import Network
from tomrt.training.models import eager
from tomrt.training.models.snapshot import Snapshot
from tomrt.training.models.tom import TOM

# Contexts are mixed from this many directions. Few let a new member find its place from few rows.
RANK = 32


class FamilyModel(nn.Module):
    """A shared network and its members' contexts, which are a low-rank product while they train."""

    def __init__(self, shared: eager.TorchModel, members: int, columns: int) -> None:
        super().__init__()
        self.shared = shared
        self.member_embeddings = nn.Parameter(torch.zeros(members, RANK))
        self.directions = nn.Linear(RANK, shared.shape.width)
        nn.init.zeros_(self.directions.bias)
        # A member could not be one more term of a sum that is scaled by its count of terms.
        if isinstance(shared, TOM):
            shared.sum_factor = columns**-0.5

    def contexts(self, members: Tensor) -> Tensor:
        """These members' context vectors. An unknown member is -1, and gets zeros."""
        known: Tensor = self.directions(self.member_embeddings[members])
        return known * (members >= 0)[:, None]

    @torch.no_grad()
    def all_contexts(self) -> Float32s:
        return np.asarray(self.directions(self.member_embeddings).cpu().numpy())

    def network(self) -> Network:
        return network_of(self.shared)


def network_of(shared: eager.TorchModel) -> Network:
    """A model's weights as arrays, with TOM's `sum_factor` inside them, which a ReLU passes
    through.
    """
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


Student = eager.TorchModel | FamilyModel


def snapshot(model: Student) -> Snapshot:
    if isinstance(model, FamilyModel):
        return Snapshot(model.network(), model.all_contexts())
    return Snapshot(eager.to_network(model))
