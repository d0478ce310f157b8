"""The C++ passes before and after a backend, against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tomrt.kernels import _native
from tomrt.kernels.formulas import Program, cell, constant, lookup, member, slot, total, value
from tomrt.kernels.transform import LAST, Keys, Transform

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
_LEAVES = st.sampled_from([value(0), value(2), cell(1), member(), slot(0), slot(7), constant(2)])
_BINARY = "__add__ __sub__ __mul__ __truediv__ minimum maximum less equals otherwise"


def _grown(formulas):
    numbers = st.sampled_from([0.0, 1.0, -2.5, 7.0])
    return st.one_of(
        st.builds(
            lambda a, op, b: getattr(a, op)(b), formulas, _names(_BINARY), formulas | numbers
        ),
        st.builds(lambda a, op: getattr(a, op)(), formulas, _names("floor round sqrt is_missing")),
        st.builds(lambda a, b: a.only_if(b), formulas, formulas),
        st.builds(lambda a: slot(2, a) + lookup(np.arange(5) ** 2, a).in_cycle(7), formulas),
    )


def _names(text):
    return st.sampled_from(text.split())


formulas = st.lists(st.recursive(_LEAVES, _grown, max_leaves=8), min_size=1, max_size=5)


def random_transform(columns, has_keys, rows):
    rng = np.random.default_rng(rows)
    cells = np.hstack([rng.integers(-1, 10, (rows, 2)), rng.normal(0, 40, (rows, 1)).round(1)])
    cells[rng.random(cells.shape) < 0.1] = np.nan
    keys = Keys(
        [0, 1], [1, 10], np.sort(rng.choice(99, 40, False)), rng.permutation(40).astype("i4")
    )
    table = rng.normal(size=(41, 8)).astype("f4" if has_keys else "f8")
    return Transform(Program(columns), table, LAST, keys if has_keys else Keys()), cells


@given(columns=formulas, has_keys=st.booleans(), **arrays)
def test_a_transform_matches_its_twin(columns, has_keys, rows, layout, dtype):
    transform, cells = random_transform(columns, has_keys, rows)
    cells = layout(cells.astype(dtype))
    np.testing.assert_array_equal(
        transform.compiled(2).apply(cells, cells), transform.reference(cells, cells)
    )


def test_so_does_one_that_needs_more_registers_than_a_whole_block_has():
    terms = [(value(2) / count).exp().log() for count in range(1, 900)]
    whole = total(terms)
    transform, cells = random_transform([term / whole for term in terms], False, 129)
    assert transform.program.code.registers > 899
    np.testing.assert_allclose(
        transform.apply(cells, cells), transform.reference(cells, cells), 1e-9
    )


def test_rows_that_meet_a_condition_are_counted():
    program = Program([value(0)], [value(0).less(2), value(0).is_missing()])
    cells = np.resize([0, 1, 2, 3, np.nan], (1_000, 1))
    assert Transform(program).compiled().counted(cells, cells)[1:] == (0, 400, 200, 0)


@pytest.mark.parametrize("formula", [value(-5), value(2), cell(2), slot(0), lookup([], value(0))])
def test_a_formula_out_of_range_is_refused(formula):
    with pytest.raises(ValueError, match="the kernel refuses"):
        Transform(Program([formula])).apply(np.zeros((1, 2)), np.zeros((1, 2)))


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
