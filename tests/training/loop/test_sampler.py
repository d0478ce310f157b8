import numpy as np

from tomrt.training.data.training_rows import Rows
from tomrt.training.loop.sampler import keep_subsets


def test_every_size_of_subset_is_as_likely():
    rows = Rows(np.ones((8_000, 4), np.float32), np.ones((8_000, 1), np.float32))
    kept = ~np.isnan(keep_subsets(rows, np.random.default_rng(0)).cells)
    np.testing.assert_allclose(
        np.bincount(kept.sum(axis=1)) / 8_000, [0, 0.25, 0.25, 0.25, 0.25], atol=0.02
    )
    np.testing.assert_allclose(kept.mean(axis=0), 0.625, atol=0.02)
