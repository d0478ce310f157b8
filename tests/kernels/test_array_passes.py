"""The C++ passes before and after a backend, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tomrt.kernels import _native
from tomrt.kernels.transform import NONE, Step, Transform

LAYOUTS = {
    "by row": lambda x: x,
    "by column": np.asfortranarray,
    "backwards": lambda x: x[::-1].copy()[::-1],
    "with gaps": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
}
arrays = {
    "rows": st.sampled_from([0, 1, 2, 129, 50_000]),
    "layout": st.sampled_from(list(LAYOUTS.values())),
    "dtype": st.sampled_from(["f4", "f8"]),
}
slots = st.integers(NONE, 2)
steps = st.builds(Step, st.integers(0, 3), st.sampled_from([0.0, 1.0, 7.0, 365.2425]), slots, slots)


@given(steps=st.lists(steps, min_size=1, max_size=5), **arrays)
def test_a_transform_matches_its_twin(steps, rows, layout, dtype):
    rng = np.random.default_rng(rows)
    cells = rng.normal(0, 20_000, (rows, 4))
    cells[:, -1] = rng.integers(-2, 8, rows)
    cells[rng.random(cells.shape) < 0.1] = np.nan
    cells, transform = layout(cells.astype(dtype)), Transform(steps, rng.normal(size=(6, 3)))
    np.testing.assert_array_equal(
        transform.compiled(2)(cells, cells), transform.reference(cells, cells)
    )


@pytest.mark.parametrize("step", [Step(-1), Step(0, factor=0), Step(2)])
def test_a_step_out_of_range_is_refused(step):
    with pytest.raises(ValueError, match="the kernel refuses"):
        Transform([step]).apply(np.zeros((1, 2)), np.zeros((1, 2)))


@given(order=st.sampled_from("CF"), odd=st.sampled_from([0, np.nan, -np.inf]), **arrays)
def test_a_checked_copy_is_whole_and_says_what_it_met(rows, layout, dtype, order, odd):
    source = np.random.default_rng(rows).normal(size=(rows, 3)).astype(dtype)
    source[-1:, 1] = odd
    copy = np.ones(source.shape, dtype, order)
    found = _native.copy_checked(layout(source), copy, 2)
    np.testing.assert_array_equal(copy, source)
    assert found == (np.isinf(source).any(), np.isnan(source).any())


@given(st.integers(1, 20))
def test_the_most_likely_class_is_the_first_of_equals(classes):
    tied = np.random.default_rng(classes).integers(3, size=(200, classes + 1)).astype(float)[:, 1:]
    np.testing.assert_array_equal(_native.most_likely(tied), tied.argmax(axis=1))
