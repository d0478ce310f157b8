"""The default recipe: its stages, sizes and progress."""

import itertools
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.dummy import DummyRegressor

from tests import samples
from tomrt import load
from tomrt.demo.simulation import simulated_shops
from tomrt.export import to_onnx
from tomrt.modelfile.reader import read_model
from tomrt.training import Table, add, fit
from tomrt.training.default import lone_tables
from tomrt.training.loop.budget import Budget, RunStatus
from tomrt.training.loop.distributed import ProcessGroup
from tomrt.training.results.trained import contents_of
from tomrt.training.teachers import choice

RNG = np.random.default_rng
SMALL = {"width": 32, "progress": False}


def test_validation_rows_are_scored_before_they_are_learned():
    x = np.concatenate([np.linspace(0, 1, 60), np.linspace(2, 3, 30)])
    frame = {"x": x, "y": [*"a" * 30, *"b" * 30, *"c" * 30], "s": ["train"] * 60 + ["val"] * 30}
    model = fit([Table("t", frame, "y", split_column="s")], steps=120, **SMALL)
    assert model.summary.scores[0].score == 0
    assert model["t"].predict([[0.1], [0.9], [2.5]]).tolist() == ["a", "b", "c"]


def test_a_large_table_gets_its_own_network_and_starves_no_small_one():
    x = RNG(0).normal(size=(20_000, 2))
    large = {"a": x[:, 0], "b": x[:, 1], "y": np.where(x[:, 0] > 2.3, "rare", "usual")}
    small = samples.parts(50).drop(columns="length")
    model = fit([Table("large", large, "y"), Table("small", small, "passed")], steps=150, **SMALL)
    assert [task.network for task in contents_of(model).tasks] == [0, 1]
    assert model["large"].predict([[2.8, 0], [1.8, 0]]).tolist() == ["rare", "usual"]
    fresh = samples.parts(200, seed=7)
    assert (model["small"].predict(fresh) == fresh.passed).mean() > 0.85


def test_a_large_noisy_table_is_not_learned_by_heart(monkeypatch):
    monkeypatch.setattr(choice, "can_teach", lambda *_: False)
    x = RNG(0).normal(size=(6_000, 6))
    frame = pd.DataFrame(x, columns=list("abcdef")).assign(y=x[:, 0] + RNG(1).normal(size=6_000))
    model = fit([Table("t", frame[:3_000], "y")], steps=300, **SMALL)
    assert (model["t"].predict(frame[3_000:]) - frame.y[3_000:]).std() < 1.04


def test_a_category_of_ten_thousand_values_is_learned():
    shops = RNG(0).permutation(np.arange(40_000) % 10_000)
    frame = {"shop": [f"s{shop}" for shop in shops], "y": shops % 2}
    model = fit([Table("t", frame, "y")], steps=200, width=16, embedding_size=4, progress=False)
    assert contents_of(model).tasks[0].columns[0].size == 10_000
    assert model.summary.scores[0].score > 0.8


def test_a_small_table_is_learned_from_its_teacher(monkeypatch):
    class Contrary:
        def __init__(self, *problem):
            self.fit = lambda rows, *_: -rows.cells
            self.predict = lambda cells, _: -cells

    x = RNG(0).normal(size=100)
    table, points = Table("t", {"x": x, "y": x}, "y"), [[-1.0], [1.0]]
    assert np.diff(fit([table], **SMALL)["t"].predict(points)) == pytest.approx(2, abs=0.3)
    monkeypatch.setattr(choice, "lone_teacher", Contrary)
    assert np.diff(fit([table], **SMALL)["t"].predict(points)) == pytest.approx(-2, abs=0.3)


def wavy(rows):
    x = RNG(0).uniform(-1, 1, (rows, 4))
    y = np.sin(3 * x @ RNG(1).normal(size=(4, 3))).sum(axis=1)
    return pd.DataFrame(x, columns=list("abcd")).assign(y=y)


