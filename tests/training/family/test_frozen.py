import numpy as np
import torch

from tomrt.compiler.fold import fold
from tomrt.compiler.probes import probe_cells
from tomrt.schema.scaling import scale_cells, variable_values
from tomrt.training.family.frozen import FrozenNetwork
from tomrt.training.models import eager
from tomrt.training.results.trained import contents_of


def test_the_frozen_network_has_pytorchs_outputs_and_derivatives(family):
    (own,) = contents_of(family).families
    network, schema = contents_of(family).network_of(own.shared), own.shared
    cells = scale_cells(schema.columns, probe_cells(fold(network, schema), len(own.members)))
    contexts = torch.tensor(own.contexts, requires_grad=True)
    values = torch.from_numpy(variable_values(schema.columns, cells))
    expected = eager.from_network(network).for_task(schema, values, contexts)
    frozen = FrozenNetwork(network, schema)
    outputs, slopes = frozen.with_slopes(frozen.sums(cells) + own.contexts)
    np.testing.assert_allclose(outputs, expected.detach(), atol=1e-4)
    for output in range(expected.shape[1]):
        (gradient,) = torch.autograd.grad(expected[:, output].sum(), contexts, retain_graph=True)
        np.testing.assert_allclose(slopes[:, output], gradient, atol=1e-4)
