import io
import math
from itertools import permutations

import matplotlib
import numpy as np
import pandas as pd
import pytest
import shap

import tomrt
from tests import samples
from tomrt.inference import explanation
from tomrt.schema.scaling import scaling
from tomrt.training import Table, TOMClassifier, fit
from tomrt.training.results.trained import contents_of


def total(found):
    return found.base_values + found.values.sum(axis=1)


@pytest.mark.parametrize("backend", ["native", "onnxruntime", "triton-full"])
def test_values_add_up_and_are_the_same_on_every_backend(trained, model_path, backend):
    model, rows = tomrt.load(model_path, backend), samples.birds(3, seed=5)
    found = model["birds"].explain(rows)
    assert found.values.shape == (3, 4, 3) and found.feature_names == model["birds"].columns
    np.testing.assert_allclose(total(found), model["birds"].predict_proba(rows), atol=1e-9)
    np.testing.assert_allclose(found.values, trained["birds"].explain(rows).values, atol=1e-4)


def test_several_targets_one_row_and_none(model_path):
    task, rows = tomrt.load(model_path)["parts"], samples.parts(5, seed=9)
    found = task.explain(rows)
    np.testing.assert_allclose(total(found["length"]), task.predict(rows)["length"], atol=1e-9)
    assert np.abs(found["length"].values).mean(axis=0).argmax() == 1
    alone = task.explain(rows.iloc[3].to_dict())["passed"]
    np.testing.assert_allclose(alone.values[0], found["passed"].values[3], atol=1e-12)
    assert task.explain(rows[:0])["passed"].values.shape == (0, 9, 2)


def test_they_are_shapleys_own_against_the_stored_background(trained, model_path):
    task, schema = tomrt.load(model_path)["meters"], contents_of(trained).schema("meters")
    centre, scale, _, _ = scaling(schema.columns)
    start, row = np.array(schema.background).T * scale + centre, np.array([1e9 + 0.9, -1.0])
    expected = np.zeros(2)
    for order in permutations(range(2)):
        cells = start.copy()
        for column in order:
            before, cells[:, column] = task.predict(cells).mean(), row[column]
            expected[column] += (task.predict(cells).mean() - before) / math.factorial(2)
    np.testing.assert_allclose(task.explain(row).values[0], expected, atol=1e-4)


def test_a_known_rule_is_recovered():
    x = np.random.default_rng(0).uniform(-1, 1, (500, 3))
    frame = pd.DataFrame(x, columns=list("abc")).assign(y=3 * x[:, 0] + x[:, 1] * x[:, 2])
    task = fit([Table("t", frame, "y")], steps=200, width=48, progress=False)["t"]
    half = x[:40, 1] * x[:40, 2] / 2
    truth = np.column_stack([3 * (x[:40, 0] - x[:, 0].mean()), half, half])
    assert np.linalg.norm(task.explain(x[:40]).values - truth) < 0.1 * np.linalg.norm(truth)


def test_the_background_has_the_tables_shape_and_none_of_its_rows():
    x = np.random.default_rng(0).normal(size=(400, 4))
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 0] + x[:, 1], "c": x[:, 2], "y": x[:, 3]})
    frame["kind"] = np.resize(["p", "p", "q", None], 400)
    dataset = samples.dataset(frame)
    cells = np.array(dataset.schema.background, dtype=float).T
    np.testing.assert_allclose(np.corrcoef(cells.T[:3]), frame.iloc[:, :3].corr(), atol=0.06)
    np.testing.assert_allclose(cells[:, :3].mean(axis=0), 0, atol=0.01)
    np.testing.assert_array_equal(np.sort(cells[:, 3]), [0] * 16 + [1] * 8 + [np.nan] * 8)
    assert not np.isclose(cells[:, None, :3], dataset.whole.cells[:, :3], atol=1e-3).all(2).any()
    tiny = samples.dataset(frame[:8])
    assert not np.isclose(
        np.array(tiny.schema.background[0])[:, None], tiny.whole.cells[:, 0]
    ).any()