@pytest.mark.parametrize("start_together", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_table_that_needs_a_wide_network_makes_no_other_pay(monkeypatch, cli, start_together):
    if start_together:
        monkeypatch.setattr("tomrt.training.fitting.network_groups", lambda lone, recipe: [lone])
    wavy(8_000).to_csv("hard.csv", index=False)
    samples.meters(100).to_csv("easy.csv", index=False)
    _, summary, _ = cli("train", "hard.csv:y", "easy.csv:reading", "--steps", 200)
    contents = read_model("model.onnx")
    hard, easy = (contents.network_of(task).architecture.width for task in contents.tasks)
    assert hard > easy == 16
    assert "width 16 and depth 2: 'easy'" in summary
    assert f"width {hard} " in cli("inspect", "model.onnx")[1]


def test_past_the_most_networks_small_tables_share_them(monkeypatch):
    monkeypatch.setattr(lone_tables, "_MOST_NETWORKS", 4)
    tables = [Table(str(n), samples.meters(n), "reading", family=False) for n in range(10, 100, 10)]
    contents = contents_of(fit(tables, steps=2, progress=False))
    assert list(contents.names) == [table.name for table in tables]
    assert [task.network for task in contents.tasks] == [3, 3, 2, 2, 2, 2, 2, 1, 0]


def test_one_bar_rises_through_every_stage(monkeypatch):
    shown = []

    @contextmanager
    def bar(*_):
        yield lambda done, stage: shown.append((done, stage))

    monkeypatch.setattr("tomrt.training.run.training_run.progress_bar", bar)
    fit([Table("sales", simulated_shops(5, 20), "sold", task_column="shop")], steps=100)
    done, stages = np.array([each[0] for each in shown]), " ".join({each[1] for each in shown})
    assert done.max() == 1 and np.diff(np.maximum.accumulate(done)).max() < 0.35
    assert all(s in stages for s in ("reading", "fitting teachers", "labelling", "all rows"))


def test_a_time_limit_reaches_the_teachers_too(monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(ProcessGroup, "clock", lambda self: next(ticks))
    table = Table("sales", simulated_shops(20, 40), "sold", task_column="shop")
    model = fit([table], time_limit=100, quantiles=[0.1, 0.9], progress=False)
    # Unhurried, its teachers alone would read the clock a thousand times.
    assert model.summary.cut_short and next(ticks) < 300
    assert np.isfinite(model["sales"].predict_quantiles(table.frame)).all()


def test_small_work_gets_one_thread_and_the_callers_settings_come_back():
    before, budget = torch.get_num_threads(), Budget(RunStatus(most_threads=8))
    for work, threads in ((1e6, 1), (1e9, 2), (1e12, 8)):
        with budget.threads(work):
            assert torch.get_num_threads() == threads
    fit(samples.tables()[:1], steps=2, progress=False)
    assert torch.get_num_threads() == before


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "squared-hinge"},
        {"loss": "binary-cross-entropy"},
        {"subsets": True},
        {"model": "csmtl", "quantiles": [0.1, 0.9]},
        {"model": "csmtl", "teacher": DummyRegressor()},
        {"model": "csmtl", "loss": "tweedie"},
        {"preset": "shared", "quantiles": [0.1, 0.9]},
        {"teacher": DummyRegressor(), "quantiles": [0.1, 0.9], "loss": "gamma"},
        {"embeddings": {"age": [1, 2]}},
    ],
    ids=str,
)
def test_a_family_takes_the_options_that_a_lone_table_does(options, tmp_path):
    frame = samples.stacked({str(n): samples.clinic(n, 12) for n in (2, 3, 4)})
    table = Table("f", frame, ["risk", "stay"], task_column="task")
    model = fit([table], steps=6, width=16, progress=False, **options)
    model = add(model, Table("new", samples.clinic(3, 5), ["risk", "stay"]), progress=False)
    to_onnx(model, tmp_path / "m.onnx")
    assert model["f"].members == ["2", "3", "4", "new"]
    ours, theirs = (each["f"].predict(frame)["stay"] for each in (load(tmp_path / "m.onnx"), model))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
