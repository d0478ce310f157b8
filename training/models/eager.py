"""Run a PyTorch model as it is written. This defines the right prediction for every backend."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomrt.backends.interface import refuse_infinity
from tomrt.kernels.folded import Floats
from tomrt.schema.network import Network
from tomrt.schema.scaling import predictions_from, scale_cells, variable_values
from tomrt.schema.tasks import Schema
from tomrt.training.models.csmtl import CsMTL
from tomrt.training.models.tom import TOM

_CELLS_AT_ONCE = 2_048


TorchModel = TOM | CsMTL
_MODELS: dict[str, type[TorchModel]] = {"tom": TOM, "csmtl": CsMTL}


def forward(model: TorchModel, schema: Schema, scaled: Floats) -> Tensor:
    """The network's outputs for a task's scaled cells."""
    device, contexts = model.embeddings.device, None
    if schema.family:
        series = schema.series_of(scaled)
        own = schema.family.contexts[schema.series[series]] * (series >= 0)[:, None]
        contexts = torch.from_numpy(own).to(device)
    schema, scaled = schema.shared, schema.to_shared_columns(scaled)
    values = torch.from_numpy(variable_values(schema.columns, scaled))
    return model.for_task(schema, values.to(device), contexts)


@torch.no_grad()
def outputs(model: TorchModel, schema: Schema, scaled: Floats) -> NDArray[np.float32]:
    """As `forward`, in parts that bound the memory, and as an array."""
    found = np.empty((len(scaled), len(schema.outputs)), dtype=np.float32)
    size = max(8, _CELLS_AT_ONCE // max(len(schema.columns), len(schema.outputs)))
    if model.shape.fixed_knots:
        shared = schema.shared
        # Each part pays for the encoder at every knot, and a cell holds no vector of its own.
        size = max(8, 8 * _CELLS_AT_ONCE // max(len(shared.inputs), 8 * len(schema.outputs)))
    for start in range(0, len(scaled), size):
        found[start : start + size] = (
            forward(model, schema, scaled[start : start + size]).cpu().numpy()
        )
    return found


def to_network(model: TorchModel) -> Network:
    weights = {name: value.cpu().numpy().copy() for name, value in model.state_dict().items()}
    return Network(model.shape, weights)


def from_network(network: Network) -> TorchModel:
    with torch.random.fork_rng(devices=[]):
        model = _MODELS[network.architecture.kind].shaped_like(network)
    model.load_state_dict({name: torch.tensor(value) for name, value in network.weights.items()})
    return model.eval()


def eager_predictor(network: Network, schema: Schema) -> Callable[[Floats], NDArray[np.float64]]:
    """A function from a task's cells to its predictions, in PyTorch."""
    return partial(predictions, from_network(network), schema.for_network)


def predictions(model: TorchModel, schema: Schema, cells: Floats) -> NDArray[np.float64]:
    """A task's predictions for its cells, as a backend gives them."""
    refuse_infinity(cells)
    return predictions_from(
        schema.output_fields, outputs(model, schema, scale_cells(schema.columns, cells))
    )
