import numpy as np
import pytest
from sklearn.metrics import mean_tweedie_deviance

from tomrt.schema import likelihoods as kinds

RNG = np.random.default_rng(0)
EACH = [
    kinds.Likelihood(),
    kinds.Squashed(0, 5),
    *kinds.LOG_LINK_LOSSES.values(),
    *(kind(3) for kind in (kinds.Categorical, kinds.OneAgainstRest, kinds.SquaredHinge)),
]


@pytest.mark.parametrize("likelihood", EACH)
def test_the_gradient_is_the_slope_of_the_loss(likelihood):
    values = RNG.integers(3, size=20) if likelihood.size > 1 else RNG.uniform(0.1, 5, 20)
    outputs, predictions = RNG.normal(size=(20, likelihood.size)), likelihood.encode(1.0 * values)
    for place, step in enumerate(1e-6 * np.eye(likelihood.size)):
        rise = likelihood.loss(outputs + step, predictions) - likelihood.loss(
            outputs - step, predictions
        )
        found = likelihood.gradient(outputs, predictions)[:, place]
        np.testing.assert_allclose(found, rise / 2e-6, atol=1e-5)


@pytest.mark.parametrize("likelihood", EACH[:-2])
def test_the_whitened_slopes_square_to_the_expected_hessian(likelihood):
    outputs, steps = RNG.normal(size=(1, likelihood.size)), np.eye(likelihood.size)
    expected = likelihood.mean(outputs)
    hessian = np.vstack([likelihood.gradient(outputs + 1e-6 * s, expected) for s in steps]) / 1e-6
    (root,) = likelihood.whitened(outputs, steps[None])
    np.testing.assert_allclose(root.T @ root, hessian, atol=1e-4)


@pytest.mark.parametrize("power", [1.0, 1.5, 2.0])
def test_the_deviance_is_scikit_learns(power):
    y, mean = RNG.poisson(2, 50) + (power == 2), RNG.uniform(0.1, 4, 50)
    found = kinds.Tweedie(power).error(mean[:, None], y[:, None]).mean()
    assert found == pytest.approx(mean_tweedie_deviance(y, mean, power=power))
