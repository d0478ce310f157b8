"""What a user says that the data means: holidays, stock-outs, past-only columns and receipts."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from dateutil.easter import easter

import tomrt
from tomrt.export import to_onnx
from tomrt.training import Table, fit


def trained(rows, path, steps=150, **time_options):
    """The loaded task, and its training's notes."""
    table = Table("t", rows, "sold", time_column="date", task_column="shop", **time_options)
    to_onnx(model := fit([table], steps=steps, width=16, progress=False), path / "m.onnx")
    return tomrt.load(path / "m.onnx", "native")["t"], "\n".join(model.summary.notes)


def days(count, shops=4, start="2021-01-04"):
    index = [pd.date_range(start, periods=count), np.arange(shops)]
    return pd.MultiIndex.from_product(index, names=["date", "shop"]).to_frame(index=False)


def sold(means, seed=0):
    return np.random.default_rng(seed).poisson(means)


def test_holidays_that_move_are_forecast_in_each_series_own_region(tmp_path):
    rows = days(1_430).assign(region=lambda rows: np.where(rows.shop < 2, "US", "DE-BY"))
    years = range(2021, 2025)
    fridays = [pd.date_range(f"{year}-11-23", periods=7, freq="W-FRI")[0] for year in years]
    is_peak = rows.date.isin(fridays) & (rows.region == "US")
    is_peak |= rows.date.isin([pd.Timestamp(easter(y)) - pd.Timedelta(days=1) for y in years])
    rows = rows.assign(sold=sold(means := 200 * (1 + is_peak)))
    task, notes = trained(rows[rows.date < "2024-03-25"], tmp_path, holidays="region")
    plan = pd.DataFrame(task.forecast(250, explain=True))
    plan = plan.merge(rows.assign(mean=means), on=["date", "shop"], suffixes=["", "_real"])
    np.testing.assert_allclose(plan.sold, plan["mean"], rtol=0.2)
    np.testing.assert_allclose(plan.sold_holidays, plan["mean"] - 200, atol=50)
    assert "up to 2039-12-31" in notes
    with pytest.warns(UserWarning, match="1 rows are past the last year whose holidays"):
        task.predict({"date": "2040-03-01", "shop": 0, "region": "US"})


@pytest.mark.parametrize("words", [(False, True), ("no", "yes"), (0, 7)])
def test_a_stock_out_is_not_demand(words, tmp_path):
    rows = days(160, 12)
    has_stock = np.random.default_rng(1).random(len(rows)) > 0.15
    rows = rows.assign(stock=np.take(words, 1 * has_stock), sold=sold(np.where(has_stock, 100, 10)))
    task, notes = trained(rows[:1_440], tmp_path, 60, available="stock")
    task.learn(rows[1_440:])
    plan = pd.DataFrame(task.forecast())
    assert plan.sold.mean() == pytest.approx(100, rel=0.03) and "nothing available" in notes
    np.testing.assert_allclose(task.predict(plan[["date", "shop"]]), plan.sold, rtol=1e-6)
    closed = task.forecast(future=[{"shop": 3, "stock": words[0]}])
    np.testing.assert_allclose(closed["sold"], plan.sold * (plan.shop != 3), rtol=1e-6)


def test_a_stock_out_that_is_told_late_takes_its_period_back(tmp_path):
    rows = days(60).assign(stock=True, sold=sold(np.full(240, 100)))
    task, _ = trained(rows[:-4], tmp_path, 4, available="stock")
    other, last = tomrt.load(tmp_path / "m.onnx")["t"], rows[-4:].assign(sold=80)
    task.learn(last)
    with pytest.warns(UserWarning, match="corrected"):
        task.learn(last.assign(stock=False))
    other.learn(last.assign(stock=False))
    np.testing.assert_allclose(task.forecast()["sold"], other.forecast()["sold"], rtol=1e-6)


def test_a_past_only_column_is_read_from_the_window_and_never_asked_for(tmp_path, cli):
    rows = days(200, 8)
    rows["visits"] = visits = np.random.default_rng(1).uniform(50, 150, len(rows))
    rows["sold"] = sold(means := 4 * np.roll(visits, 16))
    task, _ = trained(rows[:1_200], tmp_path, past_only=["visits"])
    assert task.columns == ["date", "shop"]
    rows[1_200:-16].to_csv(tmp_path / "later.csv", index=False)
    assert "periods ahead" in cli("evaluate", tmp_path / "m.onnx", tmp_path / "later.csv")[1]
    assert cli("learn", "m.onnx", "later.csv", "-o", "m.onnx")[0] == 0
    task = pickle.loads(pickle.dumps(tomrt.load(tmp_path / "m.onnx")["t"]))
    np.testing.assert_allclose(task.predict(rows[-16:][["date", "shop"]]), means[-16:], rtol=0.25)


