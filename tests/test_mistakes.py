"""What tools for tables are known to get wrong, on every backend and through the commands."""

import io
import signal
import subprocess
import sys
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
QUICK = ("--steps", 3, "--width", 8)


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


def test_a_file_may_lack_a_column_only_with_the_flag(cli, model_path):
    Path("birds.csv").write_text("wing,island,species\n25,South,gull\n")
    assert (
        "'mass', 'ringed'" in (err := cli("predict", model_path, "birds.csv")[2])
        and "--allow-missing" in err
    )
    assert cli("predict", model_path, "birds.csv", "--allow-missing") == (0, "species\ngull\n", "")
    assert "1.00" in cli("evaluate", model_path, "birds.csv", "--allow-missing")[1]


def loosely_typed(frame):
    frame = frame.copy()
    frame.loc[::7, "island"] = frame.island.str.upper()
    frame.loc[::9, "species"] = " " + frame.species.str.title()
    return frame


SAVED = {
    "t.parquet": lambda frame, path: frame.to_parquet(path),
    "t.xlsx": lambda frame, path: frame.to_excel(path, startrow=2, index=False),
    "t.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "t.tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t", na_rep="?"),
    "t.txt": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", encoding="cp1252"),
    "t.csv": lambda frame, path: loosely_typed(frame).to_csv(path, encoding="utf-16", na_rep="NA"),
}


@pytest.mark.parametrize("name", SAVED)
def test_any_ordinary_file_trains_the_model_that_a_clean_one_does(cli, name):
    frame = samples.birds(90)
    frame.to_csv("clean.csv", index=False)
    SAVED[name](frame, name)
    assert cli("train", "t=clean.csv:species", *QUICK, "-o", "clean.onnx")[0] == 0
    assert cli("train", f"{name}:species", *QUICK)[0] == 0
    assert Path("model.onnx").read_bytes() == Path("clean.onnx").read_bytes()
    for command, flag in ("predict", "--proba"), ("evaluate", "--json"):
        assert cli(command, "model.onnx", name, flag) == cli(
            command, "model.onnx", "clean.csv", flag
        )


def test_codes_that_differ_in_case_stay_apart_and_a_flag_keeps_words_apart():
    def classes(labels, **options):
        table = Table("t", {"x": np.arange(12) % 5, "y": labels * 4}, "y", **options)
        return fit([table], steps=1, width=4, progress=False)["t"].classes

    assert classes(["Aa", "aa", "AA"]) == ["AA", "Aa", "aa"]
    assert classes(["Polish", "polish", "x"]) == ["Polish", "x"]
    assert classes(["Polish", "polish", "x"], exact_labels="y") == ["Polish", "polish", "x"]


def test_a_file_with_no_header_needs_the_flag_and_then_trains_and_predicts(cli):
    samples.birds(60).fillna({"wing": -999}).to_csv("t.csv", index=False, header=False)
    assert "--no-header" in cli("train", "t.csv:auk")[2]
    assert cli("train", "t.csv:last", "--no-header", "--na=-999", *QUICK)[0] == 0
    assert tomrt.modelfile.read("model.onnx").tasks[0].columns[0].centre == pytest.approx(20, abs=2)
    assert "--no-header" in cli("predict", "model.onnx", "t.csv")[2]
    found = pd.read_csv(io.StringIO(cli("predict", "model.onnx", "t.csv", "--no-header")[1]))
    assert (list(found), len(found)) == (["column5"], 60)
    Path("t.csv").write_text("-999,West,3000,True\n,West,3000,True\n")
    _, first, second = cli("predict", "model.onnx", "t.csv", "--no-header", "--proba")[1].split()
    assert first == second


def test_inspect_alone_says_why_a_backend_does_not_work(cli, monkeypatch):
    monkeypatch.setenv("TOMRT_ISA", "z80")
    status, out, _ = cli("inspect")
    assert status == 0 and "native       no          TOMRT_ISA is 'z80'" in out


def test_a_kill_during_a_write_leaves_the_old_file_whole(tmp_path):
    (tmp_path / "old").write_text("old")
    code = """
import os
from tomrt.base.paths import atomic_write
with atomic_write("old") as file:
    file.write(b"half"), file.flush(), os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGKILL
    assert (tmp_path / "old").read_text() == "old"
