import numpy as np
import pytest

from tests.samples import dataset
from tomrt.training.data.outliers import inlier_range

RNG = np.random.default_rng


def test_one_wild_value_does_not_flatten_a_column_or_a_target():
    x = RNG(0).normal(size=200)
    y = 2 * x + RNG(1).normal(0, 0.5, 200)
    x[3], y[7] = -1e9, 999_999
    found = dataset({"x": x, "y": y})
    assert 0.8 < found.schema.columns[0].scale < 1.2 and 1.7 < found.schema.targets[0].scale < 2.5
    assert np.abs(found.whole.targets).max() < 4
    assert "1 values of 'y' lie far from all others" in found.notes[0]


@pytest.mark.parametrize("values", [RNG(0).lognormal(0, 2, 5_000), np.repeat([0.0, 900], [98, 2])])
def test_a_long_tail_is_not_taken_for_strays(values):
    assert inlier_range(values) == (values.min(), values.max())


def test_a_rare_group_of_large_targets_is_not_clipped():
    claims = np.where(np.arange(500) % 25, 1, 1_000) * RNG(0).uniform(1, 2, 500)
    assert inlier_range(claims, is_target=True)[1] == claims.max() > inlier_range(claims)[1]
