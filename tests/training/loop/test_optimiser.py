import copy
from dataclasses import replace

import pytest
import torch

from tomrt.schema.network import Architecture
from tomrt.training.default.recipes import DEFAULT
from tomrt.training.loop.optimiser import Optimiser
from tomrt.training.models.tom import TOM
from tomrt.training.paper.tom_training import PAPER


def moves(recipe, make_optimisers):
    """How far five steps move each weight: under ours, and under PyTorch's."""
    torch.manual_seed(0)
    start = TOM(Architecture(32, 2, 4), 5)
    ours, theirs = copy.deepcopy(start), copy.deepcopy(start)
    optimiser = Optimiser(ours, recipe, None)
    others = make_optimisers(dict(theirs.named_parameters()))
    for step in range(5):
        for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            other.grad = one.grad.normal_().clone()
        optimiser.update(1.0, step)
        for each in others:
            each.step()
    before = start.state_dict()
    return ({k: w - before[k] for k, w in m.state_dict().items()} for m in (ours, theirs))


def test_muon_is_pytorchs():
    def muon(weights):
        matrices = [w for name, w in weights.items() if name.endswith("linear.weight")]
        return [torch.optim.Muon(matrices, DEFAULT.matrix_rate, 0, momentum=0.9, ns_steps=4)]

    ours, theirs = moves(DEFAULT, muon)
    errors = [(ours[k] - w).norm() / w.norm() for k, w in theirs.items() if w.any()]
    # PyTorch's iterates in bfloat16.
    assert len(errors) == 4 and max(errors) < 0.03


@pytest.mark.parametrize(
    ("recipe", "kind"),
    [(replace(DEFAULT, matrix_rate=0), torch.optim.AdamW), (PAPER, torch.optim.Adam)],
)
def test_adam_is_pytorchs(recipe, kind):
    recipe = replace(recipe, weight_decay=0.5)

    def adam(weights):
        rate = recipe.learning_rate
        boosted = {"params": [weights.pop("embeddings")], "lr": rate * recipe.embedding_boost}
        groups = [boosted, {"params": list(weights.values())}]
        return [kind(groups, rate, (0.9, recipe.second_moment), weight_decay=0.5)]

    torch.testing.assert_close(*moves(recipe, adam), atol=1e-6, rtol=1e-4)
