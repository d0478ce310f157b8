"""TOM's default plan."""

import numpy as np
import pandas as pd
import pytest

from tests import samples
from tomrt.training import Table, fit
from tomrt.training.plans import stages
from tomrt.training.trained import contents_of

RNG = np.random.default_rng
SMALL = {"width": 32, "progress": False}


def test_validation_rows_are_scored_before_they_are_learned():
    x = np.concatenate([np.linspace(0, 1, 60), np.linspace(2, 3, 30)])
    frame = {"x": x, "y": [*"a" * 30, *"b" * 30, *"c" * 30], "s": ["train"] * 60 + ["val"] * 30}
    model = fit([Table("t", frame, "y", split_column="s")], steps=120, **SMALL)
    assert model.summary.scores[0].score == 0
    assert model["t"].predict([[0.1], [0.9], [2.5]]).tolist() == ["a", "b", "c"]


def test_a_large_table_gets_its_own_network_and_starves_no_small_one(monkeypatch):
    monkeypatch.setattr(stages, "LARGE_ROWS", 400)
    x = RNG(0).normal(size=(20_000, 2))
    large = {"a": x[:, 0], "b": x[:, 1], "y": np.where(x[:, 0] > 2.3, "rare", "usual")}
    small = samples.parts(50).drop(columns="length")
    model = fit([Table("large", large, "y"), Table("small", small, "passed")], steps=150, **SMALL)
    assert [task.network for task in contents_of(model).tasks] == [1, 0]
    assert model["large"].predict([[2.8, 0], [1.8, 0]]).tolist() == ["rare", "usual"]
    fresh = samples.parts(200, seed=7)
    assert (model["small"].predict(fresh) == fresh.passed).mean() > 0.85


def test_a_large_noisy_table_is_not_learned_by_heart(monkeypatch):
    monkeypatch.setattr("tomrt.training.teachers.distillation.MOST_ROWS", 0)
    x = RNG(0).normal(size=(6_000, 6))
    frame = pd.DataFrame(x, columns=list("abcdef")).assign(y=x[:, 0] + RNG(1).normal(size=6_000))
    model = fit([Table("t", frame[:3_000], "y")], steps=300, **SMALL)
    assert model.summary.steps < 200
    assert (model["t"].predict(frame[3_000:]) - frame.y[3_000:]).std() < 1.04


def test_a_category_of_ten_thousand_values_is_learned():
    shops = RNG(0).permutation(np.arange(40_000) % 10_000)
    frame = {"shop": [f"s{shop}" for shop in shops], "y": shops % 2}
    model = fit([Table("t", frame, "y")], steps=200, width=16, embedding_size=4, progress=False)
    assert contents_of(model).tasks[0].columns[0].size == 10_000
    assert model.summary.scores[0].score > 0.8


def test_a_small_table_is_learned_from_its_teacher(monkeypatch):
    def contrary(x, y, is_class, seed, boosts, weights):
        return lambda rows: -rows[:, :1]

    x = RNG(0).normal(size=100)
    table, points = Table("t", {"x": x, "y": x}, "y"), [[-1.0], [1.0]]
    assert np.diff(fit([table], **SMALL)["t"].predict(points)) == pytest.approx(2, abs=0.3)
    monkeypatch.setattr("tomrt.training.teachers.distillation.fit_teacher", contrary)
    assert np.diff(fit([table], **SMALL)["t"].predict(points)) == pytest.approx(-2, abs=0.3)
