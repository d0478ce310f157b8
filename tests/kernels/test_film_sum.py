"""The fused kernel, as the operator that PyTorch users call."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tomrt.backends.gpu.driver import has_gpu
from tomrt.kernels.gpu.config import config_for, grid
from tomrt.kernels.ops import film_sum, unfused_film_sum

DEVICE = torch.device("cuda:0" if has_gpu() else "cpu")


def arguments(rows, variables, width, blocks):
    generator = torch.Generator().manual_seed(rows)

    def normal(*shape):
        return torch.randn(shape, generator=generator).to(DEVICE)

    x = normal(rows, variables)
    x[x.abs() < 0.2] = torch.nan
    terms = [
        normal(variables, width),
        normal(variables, width),
        normal(blocks, width, width) / width**0.5,
    ]
    return [x, *terms, normal(blocks, variables, width) / 3, normal(blocks, variables, width)]


def assert_matches_twin(given, precision="float32"):
    expected = unfused_film_sum(*(tensor.double() for tensor in given))
    size = float(expected.abs().max()) if expected.numel() else 0
    bound = {"float32": 1e-5, "float16": 3e-3}[precision] * size
    torch.testing.assert_close(film_sum(*given, precision).double(), expected, atol=bound, rtol=0)


@pytest.fixture(autouse=True)
def poisoned_outputs(monkeypatch):
    """An element that a kernel fails to write shows as NaN."""
    empty = torch.Tensor.new_empty

    def poisoned(*given, **options):
        tensor = empty(*given, **options)
        return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned)


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("width", [32, 50, 128, 256])
@settings(max_examples=6)
@given(
    rows=st.sampled_from([67, 0, 1]),
    variables=st.sampled_from([9, 0, 1]),
    blocks=st.sampled_from([2, 0, 9]),
)
def test_matches_its_twin(precision, width, rows, variables, blocks):
    assert_matches_twin(arguments(rows, variables, width, blocks), precision)


def test_any_strides():
    x, *terms = arguments(9, 5, 32, 1)
    for view in (x.T.contiguous().T, x.repeat_interleave(3, dim=1)[1:, 1::3], x[:1].expand(4, 5)):
        assert_matches_twin([view, *terms])


@pytest.mark.parametrize("strides", [(2**30, 1), (1, 2**30)])
def test_offsets_past_two_to_the_31(strides):
    x, *terms = arguments(3, 3, 32, 1)
    try:
        # Only the pages that are written take memory on a CPU.
        spread = torch.empty(2**31 + 3, device=DEVICE).as_strided((3, 3), strides)
    except RuntimeError:
        pytest.skip("cannot reserve 8 GiB")
    assert_matches_twin([spread.copy_(x), *terms])


def test_states_past_the_range_of_float16():
    x, *terms = arguments(5, 2, 32, 2)
    assert_matches_twin([1e6 * x, *terms])


def test_only_small_batches_split_their_variables():
    config = config_for(128, "float32", 90)
    assert grid(config, 1, 256, DEVICE)[1] > 1
    assert grid(config, 65_536, 256, DEVICE) == (65_536 // config.rows, 1)


def test_it_is_a_proper_operator_with_gradients():
    given = [tensor.nan_to_num().requires_grad_() for tensor in arguments(3, 2, 32, 1)]
    torch.library.opcheck(torch.ops.tomrt.film_sum, given)
    gradients = torch.autograd.grad(film_sum(*given).sum(), given)
    # Against the kernel's own slopes, since the backward pass is the reference's.
    for place, gradient in enumerate(gradients):
        step = 1e-3 * gradient / gradient.abs().max()
        above, below = (
            film_sum(*given[:place], given[place] + move, *given[place + 1 :]).double().sum()
            for move in (step, -step)
        )
        assert (above - below).item() / 2 == pytest.approx((gradient * step).sum().item(), rel=0.02)


def test_a_missing_cell_has_no_gradient():
    x, *terms = arguments(9, 5, 32, 1)
    (gradient,) = torch.autograd.grad(film_sum(x.requires_grad_(), *terms).sum(), x)
    assert x.isnan().any() and torch.equal(gradient == 0, x.isnan())


def test_wrong_arguments_are_refused():
    x, *terms = arguments(3, 2, 32, 1)
    with pytest.raises(ValueError, match="slope must be float32 of shape"):
        film_sum(x[:, :1], *terms)
    with pytest.raises(ValueError, match="widths up to 256"):
        film_sum(*arguments(1, 1, 257, 0))
