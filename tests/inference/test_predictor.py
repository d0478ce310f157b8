"""What tools for tables are known to get wrong, on every backend."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tomrt
from tests import samples
from tomrt import backends
from tomrt.export import to_onnx
from tomrt.training import Table, fit

BIRD = {"wing": 25.0, "island": "South", "mass": 4000, "ringed": True}
LABELS = {
    "code": ["007", "070", "700"],
    "grade": [1.0, 2.5, 1.0],
    "flag": [True, False, True],
    "country": ["NA", "DE", "FR"],
    "word": ["été", "=A1", "$5$"],
}


@pytest.fixture(scope="module", params=backends.NAMES)
def model(request, model_path):
    return tomrt.load(model_path, request.param)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    path = tmp_path_factory.mktemp("labels") / "m.onnx"
    frame = pd.DataFrame({"kind": [1, 2, 3], **LABELS}).iloc[np.arange(30) % 3]
    table = Table("t", frame, list(LABELS), classification=True, categorical="kind")
    to_onnx(fit([table], steps=80, width=16, progress=False), path)
    return path


def test_order_and_extra_columns_change_nothing_and_an_absent_one_needs_leave(model):
    task, frame = model["birds"], samples.birds(3)
    np.testing.assert_array_equal(
        task.predict_proba(frame.assign(extra=1).iloc[:, ::-1]), task.predict_proba(frame)
    )
    expected, short = (
        task.predict_proba(frame.assign(island=None, mass=None)),
        frame[["wing", "ringed"]],
    )
    for rows in (
        short,
        pa.Table.from_pandas(short),
        short.to_dict("records"),
        short.to_dict("list"),
    ):
        with pytest.raises(tomrt.TomrtError, match="no column 'island', 'mass'"):
            task.predict(rows)
        np.testing.assert_array_equal(task.predict_proba(rows, allow_missing=True), expected)
    with pytest.raises(tomrt.TomrtError, match="no column 'wing'"):
        task.predict(samples.meters(3), allow_missing=True)


def test_a_gap_that_training_never_had_is_neither_zero_nor_the_first_category(trained, model):
    gaps = [BIRD | {"mass": gap, "ringed": gap} for gap in (None, np.nan, pd.NA)]
    guesses = [BIRD | {"mass": 0, "ringed": None}, BIRD | {"mass": None, "ringed": False}]
    rows = [*gaps, BIRD | {"mass": None, "ringed": "maybe"}, *guesses, dict.fromkeys(BIRD)]
    with pytest.warns(tomrt.UnseenCategoryWarning, match="1 in 'ringed'"):
        found = model["birds"].predict_proba(rows)
    expected = trained["birds"].predict_proba(pa.Table.from_pylist(gaps[:1]))
    np.testing.assert_allclose(np.log(found[:4]), np.log(expected).repeat(4, axis=0), atol=1e-3)
    assert all(np.abs(np.log(guess / expected)).max() > 1e-2 for guess in found[4:6])
    assert found[-1].sum() == pytest.approx(1)


def test_a_billion_plus_small_steps_keeps_its_signal_in_any_array(model):
    x = np.array([[1e9 + 0.1, 0], [1e9 + 0.9, 0]])
    expected = model["meters"].predict(x)
    assert np.diff(expected) == pytest.approx(8, abs=0.5)
    for same in (
        np.asfortranarray(x),
        np.repeat(x, 2, axis=1)[:, ::2],
        np.broadcast_to(x, x.shape),
    ):
        np.testing.assert_array_equal(model["meters"].predict(same), expected)
    whole = np.array([[10**9, 1]])
    assert model["meters"].predict(whole) == model["meters"].predict(whole.astype(float))
    assert model["meters"].predict(x[:0]).shape == (0,)


@pytest.mark.parametrize("backend", backends.NAMES)
def test_labels_come_back_as_they_went_in(labelled, backend):
    task = tomrt.load(labelled, backend)["t"]
    found = task.predict([{"kind": 1.0}, {"kind": "2"}, {"kind": " 3.0"}])
    assert repr({name: labels.tolist() for name, labels in found.items()}) == repr(LABELS)


def test_labels_in_a_written_file_and_a_plot_are_text(cli, labelled):
    Path("t.csv").write_text("kind\n1\n2.0\n")
    _, out, _ = cli("predict", labelled, "t.csv")
    assert out.splitlines()[1:] == ["007,1.0,True,NA,été", "070,2.5,False,DE,'=A1"]
    assert cli("inspect", labelled, "--plot", "z.svg")[0] == 0
    assert "word=$5$" in Path("z.svg").read_text()


def test_the_warning_of_unseen_categories_points_at_the_caller(model_path):
    with pytest.warns(tomrt.UnseenCategoryWarning) as caught:
        tomrt.load(model_path, "native")["birds"].predict(BIRD | {"island": "Atlantis"})
    assert [warning.filename for warning in caught] == [__file__]
