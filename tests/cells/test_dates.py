import datetime
import io
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tomrt
from tomrt.cells.columns import to_days
from tomrt.cells.dates import to_day
from tomrt.export import task_to_onnx, to_onnx
from tomrt.training import Table, fit
from tomrt.training.data.dataset import prepare

SPELLINGS = {
    "%Y-%m-%d": "",
    "%Y/%m/%d": "",
    "%d.%m.%Y": "",
    "%d %B %Y": "",
    "%a, %d %b %Y": "",
    "%d-%b-%y": "",
    "%B %d, %Y": "",
    "%d/%m/%Y": "dmy",
    "%m/%d/%y": "mdy",
    "%Y-%m-%dT%H:%M:%S": "",
    "%Y-%m-%d %H:%M:%S+00:00": "",
    "%m/%d/%Y %I:%M:%S %p": "mdy",
}


def sales(count=400):
    days = pd.Timestamp("2022-01-01") + pd.to_timedelta(
        np.random.default_rng(0).integers(900, size=count), "D"
    )
    return pd.DataFrame(
        {"day": days, "sold": 10.0 * (days.day_of_week >= 5) + (days - days.min()).days / 200}
    )


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    found = tmp_path_factory.mktemp("dates") / "m.onnx"
    to_onnx(fit([Table("sales", sales(), "sold")], steps=150, width=32, progress=False), found)
    return found


@given(st.datetimes(datetime.datetime(1969, 1, 1), datetime.datetime(2068, 1, 1)))
def test_every_spelling_gives_the_same_day_by_cell_and_by_column(moment):
    for spelling, order in SPELLINGS.items():
        text = moment.strftime(spelling)
        exact = datetime.datetime.strptime(text, spelling).replace(tzinfo=datetime.UTC)
        expected = pytest.approx(exact.timestamp() / 86_400, abs=1e-9)
        assert to_day(text, order) == to_day(exact, order) == expected
        assert to_days(pa.array([text, None]), order, "d", range(2))[0] == expected


@pytest.mark.parametrize(
    "cell", ["03/05/2024", "2024-13-01", "30 Feb 2024", "1.2.10", 20241305, "soon"]
)
def test_what_is_not_surely_a_date_is_none(cell):
    assert to_day(cell, "") is None


def test_a_trend_and_a_weekday_are_learned_and_any_container_gives_them(path):
    task, frame = tomrt.load(path)["sales"], sales(40)
    expected = task.predict(frame)
    assert task.columns == ["day"] and np.abs(expected - frame.sold).mean() < 0.5
    for rows in (
        pl.from_pandas(frame),
        frame.to_dict("records"),
        {"day": frame.day.dt.date.tolist()},
        [[text] for text in frame.day.dt.strftime("%d %b %Y")],
        frame[["day"]].to_numpy(),
    ):
        np.testing.assert_array_equal(task.predict(rows), expected)
    assert task.predict({"day": None}) == task.predict(pd.DataFrame({"day": [pd.NaT]}))
    with pytest.raises(tomrt.TomrtError, match="'day', row 1: '19000' is not a date"):
        task.predict({"day": 19_000})


def test_the_one_task_graph_takes_days(path, tmp_path):
    task_to_onnx(path, "sales", tmp_path / "t.onnx")
    days = (sales(9).day - pd.Timestamp(0)).dt.days.to_numpy(float)
    (found,) = onnxruntime.InferenceSession(tmp_path / "t.onnx").run(None, {"day": days})
    np.testing.assert_allclose(found, tomrt.load(path)["sales"].predict(sales(9)), atol=1e-3)


def test_training_finds_the_order_or_asks_for_it():
    def cells(frame, **options):
        return prepare(Table("t", frame, "sold", **options), np.random.default_rng(0)).whole.cells

    frame = sales()
    np.testing.assert_array_equal(
        cells(frame.assign(day=frame.day.dt.strftime("%m/%d/%Y"))), cells(frame)
    )
    early = frame[frame.day.dt.day <= 12]
    unclear = early.assign(day=early.day.dt.strftime("%d/%m/%Y"))
    with pytest.raises(tomrt.TomrtError, match="--dates dmy or --dates mdy"):
        cells(unclear)
    np.testing.assert_array_equal(cells(unclear, dates="dmy"), cells(early))


def test_a_file_settles_its_own_order_or_the_flag_does(cli, path):
    def predicted(text, *flags):
        Path("sales.csv").write_text(f"day\n{text}\n")
        status, out, err = cli("predict", path, "sales.csv", *flags)
        return err if status else pd.read_csv(io.StringIO(out)).sold[0]

    expected = predicted("2023-03-05")
    assert predicted("03/05/2023\n03/25/2023") == predicted("5/3/23", "--dates", "dmy") == expected
    assert "--dates" in predicted("03/05/2023")
    assert "row 2" in predicted("25/03/2023\n03/25/2023")
