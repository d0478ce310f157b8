import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import tomrt
from tests import samples
from tomrt.export import to_onnx
from tomrt.training import TOMClassifier, TOMRegressor

QUICK = {"steps": 40, "width": 32, "depth": 2}


RANDOM = {
    f"check_sample_weight_equivalence_on_{kind}_data": "rows are drawn at random, as in a forest"
    for kind in ("dense", "sparse")
}


@parametrize_with_checks(
    [TOMClassifier(**QUICK), TOMRegressor(**QUICK)], expected_failed_checks=lambda _: RANDOM
)
def test_scikit_learns_own_checks(estimator, check):
    judges_answers = check.func.__name__.endswith(("_train", "_classes"))
    check(estimator if judges_answers else clone(estimator).set_params(steps=4))


def test_in_a_pipeline_under_cross_validation(teachers):
    frame = samples.parts()
    pipeline = make_pipeline(StandardScaler(), TOMRegressor(steps=100, width=32))
    assert cross_val_score(pipeline, frame.iloc[:, :9], frame.length, cv=2).min() > 0.8
    assert len(teachers) == 4


def test_a_frame_with_text_and_gaps_predicts_as_its_export_does(tmp_path, teachers):
    frame = samples.birds()
    rows, species = frame.drop(columns="species"), frame.species
    estimator = TOMClassifier(steps=100, width=32).fit(rows, species)
    assert estimator.score(rows, species) > 0.85 and len(teachers) == 2
    to_onnx(estimator.model_, tmp_path / "m.onnx")
    task = tomrt.load(tmp_path / "m.onnx", "native")["task"]
    np.testing.assert_array_equal(task.predict_proba(rows), estimator.predict_proba(rows))
    np.testing.assert_array_equal(task.predict(rows), estimator.predict(rows))


def test_a_pickle_holds_its_model_in_the_files_format():
    rows = samples.parts(30)
    estimator = TOMRegressor(steps=2, width=8).fit(rows.iloc[:, :9], rows.length)
    data = pickle.dumps(estimator)
    assert b"tomrt.network" not in data
    again = pickle.loads(data)
    np.testing.assert_array_equal(*(e.predict(rows.iloc[:, :9]) for e in (again, estimator)))
    assert again.model_.summary.steps == 2


@pytest.mark.parametrize(
    "labels", [["NA", "x", ""], ["10", "9", "100"], [3.0, -1.0, 2.0], ["a", "A", " a"]]
)
def test_labels_come_back_as_they_went_in(labels):
    x, y = np.repeat([[0.0], [1.0], [2.0]], 10, axis=0), np.repeat(labels, 10)
    np.testing.assert_array_equal(TOMClassifier(steps=90, width=32).fit(x, y).predict(x), y)


def test_sparse_rows_object_arrays_and_numpy_integers():
    x, y = np.eye(4).repeat(5, axis=0), np.repeat([0, 1, 0, 1], 5)
    search = GridSearchCV(
        TOMClassifier(steps=np.int64(2)), {"width": np.arange(8, 10)}, cv=2, error_score="raise"
    )
    search.fit(sparse.csr_array(x), y)
    np.testing.assert_array_equal(
        search.predict_proba(sparse.csr_array(x)), search.predict_proba(x)
    )
    rows = samples.birds(40)
    species = rows.pop("species")
    estimator = TOMClassifier(steps=2, width=8).fit(rows, species)
    with pytest.warns(UserWarning, match="feature names"):
        found = estimator.predict_proba(rows.to_numpy())
    np.testing.assert_array_equal(found, estimator.predict_proba(rows))
