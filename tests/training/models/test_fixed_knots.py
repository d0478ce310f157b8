"""Fixed knots in training: where they go, and that a step computes the served function."""

import numpy as np
import pandas as pd
import pytest

import tomrt
from tests import samples
from tomrt.export import to_onnx
from tomrt.schema.scaling import scale_cells
from tomrt.training import Table, fit
from tomrt.training.data.dataset import prepare
from tomrt.training.data.knots import fixed_knots
from tomrt.training.results.trained import contents_of

QUICK = {"steps": 5, "width": 16, "progress": False}


def dataset(**columns):
    frame = pd.DataFrame(columns).assign(y=lambda f: np.arange(len(f)) % 2)
    return prepare(Table("t", frame, "y"), np.random.default_rng(0))


def test_a_column_gets_its_own_few_values_or_else_knots_from_end_to_end():
    rng = np.random.default_rng(0)
    data = dataset(few=rng.choice([1.5, 2, 7], 400), skewed=rng.exponential(size=400))
    few, skewed = fixed_knots([data])[:2]
    values = scale_cells(data.schema.columns[:1], np.array([[1.5], [2], [7]])).ravel()
    np.testing.assert_array_equal(few, np.pad(values, (0, 13), "edge"))
    column = data.schema.columns[1]
    np.testing.assert_allclose(skewed[[0, -1]], [column.low, column.high], rtol=1e-6)
    gaps = np.diff(skewed)
    assert 0 < gaps[0] < gaps[-1] / 2 and gaps.max() <= np.ptp(skewed) * 2 / 15


def test_the_served_function_is_the_validated_one(tmp_path):
    frame = samples.meters(120).assign(split=["train", "train", "val"] * 40)
    trained = fit([Table("t", frame, "reading", split_column="split")], steps=1, progress=False)
    to_onnx(trained, tmp_path / "m.onnx")
    held_out = frame[frame.split == "val"]
    errors = tomrt.load(tmp_path / "m.onnx")["t"].predict(held_out) - held_out.reading
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(trained.summary.scores[0].score, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "fixed"),
    [({}, True), ({"autoencode": True}, True), ({"preset": "paper"}, False)],
)
def test_only_the_papers_preset_keeps_the_true_encoder(options, fixed):
    (network,) = contents_of(fit(samples.tables()[:1], **QUICK, **options)).networks
    assert network.architecture.fixed_knots == ("knots" in network.weights) == fixed
