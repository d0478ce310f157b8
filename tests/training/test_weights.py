import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests import samples
from tomrt import TomrtError
from tomrt.inference.scores import score
from tomrt.schema.fields import Category, Number
from tomrt.training import Table, TOMClassifier, TOMRegressor, add, fit

QUICK = {"steps": 120, "width": 32, "progress": False}
PROBE = pd.DataFrame({"x": [-1.0, 1.0], "shop": "s1"})


def two_rules(rows=240, seed=0):
    """Half of the rows rise and half fall, and the rising ones weigh nine times as much."""
    rng = np.random.default_rng(seed)
    x, rises = rng.normal(size=rows), np.arange(rows) % 2 == 0
    y = np.where(rises, x, -x) + rng.normal(0, 0.05, rows)
    return pd.DataFrame({"x": x, "y": y, "w": np.where(rises, 900, 100)})


def slope(task):
    return np.diff(task.predict(PROBE))[0] / 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"steps": 90},
        {"model": "csmtl"},
        {"teacher": make_pipeline(StandardScaler(), Ridge())},
        {"quantiles": [0.1, 0.9]},
    ],
    ids=["taught", "untaught", "csmtl", "teacher", "quantiles"],
)
def test_a_lone_table_learns_the_weighted_mean(options):
    task = fit([Table("t", two_rules(), "y", weight_column="w")], **QUICK | options)["t"]
    assert task.columns == ["x"] and slope(task) == pytest.approx(0.8, abs=0.25)


def test_so_do_a_family_and_its_new_members():
    frame = two_rules().assign(shop=np.repeat(["s0", "s1", "s2"], 80))
    model = fit([Table("f", frame, "y", task_column="shop", weight_column="w")], **QUICK)
    assert model["s1"].columns == ["x"] and slope(model["s1"]) == pytest.approx(0.8, abs=0.25)
    rows = two_rules(40).assign(y=lambda f: 0.8 * f.x + np.where(f.w > 500, 0.5, -0.5))
    tables = [Table(name, rows, "y", family="f", weight_column="w") for name in "a"]
    grown = add(
        model, [*tables, Table("b", rows.drop(columns="w"), "y", family="f")], progress=False
    )
    probe = PROBE.drop(columns="shop")
    assert (grown["a"].predict(probe) - grown["b"].predict(probe)).mean() > 0.2
    assert "left out" not in str(grown.summary)


def test_only_their_ratios_count_and_a_row_that_weighs_nothing_is_not_there():
    frame, brief = two_rules(60), QUICK | {"steps": 5}
    junk = frame[:9].assign(x=1e6, y=-1e6, w=0)
    frames = frame, pd.concat([frame.assign(w=frame.w / 64), junk])
    first, second = (fit([Table("t", f, "y", weight_column="w")], **brief) for f in frames)
    np.testing.assert_array_equal(samples.weights(first), samples.weights(second))


def test_balanced_classes_find_the_rare_one():
    rng = np.random.default_rng(0)
    y = np.arange(400) % 12 == 0
    x = rng.normal(size=(400, 2)) + 1.2 * y[:, None]
    fresh = rng.normal(size=(500, 2)) + 1.2
    plain, balanced = (
        TOMClassifier(steps=120, width=32, class_weight=each).fit(x, y).predict(fresh).mean()
        for each in (None, "balanced")
    )
    assert plain < 0.5 and balanced > 0.62


@pytest.mark.parametrize("bad", [-1, None, "heavy", np.inf])
def test_a_bad_weight_is_named(bad):
    frame = two_rules(20).astype({"w": object})
    frame.loc[6, "w"] = bad
    with pytest.raises(TomrtError, match="column 'w', row 7"):
        fit([Table("t", frame, "y", weight_column="w")], **QUICK)


def test_a_teacher_that_would_ignore_them_is_refused():
    frame = two_rules(20)
    with pytest.raises(TomrtError, match="KNeighborsRegressor takes no sample_weight"):
        TOMRegressor(teacher=KNeighborsRegressor()).fit(frame[["x"]], frame.y, frame.w)


def test_weighted_scores_are_scikit_learns():
    rng = np.random.default_rng(0)
    p, y, w = rng.random(50).round(1).clip(0.1, 0.9), rng.integers(2, size=50), rng.random(50)
    found = score(Category("c", (0, 1)), np.column_stack([1 - p, p]), y.astype(float), w)
    found = dict(found.others + score(Number("n", 0, 1, 0, 1), p, y.astype(float), w).others)
    theirs = {
        "log_loss": metrics.log_loss,
        "auc": metrics.roc_auc_score,
        "mae": metrics.mean_absolute_error,
        "r2": metrics.r2_score,
    }
    theirs["deviance"] = metrics.mean_poisson_deviance
    assert found.pop("wape") == pytest.approx(w @ abs(p - y) / (w @ y))
    assert found.pop("bias") == pytest.approx(w @ p / (w @ y) - 1)
    assert found == pytest.approx({k: f(y, p, sample_weight=w) for k, f in theirs.items()})


def test_the_commands_take_them(cli):
    two_rules().to_csv("t.csv", index=False)
    status, summary, _ = cli("train", "t.csv:y", "--weight-column", "W", "--steps", 60)
    assert status == 0 and float(summary.split("r2 ")[1].split()[0]) > 0.3
    weighted, plain = (
        json.loads(cli("evaluate", "model.onnx", "t.csv", "--json", *flag)[1])["tasks"]["t"]["r2"]
        for flag in (["--weight-column", "w"], [])
    )
    assert plain < 0 and weighted > 0.5
    assert "Check --weight-column" in cli("train", "t.csv:y", "--weight-column", "v")[2]
