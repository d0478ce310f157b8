import numpy as np
import pytest
import torch

import tomrt
from tests.samples import linked
from tomrt.export import task_to_onnx, to_onnx
from tomrt.schema.fields import Category, Number
from tomrt.training import Table, fit
from tomrt.training.loop.losses import Loss

SMALL = {"width": 32, "progress": False}


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("squared-hinge", (0.25 + 0) / 2),
        ("binary-cross-entropy", np.log1p(np.exp([-0.5, -2])).sum()),
        ("cross-entropy", np.log1p(np.exp(-2.5))),
    ],
)
def test_the_losses_are_their_formulas_and_skip_missing_targets(kind, expected):
    outputs, truth = torch.tensor([[0.5, -2.0], [9.0, 9.0]]), np.array([[0], [np.nan]], np.float32)
    assert float(Loss((Category("y", (0, 1)),), kind)(outputs, truth)) == pytest.approx(expected)
    squashed = Loss((Number("y", 0, 1, -1, 3, True),), kind)(outputs[:, :1], truth)
    assert float(squashed) == pytest.approx(
        0.25 * np.log1p(np.exp(-0.5)) + 0.75 * np.log1p(np.exp(0.5))
    )


@pytest.mark.parametrize("loss", ["squared-hinge", "binary-cross-entropy"])
def test_each_loss_learns_classes_and_numbers_and_exports(loss, tmp_path):
    frame = linked()
    to_onnx(
        fit([Table("t", frame, ["side", "b"])], loss=loss, steps=200, **SMALL), tmp_path / "m.onnx"
    )
    task_to_onnx(tmp_path / "m.onnx", "t", tmp_path / "t.onnx")
    found = tomrt.load(tmp_path / "m.onnx")["t"].predict(frame)
    assert (found["side"] == frame.side).mean() > 0.9
    assert np.abs(found["b"] - frame.b).mean() < 1.5
