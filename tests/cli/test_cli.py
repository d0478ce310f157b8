import io
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tomrt
from tests import samples
from tests.systems import ON_WINDOWS
from tomrt.demo import walkthrough
from tomrt.jobs.arguments import parse_file_arguments

QUICK = ("--steps", 3, "--width", 8)


@pytest.fixture(autouse=True)
def files(cli, model_path):
    Path("m.onnx").write_bytes(model_path.read_bytes())
    for table in samples.tables():
        table.frame.to_csv(f"{table.name}.csv", index=False)


def test_train_then_predict(cli):
    specs = ["birds.csv:species", "qc=parts.csv:passed,length"]
    status, out, err = cli("train", *specs, "--steps", 100, "--width", 32, "-o", "new.onnx")
    assert status == 0 and "100%" in err
    assert "class (of 3)" in out and "number" in out and "constant guess" in out
    status, out, _ = cli("predict", "new.onnx", "parts.csv", "--task", "qc", "--proba")
    found = pd.read_csv(io.StringIO(out))
    assert list(found) == ["passed", "length", "passed_0", "passed_1"]
    assert (found.passed == samples.parts().passed).mean() > 0.85


@pytest.mark.parametrize(("name", "read"), [("o.csv", pd.read_csv), ("o.parquet", pd.read_parquet)])
def test_predict_writes_what_python_answers(cli, name, read):
    with Path("birds.csv").open("a") as file:
        file.write(",,,,\n")
    status, out, err = cli("predict", "m.onnx", "birds.csv", "--proba", "-o", name)
    assert (status, out) == (0, "") and "1 empty rows, first row 301" in err
    found, task = read(name), tomrt.load("m.onnx")["birds"]
    assert len(found) == 301
    assert found.species[:300].tolist() == task.predict(samples.birds()).tolist()
    np.testing.assert_allclose(found.iloc[:300, 1:], task.predict_proba(samples.birds()), atol=1e-6)


def test_a_header_alone_gives_a_header_alone(cli):
    Path("meters.csv").write_text("clock,load\n")
    assert cli("predict", "m.onnx", "meters.csv") == (0, "reading\n", "")


def test_evaluate_scores_the_test_rows(cli):
    birds, meters = (
        f.assign(part=["train", "test"] * 150) for f in (samples.birds(), samples.meters())
    )
    birds.loc[1, "species"] = "dodo"
    birds.to_csv("other.csv", index=False)
    meters.to_csv("meters.csv", index=False)
    _, out, _ = cli(
        "evaluate", "m.onnx", "birds=other.csv", "meters.csv", "--split-column", "part", "--json"
    )
    model = tomrt.load("m.onnx")
    accuracy = (model["birds"].predict(birds) == birds.species)[1::2].mean()
    rmse = ((model["meters"].predict(meters) - meters.reading)[1::2] ** 2).mean() ** 0.5
    found = json.loads(out)["tasks"]
    assert list(found) == ["birds", "meters"] and found["birds"]["accuracy"] == accuracy
    assert found["meters"]["rmse"] == pytest.approx(rmse, rel=1e-4)


@pytest.mark.parametrize(
    "arguments",
    [
        "parts.csv:passed --regression",
        "--regression parts.csv:passed",
        "--regression passed parts.csv:passed",
        "parts.csv:passed --regression parts:passed",
        "parts.csv:passed --classification --regression=parts",
    ],
)
def test_the_kind_of_a_target_can_be_stated(cli, arguments):
    assert cli("train", *arguments.split(), *QUICK, "--drop", "length,x8")[0] == 0
    task = tomrt.load("model.onnx")["parts"]
    assert (task.classes, len(task.columns)) == (None, 8)


def test_inspect_and_export(cli):
    _, out, _ = cli("inspect", "m.onnx")
    for expected in ("birds", "wing", "3 classes: 'auk'", "native", "onnxruntime", "triton"):
        assert expected in out
    assert cli("export", "m.onnx", "--task", "parts", "-o", "t.onnx")[0] == 0
    assert Path("t.onnx").stat().st_size > 0


