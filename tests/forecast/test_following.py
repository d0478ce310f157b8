"""What real series do after training, which the forecasts must follow with no retraining."""

import numpy as np
import pandas as pd
import pytest

import tomrt
from tests.forecast.panel import trained

pytestmark = pytest.mark.filterwarnings("ignore:.*far from")

SERIES, TRAINED = 20, 72
SIZES = np.geomspace(30, 300, SERIES)


def weeks(first, count, level=1.0, inflation=0.0, noise=0.08):
    """Flat series that follow their prices. `level` may be an array by week or by series."""
    rng, week = np.random.default_rng(first), np.arange(first, first + count)[:, None]
    price = rng.uniform(0.85, 1.15, (count, SERIES))
    mean = SIZES * level * price**-2
    columns = {
        "date": np.datetime64("2022-07-03") + 7 * week,
        "shop": np.arange(SERIES),
        "price": 3 * price * (1 + inflation) ** (week - TRAINED),
        "mean": mean,
        "sold": (mean * rng.lognormal(-(noise**2) / 2, noise, mean.shape)).round(),
    }
    return pd.DataFrame(
        {name: np.broadcast_to(x, mean.shape).ravel() for name, x in columns.items()}
    )


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("flat") / "model.onnx"
    return trained(weeks(0, TRAINED).drop(columns="mean"), path, steps=None, task_column="shop")


def asked_after(path, rows, last=1):
    """The last weeks' rows, with forecasts that are each made from all the weeks before."""
    task, found = tomrt.load(path, "native", 1)["sales"], []
    task.learn(rows[: -last * SERIES])
    for _, week in rows[-last * SERIES :].groupby("date"):
        low, _, high = task.predict_quantiles(week).T
        found.append(week.assign(forecast=task.predict(week), low=low, high=high))
        task.learn(week)
    return pd.concat(found)


def test_after_two_weeks_of_zeros_and_a_usual_one_the_forecast_is_back(path):
    found = asked_after(path, weeks(TRAINED, 4, np.c_[[0, 0, 1, 1]]))
    np.testing.assert_allclose(found.forecast, found["mean"], rtol=0.2)


def test_after_half_a_year_of_zeros_it_is_about_zero(path):
    assert (asked_after(path, weeks(TRAINED, 27, 0)).forecast < 0.02 * SIZES).all()


@pytest.mark.parametrize(
    "change", [{"inflation": 0.003}, {"inflation": 0.015}, {"level": np.c_[1.015 ** np.arange(80)]}]
)
def test_inflation_or_new_growth_leaves_no_lasting_bias(path, change):
    found = asked_after(path, weeks(TRAINED, 80, **change), 20)
    assert np.mean(found.forecast / found["mean"]) == pytest.approx(1, abs=0.045)


def test_dead_items_do_not_change_live_ones(path):
    is_live = np.arange(SERIES) < 3
    alone, together = (
        asked_after(path, weeks(TRAINED, 30, level))[is_live] for level in (is_live, 1)
    )
    pd.testing.assert_frame_equal(alone, together)


@pytest.mark.parametrize(("noise", "least", "most"), [(0.02, 0.3, 0.8), (0.3, 2.2, 5)])
def test_intervals_follow_their_recent_errors(path, noise, least, most):
    found, usual = (asked_after(path, weeks(TRAINED, 45, noise=own), 15) for own in (noise, 0.08))
    assert least < np.mean((found.high - found.low) / (usual.high - usual.low)) < most
    assert found.sold.between(found.low, found.high).mean() > 0.75


def test_a_blank_input_widens_its_rows_interval(path):
    task, week = tomrt.load(path)["sales"], weeks(TRAINED, 1)
    known, blank = (np.ptp(task.predict_quantiles(week.assign(price=x)), axis=1) for x in (3, None))
    assert (blank > 1.4 * known).all()


@pytest.mark.parametrize("count", [1, 3, 8])
def test_a_short_series_gets_an_honest_interval(path, count):
    rows = pd.concat(
        [weeks(TRAINED + n, count + 1).eval(f"shop = shop + {100 * n}") for n in range(1, 9)]
    )
    task, is_last = tomrt.load(path)["sales"], rows.index >= count * SERIES
    task.learn(rows[~is_last])
    low, _, high = task.predict_quantiles(asked := rows[is_last]).T
    assert asked.sold.between(low, high).mean() > 0.8 and np.median(high / low) < 4
