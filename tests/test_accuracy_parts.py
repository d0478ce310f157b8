"""The teacher, and what keeps odd and lopsided data from spoiling a model."""

import numpy as np
import pandas as pd
import pytest
import torch

from tests import samples
from tomrt.training import Table, fit
from tomrt.training.data.dataset import prepare
from tomrt.training.data.outliers import inlier_range
from tomrt.training.plans import stages
from tomrt.training.teachers import kernel_ridge
from tomrt.training.teachers.distillation import make_soft_labels

RNG = np.random.default_rng
SMALL = {"width": 32, "progress": False}


def dataset(frame, target="y", **options):
    return prepare(Table("t", frame, target, **options), 0, RNG(0))


@pytest.mark.parametrize("norm", [1, 2])
def test_left_out_answers_are_those_of_a_fit_without_the_row(norm, monkeypatch):
    monkeypatch.setattr(kernel_ridge, "JUDGED_ROWS", 20)
    monkeypatch.setattr(kernel_ridge, "_RIDGES", (0.1,))
    x = torch.tensor(RNG(0).normal(size=(50, 3)), dtype=torch.float32)
    y = x[:, :1].sin()
    machine = kernel_ridge.fit_kernel_ridge(x, y, norm, is_class=False)
    kernel = (-machine.sharpness * torch.cdist(x, x, p=norm) ** norm).exp()
    weights = torch.linalg.solve(kernel[:-1, :-1] + 0.1 * torch.eye(49), y[:-1] - y.mean())
    assert float(machine.left_out[-1]) == pytest.approx(
        float(kernel[-1, :-1] @ weights + y.mean()), abs=1e-4
    )


def test_a_teacher_labels_made_up_rows_by_the_true_rule():
    data = dataset(samples.parts(), ["passed", "length"])
    soft_labels = make_soft_labels(data, 2_000, RNG(0))
    assert len(np.unique(soft_labels.cells, axis=0)) == 2_000
    assert (soft_labels.answers[:, :2].argmax(axis=1) == (soft_labels.cells[:, 0] > 0)).mean() > 0.9
    np.testing.assert_allclose(soft_labels.answers[:, :2].sum(axis=1), 1, atol=0.01)
    rule = 3 * soft_labels.cells[:, 1] - soft_labels.cells[:, 2]
    assert np.corrcoef(rule, soft_labels.answers[:, 2])[0, 1] > 0.99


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
    assert [task.network for task in model._contents.tasks] == [1, 0]
    assert model["large"].predict([[2.8, 0], [1.8, 0]]).tolist() == ["rare", "usual"]
    fresh = samples.parts(200, seed=7)
    assert (model["small"].predict(fresh) == fresh.passed).mean() > 0.85


def test_a_large_noisy_table_is_not_learned_by_heart(monkeypatch):
    monkeypatch.setattr(stages, "can_teach", lambda dataset: False)
    x = RNG(0).normal(size=(6_000, 6))
    frame = pd.DataFrame(x, columns=list("abcdef")).assign(y=x[:, 0] + RNG(1).normal(size=6_000))
    model = fit([Table("t", frame[:3_000], "y")], steps=300, **SMALL)
    assert model.summary.steps < 200
    assert (model["t"].predict(frame[3_000:]) - frame.y[3_000:]).std() < 1.04


def test_a_category_of_ten_thousand_values_is_learned():
    shops = RNG(0).permutation(np.arange(40_000) % 10_000)
    frame = {"shop": [f"s{shop}" for shop in shops], "y": shops % 2}
    model = fit([Table("t", frame, "y")], steps=200, width=16, embedding_size=4, progress=False)
    assert model._contents.tasks[0].columns[0].size == 10_000
    assert model.summary.scores[0].score > 0.8


def test_one_wild_value_does_not_flatten_a_column_or_a_target():
    x = RNG(0).normal(size=200)
    y = 2 * x + RNG(1).normal(0, 0.5, 200)
    x[3], y[7] = -1e9, 999_999
    found = dataset({"x": x, "y": y})
    assert 0.8 < found.schema.columns[0].scale < 1.2 and 1.7 < found.schema.targets[0].scale < 2.5
    assert np.abs(found.whole.targets).max() < 4
    assert "1 values of 'y' lie far from all others" in found.notes[0]


@pytest.mark.parametrize("values", [RNG(0).lognormal(0, 2, 5_000), np.repeat([0.0, 900], [98, 2])])
def test_a_long_tail_is_not_taken_for_strays(values):
    assert inlier_range(values) == (values.min(), values.max())


def test_a_rare_group_of_large_targets_is_not_clipped():
    claims = np.where(np.arange(500) % 25, 1, 1_000) * RNG(0).uniform(1, 2, 500)
    assert inlier_range(claims, is_target=True)[1] == claims.max() > inlier_range(claims)[1]


def test_the_summary_names_what_was_dropped_and_what_gives_the_target_away():
    frame = samples.birds().sort_values("species", ignore_index=True)
    frame.loc[0, "species"] = "dodo"
    frame = frame.assign(
        n=np.arange(1, 301),
        bird_id=RNG(0).permutation(9_000)[:300],
        day=RNG(0).permutation(300),
        site="north",
        version=3,
        seen=np.where(frame.wing > 25, 1, np.nan),
        latin=frame.species.str.upper(),
    )
    found = dataset(frame, "species")
    kept = ["wing", "island", "mass", "ringed", "day", "seen", "latin"]
    assert [column.name for column in found.schema.columns] == kept
    expected = [
        "under 5 rows of 'dodo'",
        "'n'",
        "'bird_id'",
        "'site'",
        "'version'",
        "'latin' gives",
    ]
    assert all(words in note for words, note in zip(expected, found.notes, strict=True))
    assert len(dataset(frame, "species", numeric="bird_id").schema.columns) == len(kept) + 1


def test_a_copy_of_a_numeric_target_is_named_and_a_good_predictor_is_not():
    y = RNG(0).lognormal(size=400)
    frame = pd.DataFrame(
        {"cents": (100 * y).round(), "near": y + RNG(1).normal(0, 0.4, 400), "y": y}
    )
    assert [note.split()[:2] for note in dataset(frame).notes] == [["'cents'", "gives"]]