@pytest.mark.parametrize("backend", ["native", "onnxruntime"])
def test_a_member_has_its_own_columns_and_units_alone_or_in_its_family(family_path, backend):
    model = tomrt.load(family_path, backend)
    mixed, frames = model[model.families[0]], samples.clinics(3, seed=1)
    for name in ("c1", "c2", "c3", "c4"):
        task, rows = model[name], frames[name]
        own = task.explain(rows)[task.targets[1]]
        np.testing.assert_allclose(total(own), task.predict(rows)[task.targets[1]], rtol=1e-9)
        whole = mixed.explain(samples.stacked({name: rows}), allow_missing=True)["stay"]
        shares = pd.DataFrame(whole.values, columns=mixed.columns)
        np.testing.assert_allclose(whole.base_values + shares.pop("task"), own.base_values, 1e-4)
        expected = pd.DataFrame(own.values, columns=map(str.lower, task.columns))
        expected = expected.reindex(columns=shares.columns, fill_value=0)
        np.testing.assert_allclose(shares, expected, atol=1e-4 * own.base_values[0])


def test_shaps_plots_take_our_output(family_path):
    matplotlib.use("Agg")
    found = tomrt.load(family_path)["c3"].explain(samples.clinics(12, seed=1)["c3"])
    assert found["stay"].display_data[0].tolist()[-1] == "2024-01-01"
    for each in (found["stay"], found["risk"][:, :, "high"]):
        shap.plots.waterfall(each[0], show=False)
        shap.plots.beeswarm(each, show=False)
        shap.plots.bar(each, show=False)
        shap.plots.scatter(each[:, "dose"], show=False)
        shap.plots.scatter(each[:, "ward"], show=False)
        shap.plots.scatter(each[:, "seen"], color=each, show=False)
        shap.plots.scatter(each, show=False)
        shap.plots.heatmap(each, show=False)
        shap.plots.violin(each, show=False)
        shap.plots.bar(each.cohorts(2).abs.mean(0), show=False)
        shap.plots.force(each[0], matplotlib=True, show=False)
        shap.plots.decision(each.base_values[0], each.values, each.data, show=False)
        matplotlib.pyplot.close("all")


def test_shaps_explainers_take_our_estimators():
    rows = samples.birds(40).dropna()
    species = rows.pop("species")
    estimator = TOMClassifier(steps=20, width=16).fit(rows, species)
    with pytest.warns(UserWarning, match="feature names"):
        explainer = shap.KernelExplainer(lambda x: estimator.predict_proba(x), rows[:5])
        values = explainer.shap_values(rows[5:7], silent=True)
    expected = estimator.predict_proba(rows[5:7])
    np.testing.assert_allclose(values.sum(axis=1) + explainer.expected_value, expected, atol=1e-6)


def test_it_needs_no_shap(model_path, monkeypatch):
    monkeypatch.setattr(explanation, "find_spec", lambda name: None)
    found = tomrt.load(model_path)["meters"].explain([1e9, 0.5])
    assert type(found) is explanation.Explanation and found.data.tolist() == [[1e9, 0.5]]


def test_an_old_model_says_why_it_cannot():
    task = next(iter(tomrt.load(samples.ROOT / "tests/format1/model.onnx").values()))
    with pytest.raises(tomrt.TomrtError, match="Train it again"):
        task.explain(dict.fromkeys(task.columns))


def test_the_commands(cli, model_path, tmp_path):
    samples.parts(20).to_csv("parts.csv", index=False)
    found = pd.read_csv(io.StringIO(cli("predict", model_path, "parts.csv", "--explain")[1]))
    for name in ("length", "passed_1"):
        shares = found.filter(regex=f"^{name}_(base|shap_x[0-8])$")
        assert shares.shape == (20, 10)
        np.testing.assert_allclose(shares.sum(axis=1), found[name], atol=1e-6)
    text = cli("inspect", model_path, "--importance", "parts.csv", "--plot", "bars.svg")[1]
    assert next(x for x in text.splitlines() if x.startswith("length")).split()[1] == "x1"
    assert "x1" in (tmp_path / "bars.svg").read_text()
