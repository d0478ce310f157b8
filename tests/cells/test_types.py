"""Every type of column gives one answer, by every route."""

import collections
import datetime
import decimal
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tomrt
from tests import samples
from tomrt.export import to_onnx
from tomrt.formats.dialect import Dialect
from tomrt.jobs.predict_file import OutputOptions, predict_file
from tomrt.model.task import predictor_of
from tomrt.training import Table, fit

N = np.arange(48) * 7 % 12
WORDS = np.array(["ash", "élm", "oak"])[N % 3].tolist()
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(40 * N, "D")


def arrow(cells, kind):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(cells).cast(kind)))


NUMBERS = {
    "float16": (N / 4).astype("f2"),
    "UInt8": pd.array(N, "UInt8"),
    "Float32": pd.array(N / 8, "Float32"),
    "sparse": pd.arrays.SparseArray(N / 2),
    "decimal": [decimal.Decimal(int(n)) / 10 for n in N],
    "duration": pd.to_timedelta(90 * N, "s"),
    "arrow duration": arrow(N, pa.duration("ms")),
    "money": [f"${1_000 * n + 0.5:,.2f}" for n in N],
}
DATES = {
    "period": DAYS.to_period("M"),
    "zoned": DAYS.tz_localize("Asia/Tokyo"),
    "date": DAYS.date,
}
LABELS = {
    "interval": pd.cut(N, [-1, 3, 8, 12]),
    "bare interval": pd.arrays.IntervalArray.from_arrays(N % 3 / 2, N % 3 + 1.0),
    "uuid": [uuid.UUID(int=int(n % 3) << 100) for n in N],
    "bytes": [word.encode() for word in WORDS],
    "category": pd.Categorical(WORDS),
    "boolean": pd.array(N > 5, "boolean"),
    "time": [datetime.time(n % 3, 30) for n in N],
}
FRAME = pd.DataFrame(NUMBERS | DATES | LABELS).assign(T=N % 2, t=N % 5)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    trained = fit([Table("t", FRAME.assign(y=N / 3), "y")], steps=20, width=16, progress=False)
    to_onnx(trained, path := tmp_path_factory.mktemp("types") / "m.onnx")
    return tomrt.load(path)["t"]


def test_training_takes_each_type_for_what_it_is(task):
    fields = {field.name: field for field in predictor_of(task).schema.columns}
    assert task.columns == list(FRAME)
    assert fields["duration"].centre == 90 * N.mean()
    assert all(fields[name].source == name for name in DATES)
    assert all(not hasattr(fields[name], "labels") for name in NUMBERS)
    assert fields["interval"].labels == ("(-1, 3]", "(3, 8]", "(8, 12]")
    assert fields["bytes"].labels == ("ash", "oak", "élm")


def storable(frame):
    """Arrow has no sparse columns, and Parquet no categories of intervals."""
    types = {"sparse": float, "interval": "interval[int64, right]"}
    try:
        pa.array([uuid.UUID(int=0)])
    except pa.ArrowInvalid:  # An older Arrow.
        types["uuid"] = str
    return frame.astype({name: kind for name, kind in types.items() if name in frame})


def through_parquet(task, frame, folder):
    storable(frame).to_parquet(folder / "t.parquet", index=False)
    options = OutputOptions(allow_missing=True)
    predict_file(predictor_of(task), folder / "t.parquet", folder / "o.parquet", options, Dialect())
    return pd.read_parquet(folder / "o.parquet").y


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from(list(FRAME)), min_size=1, unique=True) | st.just(list(FRAME)),
    st.sampled_from([1, 5, 48]),
)
def test_every_route_gives_the_same_answer(task, tmp_path_factory, names, count):
    frame = FRAME[names][:count]
    routes = [
        [dict(zip(names, row, strict=True)) for row in frame.itertuples(index=False, name=None)],
        {name: list(frame[name]) for name in names},
        [row for _, row in frame.astype(object).iterrows()],
        pa.Table.from_pandas(storable(frame)),
    ]
    expected = task.predict(frame, allow_missing=True)
    for rows in routes:
        np.testing.assert_allclose(task.predict(rows, allow_missing=True), expected, atol=1e-5)
    found = through_parquet(task, frame, tmp_path_factory.mktemp("route"))
    np.testing.assert_allclose(found, expected, atol=1e-5)


OTHERS = {
    "category": [
        *(pa.array(WORDS, kind) for kind in (pa.string_view(), pa.binary_view(), pa.binary())),
        pa.array(WORDS, pa.binary()).dictionary_encode(),
        pa.compute.run_end_encode(pa.array(WORDS)),
        *(
            pl.Series(WORDS).cast(k)
            for k in (pl.Categorical, pl.Enum(sorted(set(WORDS))), pl.Binary)
        ),
        np.array(WORDS, np.dtypes.StringDType()),
    ],
    "uuid": [pl.Series(LABELS["uuid"], dtype=pl.Object), list(map(str, LABELS["uuid"]))],
    "duration": [pl.Series(90 * N * 1_000).cast(pl.Duration("ms")), list((90 * N).astype("m8[s]"))],
    "UInt8": [pl.Series(N).cast(pl.Int128), torch.tensor(N).bfloat16(), pd.Categorical(N)],
    "period": [
        pd.Series(DATES["period"]).astype("category"),
        pl.Series(DATES["period"].start_time),
    ],
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_libraries_types_mean_the_same(task, name):
    expected = task.predict(FRAME[[name]], allow_missing=True)
    for column in OTHERS[name]:
        assert (task.predict({name: column}, allow_missing=True) == expected).all(), column


def test_a_name_in_another_case_is_another_column(task):
    absent = task.predict({"T": 1}, allow_missing=True)
    assert absent == task.predict({"T": 1, "t": None}, allow_missing=True)
    assert absent != task.predict({"t": 1}, allow_missing=True)


def test_named_tuples_match_by_name(model_path):
    task, frame = tomrt.load(model_path)["meters"], samples.meters(3)
    expected = task.predict(frame)
    assert (task.predict(list(frame.iloc[:, ::-1].itertuples())) == expected).all()
    row = collections.namedtuple("Row", "load clock")(frame.load[0], frame.clock[0])
    assert task.predict(row) == expected[0]
    with pytest.raises(tomrt.TomrtError, match="no column 'clock'"):
        task.predict([collections.namedtuple("Row", "a load")(1, 2)])


def test_bfloat16_rows(model_path):
    task, rows = tomrt.load(model_path)["parts"], torch.randn(3, 9).bfloat16()
    assert (task.predict(rows)["length"] == task.predict(rows.float())["length"]).all()
