"""A trained family as users see it: its members, its own task, every backend and its file."""

import json
import pickle
import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tomrt
from tests import samples
from tomrt import backends
from tomrt.export import task_to_onnx
from tomrt.modelfile.contents import SCHEMA_KEY
from tomrt.modelfile.reader import parse_model, read_model

FAMILY = "risk_stay"
TEST = samples.clinics(40, seed=1)
LONG = samples.stacked(TEST)


@pytest.fixture(scope="module")
def model(family_path):
    return tomrt.load(family_path, "native")


def stay(task, rows):
    return task.predict(rows)[task.targets[1]]


def test_members_are_tasks_with_their_own_columns_and_the_family_is_not_among_them(family, model):
    for each in (family, model):
        assert list(each) == ["birds", *TEST] and each.families == [FAMILY]
        assert each[FAMILY].members == list(TEST) and each["c0"].members == []
        assert each[FAMILY].columns == ["age", "ward", "dose", "seen", "task"]
        assert each["c1"].columns == ["age", "dose"]
        assert (each["c2"].columns, each["c2"].targets) == (
            ["dose", "ward", "AGE"],
            ["risk", "Stay"],
        )
        assert each["c5"].classes == {"risk": ["high", "low"]}
    with pytest.raises(KeyError, match=f"no task 'c99'. Choose from '{FAMILY}', 'birds'"):
        model["c99"]


def test_few_rows_and_other_units_learn_the_shared_rule(model):
    for name, frame in TEST.items():
        truth = frame[model[name].targets[1]]
        assert np.mean((stay(model[name], frame) - truth) ** 2) < 0.5 * truth.var(), name
    assert (model["c0"].predict(TEST["c0"])["risk"] == TEST["c0"].risk).mean() > 0.8


@pytest.mark.parametrize("backend", backends.NAMES)
def test_every_backend_agrees_with_pytorch(family, family_path, backend):
    loaded, mixed = (
        tomrt.load(family_path, backend),
        LONG[::13].assign(dose=LONG.dose.mask(LONG.age > 55)),
    )
    for name, rows in [(FAMILY, mixed), *((name, TEST[name][:9]) for name in ("c2", "c3", "c4"))]:
        np.testing.assert_allclose(stay(loaded[name], rows), stay(family[name], rows), rtol=2e-4)
        found, expected = (each[name].predict_proba(rows)["risk"] for each in (loaded, family))
        np.testing.assert_allclose(found, expected, atol=1e-4)


@given(
    st.lists(st.integers(0, len(LONG) - 1), min_size=1, max_size=50),
    st.sampled_from(["frame", "dicts", "arrow"]),
)
def test_a_mixed_batch_gives_each_row_its_members_answer(model, rows, form):
    # A member ignores a column that it does not have, whatever the cell holds.
    batch = LONG.iloc[rows].fillna({"ward": "east", "seen": pd.Timestamp("2024-02-01")})
    given = {"frame": batch, "dicts": batch.to_dict("records"), "arrow": pa.table(batch)}[form]
    expected = [stay(model[row["task"]], row)[0] for row in batch.to_dict("records")]
    np.testing.assert_allclose(stay(model[FAMILY], given), expected, rtol=1e-5)


def test_an_unknown_member_gets_the_familys_answer_and_one_counted_warning(model):
    rows = LONG[LONG.task == "c8"].assign(age=np.linspace(35, 65, 40))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = stay(model[FAMILY], rows.assign(task=["new", "newer"] * 20))
    assert [str(w.message) for w in caught] == [
        "rows of unknown tasks got the family's own prediction: 40"
    ]
    with pytest.warns(UserWarning, match="own prediction: 40"):
        np.testing.assert_array_equal(found, stay(model[FAMILY], rows.assign(task=None)))
    typical = 10 + (rows.age - 50) / 5 + rows.dose + 2 * (rows.ward == "east")
    assert np.corrcoef(found, typical)[0, 1] > 0.9


@pytest.mark.parametrize("name", ["c2", "c4", FAMILY])
def test_a_member_and_the_family_export_and_pickle(model, family_path, name, tmp_path):
    task, rows = model[name], LONG[::7] if name == FAMILY else TEST[name]
    task_to_onnx(family_path, name, tmp_path / "t.onnx")
    feed = {}
    for column in task.columns:
        if column == "seen":
            feed[column] = ((rows.seen - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
        else:
            cells = rows[column]
            feed[column] = (
                cells.to_numpy() if cells.dtype == float else cells.fillna("").to_numpy(object)
            )
    (found,) = onnxruntime.InferenceSession(tmp_path / "t.onnx").run(task.targets[1:], feed)
    np.testing.assert_allclose(found, stay(task, rows), rtol=1e-4)
    sent = pickle.dumps(task)
    np.testing.assert_array_equal(stay(pickle.loads(sent), rows), stay(task, rows))
    assert (b'"c11"' in sent) == (name == FAMILY)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("members", ["c0"] * 12),
        ("members", ["birds", *list(TEST)[1:]]),
        ("members", list(range(12))),
        ("members", list(TEST)[1:]),
        ("layout_of", [99] * 12),
        ("layout_of", [10**30] * 12),
        ("layouts", [{"columns": {"a": "nothing"}, "targets": ["risk", "stay"]}]),
        ("layouts", [{"columns": {"age": []}, "targets": ["risk", "stay"]}]),
        ("task_column", "age"),
        ("units", {"stay": [[0.0] * 12, [0.0] * 12]}),
        ("units", {"ward": [[1.0] * 12, [0.0] * 12]}),
        ("noise", [float("nan"), 1.0]),
    ],
)
def test_a_damaged_family_is_refused(family_path, key, value):
    proto = onnx.load(family_path)
    (entry,) = (each for each in proto.metadata_props if each.key == SCHEMA_KEY)
    document = json.loads(entry.value)
    document["families"][0][key] = value
    entry.value = json.dumps(document)
    with pytest.raises(tomrt.TomrtError, match="is damaged: its metadata"):
        parse_model(proto.SerializeToString(), "m.onnx")


def test_a_model_without_families_is_written_without_their_key(model_path):
    assert "families" not in read_model(model_path).properties()[SCHEMA_KEY]
