"""Checkpoints, Ctrl-C and several processes."""

import json
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import tomrt
from tests import samples
from tests.samples import weights
from tomrt.training import Table, fit
from tomrt.training.loop import distributed
from tomrt.training.loop.objective import Objective
from tomrt.training.loop.schedule import ConstantRate
from tomrt.training.run import training_run

QUICK = {"steps": 20, "width": 16, "progress": False}


class Killed(BaseException):
    pass


def at_step(monkeypatch, step, action=lambda: None):
    """Gives the list of the steps that are taken."""
    taken, backward = [], Objective.backward

    def counted(self):
        taken.append(None)
        if len(taken) == step:
            action()
        return backward(self)

    monkeypatch.setattr(Objective, "backward", counted)
    return taken


def kill():
    raise Killed


@pytest.mark.parametrize(
    ("step", "options"), [(4, {}), (15, {}), (33, {}), (12, {"preset": "paper", "depth": 2})]
)
def test_a_killed_run_resumes_to_the_very_same_model(monkeypatch, tmp_path, step, options):
    monkeypatch.setattr(training_run, "CHECKPOINT_SECONDS", 0)
    tables = [Table("birds", samples.birds(), "species"), Table("m", samples.meters(60), "reading")]
    unbroken = fit(tables, **QUICK, **options)
    taken = at_step(monkeypatch, step, kill)
    with pytest.raises(Killed):
        fit(tables, checkpoint=tmp_path, **QUICK, **options)
    resumed = fit(tables, checkpoint=tmp_path, **QUICK, **options)
    assert len(taken) == unbroken.summary.steps + 1
    np.testing.assert_array_equal(weights(resumed), weights(unbroken))
    assert resumed.summary.scores == unbroken.summary.scores


@pytest.mark.parametrize("step", [20, 80])
def test_so_does_one_with_teachers(monkeypatch, tmp_path, step):
    monkeypatch.setattr(training_run, "CHECKPOINT_SECONDS", 0)
    tables, taught = [Table("b", samples.birds(60), "species")], {"steps": 100, "progress": False}
    unbroken = fit(tables, **taught)
    at_step(monkeypatch, step, kill)
    with pytest.raises(Killed):
        fit(tables, checkpoint=tmp_path, **taught)
    resumed = fit(tables, checkpoint=tmp_path, **taught)
    np.testing.assert_array_equal(weights(resumed), weights(unbroken))


def test_a_checkpoint_of_another_run_or_a_damaged_one_is_refused(tmp_path):
    tables = samples.tables()[:1]
    fit(tables, checkpoint=tmp_path, **QUICK)
    for other in ([Table("birds", samples.birds(seed=5), "species")], 0), (tables, 1):
        with pytest.raises(tomrt.TomrtError, match="other tables or settings"):
            fit(*other, checkpoint=tmp_path, **QUICK)
    path = tmp_path / "stage1.npz"
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    newer = json.dumps({**json.loads(members["header.json"]), "format_version": 5})
    np.save(tmp_path / "pickled.npy", np.array([print], dtype=object))
    for change, message in [
        ({"header.json": newer}, "newer tomrt"),
        ({"header.json": "[]"}, "damaged"),
        ({"embeddings.npy": (tmp_path / "pickled.npy").read_bytes()}, "damaged"),
        ({"embeddings.npy": members["embeddings.npy"][:-4] + b"\xff" * 4}, "not finite"),
    ]:
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in (members | change).items():
                archive.writestr(name, data)
        with pytest.raises(tomrt.TomrtError, match=message):
            fit(tables, checkpoint=tmp_path, **QUICK)


def test_ctrl_c_writes_the_best_model_so_far(cli, monkeypatch):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    samples.birds().to_csv("birds.csv", index=False)
    taken = at_step(monkeypatch, 70, lambda: signal.raise_signal(signal.SIGINT))
    command = ("train", "birds.csv:species", "--steps", 200, "--width", 32, "--checkpoint", "saved")
    status, out, _ = cli(*command)
    assert (status, len(taken)) == (130, 70) and "interrupted" in out
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    frame = samples.birds(seed=4).dropna()
    assert (tomrt.load("model.onnx")["birds"].predict(frame) == frame.species).mean() > 0.85
    status, out, _ = cli(*command)
    assert (status, len(taken)) == (0, 200) and "resumed" in out


def test_a_diverged_run_leaves_no_model(cli, monkeypatch):
    monkeypatch.setattr(ConstantRate, "rate", lambda self: 1e6)
    samples.birds().to_csv("birds.csv", index=False)
    status, _, err = cli("train", "birds.csv:species", "--steps", 30, "--width", 8)
    assert status == 1 and "diverged" in err and not Path("model.onnx").exists()


WORKER = """
import os
from tests import samples
from tomrt.export import to_onnx
from tomrt.training import fit
model = fit(samples.tables()[::2], steps=100, time_limit=500, progress=False)
assert "2 processes" in str(model.summary)
to_onnx(model, os.path.join(os.environ["FOLDER"], os.environ["RANK"] + ".onnx"))
"""


@pytest.mark.slow
def test_two_processes_train_one_model(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDER", str(tmp_path))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, *meeting, "--no-python", sys.executable, "-c", WORKER]
    subprocess.run(command, cwd=samples.ROOT, check=True, timeout=300)
    assert (tmp_path / "0.onnx").read_bytes() == (tmp_path / "1.onnx").read_bytes()
    frame = samples.birds(seed=4).dropna()
    assert (tomrt.load(tmp_path / "0.onnx")["birds"].predict(frame) == frame.species).mean() > 0.85


def test_more_processes_than_gpus_are_refused_before_they_meet(monkeypatch):
    for name, value in {"WORLD_SIZE": "3", "LOCAL_WORLD_SIZE": "3", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(tomrt.TomrtError, match=r"started 3 processes.*--nproc-per-node 2"):
        distributed.join(torch.device("cuda"))


@pytest.mark.gpu
def test_a_model_trained_on_a_gpu_runs_on_a_cpu(tmp_path, monkeypatch):
    from tomrt.export import to_onnx

    monkeypatch.setattr("tomrt.training.run.training_run._LEAST_GPU_WORK", 0)
    # With so few steps it has no teachers, and so needs no LightGBM.
    model = fit(samples.tables(), device="cuda", steps=99, progress=False)
    assert model.summary.device.startswith("cuda")
    to_onnx(model, tmp_path / "m.onnx")
    frame = samples.birds(seed=4).dropna()
    found = tomrt.load(tmp_path / "m.onnx", "native")["birds"].predict(frame)
    assert (found == frame.species).mean() > 0.85