@pytest.mark.parametrize("command", [["learn", "later.csv"], ["add", "t=later.csv:sold"]])
def test_a_lone_series_keeps_its_past_only_column_as_it_learns(tmp_path, cli, command):
    rows = pd.DataFrame({"day": range(80), "visits": np.arange(80) % 9, "sold": np.arange(80) / 3})
    table = Table("t", rows[:60], "sold", time_column="day", past_only="visits")
    to_onnx(fit([table], steps=2, progress=False), tmp_path / "m.onnx")
    rows[60:].to_csv(tmp_path / "later.csv", index=False)
    assert cli(command[0], "m.onnx", command[1], "-o", "m.onnx")[0] == 0
    assert tomrt.load(tmp_path / "m.onnx")["t"].columns == ["day"]


def test_a_column_that_gives_the_same_period_away_is_named(tmp_path):
    rows = days(80).assign(visits=np.random.default_rng(1).uniform(50, 150, 320))
    rows = rows.assign(sold=sold(4 * rows.visits))
    assert "'visits' nearly gives" in trained(rows, tmp_path, 1)[1]
    assert "visits" not in trained(rows, tmp_path, 1, past_only="visits")[1]


def receipts(count):
    rows = days(count, 3)
    rows = rows.loc[rows.index.repeat(sold(np.full(len(rows), 6)))].reset_index(drop=True)
    rng = np.random.default_rng(0)
    hours = pd.to_timedelta(rng.integers(9 * 60, 18 * 60, len(rows)), "min")
    return rows.assign(date=rows.date + hours, sold=rng.integers(1, 4, len(rows))).sort_values(
        "date"
    )


def test_receipts_are_summed_however_their_files_are_cut(tmp_path, cli):
    rows, time_options = receipts(7 * 44), {"aggregate": "sum", "period": "week"}
    task, notes = trained(rows[rows.date < "2021-10-06"], tmp_path, **time_options)
    plan, later = task.forecast(), rows[rows.date >= "2021-10-06"]
    assert plan["sold"].mean() == pytest.approx(84, rel=0.1)
    assert plan["date"][0] == np.datetime64("2021-10-04") and "2021-10-04 has not ended" in notes
    rows.to_csv(tmp_path / "all.csv", index=False)
    scores = json.loads(cli("evaluate", tmp_path / "m.onnx", tmp_path / "all.csv", "--json")[1])
    assert scores["tasks"]["t"]["wape"] < 0.25

    other = tomrt.load(tmp_path / "m.onnx")["t"]
    other.learn(later)
    for _, day in later.groupby(later.date.dt.date):
        task.learn(day)
    with pytest.warns(UserWarning, match="the very same ones were given before"):
        task.learn(rows[rows.date < "2021-10-04"])
    np.testing.assert_allclose(task.forecast()["sold"], other.forecast()["sold"], rtol=1e-5)
    assert task.forecast()["date"][0] == np.datetime64("2021-11-08")


def test_no_row_can_mean_no_sale(tmp_path):
    rows = days(300, 10).assign(sold=sold(np.full(3_000, 0.5))).query("sold > 0")
    past, later = rows[rows.date < "2021-09"], rows[rows.date >= "2021-09"]
    assert "pass --missing-periods zero" in trained(past, tmp_path, 1)[1]
    task, _ = trained(past, tmp_path, 250, missing_periods="zero")
    other = tomrt.load(tmp_path / "m.onnx")["t"]
    other.learn(later)
    for _, shop in later.groupby("shop"):
        task.learn(shop)
    np.testing.assert_allclose(task.forecast()["sold"], other.forecast()["sold"], rtol=1e-5)
    assert task.forecast()["sold"].mean() == pytest.approx(0.5, rel=0.2)


def test_receipts_with_no_flag_name_the_flag(tmp_path):
    rows = receipts(60)
    assert "--aggregate sum" in trained(rows, tmp_path, 1)[1]
    assert "--aggregate sum" in trained(rows.assign(date=rows.date.dt.date), tmp_path, 1)[1]


@pytest.mark.parametrize(
    ("time_options", "message"),
    [
        ({"holidays": "Atlantis"}, "'Atlantis' is no country or region"),
        ({"available": "stock"}, "no column 'stock'.*--available"),
        ({"available": "note"}, "'note' holds 'maybe'.*Write true and false"),
        ({"period": "week"}, "Say how, with --aggregate"),
        ({"aggregate": "max"}, "one of 'sum', 'mean', not 'max'"),
    ],
)
def test_a_wrong_time_option_names_its_cure(time_options, message, tmp_path):
    with pytest.raises(tomrt.TomrtError, match=message):
        trained(days(30).assign(sold=range(120), note="maybe"), tmp_path, 1, **time_options)


def test_a_column_for_each_period_is_told_how_to_reshape(tmp_path):
    wide = days(30).assign(sold=1).astype({"date": str}).pivot(index="shop", columns="date")
    with pytest.raises(tomrt.TomrtError, match=r"melt\(\['shop'\]"):
        trained(wide.sold.reset_index(), tmp_path, 1)


def test_the_summary_shows_seasonal_naive_and_warns_where_it_wins():
    rows = days(70, 1).assign(sold=np.resize([1.0, 90, 3, 50, 7, 200, 2], 70))
    summary = fit([Table("t", rows, "sold", time_column="date")], steps=1, progress=False).summary
    assert summary.scores[0].naive == pytest.approx(0, abs=1e-4)
    assert "seasonal naive" in str(summary) and "repeating the last season forecast" in str(summary)
