"""Adding a task, filling cells, known embeddings, the other losses and the paper's recipe."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import tomrt
from tests import samples
from tomrt import backends
from tomrt.export import task_to_onnx, to_onnx
from tomrt.schema import Category, Number
from tomrt.training import Table, add, fit
from tomrt.training.data.dataset import Rows
from tomrt.training.loop.losses import Loss
from tomrt.training.loop.sampler import keep_subsets
from tomrt.training.loop.schedule import Plateau
from tomrt.training.plans import paper

SMALL = {"width": 32, "progress": False}


def linked(count=400, seed=0):
    """Any column tells the others."""
    t = np.random.default_rng(seed).uniform(-1, 1, count)
    return pd.DataFrame(
        {
            "a": t.round(3),
            "b": (50 - 10 * t).round(2),
            "side": np.where(t > 0, "R", "L"),
            "y": 2 * t,
        }
    )


@pytest.fixture(scope="module")
def filler(tmp_path_factory):
    path = tmp_path_factory.mktemp("fill") / "m.onnx"
    to_onnx(fit([Table("t", linked(), "y")], autoencode=True, steps=400, **SMALL), path)
    return path


def test_adding_a_task_keeps_every_old_answers_bits(model_path, tmp_path):
    frame = linked().drop(columns="y")
    to_onnx(
        add(model_path, Table("new", frame, "side"), steps=100, progress=False),
        tmp_path / "new.onnx",
    )
    old, new = tomrt.load(model_path, "native"), tomrt.load(tmp_path / "new.onnx", "native")
    assert (new["new"].predict(frame) == frame.side).mean() > 0.9
    for table in samples.tables():
        np.testing.assert_equal(
            new[table.name].predict(table.frame), old[table.name].predict(table.frame)
        )
    np.testing.assert_array_equal(*(m["birds"].predict_proba(samples.birds()) for m in (old, new)))
    with pytest.raises(tomrt.TomrtError, match="NAME=FILE:TARGET"):
        add(model_path, Table("birds", frame, "side"))


@pytest.mark.parametrize("backend", backends.NAMES)
@pytest.mark.parametrize("known", ["a", "b", "y"])
def test_any_column_is_predicted_from_any_other(filler, backend, known):
    truth = linked(40, seed=1)
    filled = tomrt.load(filler, backend)["t"].fill(
        truth.assign(**{c: None for c in truth if c != known})
    )
    np.testing.assert_array_equal(filled[known], truth[known])
    assert (filled["side"] == truth.side).mean() > 0.85
    for column in "aby":
        assert np.abs(filled[column] - truth[column]).mean() < 0.25 * truth[column].std()


def test_fill_changes_only_the_missing_cells(cli, filler):
    Path("rows.csv").write_text("id,A,b,side\n007,0.50,,\n008,NA,58,L\n009,-0.9,59,middle\n")
    with pytest.warns(tomrt.UnseenCategoryWarning):
        status, out, _ = cli("predict", filler, "rows.csv", "--fill")
        tomrt.load(filler)["t"].fill({"a": 0, "b": 50, "side": "middle"})
    found = pd.read_csv(io.StringIO(out), dtype=str)
    assert status == 0 and list(found) == ["id", "A", "b", "side", "y"]
    assert (found.id[0], found.A[0], found.side.tolist()) == ("007", "0.50", ["R", "L", "middle"])
    assert (float(found.b[0]), float(found.A[1])) == (
        pytest.approx(45, abs=1.5),
        pytest.approx(-0.8, abs=0.15),
    )


def test_fill_needs_an_autoencoder(model_path):
    with pytest.raises(tomrt.TomrtError, match="--autoencode"):
        tomrt.load(model_path)["meters"].fill({"clock": 1, "load": None})


def test_every_size_of_subset_is_as_likely():
    rows = Rows(np.ones((8_000, 4), np.float32), np.ones((8_000, 1), np.float32))
    kept = ~np.isnan(keep_subsets(rows, np.random.default_rng(0)).cells)
    np.testing.assert_allclose(
        np.bincount(kept.sum(axis=1)) / 8_000, [0, 0.25, 0.25, 0.25, 0.25], atol=0.02
    )
    np.testing.assert_allclose(kept.mean(axis=0), 0.625, atol=0.02)


@pytest.mark.parametrize("learn", [False, True])
def test_known_embeddings_are_fixed_or_a_start(cli, learn):
    linked().to_csv("t.csv", index=False)
    Path("z.csv").write_text("variable;u;v\na;0,5;1\nt:side=R;-1;2\n")
    flags = ["--learn-embeddings"] * learn
    assert (
        cli("train", "t.csv:y", "--embeddings", "z.csv", "--steps", 5, "--width", 8, *flags)[0] == 0
    )
    z = tomrt.modelfile.read("model.onnx").networks[0].weights["embeddings"]
    assert z.shape == (5, 2)
    np.testing.assert_allclose(z[[0, 3]], [[0.5, 1], [-1, 2]], atol=0.2)
    assert (z[[0, 3]].tolist() == [[0.5, 1], [-1, 2]]) != learn
    assert cli("inspect", "model.onnx", "--plot", "z.svg")[0] == 0
    assert "side=R" in Path("z.svg").read_text()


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


def test_the_papers_schedule_halves_five_times_and_then_stops():
    schedule, rates = Plateau(10, 20, 5, 1, None, None), []
    while schedule.progress < 1:
        rates.append(schedule.rate())
        if schedule.advance():
            schedule.is_best(1.0)
    assert schedule.step == 10 * (1 + 6 * 20)
    assert sorted(set(rates)) == [2.0**-k for k in range(5, -1, -1)]


def test_the_papers_preset_fine_tunes_large_tasks(monkeypatch, tmp_path):
    monkeypatch.setattr(paper, "LARGE_TASK_ROWS", 300)
    tables = [Table("small", linked(50), "side"), Table("large", linked(400), "side")]
    model = fit(tables, preset="paper", steps=30, width=16, progress=False)
    joint, tuned = model._contents.networks
    assert (joint.architecture.depth, joint.architecture.scaled_sum) == (10, False)
    assert [task.network for task in model._contents.tasks] == [0, 1]
    assert not np.array_equal(
        joint.weights["encoder.input.weight"], tuned.weights["encoder.input.weight"]
    )
    to_onnx(
        add(model, Table("more", linked(50), "y"), steps=2, progress=False), tmp_path / "m.onnx"
    )
    found = tomrt.load(tmp_path / "m.onnx")["large"].predict_proba(linked(9))
    np.testing.assert_allclose(found, model["large"].predict_proba(linked(9)), atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gbm"}, "no model 'gbm'"),
        ({"loss": "l1"}, "no loss 'l1'"),
        ({"model": "csmtl", "autoencode": True}, "csMTL does not take --autoencode"),
        ({"embeddings": {"c": [1]}}, "no variable is named 'c'"),
        ({"embeddings": {"a": [1, 2], "b": [1]}}, "'b' must be 2 finite numbers"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(tomrt.TomrtError, match=message):
        fit([Table("t", linked(), "y")], **options)
