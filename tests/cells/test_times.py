"""Time as people write it."""

import datetime
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tomrt
from tomrt.cells.dates import CLOCK, to_day
from tomrt.export import to_onnx
from tomrt.training import Table, fit

DAYS = pd.date_range("2024-01-01", periods=300, tz="America/Los_Angeles") + pd.Timedelta(hours=20)
WEEKENDS = pd.DataFrame({"at": DAYS, "y": 10.5 + 5 * (DAYS.day_of_week >= 5)})


def trained(rows, steps=150, **options):
    return fit(
        [Table("t", rows, "y", regression=True, **options)], steps=steps, width=16, progress=False
    )


@pytest.mark.parametrize(
    "text",
    ["2024-04", "Apr 2024", "April, 2024", "4/2024", "2024M04", "2024-Q2", "Q2 2024", "2024-W14"],
)
def test_a_month_quarter_or_week_is_its_first_day(text):
    assert to_day(text, "") == to_day("2024-04-01", "")


@pytest.mark.parametrize(
    "cell", ["13:30", "1:30 PM", "1:30p.m.", "13:30:00", datetime.time(13, 30)]
)
def test_a_time_of_day_is_a_share_of_one_and_no_date(cell):
    assert to_day(cell, CLOCK) == 13.5 / 24 and to_day(cell, "") is None


def test_hours_are_learned_from_text_and_read_from_any_container(cli):
    minutes = np.random.default_rng(0).integers(1_440, size=400)
    times = [datetime.time(*divmod(each, 60)) for each in minutes.tolist()]
    rows = pd.DataFrame({"at": [t.strftime("%H:%M") for t in times], "y": np.sin(minutes / 230)})
    to_onnx(trained(rows), "m.onnx")
    task = tomrt.load("m.onnx")["t"]
    expected = task.predict(rows)
    assert np.std(expected - rows.y) < 0.1
    for given in (pa.table({"at": times}), [{"at": t} for t in times]):
        np.testing.assert_allclose(task.predict(given), expected, atol=1e-6)
    assert task.explain(rows[:1]).display_data[0, 0].startswith(rows["at"][0].lstrip("0"))
    rows.to_csv("t.csv", index=False)
    assert cli("predict", "m.onnx", "t.csv", "--dates", "dmy", "-o", "out.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("out.csv").y, expected, atol=1e-6)
    with pytest.raises(tomrt.TomrtError, match="not a time of day"):
        task.predict({"at": "25:61"})


@pytest.mark.parametrize("as_text", [False, True])
def test_a_model_keeps_its_zone(as_text, cli):
    to_onnx(trained(WEEKENDS.astype({"at": str}) if as_text else WEEKENDS), "m.onnx")
    task = tomrt.load("m.onnx")["t"]
    expected = task.predict({"at": DAYS.tz_localize(None)})
    np.testing.assert_allclose(expected, WEEKENDS.y, atol=1)
    for zone in ("UTC", "Asia/Tokyo", DAYS.tz):
        rows = pd.DataFrame({"at": DAYS.tz_convert(zone)})
        for given in (rows, rows.astype(str), rows.to_dict("records"), pa.table(rows)):
            np.testing.assert_allclose(task.predict(given), expected, atol=1e-6)
        rows.to_csv("t.csv", index=False)
        assert cli("predict", "m.onnx", "t.csv", "-o", "out.csv")[0] == 0
        np.testing.assert_allclose(pd.read_csv("out.csv").y, expected, atol=1e-5)
    with pytest.raises(tomrt.TomrtError, match="not a date"):
        task.predict({"at": 1_710_000_000_000})


def test_milliseconds_are_read_and_other_numbers_refused():
    rows = WEEKENDS.assign(at=DAYS.tz_localize(None))
    task = trained(rows, 10)["t"]
    records = [{"at": at.value // 10**6} for at in rows["at"]]
    for given in (records, pd.DataFrame(records), json.loads(json.dumps(records), parse_int=float)):
        np.testing.assert_allclose(task.predict(given), task.predict(rows), atol=1e-6)
    for number in (19_800, 1_710_000_000, 1_710_000_000_000_000):
        for given in ({"at": number}, pd.DataFrame({"at": [number] * 40})):
            with pytest.raises(tomrt.TomrtError, match="not a date"):
                task.predict(given)


@pytest.mark.parametrize("name", ["at", None])
def test_an_index_is_used_where_it_is_wanted_and_else_noted(name):
    rows = WEEKENDS.assign(x=np.arange(300) % 3)
    indexed = rows.set_index("at").rename_axis(name)
    assert "left out the index" in " ".join(trained(indexed, 2).summary.notes)
    task = trained(rows, 4)["t"]
    for count in (3, 300):
        for options in ({}, {"allow_missing": True}):
            np.testing.assert_array_equal(
                task.predict(indexed[:count], **options), task.predict(rows[:count])
            )
    assert trained(indexed, 2, time_column="at")["t"].columns == ["x", "at"]
