"""Periods, their spellings and their seasons."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tomrt
from tomrt.backends import sessions
from tomrt.export import task_to_onnx, to_onnx
from tomrt.forecast.frequency import Frequency
from tomrt.training import Table, fit
from tomrt.training.forecast.frequencies import frequency_of


def days(times):
    return pd.DatetimeIndex(times).to_numpy("M8[s]").astype(float) / 86_400


def fiscal(pattern, **rule):
    """The first day of each period, of years that pandas lays out."""
    ends = pd.date_range("2010", periods=14, freq=pd.offsets.FY5253(**rule))
    return pd.DatetimeIndex(
        [end + pd.Timedelta(days=1 + 7 * w) for end in ends for w in np.cumsum([0, *pattern[:-1]])]
    )


RETAIL = fiscal([4, 4, 5] * 4, weekday=5, startingMonth=1, variation="nearest")
CALENDARS = {
    "5 minutes": pd.date_range("2024-03-01 08:00", periods=160, freq="5min"),
    "1 hour": pd.date_range("2024-03-01", periods=160, freq="h"),
    "1 day": pd.date_range("2024-02-01", periods=160),
    "1 business day": pd.bdate_range("2024-03-01", periods=160),
    "1 business day, of six": pd.bdate_range(
        "2024-03-01", periods=160, freq="C", weekmask="1111011"
    ),
    "1 week": pd.date_range("2020-01-05", periods=160, freq="W"),
    "2 weeks": pd.date_range("2020-01-05", periods=160, freq="2W"),
    "1 half month": pd.date_range("2020-01-15", periods=160, freq="SME"),
    "1 half month, from the first": pd.date_range("2020-01-01", periods=160, freq="SMS"),
    "1 fiscal period": RETAIL[:160],
    "1 fiscal period, by its end": RETAIL[:160] - pd.Timedelta(days=1),
    "1 fiscal period, of 13": fiscal([4] * 13, weekday=4, startingMonth=8, variation="last")[:160],
    "1 month": pd.date_range("1895-01-31", periods=160, freq="ME"),
    "1 quarter": pd.date_range("1980-03-31", periods=160, freq="QE"),
    "1 year": pd.date_range("1850-01-01", periods=160, freq="YS"),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_a_frequency_is_found_from_rows_with_gaps_and_goes_on_rightly(name):
    times = days(CALENDARS[name])
    seen = np.delete(times[:110], [7, 30])
    frequency = frequency_of(seen, np.zeros(len(seen), int), True)
    assert frequency.name == name.split(",")[0]
    np.testing.assert_array_equal(frequency.periods(times), np.arange(160))
    np.testing.assert_allclose(frequency.times(np.arange(160)), times, atol=1e-5, rtol=0)


@given(st.lists(st.floats(-600_000, 2_000_000), min_size=1, max_size=50))
def test_any_day_falls_in_the_month_that_numpy_says(times):
    months = np.floor(times).astype("M8[D]").astype("M8[M]").astype(float)
    np.testing.assert_array_equal(Frequency("months", 0.0, 1.0).periods(np.array(times)), months)


def model_of(rows, time_column, steps=30, **options):
    return fit(
        [Table("t", rows, "y", time_column=time_column)], steps=steps, progress=False, **options
    )


def noisy(means):
    return np.random.default_rng(0).normal(means, 2)


MONTHS, WEEKS = (
    pd.date_range("1967-01", periods=72, freq="MS"),
    pd.date_range("2011-01-03", periods=313, freq="7D"),
)
ISO, HOURS = WEEKS.isocalendar().astype(int), pd.date_range("2024-03-04", periods=600, freq="h")
SPELLINGS = {
    "197001": ({"at": MONTHS.strftime("%Y%m").astype(int)}, MONTHS.month == 5),
    "year,month": ({"Yr": MONTHS.year, "Mo": MONTHS.month}, MONTHS.month == 5),
    "name,year": ({"name": MONTHS.strftime("%b"), "year": MONTHS.year}, MONTHS.month == 5),
    "year,quarter": (
        {"a": np.arange(72) // 4 + 2000, "b": np.arange(72) % 4 + 1},
        np.arange(72) % 4 == 2,
    ),
    "year,period": (
        {"a": np.arange(78) // 13 + 2000, "b": np.arange(78) % 13 + 1},
        np.arange(78) % 13 == 2,
    ),
    "2015-W53": ({"at": WEEKS.strftime("%G-W%V")}, ISO.week == 6),
    "201553": ({"at": (ISO.year * 100 + ISO.week).to_numpy()}, ISO.week == 6),
    "year,week": ({"year": ISO.year.to_numpy(), "week": ISO.week.to_numpy()}, ISO.week == 6),
    "date,hour": ({"date": HOURS.strftime("%d.%m.%Y"), "h": HOURS.hour}, HOURS.hour == 7),
    "twice a month": ({"at": CALENDARS["1 half month"]}, np.arange(160) % 24 == 15),
    "fiscal periods": ({"at": RETAIL[:96]}, np.arange(96) % 12 == 10),
    "the day and the week": ({"at": HOURS}, (HOURS.hour == 7) & (HOURS.day_of_week < 5)),
    "month's end": ({"at": (DAYS := pd.date_range("2023-01-01", periods=300))}, DAYS.is_month_end),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_peak_comes_when_it_is_due(name, tmp_path):
    columns, is_peak = SPELLINGS[name]
    rows = pd.DataFrame(columns).assign(y=noisy(means := 50 + 100 * np.asarray(is_peak)))
    past, later = rows[: (cut := len(rows) * 5 // 6)], rows[cut:]
    to_onnx(model_of(past, list(columns)), tmp_path / "m.onnx")
    found = tomrt.load(tmp_path / "m.onnx")["t"].predict(later[:60])
    np.testing.assert_allclose(found, means[cut:][:60], rtol=0.3)


def test_any_day_of_a_month_asks_for_that_month():
    task = model_of(
        {"at": MONTHS + pd.offsets.MonthEnd(), "y": noisy(10 * MONTHS.month + 50)}, "at"
    )["t"]
    first, middle, last, after = task.predict(
        {"at": ["1973-02-01", "14 Feb 1973", "1973-02-28", "1973-03-01"]}
    )
    assert first == middle == last != after


def test_a_time_in_parts_from_the_command_and_in_a_graph(cli, tmp_path):
    rows = pd.DataFrame(SPELLINGS["year,month"][0]).assign(y=noisy(10 * MONTHS.month + 50))
    rows[:60].to_csv("past.csv", index=False)
    pd.concat([rows[60:], pd.DataFrame({"Yr": ["TOTAL"]})]).to_csv("later.csv", index=False)
    status, out, _ = cli(
        "train", "past.csv:y", "--time-column", "Yr,Mo", "--steps", 9, "-o", "m.onnx"
    )
    assert status == 0 and "1 month and a season of 12" in out and "horizon of 12 periods" in out
    status, out, err = cli("predict", "m.onnx", "later.csv")
    assert status == 0 and "no proper time were answered for the next period: 1" in err
    task_to_onnx("m.onnx", "past", "task.onnx")
    feed = {name: rows[name][60:].to_numpy(float) for name in ("Yr", "Mo")}
    found = sessions.start((tmp_path / "task.onnx").read_bytes(), 1).run(["y"], feed)[0]
    np.testing.assert_allclose(found, pd.read_csv(io.StringIO(out)).y[:12], rtol=1e-5)


@pytest.mark.parametrize(
    "spelled", [lambda times: times, lambda times: times.strftime("%Y-%m-%d %H:%M%z")]
)
def test_hours_keep_their_shape_when_the_clocks_go_back_and_both_repeated_ones_count(
    spelled, tmp_path
):
    times = pd.date_range("2023-10-10", "2023-10-31", freq="h", tz="Europe/London")
    rows = pd.DataFrame({"at": spelled(times), "y": noisy(means := 40 + 120 * (times.hour == 7))})
    repeated = int(np.flatnonzero(np.diff(times.hour) == 0)[0])
    to_onnx(model_of(rows[: repeated - 30], "at"), tmp_path / "m.onnx")

    def after(*files):
        task = tomrt.load(tmp_path / "m.onnx")["t"]
        for file in files:
            task.learn(file)
        return task.predict(rows[repeated + 2 :])

    np.testing.assert_allclose(after(), means[repeated + 2 :], rtol=0.2)
    first, second = rows[repeated - 30 : repeated + 1], rows[repeated + 1 : repeated + 2]
    np.testing.assert_allclose(after(first, second), after(pd.concat([first, second])), rtol=1e-5)
    assert (after(first, second) != after(first)).any()


def test_a_weekend_is_no_business_day(tmp_path):
    to_onnx(
        model_of({"at": CALENDARS["1 business day"], "y": noisy(np.full(160, 50))}, "at"),
        tmp_path / "m.onnx",
    )
    with pytest.warns(
        UserWarning, match="skipped 1 row from weekdays that training had none of: row 2"
    ):
        tomrt.load(tmp_path / "m.onnx")["t"].learn(
            {"at": ["2024-10-11", "2024-10-12"], "y": [50, 0]}
        )


def test_columns_that_make_no_time_are_refused():
    with pytest.raises(tomrt.TomrtError, match="'a', 'b' do not make a time"):
        model_of({"a": np.arange(40) % 5, "b": np.arange(40) % 7, "y": noisy(np.zeros(40))}, "a,b")
