import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests import samples
from tomrt.training.models.grid import Grid


@given(
    st.lists(st.sampled_from([0, 0, 2, 5, 100]), min_size=1, max_size=6),
    st.sampled_from([1, 3, 16, 37]),
    st.sampled_from([2, 8, 16]),
    st.booleans(),
)
def test_sums_and_their_gradient_are_the_dense_products(sizes, width, knots, scaled):
    rng, schema = np.random.default_rng(sum(sizes)), samples.schema_of(sizes, [0])
    grid = np.sort(rng.normal(size=(1, sizes.count(0), knots)).astype("f4"))
    cells = np.column_stack([rng.integers(n, size=21) if n else rng.normal(size=21) for n in sizes])
    cells = np.where(rng.random(cells.shape) < 0.2, np.nan, cells).astype("f4")
    batch = Grid(schema, grid, scaled, 0.5).interpolate(cells, rng)
    dense = batch.rows.sums(np.eye(batch.points.size, dtype="f4"))

    # A column's weights add up to one, and on its knots give back its cell.
    seen = ~np.isnan(cells)
    factors = 0.5 / np.sqrt(np.maximum(seen.sum(axis=1), 1) if scaled else np.ones(21))
    variables, ends, first = batch.variables.repeat(4), iter(grid[0][:, [0, -1]]), 0
    for size, column in zip(sizes, cells.T, strict=True):
        own = (first <= variables) & (variables < first + (size or 1))
        weights = dense[:, own] / factors[:, None]
        np.testing.assert_allclose(weights.sum(axis=1), ~np.isnan(column), atol=1e-5)
        points = variables[own] - first if size else batch.points.ravel()[own]
        expected = column if size else column.clip(*next(ends))
        np.testing.assert_allclose(weights @ points, np.nan_to_num(expected), atol=1e-4)
        first += size or 1

    values, slopes = (rng.standard_normal((n, width), "f4") for n in (batch.points.size, 21))
    np.testing.assert_allclose(batch.rows.sums(values), dense @ values, atol=1e-5)
    np.testing.assert_allclose(batch.rows.transposed(slopes), dense.T @ slopes, atol=1e-5)
