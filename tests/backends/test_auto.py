"""`auto` on a machine with an NVIDIA driver: when it opens the GPU, and that it never must."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

import tomrt
from tests import samples
from tests.export.c_programs import CC, run
from tests.server.serving import serving
from tests.systems import needs_forks
from tomrt.backends import auto
from tomrt.backends.gpu import driver
from tomrt.base.system import CUDA_DRIVER
from tomrt.bench.synthetic import random_model
from tomrt.compiler.fold import fold
from tomrt.export import to_onnx
from tomrt.kernels.gpu import launch
from tomrt.training import fit

# It has one device, and notes each process that initialises it.
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int cuInit(unsigned flags) {
  FILE* log = fopen(getenv("DRIVER_LOG"), "a");
  fprintf(log, "%d\n", getpid());
  return fclose(log);
}
int cuDeviceGetCount(int* count) { return *count = 1, 0; }
"""


@pytest.fixture
def stand_in_driver(tmp_path):
    """The environment of a process that finds it."""
    (tmp_path / "driver.c").write_text(DRIVER)
    run(*CC, "-shared", "-fPIC", "driver.c", "-o", CUDA_DRIVER, cwd=tmp_path)
    (tmp_path / "driver.log").touch()
    log = str(tmp_path / "driver.log")
    # Windows has no variable for where libraries lie.
    added = f"import os\ngetattr(os, 'add_dll_directory', str)({str(tmp_path)!r})\n"
    (tmp_path / "sitecustomize.py").write_text(added)
    search = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    return search | {"DRIVER_LOG": log, "TRITON_INTERPRET": "0"}


@pytest.fixture(scope="module")
def wide_path(tmp_path_factory):
    """A narrow network would lose more on the way to a GPU than it gained there."""
    path = tmp_path_factory.mktemp("wide") / "model.onnx"
    to_onnx(fit(samples.tables()[2:], steps=2, width=128, progress=False), path)
    return path


def initialised_by(driver):
    return set(Path(driver["DRIVER_LOG"]).read_text().split())


def test_small_work_touches_neither_the_driver_nor_pytorch(model_path, stand_in_driver):
    code = """
import sys, numpy, tomrt
model = tomrt.load(sys.argv[1])
for rows in (1, 17, 100_000):
    model["parts"].predict(numpy.zeros((rows, 9)))
print(tomrt.backends.gpu.driver.has_driver(), model.backend, {"torch", "triton"} & set(sys.modules))
"""
    assert samples.python(code, model_path, **stand_in_driver) == "True native set()\n"
    assert not initialised_by(stand_in_driver)


@pytest.mark.skipif(torch.version.cuda is not None, reason="needs PyTorch's CPU build")
def test_large_work_tries_the_gpu_and_is_answered_without_it(wide_path, stand_in_driver):
    code = """
import sys, numpy, tomrt, tomrt.backends.auto
tomrt.backends.auto.opening_seconds = lambda: 0.03
model = tomrt.load(sys.argv[1], threads=1)
print(len(model["parts"].predict(numpy.zeros((100_000, 9)))["length"]), model.backend)
"""
    assert samples.python(code, wide_path, **stand_in_driver) == "100000 native\n"
    assert len(initialised_by(stand_in_driver)) == 1


@pytest.mark.skipif(torch.version.cuda is not None, reason="needs PyTorch's CPU build")
def test_a_server_worker_opens_the_gpu_in_one_process(wide_path, stand_in_driver, tmp_path):
    # Every process of the server starts with this, and so would open the GPU for any rows.
    eager = "from tomrt.backends import auto\n"
    eager += "auto.STARTING_SECONDS = auto.KERNEL_SECONDS = 0\n"
    eager += "auto.TASK_SECONDS = auto.LAUNCH_SECONDS = 0\n"
    with (tmp_path / "sitecustomize.py").open("a") as start_up:
        start_up.write(eager)
    with serving(wide_path, tmp_path / "log", **stand_in_driver) as server:
        assert server.ask("/predict/parts", {"rows": [[0.0] * 9] * 20})[0] == 200
        assert not initialised_by(stand_in_driver)
        assert server.ask("/predict/parts", {"rows": [[0.0] * 9] * 20_000})[0] == 200
    assert len(initialised_by(stand_in_driver)) == 1


