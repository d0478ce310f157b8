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
    assert "1 values of 'y' lie far from all others" in found.clipping["y"]


@pytest.mark.parametrize("values", [RNG(0).lognormal(0, 2, 5_000), np.repeat([0.0, 900], [98, 2])])
def test_a_long_tail_is_not_taken_for_strays(values):
    assert inlier_range(values) == (values.min(), values.max())


def test_a_rare_group_of_large_targets_is_not_clipped():
    claims = np.where(np.arange(500) % 25, 1, 1_000) * RNG(0).uniform(1, 2, 500)
    assert inlier_range(claims, is_target=True)[1] == claims.max() > inlier_range(claims)[1]


@pytest.mark.parametrize("cause", ["flooded", "depth", None])
def test_a_few_large_targets_are_kept_only_if_a_column_predicts_them(cause):
    rng = RNG(0)
    depth, large = rng.normal(size=2_000), np.arange(2_000) % 200 == 7
    columns = {
        "flooded": np.where(large & (cause == "flooded"), "yes", "no"),
        "depth": depth + 9 * large * (cause == "depth"),
    }
    y = np.where(large, 1_000, 1) * rng.uniform(0.5, 1.5, 2_000)
    y[0] = 1e9
    found = dataset({**columns, "y": y})
    (target,) = found.schema.targets
    most = found.whole.targets.max() * target.scale + target.centre
    assert most == pytest.approx(y[large].max() if cause else 1.5, rel=0.01)
    assert found.clipping["y"].startswith("1 values" if cause else "11 values")
