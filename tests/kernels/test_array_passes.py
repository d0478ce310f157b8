"""The C++ passes before and after a backend, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tomrt.kernels import _native
from tomrt.kernels.transform import (
    IS_LATER,
    LAST,
    LOG_GAP,
    MEMBER,
    NONE,
    Keys,
    Step,
    Timing,
    Transform,
)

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


def some_steps(source, **fields):
    return st.builds(lambda **chosen: Step(**chosen), source=source, **fields)


periods = st.sampled_from([0.0, 1.0, 7.0, 365.2425])
steps = some_steps(st.integers(0, 3), period=periods, factor=slots, shift=slots)


@given(steps=st.lists(steps, min_size=1, max_size=5), **arrays)
def test_a_transform_matches_its_twin(steps, rows, layout, dtype):
    rng = np.random.default_rng(rows)
    cells = rng.normal(0, 20_000, (rows, 4))
    cells[:, -1] = rng.integers(-2, 8, rows)
    cells[rng.random(cells.shape) < 0.1] = np.nan
    cells, transform = layout(cells.astype(dtype)), Transform(steps, rng.normal(size=(6, 3)))
    np.testing.assert_array_equal(
        transform.compiled(2).apply(cells, cells), transform.reference(cells, cells)
    )


remembering_steps = some_steps(
    st.sampled_from([NONE, MEMBER, LOG_GAP, IS_LATER, 2]),
    factor=slots,
    shift=slots,
    weight=st.sampled_from([1.0, -0.5]),
    offset=st.sampled_from([0.0, 3.0]),
    extra=st.sampled_from([NONE, 0]),
    extra_weight=st.just(0.25),
    limit=st.sampled_from([np.inf, 2.0]),
) | some_steps(st.just(NONE), slot=st.integers(0, 1), seasons=st.sampled_from([0, 7]))


@given(steps=st.lists(remembering_steps, min_size=1, max_size=6), monthly=st.booleans(), **arrays)
def test_so_does_one_with_keys_and_a_clock(steps, monthly, rows, layout, dtype):
    rng = np.random.default_rng(rows)
    cells = np.hstack([rng.integers(-1, 10, (rows, 2)), rng.normal(0, 40_000, (rows, 1))])
    cells[rng.random(cells.shape) < 0.1] = np.nan
    keys = Keys(
        [0, 1], [1, 10], np.sort(rng.choice(99, 40, False)), rng.permutation(40).astype("i4")
    )
    table, timing = rng.normal(size=(41, 8)).astype("f4"), Timing(2, 4.0, 3.0, monthly, 10.0)
    cells, transform = layout(cells.astype(dtype)), Transform(steps, table, LAST, keys, timing)
    np.testing.assert_allclose(
        transform.compiled(2).apply(cells, cells), transform.reference(cells, cells), 1e-12, 1e-12
    )


@pytest.mark.parametrize(
    "step", [Step(-5), Step(0, factor=0), Step(2), Step(0, slot=0), Step(0, extra=2)]
)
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
