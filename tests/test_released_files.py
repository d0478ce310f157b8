"""Files of each released format must open in every later release. Never make these again."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tomrt
from tomrt import backends
from tomrt.backends import sessions
from tomrt.export import task_to_onnx, to_onnx
from tomrt.modelfile.reader import read_model
from tomrt.training import Table, add, fit

FOLDERS = [Path(__file__).parent / f"format{version}" for version in (1, 2)]
FAMILY, THIRD = FOLDERS[1] / "family", Path(__file__).parent / "format3"
FOURTH = Path(__file__).parent / "format4"
FORECASTERS = [Path(__file__).parent / f"format{version}" / "forecasters" for version in (3, 4)]
each_format = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def expected_in(folder):
    return json.loads((folder / "expected.json").read_text())


def check_answers(model, folder, file):
    expected = expected_in(folder)
    for name, predictions in expected[file].items():
        found = model[name].predict(expected["rows"])
        assert found["size"].tolist() == predictions["size"]
        np.testing.assert_allclose(found["price"], predictions["price"], atol=1e-3)
        np.testing.assert_allclose(
            model[name].predict_proba(expected["rows"])["size"],
            predictions["probabilities"],
            atol=1e-4,
        )


@each_format
@pytest.mark.parametrize("backend", backends.NAMES)
@pytest.mark.parametrize("file", ["model.onnx", "csmtl.onnx"])
def test_a_model_gives_the_answers_that_it_gave(folder, file, backend):
    model = tomrt.load(folder / file, backend)
    assert list(model) == list(expected_in(folder)[file])
    check_answers(model, folder, file)


@each_format
def test_a_model_takes_a_new_task_and_keeps_its_answers(folder, tmp_path):
    table = Table("east", expected_in(folder)["table"], ["size", "price"])
    to_onnx(add(folder / "model.onnx", table, steps=4, progress=False), tmp_path / "m.onnx")
    model = tomrt.load(tmp_path / "m.onnx")
    assert list(model) == ["north", "south", "east"]
    check_answers(model, folder, "model.onnx")


@each_format
def test_a_checkpoint_resumes(folder, tmp_path):
    expected = expected_in(folder)
    shutil.copytree(folder / "checkpoint", tmp_path / "saved")
    table = Table("north", expected["table"], ["size", "price"])
    for _ in range(2):  # The second time, from what this release saved there.
        model = fit([table], checkpoint=tmp_path / "saved", progress=False, **expected["settings"])
        assert "resumed from the checkpoint" in model.summary.notes
        # It was saved one step from its end, where the learning rate is nearly zero.
        np.testing.assert_allclose(
            model["north"].predict(expected["rows"])["price"], expected["resumed"], atol=0.05
        )


def check_family(model, predictions, tolerance):
    rows = pd.DataFrame(expected_in(FAMILY)["rows"])
    for name, expected in predictions.items():
        found = model[name].predict_quantiles(rows[model[name].columns])
        np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize("backend", backends.NAMES)
def test_a_family_with_quantiles_gives_the_answers_that_it_gave(backend):
    model, expected = tomrt.load(FAMILY / "model.onnx", backend), expected_in(FAMILY)
    assert (list(model), model.checksum) == (["a", "b", "c"], expected["checksum"])
    assert read_model(FAMILY / "model.onnx").record.tags == {"kept": "yes"}
    check_family(model, expected["quantiles"], 1e-3)
    found = model["b"].explain(pd.DataFrame(expected["rows"]).drop(columns="shop")).values
    np.testing.assert_allclose(found, expected["shapley"], atol=1e-3)


def test_a_family_takes_a_new_member_and_its_checkpoint_resumes(tmp_path):
    expected = expected_in(FAMILY)
    own = pd.DataFrame(expected["table"]).query("shop == 'a'").drop(columns="shop")
    grown = add(FAMILY / "model.onnx", Table("d", own, "sold"), progress=False)
    assert grown["sales"].members == ["a", "b", "c", "d"]
    check_family(grown, {name: expected["quantiles"][name] for name in "ab"}, 1e-3)
    shutil.copytree(FAMILY / "checkpoint", tmp_path / "saved")
    table = Table("sales", expected["table"], "sold", task_column="shop")
    model = fit([table], checkpoint=tmp_path / "saved", progress=False, **expected["settings"])
    assert "resumed from the checkpoint" in model.summary.notes
    # It was saved one step from its end. Only its quantiles are calibrated anew.
    released, rows = tomrt.load(FAMILY / "model.onnx")["sales"], pd.DataFrame(expected["table"])
    np.testing.assert_allclose(model["sales"].predict(rows), released.predict(rows), atol=0.05)


@pytest.mark.parametrize("backend", backends.NAMES)
def test_a_memory_keys_a_log_link_and_a_zone_give_the_answers_that_they_gave(backend):
    model, expected = tomrt.load(THIRD / "model.onnx", backend), expected_in(THIRD)
    assert model.checksum == expected["checksum"]
    np.testing.assert_allclose(model["visits"].predict(expected["times"]), expected["visits"], 1e-3)
    for week, predictions in zip(expected["weeks"], expected["sales"], strict=True):
        np.testing.assert_allclose(model["sales"].predict(week), predictions, rtol=1e-3)
        model["sales"].learn(week)


def check_forecasts(task, expected):
    """It is asked about all the rows before each part of them is learned."""
    rows, size = pd.DataFrame(expected["rows"]), expected["learned_at_once"]
    for start, predictions in zip(range(0, len(rows), size), expected["answers"], strict=True):
        asked = {"predictions": task.predict, "quantiles": task.predict_quantiles}
        for kind, ask in (asked | {"probabilities": task.predict_proba}).items():
            if kind in predictions:
                found = ask(rows)
                if isinstance(found, dict):
                    found = found["mood" if kind == "probabilities" else "change"]
                np.testing.assert_allclose(found, predictions[kind], atol=2e-4)
        task.learn(rows[start : start + size])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["rooms", "calls"])
@pytest.mark.parametrize("folder", FORECASTERS, ids=lambda folder: folder.parent.name)
def test_a_forecaster_predicts_and_learns_as_it_did_and_is_saved_whole(folder, name, tmp_path):
    tomrt.load(folder / f"{name}.onnx").save(tmp_path / "saved.onnx")
    for path in (folder / f"{name}.onnx", tmp_path / "saved.onnx"):
        check_forecasts(tomrt.load(path)[name], expected_in(folder)[name])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("folder", FORECASTERS, ids=lambda folder: folder.parent.name)
def test_a_pickled_forecaster_does_too_and_its_graph_agrees(folder, tmp_path):
    expected = expected_in(folder)["calls"]
    check_forecasts(pickle.loads((folder / "calls.pickle").read_bytes()), expected)
    task_to_onnx(folder / "calls.onnx", "calls", tmp_path / "task.onnx")
    days = pd.to_datetime([row["day"] for row in expected["rows"]]).to_numpy("M8[D]").astype(float)
    found = sessions.start((tmp_path / "task.onnx").read_bytes(), 1).run(None, {"day": days})
    np.testing.assert_allclose(found[0], expected["answers"][0]["predictions"], atol=2e-4)
    np.testing.assert_array_equal(found[1], expected["answers"][0]["quantiles"])


def test_a_forecaster_starts_afresh_from_a_checkpoint_of_format_3(tmp_path):
    shutil.copytree(THIRD / "checkpoint", saved := tmp_path / "saved")
    stages = {path.name: path.read_bytes() for path in saved.iterdir()}
    table = Table("t", {"at": np.arange(30), "y": np.arange(30) % 7}, "y", time_column="at")
    for note in ("started afresh", "resumed from the checkpoint"):
        model = fit([table], checkpoint=saved, steps=4, progress=False)
        assert note in " ".join(model.summary.notes)
    assert {path.name: path.read_bytes() for path in (saved / "format3").iterdir()} == stages


def test_a_checkpoint_of_format_3_resumes(tmp_path):
    expected = expected_in(THIRD)
    shutil.copytree(THIRD / "checkpoint", tmp_path / "saved")
    table = Table("visits", expected["table"], "count", regression=True)
    model = fit([table], checkpoint=tmp_path / "saved", progress=False, **expected["settings"])
    assert "resumed from the checkpoint" in model.summary.notes
    np.testing.assert_allclose(
        model["visits"].predict(expected["times"]), expected["resumed"], 1e-3
    )


def check_loans(task, tolerance):
    expected = expected_in(FOURTH)
    assert (task.positive, task.constraints) == ("bad", {"debt": 1, "age": -1})
    found = task.predict_proba(expected["rows"])
    np.testing.assert_allclose(found, expected["probabilities"], atol=tolerance)


@pytest.mark.parametrize("backend", backends.NAMES)
def test_knot_offsets_constraints_and_a_positive_class_open_whole(backend):
    model = tomrt.load(FOURTH / "model.onnx", backend)
    assert model.checksum == expected_in(FOURTH)["checksum"]
    check_loans(model["loans"], 1e-4)


def test_so_do_their_pickle_and_their_checkpoint(tmp_path):
    check_loans(pickle.loads((FOURTH / "loans.pickle").read_bytes()), 1e-4)
    expected = expected_in(FOURTH)
    shutil.copytree(FOURTH / "checkpoint", tmp_path / "saved")
    table = Table("loans", expected["table"], "outcome", **expected["roles"])
    model = fit([table], checkpoint=tmp_path / "saved", progress=False, **expected["settings"])
    assert "resumed from the checkpoint" in model.summary.notes
    check_loans(model["loans"], 0.01)  # It was saved two steps from its end.


def unpickled(name, release=0):
    return pickle.loads((FOLDERS[release] / "pickles" / f"{name}.pickle").read_bytes())


def test_a_pickled_model_and_task_give_the_answers_that_they_gave():
    model, task = unpickled("model"), unpickled("task")
    check_answers(model, FOLDERS[0], "model.onnx")
    check_answers({**model, "south": task}, FOLDERS[0], "model.onnx")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("pickled_again", [False, True])
def test_pickled_estimators_open_whole(pickled_again, tmp_path):
    expected = expected_in(FOLDERS[0] / "pickles")
    rows = pd.DataFrame(expected_in(FOLDERS[0])["rows"])[["weight", "colour"]]
    estimators = unpickled("classifier"), unpickled("regressor")
    classifier, regressor = pickle.loads(pickle.dumps(estimators)) if pickled_again else estimators
    assert classifier.predict(rows).tolist() == expected["labels"]
    np.testing.assert_allclose(classifier.predict_proba(rows), expected["classifier"], atol=1e-4)
    assert str(regressor.model_.summary) == expected["summary"]
    to_onnx(regressor.model_, tmp_path / "m.onnx")
    for found in (regressor, regressor.model_["task"], tomrt.load(tmp_path / "m.onnx")["task"]):
        np.testing.assert_allclose(found.predict(rows), expected["regressor"], atol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickles_of_a_family_a_member_and_an_estimator_open_whole(tmp_path):
    expected, rows = (
        expected_in(FOLDERS[1] / "pickles"),
        pd.DataFrame(expected_in(FAMILY)["rows"]).drop(columns="shop"),
    )
    trained, member, regressor = (unpickled(n, 1) for n in ("trained", "member", "regressor"))
    assert str(trained.summary) == expected["summary"]
    own = pd.DataFrame(expected_in(FAMILY)["table"]).query("shop == 'a'").drop(columns="shop")
    to_onnx(add(trained, Table("d", own, "sold"), progress=False), tmp_path / "m.onnx")
    to_onnx(regressor.model_, tmp_path / "r.onnx")
    assert read_model(tmp_path / "m.onnx").record.tags == {"kept": "yes"}
    tasks = {
        "trained": tomrt.load(tmp_path / "m.onnx")["b"],
        "member": member,
        "regressor": regressor,
    }
    for name, task in tasks.items():
        found = task.predict(rows[own.columns.drop("sold")])
        np.testing.assert_allclose(found, expected[name], rtol=1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_pickles_of_format_4_open_whole():
    folder = FOURTH / "pickles"
    task, model, classifier = (
        pickle.loads((folder / f"{name}.pickle").read_bytes())
        for name in ("task", "model", "classifier")
    )
    check_loans(task, 1e-4)
    check_loans(model["loans"], 1e-4)
    found = classifier.predict_proba(pd.DataFrame(expected_in(FOURTH)["rows"]))
    np.testing.assert_allclose(found, expected_in(folder)["classifier"], atol=1e-4)
    assert str(classifier.model_.summary) == expected_in(folder)["summary"]
