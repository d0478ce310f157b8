"""Every backend against PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tomrt
from tests import samples
from tests.samples import gap_to_pytorch, random_task, runner
from tomrt import backends
from tomrt.backends import sessions
from tomrt.backends.gpu.driver import has_gpu
from tomrt.backends.interface import Runner
from tomrt.compiler.fold import fold
from tomrt.compiler.probes import difference
from tomrt.kernels import reference

sizes = st.sampled_from([0, 0, 0, 1, 2, 5])


@pytest.mark.parametrize("variables", [1, 3, 30, 300, pytest.param(1024, marks=pytest.mark.slow)])
@pytest.mark.parametrize("backend", backends.NAMES)
def test_trained_weights_agree_with_pytorch(trained, backend, variables):
    # The interpreter takes seconds for each tile of so many variables.
    slow = backend.startswith("triton") and variables > 30 and not has_gpu()
    rows = [0, 2] if slow else [0, 1, 2, 257]
    network, schema = samples.widened(trained, variables)
    assert gap_to_pytorch(network, schema, lambda task: runner(backend, task), rows) < 1e-4


@pytest.mark.parametrize("backend", backends.NAMES)
def test_tables_get_pytorchs_answers(trained, model_path, backend):
    model = tomrt.load(model_path, backend)
    assert model.backend == backend
    birds, meters = samples.birds(70, seed=5), samples.meters(70, seed=5)
    expected = trained["birds"].predict_proba(birds)
    np.testing.assert_allclose(model["birds"].predict_proba(birds), expected, atol=1e-4)
    expected = trained["meters"].predict(meters)
    np.testing.assert_allclose(model["meters"].predict(meters), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("backend", ["plain", *backends.NAMES])
@settings(max_examples=20)
@given(
    columns=st.lists(sizes, min_size=1, max_size=11),
    targets=st.lists(st.sampled_from([0, 2, 7]), min_size=1, max_size=3),
    width=st.sampled_from([1, 5, 32, 48, 100]),
    depth=st.integers(1, 5),
    scaled_sum=st.booleans(),
    shared_decoder=st.booleans(),
    fixed_knots=st.booleans(),
    rows=st.sampled_from([1, 7, 65]),
)
def test_awkward_shapes(backend, columns, targets, rows, **shape):
    def compile_task(task):
        if backend == "plain":
            return Runner(lambda cells: reference.predictions(task, cells), 0)
        return runner(backend, task)

    assert gap_to_pytorch(*random_task(columns, targets, **shape), compile_task, [rows]) < 1e-4


def test_onnxruntime_runs_the_encoder_itself_past_the_table_budget(monkeypatch):
    monkeypatch.setattr("tomrt.compiler.folded_graph.TASK_TABLE_BYTES", 1_000)
    task = random_task([0, 3, 0], width=32)
    assert gap_to_pytorch(*task, lambda folded: runner("onnxruntime", folded), [9]) < 1e-4


@pytest.mark.parametrize("backend", backends.NAMES)
def test_cells_on_beside_and_beyond_fixed_knots(backend):
    task = fold(*random_task([0] * 6, width=32, fixed_knots=True, shared_decoder=True))
    task = replace(task, column_scaling=np.repeat([[0.0], [1], [-9], [9]], 6, axis=1))
    knots, far = task.knots.T, np.outer([-1e300, -8, 8, 1e300], np.ones(6))
    cells = np.vstack([knots, np.nextafter(knots, 9), np.nextafter(knots, -9), far])
    assert (
        difference(
            task, runner(backend, task).predictions(cells), reference.predictions(task, cells)
        )
        < 2e-5
    )


@pytest.mark.parametrize("backend", backends.NAMES)
def test_steep_ramps_between_close_knots_lose_no_precision(backend):
    task = fold(*random_task([0], width=32, fixed_knots=True, shared_decoder=True))
    knots = np.array([[-1, 2.5, 2.5001, 2.5002, *[3] * 12]], dtype=np.float32)
    task = replace(task, knots=knots, column_scaling=np.array([[0.0], [1], [-1], [3]]))
    cells = np.linspace(2.4999, 2.5003, 41, dtype=np.float32).astype(float)[:, None]
    expected = reference.predictions(task, cells)
    assert np.ptp(expected, axis=0).max() > 0.01
    assert difference(task, runner(backend, task).predictions(cells), expected) < 2e-6


@pytest.mark.parametrize("backend", backends.NAMES)
def test_infinity_is_refused_with_its_row(model_path, backend):
    rows = np.ones((5, 2))
    rows[3, 1] = -np.inf
    with pytest.raises(tomrt.TomrtError, match=r"'load', row 4: -inf"):
        tomrt.load(model_path, backend)["meters"].predict(rows)


@pytest.mark.skipif(has_gpu(), reason="needs a machine with no GPU")
def test_a_named_backend_says_why_it_cannot_run(model_path, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET")
    assert tomrt.load(model_path).backend == "native"
    with pytest.raises(tomrt.TomrtError, match="triton backend cannot run: no NVIDIA GPU"):
        tomrt.load(model_path, "triton")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "tpu"}, "no backend 'tpu'"),
        ({"threads": 0}, "threads must be"),
        ({"backend": "native", "precision": "float16"}, "no precision 'float16'"),
    ],
)
def test_bad_options(model_path, options, message):
    with pytest.raises(tomrt.TomrtError, match=message):
        tomrt.load(model_path, **options)


def test_two_onnxruntimes_are_noticed(monkeypatch):
    monkeypatch.setattr(sessions, "_installed", lambda name: True)
    with pytest.raises(tomrt.TomrtError, match="pip uninstall onnxruntime onnxruntime-gpu"):
        sessions.runtime.__wrapped__()


@pytest.mark.skipif(sessions.has_cuda_provider(), reason="needs the CPU build of onnxruntime")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_silent_fall_back_to_the_cpu_is_an_error(model_path):
    with pytest.raises(tomrt.TomrtError, match="CUDA provider did not start"):
        sessions.start(model_path.read_bytes(), 1, cuda={})


@pytest.mark.skipif(sessions.has_cuda_provider(), reason="needs the CPU build of onnxruntime")
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_what_onnxruntime_prints_as_it_loads_stays_off_standard_output(
    model_path, monkeypatch, capsys
):
    monkeypatch.setattr(sessions.runtime(), "preload_dlls", lambda: print("Failed to load"), False)
    with pytest.raises(tomrt.TomrtError):
        sessions.start(model_path.read_bytes(), 1, cuda={})
    assert tuple(capsys.readouterr()) == ("", "Failed to load\n")


@pytest.mark.parametrize("backend", ["native", "onnxruntime"])
def test_the_cpu_runtime_imports_no_pytorch_and_sends_no_telemetry(model_path, backend):
    code = """
import os, sys, tomrt, tomrt.cli
tomrt.load(sys.argv[1], sys.argv[2])["meters"].predict({"clock": 1e9, "load": 0})
heavy = {"torch", "triton", "pandas", "pyarrow"}
print(sorted(heavy & set(sys.modules)), os.environ["ORT_DISABLE_TELEMETRY"])
"""
    assert samples.python(code, model_path, backend, ORT_DISABLE_TELEMETRY=None) == "[] 1\n"
