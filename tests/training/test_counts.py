"""Counts and amounts: the log link, from training to every way of predicting."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.metrics import mean_poisson_deviance

import tomrt
from tomrt.export import task_to_onnx, to_onnx
from tomrt.schema.likelihoods import Tweedie
from tomrt.training import Table, TOMRegressor, add, fit
from tomrt.training.data.training_rows import Rows
from tomrt.training.teachers.teacher import Linearised

QUICK = {"steps": 150, "width": 16, "progress": False}
LEVELS = [0.05, 0.5, 0.95]


def sales(rows, seed=0, sizes=(0.3, 1, 2, 5, 200)):
    rng = np.random.default_rng(seed)
    shop, price, offer = np.arange(rows) % len(sizes), rng.normal(size=rows), rng.random(rows) < 0.3
    mean = np.array(sizes)[shop] * np.exp(0.5 * offer - 0.7 * price)
    frame = {"shop": [f"s{sizes[i]}" for i in shop], "price": price, "offer": offer}
    return pd.DataFrame(frame | {"sold": rng.poisson(mean)}), mean


@pytest.fixture(scope="module", params=["lone", "family"])
def counted(request, tmp_path_factory):
    column = "shop" if request.param == "family" else None
    table = Table("t", sales(1_000)[0], "sold", task_column=column)
    model = fit([table], loss="poisson", quantiles=LEVELS, **QUICK)
    to_onnx(model, path := tmp_path_factory.mktemp("counts") / "m.onnx")
    return model, path


def test_it_nears_the_true_deviance_and_keeps_totals(counted):
    frame, mean = sales(4_000, seed=1)
    found = tomrt.load(counted[1])["t"].predict(frame)
    ours, best = (mean_poisson_deviance(frame.sold, each) for each in (found, mean))
    assert ours < 1.35 * best and found.sum() == pytest.approx(frame.sold.sum(), rel=0.05)


def noisy_visits(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 6)), columns=list("abcdef"))
    mean = 2 * np.exp(0.3 * frame.a)
    return frame.assign(visits=rng.poisson(mean * rng.gamma(0.3, 1 / 0.3, rows))), mean


@pytest.mark.parametrize("seed", [2, pytest.param(9, marks=pytest.mark.slow)])
def test_noisy_counts_keep_their_total_on_new_rows(seed):
    (frame, mean), (fresh, fresh_mean) = noisy_visits(300, seed), noisy_visits(5_000, 100)
    task = fit([Table("t", frame, "visits", regression=True)], loss="poisson", progress=False)["t"]
    luck = frame.visits.sum() / mean.sum()
    assert task.predict(fresh).sum() == pytest.approx(luck * fresh_mean.sum(), rel=0.1)


def test_a_finished_checkpoint_gives_the_same_total_again(tmp_path):
    table = Table("t", frame := sales(100)[0], "sold")
    first, again = (fit([table], loss="poisson", checkpoint=tmp_path, **QUICK) for _ in range(2))
    np.testing.assert_array_equal(again["t"].predict(frame), first["t"].predict(frame))


def test_a_teachers_calibration_is_not_carried_past_the_rows_that_it_saw():
    left_out = np.linspace(-0.2, 0.2, 50, dtype="f4")[:, None]
    rows = Rows(left_out, np.exp(10 * left_out))
    calibrated = Linearised(Tweedie(1.0), rows).calibrated(left_out)
    np.testing.assert_allclose(calibrated(left_out[-10:]), rows.targets[-10:], rtol=0.15)
    assert calibrated(np.float32([[2]])).item() == pytest.approx(rows.targets.max(), rel=0.15)


def test_intervals_are_whole_widen_with_the_mean_and_cover(counted):
    frame, mean = sales(4_000, seed=1)
    found = tomrt.load(counted[1])["t"].predict_quantiles(frame)
    low, _, high = found.T
    assert (found == found.round()).all() and low.min() == 0
    assert 0.9 <= ((low <= frame.sold) & (frame.sold <= high)).mean() < 0.99
    assert (high - low)[mean > 100].mean() > 4 * (high - low)[mean < 3].mean()


@pytest.mark.parametrize("backend", ["native", "onnxruntime", "triton"])
def test_every_backend_agrees_with_pytorch(counted, backend):
    (model, path), frame = counted, sales(20, seed=2)[0]
    found = tomrt.load(path, backend)["t"].predict(frame)
    np.testing.assert_allclose(found, model["t"].predict(frame), rtol=2e-3)


def test_shapley_values_add_up_in_the_targets_own_units(counted):
    task, frame = tomrt.load(counted[1])["t"], sales(10, seed=2)[0]
    found = task.explain(frame)
    np.testing.assert_allclose(found.base_values + found.values.sum(1), task.predict(frame), 1e-3)


def as_input(column, wanted):
    return (
        np.array(column.astype(str), object) if "string" in wanted.type else column.to_numpy("f8")
    )


def test_an_exported_task_answers_alike(counted, tmp_path):
    name = list(counted[0])[-1]
    task_to_onnx(counted[1], name, tmp_path / "t.onnx")
    task, frame = tomrt.load(counted[1])[name], sales(20, seed=2)[0]
    frame = frame[task.columns]
    session = onnxruntime.InferenceSession(tmp_path / "t.onnx")
    found = session.run(None, {i.name: as_input(frame[i.name], i) for i in session.get_inputs()})
    np.testing.assert_allclose(found[0].ravel(), task.predict(frame), rtol=1e-4)
    # One that lies at a half may round either way.
    apart = abs(found[1] - task.predict_quantiles(frame))
    assert np.mean(apart > 1e-3) < 0.01 and apart.max() <= 1


def test_a_new_member_keeps_the_link_and_its_bad_row_is_named(counted):
    rows, fresh = sales(80, sizes=(30,))[0], sales(500, 1, sizes=(30,))
    rows = rows.drop(columns="shop")
    grown = add(counted[0], Table("new", rows, "sold"), steps=150, progress=False)
    assert (
        np.abs(np.log(grown["new"].predict(fresh[0].drop(columns="shop")) / fresh[1])).mean() < 0.15
    )
    rows.loc[4, "sold"] = -2
    with pytest.raises(tomrt.TomrtError, match="new: column 'sold', row 5: -2 does not suit"):
        add(counted[0], Table("new", rows, "sold"))


@pytest.mark.parametrize(("loss", "bad"), [("poisson", -1), ("tweedie", -0.5), ("gamma", 0)])
@pytest.mark.parametrize("task_column", [None, "shop"])
def test_a_target_that_the_loss_cannot_take_names_its_row(loss, bad, task_column):
    frame = sales(60)[0].assign(sold=lambda f: f.sold + 1.5)
    frame.loc[[16, 40], "sold"] = bad
    with pytest.raises(tomrt.TomrtError, match=f"t: column 'sold', row 17: {bad} .* {loss} loss"):
        fit([Table("t", frame, "sold", task_column=task_column)], loss=loss)


def test_the_default_takes_the_link_only_where_it_helps_and_evaluate_scores_it(cli):
    frame = sales(500, sizes=(20,))[0]
    noise = np.random.default_rng(0).normal(size=500)
    frame.to_csv("counts.csv", index=False)
    frame.assign(price=np.exp(frame.price), sold=10 * np.exp(frame.price) + 5 + noise).to_csv(
        "sums.csv", index=False
    )
    said = cli("train", "counts.csv:sold", "sums.csv:sold", "--no-family", "--steps", 100)[1]
    assert "counts: 'sold' has a log link and the poisson loss" in said
    assert "sums: 'sold' has a log" not in said
    found = json.loads(cli("evaluate", "model.onnx", "counts.csv", "--json")[1])["tasks"]["counts"]
    errors = (predictions := tomrt.load("model.onnx")["counts"].predict(frame)) - frame.sold
    assert found["wape"] == pytest.approx(errors.abs().sum() / frame.sold.sum())
    assert found["bias"] == pytest.approx(errors.sum() / frame.sold.sum())
    assert found["deviance"] == pytest.approx(mean_poisson_deviance(frame.sold, predictions))


def test_the_regressor_takes_a_loss_quantiles_and_weights():
    frame = sales(300, sizes=(4,))[0]
    x, doubled = frame[["price"]], np.arange(300) % 2
    model = TOMRegressor(loss="tweedie", quantiles=LEVELS, steps=120, width=16)
    model.fit(x, frame.sold * (1.5 + 3 * doubled), sample_weight=1 + 99 * doubled)
    assert model.predict(x).mean() == pytest.approx(4.5 * frame.sold.mean(), rel=0.15)
    assert model.predict_quantiles(x).shape == (300, 3)
