"""The Triton backends, on a GPU if there is one and else in the interpreter."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tomrt
from tests import samples
from tests.samples import gap_to_pytorch, random_task, runner
from tomrt.backends.gpu import backend as gpu_backend
from tomrt.backends.gpu import bound_tail, transfers
from tomrt.backends.interface import Options
from tomrt.compiler.fold import fold
from tomrt.compiler.probes import TOLERANCES, difference, probe_cells
from tomrt.kernels import reference
from tomrt.kernels.bounds import largest_state
from tomrt.kernels.folded import Blocks
from tomrt.kernels.gpu import config, launch
from tomrt.kernels.gpu.config import config_for, prefers_tables
from tomrt.kernels.gpu.ramp_packing import column_tables
from tomrt.training.results.trained import contents_of

DEFAULT_SHAPE = {"fixed_knots": True, "shared_decoder": True}
both = pytest.mark.parametrize("backend", ["triton", "triton-full"])
pytestmark = pytest.mark.filterwarnings("ignore:onnxruntime has no CUDA provider")


class OnlyDLPack:
    """Another library's device array."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


@pytest.fixture
def device():
    return gpu_backend.find_device()[0]


@pytest.mark.parametrize("tables", [False, True])
@pytest.mark.parametrize(("depth", "width"), [(2, 256), (3, 128), (10, 32), (3, 16)])
def test_both_encoders_of_the_whole_network(tables, depth, width):
    compile_task = gpu_backend.open_backend("triton-full", Options(1), tables).compile
    task = random_task([0, 3, 0, 0, 2, 0, 0, 0, 0], [3, 0, 2], depth=depth, width=width)
    assert gap_to_pytorch(*task, compile_task, [1, 70]) < 1e-4


def test_the_encoder_is_chosen_by_depth():
    config = config_for(128, "float32", 90)
    assert [prefers_tables(config, depth - 1) for depth in (3, 10)] == [False, True]


@both
def test_float16_keeps_its_bound_on_trained_weights(trained, backend):
    task = samples.widened(trained, 30)
    gap = gap_to_pytorch(*task, lambda folded: runner(backend, folded, precision="float16"), [64])
    assert 2e-6 < gap < TOLERANCES["float16"]


@both
def test_host_arrays_pass_through_in_chunks_and_in_order(backend, monkeypatch):
    monkeypatch.setattr(transfers, "CHUNK_CELLS", 1)
    monkeypatch.setattr(bound_tail, "FLOATS_AT_ONCE", 32 * 3 * 700)
    task = fold(*random_task([0], width=32, depth=1))
    cells = probe_cells(task, 3_300).astype(np.float32)[::-1]
    assert (
        difference(
            task, runner(backend, task).predictions(cells), reference.predictions(task, cells)
        )
        < 1e-4
    )


@both
def test_tensors_go_in_and_come_out_on_the_device(model_path, backend, device, monkeypatch):
    monkeypatch.setattr(
        "tomrt.inference.predictor.is_on_gpu", lambda rows: isinstance(rows, OnlyDLPack)
    )
    model = tomrt.load(model_path, backend)
    rows = torch.randn(9, 5, generator=torch.Generator().manual_seed(0)).T
    expected = tomrt.load(model_path, "native")["parts"].predict(rows.numpy())
    found = model["parts"].predict(OnlyDLPack(rows.to(device)))
    assert {answer.device for answer in found.values()} == {device}
    assert found["passed"].tolist() == expected["passed"].tolist()
    np.testing.assert_allclose(found["length"].cpu(), expected["length"], atol=1e-3)
    with pytest.raises(tomrt.TomrtError, match=r"must be \[rows, 9\]"):
        model["parts"].predict(OnlyDLPack(rows[:, :3].to(device)))
    with pytest.raises(tomrt.TomrtError, match="has labels"):
        model["birds"].predict(OnlyDLPack(rows[:, :4].to(device)))
    with pytest.raises(tomrt.TomrtError, match="rows are on a GPU"):
        tomrt.load(model_path, "native")["parts"].predict(OnlyDLPack(rows))


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(
    ("columns", "targets", "width"),
    [
        ([0] * 30, [2], 128),
        ([0, 3, 16, 17, 0, 200] * 9, [3, 0, 2, 0], 100),
        ([40], [0], 32),
        ([0, 5, 0, 300], [2, 0], 16),
        ([0] * 33, [20], 9),
        ([0, 1, 0], [16], 64),
        ([0, 2], [17, 0, 70], 256),
    ],
)
def test_ramps_take_any_columns_and_targets(columns, targets, width, precision, device):
    task = fold(*random_task(columns, targets, width=width, **DEFAULT_SHAPE))
    cells = probe_cells(task, 140)
    cells[1] = np.nan
    chosen = config.ramp_config_for(width, precision, config.capability_of(device))
    found = launch.on_ramps(task, chosen, device).run(torch.from_numpy(cells).to(device))
    assert (
        difference(task, found.cpu().numpy(), reference.predictions(task, cells))
        < TOLERANCES[precision]
    )