def test_the_saving_follows_the_tasks_cost_and_the_threads():
    models = (random_model(30, 2, depth) for depth in (3, 10))
    shallow, deep = (fold(*model.networks, *model.tasks) for model in models)
    savings = [auto.saving_per_row(*case) for case in [(deep, 1), (shallow, 1), (shallow, 8)]]
    assert savings[0] > savings[1] > savings[2] > 0 > auto.saving_per_row(shallow, 64)
    # An H100 took a million of these rows in 48 ms, and one thread beside it in 867 ms.
    assert 2**20 * savings[1] == pytest.approx(0.867 - 0.048, rel=0.03)


def test_a_process_that_has_started_cuda_opens_the_gpu_sooner(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    cold = auto.opening_seconds()
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    assert auto.opening_seconds() == cold - auto.STARTING_SECONDS


@pytest.fixture
def cheap_gpu(monkeypatch):
    """It gains a second on each row past 10, and takes 100 to open."""
    monkeypatch.setattr(driver, "has_driver", lambda: True)
    monkeypatch.setattr(auto, "saving_per_row", lambda task, threads: 1)
    monkeypatch.setattr(auto, "LAUNCH_SECONDS", 10)
    monkeypatch.setattr(auto, "opening_seconds", lambda: 100)
    launched, right = [], launch.ramp_network

    def counted(cells, **packed):
        launched.append(len(cells))
        return right(cells, **packed)

    monkeypatch.setattr(launch, "ramp_network", counted)
    return launched


def test_the_gpu_opens_once_it_would_have_paid(trained, model_path, cheap_gpu):
    model, names = tomrt.load(model_path), []
    for count in (10, 50, 50, 50, 10, 11):
        rows = samples.birds(count)
        expected = trained["birds"].predict_proba(rows)
        np.testing.assert_allclose(model["birds"].predict_proba(rows), expected, atol=1e-4)
        names.append(model.backend)
    assert names == ["native"] * 3 + ["triton-full"] * 3
    assert cheap_gpu[2:] == [50, 11]  # After its check.


@needs_forks
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_leaves_its_parents_gpu_alone(model_path, cheap_gpu):
    task, rows = tomrt.load(model_path)["parts"], np.zeros((120, 9))
    task.predict(rows)
    assert cheap_gpu[-1] == 120
    if (child := os.fork()) == 0:
        status = 1
        try:
            cheap_gpu.clear()
            status = int(len(task.predict(rows)["length"]) != 120 or bool(cheap_gpu))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def fails(*_):
    raise RuntimeError("no kernel image")


@pytest.mark.usefixtures("cheap_gpu")
@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda y: y + 1e-3, "differs"), (lambda y: y * torch.nan, "not finite"), (fails, "image")],
)
def test_a_wrong_kernel_is_never_used(trained, model_path, monkeypatch, spoil, message):
    right = launch.ramp_network
    monkeypatch.setattr(launch, "ramp_network", lambda x, **packed: spoil(right(x, **packed)))
    with pytest.raises(tomrt.TomrtError, match=f"{message}.* Use `native`"):
        tomrt.load(model_path, "triton-full")["birds"].predict(samples.birds(2))
    model, rows = tomrt.load(model_path), samples.birds(120)
    with pytest.warns(UserWarning, match=message) as caught:
        found = [model["birds"].predict_proba(rows) for _ in range(2)]
    assert (model.backend, len(caught)) == ("native", 1)
    np.testing.assert_allclose(found, [trained["birds"].predict_proba(rows)] * 2, atol=1e-4)
