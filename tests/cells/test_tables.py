"""The C++ table reader against the plain one, which reads a column at a time through Arrow."""

import datetime
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import samples
from tomrt import TomrtError
from tomrt.cells._readers import Columns, TableReader
from tomrt.cells.arrays import to_array
from tomrt.cells.columns import to_codes, to_days, to_numbers
from tomrt.cells.labels import LabelCodes
from tomrt.cells.rows import RowCounts, RowReader
from tomrt.schema.fields import Category

WHOLE = [pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32(), pa.uint32(), pa.int64()]
NUMBERS = [*WHOLE, pa.uint64(), pa.float32(), pa.float64(), pa.bool_()]


def read(kind, array, cut=0):
    """In two chunks, of which the first has an offset."""
    column = pa.chunked_array([pa.concat_arrays([array[:1], array])[1 : 1 + cut], array[cut:]])
    cells, unread = TableReader([kind]).read(Columns([column]), 0, len(array), 2)
    return None if unread else cells[0]


@given(st.lists(st.none() | st.integers(0, 100), min_size=1), st.sampled_from(NUMBERS), st.data())
def test_numbers_of_every_type(cells, kind, data):
    array = pa.array(cells, pa.int64()).cast(kind)
    found = read("number", array, data.draw(st.integers(0, len(cells))))
    np.testing.assert_array_equal(found, to_numbers(array, "x", range(len(cells))))


@given(
    st.lists(st.text(max_size=30), min_size=1, unique=True),
    st.sampled_from([pa.string(), pa.large_string(), pa.string_view()]),
    st.booleans(),
)
def test_labels_are_found_as_they_are_written(labels, kind, encoded):
    array = pa.array([*labels[::-1], None, labels[0]], kind)
    array = pa.array(array.to_pylist(), pa.string()).dictionary_encode() if encoded else array
    expected = [*reversed(range(len(labels))), np.nan, 0]
    np.testing.assert_array_equal(read(labels, array), expected)
    assert read(labels, pa.array([max(labels, key=len) + "x"], kind)) is None


@pytest.mark.parametrize("kind", NUMBERS)
def test_labels_that_are_numbers(kind):
    labels = LabelCodes((True, False) if kind == pa.bool_() else (7, 0, 1))
    array = pa.array([1, None, 0, 7]).cast(kind)
    np.testing.assert_array_equal(read(labels.written, array), to_codes(array, labels))


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns", None])
def test_dates_and_moments(unit):
    moments = [datetime.datetime(2024, 2, 29, 13, 8, 7), None, datetime.datetime(1931, 1, 1, 1)]
    array = pa.array(moments).cast(pa.timestamp(unit, "UTC") if unit else pa.date32(), safe=False)
    np.testing.assert_array_equal(read("date", array), to_days(array, "", "x", range(3)))


@pytest.mark.parametrize(
    ("kind", "array"),
    [
        ("number", pa.array([1.0, np.inf])),
        ("number", pa.array(["1"])),
        ("number", pa.array([1], pa.duration("ms"))),
        ("number", pa.array([5]).dictionary_encode()),
        ("number", pa.array(pd.period_range("2020", periods=2).array)),
        ("date", pa.array([19_000])),
        (["1"], pa.array([1.5])),
        (["1"], pa.array([[1]])),
    ],
)
def test_what_is_not_ordinary_is_left_to_the_plain_reader(kind, array):
    assert read(kind, array) is None


CONTAINERS = {
    "pandas": lambda frame: frame,
    "pandas of categories": lambda frame: frame.astype({"c1": "category"}),
    "pandas of objects": lambda frame: frame.astype(object),
    "pandas' nullable types": lambda frame: frame.convert_dtypes(),
    "Arrow": lambda frame: pa.concat_tables([pa.table(frame)[:7], pa.table(frame)[7:]]),
    "a sliced batch": lambda f: (
        pa.table(pd.concat([f[:3], f])).combine_chunks().to_batches()[0][3:]
    ),
    "Polars": pl.from_pandas,
    "Polars of categories": lambda f: pl.from_pandas(f).cast({"c1": pl.Categorical}),
    "arrays": lambda frame: {name: frame[name].to_numpy() for name in frame},
    "masked": lambda f: {**f, "c0": np.ma.masked_array(f.c0.fillna(1).to_numpy(), f.c0.isna())},
}


@pytest.mark.parametrize("rows", [40, 70_000])
@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_plain_readers_cells(container, rows):
    rng, schema = np.random.default_rng(rows), samples.schema_of([0, 3, 0, 2], [2])
    schema = replace(schema, columns=(*schema.columns[:3], Category("c3", (5, 9))))
    frame = pd.DataFrame(
        {
            "c3": rng.choice([5, 9, 9, 4], rows),
            "other": "x",
            "c0": rng.choice([0.5, np.nan, -3], rows),
            "c1": rng.choice(np.array(["v0", "v1", "v2", None]), rows),
            "c2": rng.integers(9, size=rows, dtype=np.int16),
        }
    )
    counts = RowCounts()
    chunks = RowReader(schema, 2).in_chunks(CONTAINERS[container](frame), counts)[1]
    codes = [to_codes(to_array(frame[f.name]), LabelCodes(f.labels)) for f in schema.columns[1::2]]
    expected = np.column_stack(
        [frame.c0, codes[0], frame.c2, np.where(codes[1] < 0, np.nan, codes[1])]
    )
    np.testing.assert_array_equal(np.vstack([cells for _, cells in chunks]), expected)
    assert counts.unseen["c3"] == (frame.c3 == 4).sum()


def test_infinity_is_named_by_its_row():
    table = pa.table({"c0": [1.0] * 50 + [np.inf]})
    with pytest.raises(TomrtError, match="'c0', row 51"):
        list(RowReader(samples.schema_of([0], [2])).in_chunks(table)[1])
