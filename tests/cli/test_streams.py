"""The command loses nothing when its streams or its process fail."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import tomrt
from tests import samples
from tests.systems import ON_WINDOWS, needs_signals

TOMRT = [sys.executable, "-m", "tomrt"]


@pytest.fixture(autouse=True)
def meters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples.meters(40).to_csv("meters.csv", index=False)


def test_training_goes_on_when_nobody_reads_its_progress():
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run(
        [*TOMRT, "train", "meters.csv:reading", "--steps", "10"], stdout=writer, stderr=writer
    )
    os.close(writer)
    assert list(tomrt.load("model.onnx")) == ["meters"]


@pytest.mark.skipif(ON_WINDOWS, reason="needs /dev/stdout")
def test_a_log_is_added_to(model_path):
    Path("log").write_text("before\n")
    with Path("log").open("a") as log:
        subprocess.run(
            [*TOMRT, "predict", model_path, "meters.csv", "-o", "/dev/stdout"], stdout=log
        )
    assert Path("log").read_text().startswith("before\nreading\n")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_a_full_standard_output_is_one_line(model_path, command):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [*TOMRT, command, model_path, "meters.csv"],
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert done.returncode == 1
    assert (
        done.stderr
        == "error: cannot write standard output: No space left on device. Free some space.\n"
    )


@needs_signals
def test_termination_leaves_no_draft(model_path):
    Path("meters.csv").write_text("clock,load\n" + "1,2\n" * 500_000)
    process = subprocess.Popen([*TOMRT, "predict", model_path, "meters.csv", "-o", "o.xlsx"])
    for _ in range(2):  # The first may be the probe that the folder can be written.
        time.sleep(0.1)
        while process.poll() is None and not list(Path().glob(".*.tmp")):
            time.sleep(0.01)
    process.terminate()
    assert process.wait() == -signal.SIGTERM
    assert [path.name for path in Path().iterdir()] == ["meters.csv"]


def test_ctrl_c_leaves_no_draft_and_the_old_output(cli, model_path, monkeypatch):
    Path("o.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", lambda _: signal.default_int_handler(signal.SIGINT, None))
    assert cli("predict", model_path, "meters.csv", "-o", "o.csv")[0] == 130
    assert sorted(os.listdir()) == ["meters.csv", "o.csv"] and Path("o.csv").read_text() == "old"  # noqa: PTH208


def test_a_reader_that_has_left_is_no_error(model_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*TOMRT, "predict", model_path, "meters.csv"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


def test_output_survives_a_pipe_in_windows_1252(cli):
    samples.meters(40).rename(columns={"reading": "é量"}).to_csv("meters.csv", index=False)
    assert cli("train", "meters.csv:é量", "--steps", 2)[0] == 0

    def printed(*command):
        environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
        done = subprocess.run([*TOMRT, *command], capture_output=True, env=environment, check=True)
        return done.stdout

    assert "é\\u91cf" in printed("inspect", "model.onnx").decode("cp1252")
    assert printed("predict", "model.onnx", "meters.csv").decode().startswith("é量\n")
