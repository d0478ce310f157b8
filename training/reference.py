"""Run the PyTorch model as written. This defines the right answer for every backend."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from tomrt.backends.interface import refuse_infinity
from tomrt.network import Network
from tomrt.schema import Floats, Schema, answers_from, scale_cells, variable_values
from tomrt.training.tom import TOM

_CELLS_AT_ONCE = 2_048


@torch.no_grad()
def outputs(model: TOM, schema: Schema, scaled: Floats) -> NDArray[np.float32]:
    device = model.embeddings.device
    z_in = model.embeddings[schema.inputs.start : schema.inputs.stop]
    z_out = model.embeddings[schema.outputs.start : schema.outputs.stop]
    found = np.empty((len(scaled), len(z_out)), dtype=np.float32)
    size = max(8, _CELLS_AT_ONCE // max(len(schema.columns), len(z_out)))
    for start in range(0, len(scaled), size):
        spread = variable_values(schema.columns, scaled[start : start + size])
        values = torch.from_numpy(spread).to(device)
        # Most of a large category's variables are in none of these rows.
        seen = ~values.isnan().all(dim=0)
        found[start : start + size] = model(values[:, seen], z_in[seen], z_out).cpu().numpy()
    return found


def to_network(model: TOM) -> Network:
    weights = {name: value.cpu().numpy().copy() for name, value in model.state_dict().items()}
    return Network(model.shape, weights)


def from_network(network: Network) -> TOM:
    with torch.random.fork_rng(devices=[]):
        model = TOM(network.architecture, len(network.weights["embeddings"]))
    model.load_state_dict({name: torch.tensor(value) for name, value in network.weights.items()})
    return model.eval()


def predictor(network: Network, schema: Schema) -> Callable[[Floats], NDArray[np.float64]]:
    """From cells to answers, as a backend does it."""
    model = from_network(network)

    def answers(cells: Floats) -> NDArray[np.float64]:
        refuse_infinity(cells)
        return answers_from(
            schema.targets, outputs(model, schema, scale_cells(schema.columns, cells))
        )

    return answers
