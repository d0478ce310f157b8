import io
import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

import tomrt
from tests import samples
from tomrt.export import task_to_onnx, to_onnx
from tomrt.inference.scores import score
from tomrt.schema.fields import Category, Number
from tomrt.training import Table, fit
from tomrt.training.results.summary import TargetScore


@given(st.integers(0, 1_000), st.integers(2, 4))
def test_the_metrics_are_scikit_learns(seed, classes):
    rng = np.random.default_rng(seed)
    counts, truth = rng.integers(1, 4, (30, classes)), np.arange(30) % classes  # With ties.
    found = counts / counts.sum(axis=1, keepdims=True)
    auc = metrics.roc_auc_score(truth, found if classes > 2 else found[:, 1], multi_class="ovr")
    ours = score(Category("y", tuple(range(classes))), found, truth * 1.0)
    assert dict(ours.others) == pytest.approx(
        {"log_loss": metrics.log_loss(truth, found), "auc": auc}, abs=0.01
    )
    numbers = rng.normal(size=30)
    expected = {
        "mae": metrics.mean_absolute_error(truth, numbers),
        "r2": metrics.r2_score(truth, numbers),
        "wape": np.abs(numbers - truth).sum() / truth.sum(),
        "bias": numbers.sum() / truth.sum() - 1,
    }
    assert dict(score(Number("y", 0, 1, 0, 1), numbers, truth * 1.0).others) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("constant", "lead"),
    [(0.947, ["auc", "0.800", "0.500"]), (0.5, ["accuracy", "0.947", "0.500"])],
)
def test_the_summary_leads_with_auc_for_a_rare_class(constant, lead):
    found = TargetScore(
        "t", "y", 2, "accuracy", 0.947, constant, 100, (("log_loss", 0.2), ("auc", 0.8))
    )
    assert found.cells()[3:6] == lead and "log_loss 0.200" in found.cells()[-1]


@pytest.mark.filterwarnings("default")
def test_evaluate_gives_more_metrics_and_names_unknown_labels(cli, model_path):
    samples.birds().replace("auk", "puffin").to_csv("birds.csv", index=False)
    _, out, err = cli("evaluate", model_path, "birds.csv", "--json")
    assert list(json.loads(out)["tasks"]["birds"])[:3] == ["accuracy", "log_loss", "auc"]
    assert "does not know: 'puffin'" in err
    samples.birds().assign(species=1).to_csv("birds.csv", index=False)
    status, _, err = cli("evaluate", model_path, "birds.csv")
    assert status == 1 and "Its classes are 'auk', 'gull', 'tern'" in err


def test_a_threshold_chooses_the_second_of_two_classes(cli, model_path):
    samples.parts().to_csv("parts.csv", index=False)
    samples.birds().to_csv("birds.csv", index=False)
    found = pd.read_csv(
        io.StringIO(cli("predict", model_path, "parts.csv", "--proba", "--threshold", 0.99)[1])
    )
    assert (found.passed == (found.passed_1 >= 0.99)).all() and found.passed_1.between(
        0.5, 0.99
    ).any()
    assert "two classes" in cli("predict", model_path, "birds.csv", "--threshold", 0.3)[2]
    assert "from 0 to 1" in cli("predict", model_path, "parts.csv", "--threshold", 30)[2]


@pytest.mark.parametrize("shift", [0, -0.01])
def test_a_target_that_was_never_negative_is_never_predicted_so(shift, tmp_path):
    x = np.linspace(-1, 1, 200)
    rows = {"x": x, "y": np.maximum(x, 0) + shift}
    trained = fit([Table("t", rows, "y")], steps=20, width=16, progress=False)
    to_onnx(trained, tmp_path / "m.onnx")
    task_to_onnx(tmp_path / "m.onnx", "t", tmp_path / "t.onnx")
    task = tomrt.load(tmp_path / "m.onnx")["t"]
    exported = onnxruntime.InferenceSession(tmp_path / "t.onnx").run(None, {"x": x})[0]
    one_by_one = np.concatenate([task.predict({"x": value}) for value in x.tolist()])
    for found in (trained["t"].predict(rows), task.predict(rows), exported, one_by_one):
        assert found.min() < 0 if shift else found.min() == 0
    assert (b"non_negative" in (tmp_path / "m.onnx").read_bytes()) == (not shift)
