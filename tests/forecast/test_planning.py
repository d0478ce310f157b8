"""`forecast`: the next periods, their totals and their reasons, from Python and the command."""

import numpy as np
import pandas as pd
import pytest

import tomrt
from tests.forecast.panel import LATER, PAST, trained
from tomrt.forecast.planning import plan
from tomrt.model.task import predictor_of

KEYS, QUANTILES = ["store", "item"], ["sold_q0.05", "sold_q0.5", "sold_q0.95"]
FUTURE = pd.concat(LATER[:8], ignore_index=True).drop(columns="sold")


@pytest.fixture(scope="module")
def task(sales_path):
    return tomrt.load(sales_path, "native")["sales"]


def plan_of(task, periods=8, future=FUTURE, **options):
    return pd.DataFrame(task.forecast(periods, future=future, **options))


def test_it_answers_as_predict_does_with_each_rows_series_and_date(task):
    plan = plan_of(task, future=FUTURE.sample(frac=1, random_state=0))
    assert list(plan) == [*KEYS, "date", "sold", *QUANTILES]
    rows = plan[[*KEYS, "date"]].merge(FUTURE, validate="1:1")
    assert len(rows) == len(FUTURE)
    np.testing.assert_allclose(plan.sold, task.predict(rows), rtol=1e-6)
    np.testing.assert_array_equal(plan[QUANTILES], task.predict_quantiles(rows))


def test_a_member_has_its_own_rows_of_the_plan(task, sales_path):
    own = plan_of(task).query("store == 'store2' and item == 'item3'")
    future = FUTURE.query("store == 'store2' and item == 'item3'")
    found = tomrt.load(sales_path)["store2/item3"].forecast(8, future=future)
    np.testing.assert_allclose(found["sold"], own.sold, rtol=1e-5)


def test_an_absent_column_gets_one_warning_and_a_wider_interval(task):
    with pytest.warns(UserWarning, match="'price', 'promotion' is not given for 280 rows") as told:
        blank = plan_of(task, future=None)
    widths = [(plan["sold_q0.95"] - plan["sold_q0.05"]).mean() for plan in (blank, plan_of(task))]
    assert len(told) == 1 and widths[0] > 1.1 * widths[1]


def test_a_future_may_leave_out_task_columns_or_the_time(task):
    by_item = pd.DataFrame({"item": PAST.item.unique(), "price": 3.0, "promotion": "no"})
    whole = FUTURE.assign(price=3.0, promotion="no")
    pd.testing.assert_frame_equal(plan_of(task, future=by_item), plan_of(task, future=whole))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"periods": 0}, "from 1 to 1,000"),
        ({"total_by": "shop"}, "no column 'shop'.*Totals are by task columns"),
        ({"total_over": "decade"}, "totals are over 'week'"),
        ({"future": pd.concat([FUTURE, FUTURE.assign(price=1)])}, "rows 1 and 281 .* differ"),
        ({"future": FUTURE.assign(date=None)}, "row 1: it has no time"),
        ({"future": FUTURE[KEYS]}, "no column 'price'"),
    ],
)
def test_a_wrong_request_names_its_cure(task, options, message):
    with pytest.raises(tomrt.TomrtError, match=message):
        plan_of(task, **options)


def test_past_its_limit_it_refuses(task):
    with pytest.raises(tomrt.TomrtError, match=r"35 series by 13 periods .* limit is 400"):
        plan.make_plan(predictor_of(task), plan.ForecastRequest(), 400)


def test_a_series_that_stopped_is_left_out_and_a_steady_column_needs_no_row(tmp_path):
    rows = PAST.assign(size=PAST.store.str[-1].astype(int) * 100).drop(
        columns=["price", "promotion"]
    )
    rows = rows.query("item != 'item2' or date < '2024-06'")
    task = tomrt.load(trained(rows, tmp_path / "m.onnx", steps=4, task_column=KEYS))["sales"]
    with pytest.warns(UserWarning, match="left out 5 series") as told:
        plan = plan_of(task, None, None)
    assert len(told) == 1 and len(plan) == 30 * 13
    asked = plan.assign(size=plan.store.str[-1].astype(int) * 100)
    np.testing.assert_allclose(plan.sold, task.predict(asked), rtol=1e-6)


