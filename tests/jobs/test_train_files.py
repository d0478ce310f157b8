"""From files as people save them to a model."""

import io
from pathlib import Path

import pandas as pd
import pytest

import tomrt
import tomrt.dask
from tests import samples
from tomrt.modelfile.reader import read_model

QUICK = ("--steps", 3, "--width", 8)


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


def test_a_table_that_is_stored_on_disk_trains_the_same_model(cli, request):
    samples.birds(1_000).to_csv("birds.csv", index=False)
    cli("train", "birds.csv:species", "--steps", 3, "--width", 8, "-o", "whole.onnx")
    request.getfixturevalue("small_parts")
    cli("train", "birds.csv:species", "--steps", 3, "--width", 8, "-o", "parts.onnx")
    assert Path("whole.onnx").read_bytes() == Path("parts.onnx").read_bytes()


@pytest.mark.parametrize("name", SAVED)
def test_any_ordinary_file_trains_the_model_that_a_clean_one_does(cli, name):
    frame = samples.birds(90)
    frame.to_csv("clean.csv", index=False)
    SAVED[name](frame, name)
    assert cli("train", "t=clean.csv:species", *QUICK, "-o", "clean.onnx")[0] == 0
    assert cli("train", f"{name}:species", *QUICK)[0] == 0
    own, clean = (tomrt.load(path)["t"] for path in ("model.onnx", "clean.onnx"))
    assert (own.predict_proba(frame) == clean.predict_proba(frame)).all()
    for command, flag in ("predict", "--proba"), ("evaluate", "--json"):
        own, clean = (cli(command, "model.onnx", file, flag) for file in (name, "clean.csv"))
        assert own[:2] == clean[:2] and own[2].count("\n") == own[2].count("Windows-1252")


def test_a_file_with_no_header_needs_the_flag_and_then_trains_and_predicts(cli):
    samples.birds(60).fillna({"wing": -999}).to_csv("t.csv", index=False, header=False)
    assert "--no-header" in cli("train", "t.csv:auk")[2]
    assert cli("train", "t.csv:last", "--no-header", "--na=-999", *QUICK)[0] == 0
    assert read_model("model.onnx").tasks[0].columns[0].centre == pytest.approx(20, abs=2)
    assert "--no-header" in cli("predict", "model.onnx", "t.csv")[2]
    found = pd.read_csv(io.StringIO(cli("predict", "model.onnx", "t.csv", "--no-header")[1]))
    assert (list(found), len(found)) == (["column5"], 60)
    Path("t.csv").write_text("-999,West,3000,True\n,West,3000,True\n")
    _, first, second = cli("predict", "model.onnx", "t.csv", "--no-header", "--proba")[1].split()
    assert first == second
