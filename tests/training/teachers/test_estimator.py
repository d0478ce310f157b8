"""The user's own teachers."""

import sys
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import tomrt
from tests import samples
from tomrt.training import Table, TOMRegressor, fit

QUICK = {"steps": 80, "width": 32, "progress": False}


class Spy(RegressorMixin, BaseEstimator):
    """Its rule is its own, so a network that follows it has learned from it."""

    fitted: ClassVar[list] = []
    asked: ClassVar[list] = []

    def fit(self, X, y):
        self.fitted.append((X, y))
        return self

    def predict(self, X):
        self.asked.append(X)
        return 10 - 3 * X.dose.to_numpy()


@pytest.fixture
def spy():
    Spy.fitted.clear()
    Spy.asked.clear()
    return Spy()


def pipeline(last):
    text = OneHotEncoder(), make_column_selector(dtype_exclude="number")
    return make_pipeline(make_column_transformer(text, remainder=SimpleImputer()), last)


def test_it_gets_the_users_own_frame_and_the_network_learns_its_answers(spy):
    days = pd.date_range("2024-01-01", periods=100, freq="3D")
    frame = samples.clinic(0, 100).assign(seen=days, beds=np.arange(100) % 30)
    frame = frame.astype({"risk": "category"}).assign(age=frame.age.mask(frame.index == 3))
    model = fit([Table("t", frame, "stay")], teacher=spy, **QUICK)
    given, y = spy.fitted[-1]
    order = given.seen.argsort()
    pd.testing.assert_frame_equal(
        given.iloc[order].reset_index(drop=True), frame.drop(columns="stay"), check_dtype=False
    )
    np.testing.assert_allclose(y[order], frame.stay, atol=1e-4)
    assert given.risk.dtype == "category" != given.ward.dtype
    made_up = spy.asked[-1]
    assert (made_up.beds % 1 == 0).all() and (made_up.seen == made_up.seen.dt.normalize()).all()
    assert np.corrcoef(model["t"].predict(frame), -frame.dose)[0, 1] > 0.97
    (found,) = model.summary.scores
    assert dict(found.teacher)["rmse"] == pytest.approx(found.score, rel=0.35)
    assert "validation  teacher" in str(model.summary)


def test_a_familys_teacher_gets_the_task_column_and_the_familys_units(spy):
    frames = {name: samples.clinics(40)[name] for name in ("c0", "c4", "c6", "c8")}
    model = fit(
        [Table(n, f, "stay") for n, f in frames.items()], teacher=spy, teacher_rows=1_000, **QUICK
    )
    given, y = spy.fitted[-1]
    assert (
        "own scale for 'stay'" in str(model.summary) and model.summary.families[0].together.teacher
    )
    assert y[given.task == "c4"].mean() == pytest.approx(y.mean(), rel=0.3)
    assert 800 < sum(map(len, spy.asked)) <= 1_000


def test_a_large_table_gets_the_users_teacher_too_within_its_rows(spy):
    fit([Table("t", samples.clinic(0, 8_000), "stay")], teacher=spy, teacher_rows=500, **QUICK)
    assert len(spy.fitted[-1][0]) == 8_000 and 400 < sum(map(len, spy.asked)) <= 500


@pytest.mark.parametrize("classifier", [LogisticRegression(max_iter=500), LinearSVC()])
def test_pipelines_of_both_kinds(classifier):
    teachers = [pipeline(LinearRegression()), pipeline(classifier)]
    model = fit([Table("t", samples.clinic(2, 200), ["risk", "stay"])], teacher=teachers, **QUICK)
    risk, stay = model.summary.scores
    assert (
        min(risk.score, dict(risk.teacher)["accuracy"]) > 0.8 and dict(stay.teacher)["rmse"] < 0.4
    )
    assert not hasattr(teachers[0][-1], "coef_")


def test_catboost_is_told_its_categories(tmp_path, monkeypatch):
    catboost = pytest.importorskip("catboost")
    monkeypatch.chdir(tmp_path)
    teacher = catboost.CatBoostClassifier(iterations=30, thread_count=1)
    (found,) = fit(
        [Table("t", samples.birds(), "species")], teacher=teacher, **QUICK
    ).summary.scores
    assert dict(found.teacher)["accuracy"] > 0.8 and not list(tmp_path.iterdir())


def test_an_estimator_takes_a_teacher(spy):
    rows = samples.clinic(0, 60)
    found = TOMRegressor(teacher=spy, steps=60, width=16).fit(rows[["dose", "ward"]], rows.stay)
    assert np.corrcoef(found.predict(rows[["dose", "ward"]]), -rows.dose)[0, 1] > 0.95


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teacher": LinearRegression}, "an estimator with fit and predict"),
        ({"teacher": [LinearRegression(), Spy()]}, "one of each"),
        ({"teacher": HistGradientBoostingClassifier()}, "no target is for one"),
        ({"teacher": LinearRegression()}, "t: the teacher LinearRegression failed: .*pipeline"),
        ({"teacher_rows": 5}, "at least 100"),
    ],
)
def test_mistakes_name_their_cure(settings, message):
    with pytest.raises(tomrt.TomrtError, match=message):
        fit([Table("t", samples.clinic(0), "stay")], **QUICK, **settings)


def test_the_command_names_a_class_or_a_function(cli, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    samples.clinic(2, 100).to_csv("t.csv", index=False)
    Path("my_teacher.py").write_text(f"from {__name__} import Spy\ndef make(): return Spy()")
    teachers = "--teacher sklearn.ensemble:HistGradientBoostingClassifier --teacher my_teacher:make"
    status, out, _ = cli("train", "t.csv:risk,stay", *teachers.split(), "--steps", 4, "--width", 8)
    assert status == 0 and "teacher" in out
    assert (
        "cannot make the teacher 'no:Such'" in cli("train", "t.csv:risk", "--teacher", "no:Such")[2]
    )


def test_a_teacher_is_cloned_and_its_weights_are_routed():
    rows, fitted = samples.meters(60).assign(w=np.arange(60) % 3 + 1), []

    class Spy(Ridge):
        def fit(self, X, y, sample_weight=None):
            fitted.append((hasattr(self, "coef_"), sample_weight is not None))
            return super().fit(X, y, sample_weight)

    teacher = make_pipeline(StandardScaler(), Spy()).fit(rows[["clock", "load"]], rows.reading)
    for routing in (False, True):
        with sklearn.config_context(enable_metadata_routing=routing):
            fit(
                [Table("t", rows, "reading", weight_column="w")],
                teacher=teacher,
                steps=4,
                progress=False,
            )
    assert fitted[1:] == [(False, True)] * 4


def test_a_fitted_catboost_teaches_a_table_with_dates():
    teacher = pytest.importorskip("catboost").CatBoostRegressor(
        20, verbose=0, allow_writing_files=False
    )
    rows = samples.clinics(60)["c3"]
    teacher.fit(rows[["age"]], rows.stay)
    assert (
        len(
            fit([Table("t", rows, "stay")], teacher=teacher, steps=4, progress=False)["t"].predict(
                rows
            )
        )
        == 60
    )
