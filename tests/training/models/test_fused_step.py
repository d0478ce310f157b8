"""The C++ passes give the plain model's outputs and gradients."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests import samples
from tomrt.kernels._native import instruction_sets
from tomrt.schema.fields import are_numbers, starts
from tomrt.schema.scaling import variable_values
from tomrt.training.models import eager
from tomrt.training.models.fused_step import FusedStep
from tomrt.training.models.grid import Grid


def task(columns, rows, **shape):
    network, schema = samples.random_task(columns, [3, 0], fixed_knots=True, **shape)
    rng = np.random.default_rng(rows)
    choices = [range(size) if size else rng.uniform(-2.5, 3, 9) for size in columns]
    cells = np.column_stack([rng.choice([*c, np.nan], rows) for c in choices]).astype(np.float32)
    knots = network.weights["knots"][: starts(schema.columns)[-1]][are_numbers(schema.columns)]
    batch = Grid(schema, knots[None], network.architecture.scaled_sum).interpolate(cells, rng)
    return network, schema, cells, batch


def gradients(model, outputs):
    generator = torch.Generator().manual_seed(0)
    sum((y * torch.randn(y.shape, generator=generator)).sum() for y in outputs).backward()
    return {name: weight.grad for name, weight in model.named_parameters()}


def assert_alike(found, expected):
    for name, own in expected.items():
        size = max(float(own.abs().max()), 1.0)
        np.testing.assert_allclose(found[name], own, atol=2e-4 * size, err_msg=name)


@pytest.mark.parametrize("isa", instruction_sets())
@given(
    st.lists(st.sampled_from([0, 0, 0, 2, 5, 100]), min_size=1, max_size=6),
    st.sampled_from([1, 7, 60, 131]),
    st.sampled_from([1, 3, 16, 37]),
    st.sampled_from([1, 2, 3, 4]),
    st.booleans(),
    st.booleans(),
)
def test_two_tables_get_the_plain_outputs_and_gradients(
    isa, columns, rows, width, depth, shared, scaled
):
    shape = {"width": width, "depth": depth, "shared_decoder": shared, "scaled_sum": scaled}
    shape["knot_offsets"] = shared
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOMRT_ISA", isa)
        network, schema, cells, batch = task(columns, rows, **shape)
        ours, plain = eager.from_network(network), eager.from_network(network)
        step, wanted = FusedStep(ours), [schema.outputs, schema.outputs[1:]]
        found = step.outputs(step.sums([batch] * 2), wanted)
    y = plain.for_task(schema, torch.from_numpy(variable_values(schema.columns, cells)))
    assert_alike({"y": torch.cat(found, 1).detach()}, {"y": torch.cat([y, y[:, 1:]], 1).detach()})
    assert_alike(gradients(ours, found), gradients(plain, [y, y[:, 1:]]))


def test_dropout_and_the_penalty_act_on_each_relu_after_the_sum():
    network, schema, cells, batch = task([0, 4, 0], 50, width=20, depth=3, shared_decoder=True)
    ours, plain = eager.from_network(network), eager.from_network(network)
    step, passed = FusedStep(ours), []
    kept = list(2 * np.random.default_rng(0).integers(2, size=(step.relus, 50, 20)).astype("f4"))
    found = step.outputs(step.sums([batch]), [schema.outputs], kept, 0.3)

    def masked(module, given, active):
        passed.append(active * torch.from_numpy(kept[len(passed)]).view_as(active))
        return passed[-1]

    for block in (*plain.core.blocks, *plain.decoder.blocks):
        block.dropout.register_forward_hook(masked)
    y = plain.for_task(schema, torch.from_numpy(variable_values(schema.columns, cells)))
    (0.3 * sum(each.sum() for each in passed)).backward(retain_graph=True)
    assert_alike(gradients(ours, found), gradients(plain, [y]))


def test_threads_change_no_bit():
    network, schema, _, batch = task([0] * 9, 1_000, width=128, depth=3, shared_decoder=True)
    found = []
    for threads in (1, 3):
        step = FusedStep(model := eager.from_network(network), threads)
        found.append(gradients(model, step.outputs(step.sums([batch]), [schema.outputs])))
    torch.testing.assert_close(*found, rtol=0, atol=0)
