"""Run the PyTorch model as written. This defines the right answer for every backend."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomrt.backends.interface import refuse_infinity
from tomrt.family import Member, Mixed
from tomrt.kernels.folded import Floats
from tomrt.network import Network
from tomrt.schema import Schema, answers_from, scale_cells, variable_values
from tomrt.training.models.csmtl import CsMTL
from tomrt.training.models.tom import TOM

_CELLS_AT_ONCE = 2_048


Model = TOM | CsMTL
_MODELS: dict[str, type[Model]] = {"tom": TOM, "csmtl": CsMTL}


def run(model: Model, schema: Schema, scaled: Floats) -> Tensor:
    device, contexts = model.embeddings.device, None
    if isinstance(schema, Member):
        whole = np.full((len(scaled), len(schema.family.shared.columns) + 1), np.nan)
        whole[:, schema.places], whole[:, -1] = scaled, schema.row
        scaled = whole
    if isinstance(schema, Member | Mixed):
        rows, known = np.nan_to_num(scaled[:, -1]).astype(np.intp), ~np.isnan(scaled[:, -1:])
        contexts = torch.from_numpy(schema.family.contexts[rows] * known).to(device)
        schema, scaled = schema.family.shared, scaled[:, :-1]
    values = torch.from_numpy(variable_values(schema.columns, scaled))
    return model.for_task(schema, values.to(device), contexts)


@torch.no_grad()
def outputs(model: Model, schema: Schema, scaled: Floats) -> NDArray[np.float32]:
    found = np.empty((len(scaled), len(schema.outputs)), dtype=np.float32)
    size = max(8, _CELLS_AT_ONCE // max(len(schema.columns), len(schema.outputs)))
    if model.shape.fixed_knots:
        shared = schema.family.shared if isinstance(schema, Member | Mixed) else schema
        # Each part pays for the encoder at every knot, and a cell holds no vector of its own.
        size = max(8, 8 * _CELLS_AT_ONCE // max(len(shared.inputs), 8 * len(schema.outputs)))
    for start in range(0, len(scaled), size):
        found[start : start + size] = run(model, schema, scaled[start : start + size]).cpu().numpy()
    return found


def to_network(model: Model) -> Network:
    weights = {name: value.cpu().numpy().copy() for name, value in model.state_dict().items()}
    return Network(model.shape, weights)


def from_network(network: Network) -> Model:
    with torch.random.fork_rng(devices=[]):
        model = _MODELS[network.architecture.kind].shaped_like(network)
    model.load_state_dict({name: torch.tensor(value) for name, value in network.weights.items()})
    return model.eval()


def answerer(network: Network, schema: Schema) -> Callable[[Floats], NDArray[np.float64]]:
    return partial(answers, from_network(network), schema.for_network)


def answers(model: Model, schema: Schema, cells: Floats) -> NDArray[np.float64]:
    """From cells to answers, as a backend does it."""
    refuse_infinity(cells)
    return answers_from(
        schema.output_fields, outputs(model, schema, scale_cells(schema.columns, cells))
    )
