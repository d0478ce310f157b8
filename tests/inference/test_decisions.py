"""The class that matters: thresholds, reasons, and the scores of a risk model."""

import io
import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from sklearn import metrics

import tomrt
from tests import samples
from tomrt.export import to_onnx
from tomrt.inference.class_scores import Event
from tomrt.training import Table, fit


def applicants(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    debt, late, age = rng.normal(size=(3, rows)).round(2)
    is_bad = 2 * debt + late + rng.normal(0, 0.5, rows) > 1.5
    return pd.DataFrame(
        {"debt": debt, "late": late, "age": age, "loan": np.where(is_bad, "bad", "good")}
    )


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    """With a positive class named, and with none."""
    found = [tmp_path_factory.mktemp("m") / "m.onnx" for _ in "12"]
    for path, positive in zip(found, ("bad", None), strict=True):
        table = Table("loans", applicants(), "loan", positive=positive)
        to_onnx(fit([table], steps=100, width=16, progress=False), path)
    return found


@pytest.fixture
def predict(cli):
    applicants(300, 1).to_csv("loans.csv", index=False)

    def run(model, *flags, file="loans.csv"):
        status, written, told = cli("predict", model, file, "--proba", *flags)
        assert not status, told
        return pd.read_csv(io.StringIO(written)), told

    return run


def test_a_threshold_is_of_the_class_that_it_names_or_else_says_which(paths, predict):
    named, unnamed = paths
    for model, flags, label, is_said in [
        (named, ["0.2"], "bad", True),
        (unnamed, ["0.2"], "good", True),
        (unnamed, ["BAD=0.2"], "bad", False),
        (unnamed, ["0.2", "--positive", "bad"], "bad", True),
        (named, ["good=0.2"], "good", False),
    ]:
        found, told = predict(model, "--threshold", *flags)
        assert ((found.loan == label) == (found[f"loan_{label}"] >= 0.2)).all()
        assert ((found.loan == label) != (found[f"loan_{label}"] >= 0.5)).any()
        assert (f"chooses {label!r}" in told) == is_said


def test_a_threshold_among_many_classes_leaves_the_rest_to_the_likeliest(model_path, predict):
    samples.birds().to_csv("birds.csv", index=False)
    found = predict(model_path, "--threshold", "tern=0.999999", file="birds.csv")[0]
    others = found[["species_auk", "species_gull"]].idxmax(axis=1).str.removeprefix("species_")
    assert (found.species == others.where(found.species_tern < 0.999999, "tern")).all()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--threshold", "poor=0.2"], "no class. Choose from 'bad', 'good'"),
        (["--threshold", "bad=20%"], "from 0 to 1"),
        (["--threshold", "bad=0.2", "--threshold", "good=0.2"], "twice"),
        (["--reasons", "0"], "from 1 up"),
        (["--positive", "poor"], "no class"),
    ],
)
def test_a_wrong_decision_flag_is_refused(paths, predict, cli, flags, message):
    status, written, told = cli("predict", paths[0], "loans.csv", *flags)
    assert status and not written and message in told


def test_reasons_are_the_columns_that_raise_the_positive_class_most(paths, predict):
    found, told = predict(paths[0], "--reasons", 2, "--explain")
    shares = found.filter(like="_shap_").rename(columns=lambda c: c.removeprefix("loan_bad_shap_"))
    assert list(shares) == ["debt", "late", "age"] and "probability of 'bad'" in told
    for (_, own), *reasons in zip(
        shares.iterrows(), found.loan_reason_1, found.loan_reason_2, strict=True
    ):
        against = own[own > 1e-4 * own.abs().max()].sort_values(ascending=False).index[:2]
        assert [each for each in reasons if pd.notna(each)] == list(against)
    assert found.loan_reason_1[found.loan_bad > 0.9].mode()[0] == "debt"
    assert found.loan_reason_2.isna().any()
    same = predict(paths[1], "--reasons", 9, "--threshold", "bad=0.2")[0]
    assert same.loan_reason_1.equals(found.loan_reason_1) and "loan_reason_4" not in same


def test_shapley_values_follow_a_named_class(paths):
    rows, (named, unnamed) = applicants(5), (tomrt.load(path)["loans"] for path in paths)
    ours, every = named.explain(rows), unnamed.explain(rows)
    assert (named.positive, unnamed.positive) == ("bad", "good")
    np.testing.assert_allclose(ours.values, every.values[:, :, 0])
    np.testing.assert_allclose(
        ours.values.sum(1) + ours.base_values, named.predict_proba(rows)[:, 0]
    )


@given(st.integers(2, 60), st.integers(1, 3))
def test_the_scores_are_scikit_learns_and_scipys(rows, digits):
    rng = np.random.default_rng(rows)
    p, weights = rng.random(rows).round(digits), rng.integers(1, 4, rows)
    happened = np.append([True, False], rng.random(rows - 2) < p[2:])
    event, options = Event(p, happened, weights.astype(float)), {"sample_weight": weights}
    assert event.brier == pytest.approx(metrics.brier_score_loss(happened, p, **options))
    assert event.auc == pytest.approx(metrics.roc_auc_score(happened, p, **options))
    sides = (p[side].repeat(weights[side]) for side in (happened, ~happened))
    assert event.ks == pytest.approx(ks_2samp(*sides, method="asymp").statistic)
    both = (metrics.precision_score, metrics.recall_score)
    expected = [each(happened, p >= 0.3, zero_division=np.nan, **options) for each in both]
    np.testing.assert_allclose(event.precision_and_recall(0.3), expected)
    bins = event.calibration()
    assert sum(each.rows for each in bins) == rows and len(bins) <= 10
    assert all(a.high < b.low for a, b in pairwise(bins))


def test_evaluate_scores_the_positive_class(paths, predict, cli):
    p, is_bad = predict(paths[0])[0].loan_bad, applicants(300, 1).loan == "bad"
    asked = "evaluate", paths[0], "loans.csv", "--threshold", 0.2
    entry = json.loads(cli(*asked, "--json")[1])["tasks"]["loans"]
    assert (entry["positive"], entry["threshold"]) == ("bad", 0.2)
    assert entry["recall"] == pytest.approx((p[is_bad] >= 0.2).mean())
    assert entry["precision"] == pytest.approx(is_bad[p >= 0.2].mean())
    assert entry["brier"] == pytest.approx(np.square(p - is_bad).mean(), rel=1e-5)
    assert entry["calibration"][-1]["observed"] == is_bad[p.nlargest(30).index].mean()
    text = cli(*asked, "--plot", "curves.svg")[1]
    assert "the class 'bad': brier" in text and "predicted  observed" in text
    assert "true positive rate" in Path("curves.svg").read_text()


def test_evaluate_draws_residuals_and_many_classes(model_path, cli):
    for name, expected in {"meters": "true less predicted", "birds": "likeliest class"}.items():
        getattr(samples, name)(60).to_csv(f"{name}.csv", index=False)
        assert not cli("evaluate", model_path, f"{name}.csv", "--plot", "p.svg")[0]
        assert expected in Path("p.svg").read_text()