@given(st.integers(0, 1_000), st.booleans(), st.integers(1, 6))
def test_no_row_passes_the_bound_on_the_state(seed, scaled_sum, depth):
    shape = {"width": 8, "depth": depth, "scaled_sum": scaled_sum, **DEFAULT_SHAPE}
    task = fold(*random_task([0, 3, 0, 0][seed % 4 :], **shape))
    cells = probe_cells(task, 200, missing=seed / 1_000)
    counts = np.maximum((~np.isnan(cells)).sum(axis=1, keepdims=True), 1)
    states = [reference.film_sum(task, cells) / np.sqrt(counts if scaled_sum else 1)]
    for block in zip(task.core.weight, task.core.gain, task.core.shift, strict=True):
        states.append(reference.residual(states[-1], Blocks(*(part[None] for part in block)), 0))
    assert np.abs(states).max() <= (1 + 1e-9) * largest_state(task, column_tables(task))


def test_a_trained_task_runs_on_ramps_and_a_loose_bound_on_the_direct_kernel(trained, device):
    chosen = config.ramp_config_for(128, "float32", config.capability_of(device))
    assert launch.on_ramps(fold(*samples.widened(trained, 300)), chosen, device)
    network, schema = random_task([0, 2], depth=30, **DEFAULT_SHAPE)
    assert launch.on_ramps(fold(network, schema), chosen, device) is None
    assert gap_to_pytorch(network, schema, partial(runner, "triton-full"), [9]) < 1e-4


def test_the_sweeps_winners_are_used(monkeypatch):
    monkeypatch.setattr(config, "TUNED", {})
    default = config.ramp_config_for(100, "float16", 90)
    monkeypatch.setitem(config.TUNED, config.tuned_key("ramps", default, 90), {"rows": 16})
    assert config.ramp_config_for(100, "float16", 90) == replace(default, rows=16)
    assert 16 not in (
        config.ramp_config_for(100, p, c).rows for p, c in [("float32", 90), ("float16", 80)]
    )


def test_columns_are_sent_as_they_lie(device):
    strides = []

    def run(cells):
        strides.append(cells.stride())
        return cells[:, :1].double()

    cells = np.arange(12.0).reshape(4, 3)
    for given_cells in (cells, np.asfortranarray(cells)):
        assert (
            transfers.HostPipeline(run, 1, device, 2)(given_cells).tolist() == cells[:, :1].tolist()
        )
    assert strides == [(3, 1), (1, 4)]


def test_what_the_kernels_cannot_run_is_refused():
    with pytest.raises(tomrt.TomrtError, match="widths up to 256"):
        runner("triton-full", fold(*random_task([0], width=300, depth=1)))
    task = fold(*random_task([0], width=8))
    with pytest.raises(tomrt.TomrtError, match="too large for tensor cores"):
        runner("triton-full", replace(task, core=replace(task.core, weight=1e9 * task.core.weight)))


@pytest.mark.gpu
def test_device_memory_is_only_the_answers(device):
    run = runner("triton-full", fold(*random_task([0] * 256))).on_device
    cells = torch.randn(65_536, 256, device=device)
    run(cells[:1])
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    predictions = run(cells)
    assert torch.cuda.max_memory_allocated() - before <= 2 * predictions.nbytes


@pytest.mark.gpu
def test_split_launches_repeat_exactly_on_several_streams(device):
    run = runner("triton-full", fold(*random_task([0] * 256))).on_device
    cells = torch.randn(100, 256, device=device)
    expected, found = run(cells), []
    torch.cuda.synchronize()
    for stream in [torch.cuda.Stream(), torch.cuda.Stream()] * 200:
        with torch.cuda.stream(stream):
            found.append(run(cells))
    torch.cuda.synchronize()
    assert all(torch.equal(predictions, expected) for predictions in found)


@pytest.mark.gpu
def test_weights_that_are_dropped_outlive_another_streams_launch(device):
    task, cells = fold(*random_task([0] * 30)), torch.randn(1_000, 30, device=device)
    run, stream = runner("triton-full", task).on_device, torch.cuda.Stream()
    expected = run(cells)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(200_000_000)  # noqa: SLF001
        found = run(cells)
    del run
    litter = [torch.full((1 << power,), torch.nan, device=device) for power in [*range(5, 20)] * 9]
    torch.cuda.synchronize()
    assert litter and torch.equal(found, expected)


@pytest.mark.gpu
def test_a_seed_repeats_on_a_gpu(monkeypatch):
    from tomrt.training import fit

    monkeypatch.setattr("tomrt.training.run.training_run._LEAST_GPU_WORK", 0)
    first, second = (fit(samples.tables(), steps=20, progress=False) for _ in range(2))
    assert first.summary.device.startswith("cuda")
    assert contents_of(first).checksum == contents_of(second).checksum
