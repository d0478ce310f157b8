import numpy as np
import pandas as pd
import pytest

import tomrt
from tests import samples
from tests.forecasting.panel import FIRST_STORE, LATER, PAST, trained
from tomrt.training import Table, fit
from tomrt.training.data.over_time import with_memory


def examples(rows):
    table = {"time_column": "date", "regression": True, "split_column": "split"}
    rows = rows.assign(split=np.resize(["train", "val"], len(rows)))
    dataset = with_memory(samples.dataset(rows, "sold", **table), 1, False, 0)
    names = [column.name for column in dataset.schema.columns]
    centres, scales = np.array([(c.centre, c.scale) for c in dataset.schema.columns]).T
    return dataset, pd.DataFrame(dataset.whole.cells * scales + centres, dataset.origins, names)


def test_no_row_reads_its_own_period_or_a_later_one():
    rows = FIRST_STORE[["date", "price", "sold"]]
    is_future = rows.date >= "2025-01-06"
    # The same values in another order, so that the constants of the whole table stay.
    changed = rows.copy()
    changed.loc[is_future, "sold"] = rows.sold[is_future].to_numpy()[::-1]
    (_, before), (_, now) = examples(rows), examples(changed)
    up_to = before.index.isin(rows.index[rows.date <= "2025-01-06"])
    # A column is clipped to its range over all the periods, which moves a little.
    np.testing.assert_allclose(now[up_to], before[up_to], atol=2e-3)
    assert not np.allclose(now[~up_to], before[~up_to], atol=0.01, equal_nan=True)


def test_validation_is_later_than_training():
    dataset, _ = examples(rows := FIRST_STORE[["date", "sold"]].sample(frac=1, random_state=0))
    dates = rows.date.to_numpy()[dataset.origins]
    assert dates[: dataset.training_rows].max() < dates[dataset.training_rows :].min()


@pytest.mark.parametrize(
    ("times", "stated"),
    [
        (pd.date_range("2020-01-31", periods=60, freq="ME"), "1 month and a season of 12"),
        (
            pd.period_range("2020-01", periods=60, freq="M").astype(str),
            "1 month and a season of 12",
        ),
        (pd.period_range("2005", periods=60, freq="Q").astype(str), "1 quarter and a season of 4"),
        (pd.date_range("2024-03-01", periods=60, freq="h"), "1 hour and a season of 24"),
        (pd.bdate_range("2024-03-01", periods=60), "1 day and a season of 7"),
        (np.arange(60) * 5 + 100, "5 and"),
    ],
)
def test_the_period_and_its_season_are_found(times, stated):
    rows = pd.DataFrame({"at": times, "y": np.random.default_rng(0).normal(size=60)})
    dataset = with_memory(samples.dataset(rows.drop([7, 30]), time_column="at"), 1, False, 0)
    assert f"has a period of {stated}" in dataset.notes[-1]


def test_a_lone_table_of_classes_follows_its_regime(tmp_path):
    rng = np.random.default_rng(0)
    state = np.where((rng.random(700) < 0.04).cumsum() % 2, "up", "down")
    rows = pd.DataFrame({"step": np.arange(700), "state": state})
    task = tomrt.load(trained(rows[:600], tmp_path / "m.onnx", "state", "step"))["sales"]
    right = []
    for row in rows[600:].to_dict("records"):
        right.append(task.predict({"step": row["step"]})[0] == row["state"])
        task.learn(row)
    assert np.mean(right) > 0.88 > max(np.mean(state[600:] == s) for s in ("up", "down"))


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_intervals_cover_in_any_unit(unit, tmp_path):
    def scaled(rows):
        return rows.assign(sold=rows.sold * unit)

    path = trained(scaled(PAST[-1_000:]), tmp_path / "m.onnx", task_column=["store", "item"])
    week = scaled(LATER[0])
    low, _, high = tomrt.load(path)["sales"].predict_quantiles(week).T
    assert week.sold.between(low, high).mean() > 0.7 and (high < 4 * week.sold).mean() > 0.9


def test_errors_in_streaks_suggest_a_time_column():
    rng = np.random.default_rng(0)

    def notes(y):
        rows = {"day": pd.date_range("2020-01-01", periods=len(y)), "y": y}
        return " ".join(fit([Table("t", rows, "y")], steps=60, progress=False).summary.notes)

    noise = rng.normal(size=1_000)
    assert "--time-column day" in notes(np.convolve(noise, np.ones(6), "same"))
    assert "--time-column" not in notes(noise)


@pytest.mark.parametrize(("unit", "is_rounded"), [(1, True), (0.3, False)])
def test_the_intervals_of_intermittent_counts_are_whole(unit, is_rounded, tmp_path):
    rows = PAST.assign(sold=unit * np.random.default_rng(0).poisson(PAST.sold / 200))
    path = trained(rows, tmp_path / "m.onnx", regression=True, task_column=["store", "item"])
    found = tomrt.load(path)["sales"].predict_quantiles(LATER[0])
    assert (found == found.round()).all() == is_rounded
    assert (found[:, 0] == 0).mean() > 0.8 and found.max() > 0
