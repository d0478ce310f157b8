import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tomrt
from tests.server.serving import serving
from tomrt import backends
from tomrt.export import task_to_onnx, to_onnx
from tomrt.model.task import predictor_of
from tomrt.training import Table, add, fit, remove

LEVELS = [0.05, 0.5, 0.95]


def noisy(rows, seed=0, unit=1.0):
    """The noise grows fivefold with x, and y is never negative."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(0, 1, rows), rng.normal(size=rows)
    y = np.maximum(2 + z / 2 + (0.2 + 0.8 * x) * rng.normal(size=rows), 0)
    return pd.DataFrame({"load": x, "wind": z, "y": unit * y})


@pytest.fixture(scope="module")
def ranged():
    members = [
        Table(name, noisy(150, i, unit), "y")
        for i, (name, unit) in enumerate([("a", 1), ("b", 1), ("c", 500)])
    ]
    lone = Table("lone", noisy(600).assign(calm=lambda f: f.wind < 0), ["y", "calm"], family=False)
    return fit([*members, lone], quantiles=LEVELS, steps=150, width=32, progress=False)


@pytest.fixture(scope="module")
def path(ranged, tmp_path_factory):
    to_onnx(ranged, found := tmp_path_factory.mktemp("quantiles") / "m.onnx")
    return found


def quantiles(task, rows):
    found = task.predict_quantiles(rows)
    return found["y"] if isinstance(found, dict) else found


def coverage(task, rows):
    low, _, high = quantiles(task, rows).T
    return np.mean((low <= rows.y) & (rows.y <= high))


@pytest.mark.parametrize(("name", "unit"), [("lone", 1), ("a", 1), ("c", 500)])
def test_intervals_cover_and_widen_where_the_noise_does(ranged, name, unit):
    task, test = ranged[name], noisy(2_000, 9, unit)
    found = quantiles(task, test)
    widths = found[:, 2] - found[:, 0]
    assert task.quantiles == LEVELS and 0.83 < coverage(task, test) < 0.96 and found.min() >= 0
    assert widths[test.load > 0.8].mean() > 1.5 * widths[test.load < 0.2].mean()


def test_the_spread_is_no_target(ranged):
    assert ranged["lone"].targets == list(ranged["lone"].predict(noisy(1))) == ["y", "calm"]
    assert "spread" not in str(ranged.summary) and str(ranged.summary).count("coverage") == 2


@given(st.lists(st.floats(-1e6, 1e6), min_size=4, max_size=4))
def test_they_never_cross(ranged, predictions):
    found = predictor_of(ranged["lone"]).quantiles(np.array([predictions]))["y"]
    assert np.isfinite(found).all() and (np.diff(found) >= 0).all()


@pytest.mark.parametrize("backend", backends.NAMES)
def test_every_backend_and_a_mixed_batch_agree(ranged, path, backend):
    model, rows = tomrt.load(path, backend), noisy(7)
    for name, own in [("lone", "lone"), ("c", "c"), ("y", "c")]:
        found = quantiles(model[name], rows.assign(task="c"))
        np.testing.assert_allclose(found, quantiles(ranged[own], rows), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["lone", "y"])
def test_the_one_task_export(ranged, path, name, tmp_path):
    task_to_onnx(path, name, tmp_path / "t.onnx")
    rows = noisy(9).assign(task=list("abc") * 3)
    feed = {c: rows[c].to_numpy(object if c == "task" else float) for c in ranged[name].columns}
    (found,) = onnxruntime.InferenceSession(tmp_path / "t.onnx").run(["y_quantiles"], feed)
    np.testing.assert_allclose(found, quantiles(ranged[name], rows), rtol=1e-3, atol=1e-3)


def test_the_commands_and_the_server(cli, ranged, path, tmp_path):
    (rows := noisy(300, 9)).to_csv("a.csv", index=False)
    expected = quantiles(ranged["a"], rows)
    found = pd.read_csv(io.StringIO(cli("predict", path, "a.csv")[1]))
    assert list(found) == ["y", "y_q0.05", "y_q0.5", "y_q0.95"]
    np.testing.assert_allclose(found.iloc[:, 1:], expected, atol=1e-3)
    scores = json.loads(cli("evaluate", path, "a.csv", "--json")[1])["tasks"]["a"]
    assert scores["coverage"] == pytest.approx(coverage(ranged["a"], rows), abs=0.01)
    with serving(path, tmp_path / "log", "--backend", "native") as server:
        answer = server.ask("/predict/a", {"rows": rows[:2].to_dict("records")})[1]
        np.testing.assert_allclose(answer["quantiles"], expected[:2], atol=1e-3)
        assert server.ask("/v2/models/a")[1]["outputs"][1]["shape"] == [-1, 3]
    assert "rising numbers" in cli("train", "a.csv:y", "--quantiles", "5,95")[2]
    assert cli("train", "a.csv:y", "--quantiles", "0.1,0.9", "--steps", 1, "--width", 8)[0] == 0
    assert tomrt.load(Path("model.onnx"))["a"].quantiles == [0.1, 0.9]


def test_tasks_that_are_added_get_them_too(ranged, tmp_path):
    tables = [Table("d", noisy(40, 5), "y"), Table("apart", noisy(200, 6), "y", family=False)]
    grown = remove(add(ranged, tables, steps=60, progress=False), "lone")
    to_onnx(grown, tmp_path / "m.onnx")
    assert all(coverage(grown[name], noisy(1_000, 9)) > 0.75 for name in ("d", "apart"))


def test_a_task_without_them_says_so(model_path):
    with pytest.raises(tomrt.TomrtError, match="--quantiles"):
        tomrt.load(model_path)["meters"].predict_quantiles({})
    with pytest.raises(tomrt.TomrtError, match="every target is a class"):
        fit([Table("t", {"x": [1, 2], "y": ["a", "b"]}, "y")], quantiles=LEVELS)