def test_means_add_up_and_a_part_of_a_month_is_marked(task):
    plan, totals = plan_of(task), plan_of(task, total_by=["store"], total_over="month")
    sums = plan.groupby(["store", plan.date.str[:7]]).sold.sum()
    np.testing.assert_allclose(totals.sold, sums, rtol=1e-12)
    assert totals[["date", "periods", "partial"]][:2].to_numpy().tolist() == [
        ["2025-05-05", 4, False],
        ["2025-06-02", 4, True],
    ]
    (whole,) = plan_of(task, total_by=[], total_over="all").to_dict("records")
    assert whole["sold"] == pytest.approx(plan.sold.sum())
    assert plan["sold_q0.05"].sum() < whole["sold_q0.05"] < whole["sold"] < whole["sold_q0.95"]


@pytest.mark.parametrize("shared", [0, 0.2])
def test_a_totals_interval_covers_whether_or_not_series_share_their_shocks(shared, tmp_path):
    rng, week = np.random.default_rng(0), np.arange(200)
    sold = 100 * np.exp(rng.normal(0, shared, (200, 1)) + rng.normal(0, 0.15, (200, 25)))
    rows = pd.DataFrame(
        {"date": week.repeat(25), "shop": np.arange(5_000) % 25, "sold": sold.ravel()}
    )
    task = tomrt.load(trained(rows[:2_500], tmp_path / "m.onnx", task_column="shop"))["sales"]
    found = []
    for _, later in rows[2_500:].groupby("date"):
        total = task.forecast(1, total_by=[])
        found.append([total["sold_q0.05"][0], later.sold.sum(), total["sold_q0.95"][0]])
        task.learn(later)
    low, truth, high = np.transpose(found)
    assert np.mean((low <= truth) & (truth <= high)) > 0.8
    assert np.mean(high - low) < 2 * 3.29 * truth.std()


@pytest.mark.parametrize("totals", [{}, {"total_by": "item", "total_over": "all"}])
def test_reasons_add_up_and_have_the_users_names(task, totals):
    plan = plan_of(task, explain=True, **totals)
    parts = [f"sold_{name}" for name in ("level", "trend", "season", "price", "promotion")]
    assert list(plan)[-5:] == parts
    np.testing.assert_allclose(plan[parts].sum(axis=1), plan.sold, rtol=1e-9)
    if not totals:
        gains = plan.merge(FUTURE).groupby("promotion").sold_promotion.mean() / plan.sold.mean()
        assert gains["yes"] - gains["no"] == pytest.approx(0.38, abs=0.15)


MONTHS = pd.date_range("2021-01-01", periods=25, freq="MS")
DAYS = pd.date_range("2024-01-01", periods=41)


@pytest.mark.parametrize(
    "columns",
    [
        {"at": DAYS},
        {"at": DAYS.strftime("%d.%m.%Y")},
        {"at": [f"{day.month}/{day.day}/{day.year}" for day in DAYS]},
        {"at": DAYS.strftime("%Y%m%d").astype(int)},
        {"at": MONTHS.strftime("%b %Y")},
        {"at": (MONTHS + pd.offsets.MonthEnd()).astype(str)},
        {"at": pd.date_range("2020-08-03", periods=23, freq="7D").strftime("%G-W%V")},
        {"at": pd.date_range("2024-03-30", periods=60, freq="h", tz="Europe/Berlin")},
        {"at": pd.date_range("2024-01-01", periods=60, freq="h").strftime("%Y-%m-%d %H:%M")},
        {"year": MONTHS.year, "month": MONTHS.strftime("%B")},
        {"at": np.arange(10, 200, 10)},
    ],
)
def test_times_are_written_as_the_users_were(columns, tmp_path):
    rows = pd.DataFrame(columns).assign(sold=lambda rows: np.arange(len(rows)) % 5 + 0.5)
    task = tomrt.load(trained(rows[:-1], tmp_path / "m.onnx", "sold", list(columns), 1))["sales"]
    assert plan_of(task, 1, None).iloc[0][list(columns)].tolist() == rows.iloc[-1, :-1].tolist()


def test_the_command_writes_the_same_plan_and_draws_it(task, sales_path, cli, tmp_path):
    FUTURE.to_csv(tmp_path / "future.csv", index=False, sep=";", decimal=",")
    options = "--periods", 8, "--future", tmp_path / "future.csv", "--total-by", "store"
    cli(
        "forecast", sales_path, *options, "-o", tmp_path / "plan.xlsx", "--plot", tmp_path / "p.svg"
    )
    found = pd.read_excel(tmp_path / "plan.xlsx")
    pd.testing.assert_frame_equal(found, plan_of(task, total_by="store"), check_dtype=False)
    assert "store5" in (tmp_path / "p.svg").read_text()
