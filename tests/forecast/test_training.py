import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

import tomrt
from tests.forecast.panel import FIRST_STORE, LATER, PAST, trained
from tomrt.export import to_onnx
from tomrt.kernels.window_features import WindowSummary
from tomrt.training import Table, fit
from tomrt.training.forecast import forecast_trainer
from tomrt.training.forecast.examples import Queries
from tomrt.training.loop.budget import Budget


def test_the_validation_is_of_periods_that_the_first_stage_never_saw():
    """Only the last periods are other than noise, in a way that is easy to learn."""
    y = np.random.default_rng(0).normal(size=(200, 20))
    y[170:] += 30 * (flag := np.random.default_rng(1).random(y.shape) < 0.02)[170:]
    rows = pd.DataFrame(
        {"y": y.ravel(), "flag": flag.ravel() * np.repeat(np.arange(200) >= 170, 20)}
    )
    rows = rows.assign(at=rows.index // 20, series=rows.index % 20)
    table = Table("t", rows, "y", task_column="series", time_column="at")
    summary = fit([table], steps=100, horizon=1, progress=False).summary
    (score,) = (family.together for family in summary.families)
    assert score.rows == 600 and score.score > 0.7 * score.constant_guess > 2


def test_the_fast_step_and_the_runtime_answer_as_the_plain_model_does(monkeypatch):
    seen = {}

    def train(trainer, budget, usual=forecast_trainer._Trainer.train):  # noqa: SLF001
        seen.update({name.lstrip("_"): own for name, own in vars(trainer).items()})
        return usual(trainer, budget)

    monkeypatch.setattr(forecast_trainer._Trainer, "train", train)  # noqa: SLF001
    rows = FIRST_STORE.drop(columns=["store", "item"])
    task = fit([Table("t", rows, "sold", time_column="date")], steps=60, progress=False)["t"]
    origin, steps = np.flatnonzero(seen["panel"].periods_left == 0), np.arange(5)[None]
    asked = Queries(origin, np.zeros(1, int), steps, seen["panel"].rows.rows.argsort()[:5][None])
    examples = seen["maker"].made(asked, Budget())
    fast, plain = (seen["model"].eval()(examples, plain) for plain in (False, True))
    for ours, twin in zip(fast, plain, strict=True):
        np.testing.assert_allclose(ours.detach(), twin.detach(), atol=1e-4)
    offset, unit, level, usual_error = examples.summaries[
        0,
        [WindowSummary.OFFSET, WindowSummary.UNIT, WindowSummary.LEVEL, WindowSummary.USUAL_ERROR],
    ]
    mean = offset + unit * np.sinh(level + usual_error * plain.mean.detach().numpy()[0])
    later = rows[:5].assign(date=[week.date[0] for week in LATER[:5]])
    np.testing.assert_allclose(
        task.predict(later), mean * seen["panel"].design.channels[0].scale, rtol=1e-4
    )


def test_a_few_whole_numbers_are_a_count_unless_they_are_named_as_classes():
    rows = {"at": np.arange(300), "y": np.random.default_rng(0).poisson(0.65, 300).clip(max=3)}
    number, classes = (
        fit(
            [Table("t", rows, "y", time_column="at", classification=named)],
            steps=160,
            progress=False,
        )["t"]
        for named in (False, True)
    )
    assert number.predict({"at": 300}) == pytest.approx(0.65, abs=0.2)
    assert classes.classes == [0, 1, 2, 3]
    np.testing.assert_allclose(
        classes.predict_proba({"at": 300})[0], [0.52, 0.34, 0.11, 0.03], atol=0.12
    )


def test_thirty_targets_are_as_accurate_as_their_long_form():
    rng, months = np.random.default_rng(0), pd.date_range("2015-01", periods=72, freq="MS")
    means = rng.uniform(50, 500, 30) * np.exp(
        0.4 * np.sin(np.arange(72)[:, None] * np.pi / 6 + np.arange(30))
    )
    wide = (
        pd.DataFrame(means * rng.normal(1, 0.05, means.shape)).add_prefix("s").assign(month=months)
    )
    long, names = wide.melt("month"), list(wide.columns[:-1])
    tables = [
        Table("wide", wide[:60], names, time_column="month"),
        Table(
            "long",
            long[long.month < months[60]],
            "value",
            task_column="variable",
            time_column="month",
        ),
    ]
    model = fit(tables, steps=60, progress=False)
    found = (
        pd.DataFrame(model["wide"].predict(wide[60:])),
        model["long"].predict(long[long.month >= months[60]]).reshape(30, 12).T,
    )
    of_wide, of_long = (np.mean(abs(np.asarray(each) / means[60:] - 1)) for each in found)
    assert of_wide < 1.15 * of_long < 0.04


@pytest.mark.parametrize("row", [5, 900, 2_000])
@pytest.mark.parametrize("years", [-20, 1, 9])
def test_a_mistyped_year_in_training_is_named_and_ends_no_series(row, years):
    rows = PAST.copy()
    rows.loc[row, "date"] = str(int(rows.date[row][:4]) + years) + rows.date[row][4:]
    table = Table("t", rows, "sold", task_column=["store", "item"], time_column="date")
    notes = " ".join(fit([table], steps=1, progress=False).summary.notes)
    assert f"row {row + 1}" in notes and "a period of 1 week" in notes
    assert f"learned up to {PAST.date.max()}" in notes


def test_rows_join_a_period_that_has_several_and_a_second_target_may_come_later(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"at": np.arange(200) // 4, "a": rng.normal(9, 1, 200), "b": rng.normal(size=200)}
    )
    path, new = trained(rows[:192], tmp_path / "m.onnx", ["a", "b"], "at", steps=20), rows[192:]

    def after(*files):
        task = tomrt.load(path)["sales"]
        for file in files:
            task.learn(file)
        return np.hstack([*task.predict_quantiles({"at": 50}).values()])

    assert not np.allclose(after(new), after(new[:7]), atol=1e-4)
    np.testing.assert_allclose(after(new[5:], new[:5]), after(new), atol=1e-4)
    np.testing.assert_allclose(after(new.assign(b=None), new.assign(a=None)), after(new), atol=1e-4)
    with pytest.warns(UserWarning, match="skipped 5 rows, since the very same"):
        np.testing.assert_allclose(after(new[:5], new[5:], new[:5][::-1]), after(new), atol=1e-4)


def test_a_loss_that_was_stated_refuses_a_negative_target(tmp_path):
    table = Table("t", FIRST_STORE[["date", "sold"]], "sold", time_column="date")
    to_onnx(fit([table], steps=2, loss="poisson", progress=False), tmp_path / "m.onnx")
    with pytest.raises(tomrt.TomrtError, match="row 1: -3 does not suit the poisson loss"):
        tomrt.load(tmp_path / "m.onnx")["t"].learn({"date": LATER[0].date[0], "sold": -3})


def test_csmtl_and_a_teacher_train_forecasters_too():
    table = Table(
        "t", PAST[-1_400:], ["sold", "promotion"], task_column=["store", "item"], time_column="date"
    )
    teachers = [
        make(max_iter=20)
        for make in (HistGradientBoostingRegressor, HistGradientBoostingClassifier)
    ]
    model = fit([table], model="csmtl", teacher=teachers, steps=100, progress=False)
    sold, promotion = (family.together for family in model.summary.families)
    assert (
        sold.score < 0.9 * sold.constant_guess
        and dict(sold.teacher)["rmse"] < 0.95 * sold.constant_guess
    )
    assert dict(promotion.teacher)["accuracy"] > 0.7
    assert np.corrcoef(model["t"].predict(LATER[0])["sold"], LATER[0].sold)[0, 1] > 0.85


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


def test_autocorrelated_errors_suggest_a_time_column():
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