def test_exporting_one_task_needs_no_pytorch():
    code = """
import sys
sys.modules["torch"] = None
from tomrt.cli import main
main(["export", "m.onnx", "--task", "parts", "-o", "t.onnx"])
"""
    assert samples.python(code).startswith("Wrote t.onnx")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train nothing.csv:y -o out", "cannot read nothing.csv"),
        ("train birds.csv:colour -o out", "birds.csv: no column 'colour'"),
        ("train birds.csv -o out", "FILE:TARGET"),
        ("train birds.csv:species birds.csv:mass -o out", "NAME=FILE:TARGET"),
        ("train birds.csv:species --drop beak -o out", "--drop names 'beak'"),
        ("train birds.csv:species -o nowhere/out", f"cannot write nowhere{os.sep}out"),
        ("train birds.csv:species -o birds.csv", "also an input"),
        ("train birds.csv:species --encoding klingon -o out", "no encoding 'klingon'"),
        ("predict nothing.onnx birds.csv -o out", "cannot read nothing.onnx"),
        ("predict birds.csv birds.csv -o out", "birds.csv is damaged"),
        ("predict m.onnx birds.csv --task fish -o out", "no task 'fish'"),
        ("predict m.onnx parts.csv --task birds -o out", "parts.csv: no column 'wing'"),
        ("predict m.onnx m.onnx -o out", "Pass --task"),
        ("predict m.onnx meters.csv --proba -o out", "Leave out --proba"),
        ("evaluate m.onnx birds.csv --split-column s", "no column 's'"),
        ("export m.onnx --task fish -o out", "no task 'fish'"),
        ("export m.onnx --task birds -o m.onnx", "also an input"),
        ("inspect .", "Name a file"),
    ],
)
def test_a_mistake_gets_one_line_and_no_output(cli, command, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = cli(*command.split())
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("file", "typed", "task", "targets"),
    [
        ("a.csv.gz", "a.csv.gz:y,z", "a", "y,z"),
        ("k=v.csv", "k=v.csv:y", "k=v", "y"),
        ("[ab].csv", "[ab].csv:y", "[ab]", "y"),
        ("ab.csv", "n=ab.csv:x=y:z", "n", "x=y:z"),
        *[("a:b.csv", "n=a:b.csv:x=y:z", "n", "x=y:z")] * (not ON_WINDOWS),
    ],
)
def test_names_may_hold_the_separators(file, typed, task, targets):
    Path(file).touch()
    (source,) = parse_file_arguments([typed])
    assert (source.task, source.path, source.targets) == (task, Path(file), targets)


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("targets", ["", "sold"])
def test_a_drive_letter_is_part_of_the_path(tmp_path, exists, targets):
    path = tmp_path / "k=v.csv"
    exists and path.touch()
    (source,) = parse_file_arguments([f"{path}:{targets}".rstrip(":")])
    assert (source.name, source.path, source.targets) == (None, path, targets)


def test_a_pattern_stands_for_its_files(cli):
    Path("in/folder.csv").mkdir(parents=True)
    for name in "ba":
        samples.meters(30).to_csv(f"in/{name}.csv", index=False)
    assert cli("train", "--regression", "in/*.csv:reading", "--no-family", "--steps", 2)[0] == 0
    assert list(tomrt.load("model.onnx")) == ["a", "b"]
    assert cli("evaluate", "model.onnx", "in/?.csv")[1].count("rmse") == 2
    assert "*.tsv" in cli("train", "in/*.tsv:reading")[2]


def test_the_demo_scores_and_times_every_table(capfd):
    walkthrough.run_demo(Path("demo.onnx"), seconds=1)
    rows = [line.split() for line in capfd.readouterr().out.splitlines()[-6:]]
    model = tomrt.load("demo.onnx")
    assert [row[0] for row in rows] == [*model.families, *list(model)[:5]]
    assert all(float(figure.replace(",", "")) > 0 for row in rows for figure in row[2:])


def test_inspect_alone_says_why_a_backend_does_not_work(cli, monkeypatch):
    monkeypatch.setenv("TOMRT_ISA", "z80")
    status, out, _ = cli("inspect")
    assert status == 0 and "native       no          TOMRT_ISA is 'z80'" in out
