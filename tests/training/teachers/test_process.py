import numpy as np
import pytest
import torch

from tomrt.training.loop.budget import Budget
from tomrt.training.teachers.process import fit_process, search


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    members, x = np.sort(rng.integers(8, size=120)), rng.normal(size=(120, 3)).astype("f4")
    y = (np.sin(x[:, :1]) + (members[:, None] % 3 - 1) + rng.normal(0, 0.2, (120, 1))).astype("f4")
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    return search(x, members, y, torch.arange(3), rng, 30, 120, Budget()), x, members, y


def test_the_search_finds_the_column_that_matters_and_the_noise(problem):
    kernel = problem[0]
    assert kernel.shared.sharpness.argmax() == 0 and 0.02 < kernel.noise < 0.08


@pytest.mark.parametrize("row", [0, 57, 119])
def test_left_out_answers_are_those_of_a_process_without_the_row(problem, row):
    kernel, x, members, y = problem
    whole, kept = fit_process(*problem, None), np.arange(len(x)) != row
    without = fit_process(kernel, x[kept], members[kept], y[kept], None)
    expected = without.predict(x[[row]].numpy(), members[[row]])
    np.testing.assert_allclose(whole.left_out[[row]], expected, atol=1e-3)


def test_the_low_rank_process_is_near_the_exact_one(problem):
    _, x, members, _ = problem
    exact, near = (fit_process(*problem, np.random.default_rng(0), most) for most in (None, 100))
    assert len(near.anchors) == 100
    np.testing.assert_allclose(near.left_out, exact.left_out, atol=0.03)
    asked = x.numpy()[::-1].copy(), members
    np.testing.assert_allclose(near.predict(*asked), exact.predict(*asked), atol=0.03)
