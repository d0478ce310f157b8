"""The C++ kernel against its plain twin, on every instruction set that this machine has."""

import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tomrt
from tests import samples
from tests.samples import random_task
from tests.systems import needs_forks
from tomrt.compiler.fold import fold
from tomrt.compiler.probes import difference, probe_cells
from tomrt.kernels import _native, reference
from tomrt.model.predictors import load_predictors
from tomrt.model.task import predictor_of

every_isa = pytest.mark.parametrize("isa", _native.instruction_sets())
BEST = _native.instruction_sets()[0]
PLENTY = 1 << 28


@every_isa
@given(
    columns=st.lists(st.sampled_from([0, 0, 1, 4]), min_size=1, max_size=10),
    targets=st.lists(st.sampled_from([0, 2, 11]), min_size=1, max_size=2),
    width=st.sampled_from([1, 16, 17, 31, 33, 96, 160]),
    depth=st.integers(1, 6),
    rows=st.sampled_from([0, 1, 5, 13, 49, 130]),
    budget=st.sampled_from([0, 60_000, PLENTY]),
    fixed_knots=st.booleans(),
    shared_decoder=st.booleans(),
)
def test_matches_its_twin(isa, columns, targets, rows, budget, **shape):
    task = fold(*random_task(columns, targets, **shape))
    cells = probe_cells(task, rows)
    found = _native.Engine(task, budget, 2, isa).predictions(cells)
    assert difference(task, found, reference.predictions(task, cells)) < 2e-5


@every_isa
@pytest.mark.parametrize(("depth", "fixed_knots"), [(3, False), (5, False), (3, True)])
def test_a_row_gets_the_same_bits_alone_in_a_batch_and_on_any_threads(isa, depth, fixed_knots):
    columns = [0, 0, 3, 0, 0, 0] * (23 if fixed_knots else 1)
    task = fold(*random_task(columns, [3, 0], depth=depth, fixed_knots=fixed_knots))
    cells = probe_cells(task, 2_500)
    engine = _native.Engine(task, 300_000, 1, isa)
    assert engine.direct_columns in ([0] if fixed_knots else range(1, 5))
    batch = engine.predictions(cells)
    alone = np.vstack([engine.predictions(cells[i : i + 1]) for i in range(100)])
    np.testing.assert_array_equal(alone, batch[:100])
    np.testing.assert_array_equal(engine.predictions(cells[7:]), batch[7:])
    for threads in (2, 5):
        np.testing.assert_array_equal(
            _native.Engine(task, 300_000, threads, isa).predictions(cells), batch
        )


@every_isa
@given(
    columns=st.lists(st.sampled_from([0, 0, 0, 3, 40]), min_size=1, max_size=37),
    targets=st.lists(st.sampled_from([0, 2, 19]), min_size=1, max_size=3),
    width=st.sampled_from([7, 16, 17, 32, 64]),
    rows=st.sampled_from([2, 4, 16, 47, 150, 700]),
    dtype=st.sampled_from(["f4", "f8"]),
)
def test_narrow_kernels_are_right_and_bit_identical(isa, columns, targets, width, rows, dtype):
    task = fold(*random_task(columns, targets, width=width, fixed_knots=True, shared_decoder=True))
    cells, engine = probe_cells(task, rows).astype(dtype), _native.Engine(task, 0, 3, isa)
    batch = engine.predictions(cells)
    assert difference(task, batch, reference.predictions(task, cells)) < 2e-5
    unaligned = np.frombuffer(b"." + cells.tobytes(), dtype, offset=1).reshape(cells.shape)
    for same in (np.asfortranarray(cells), np.repeat(cells, 2, axis=1)[:, ::2], unaligned):
        np.testing.assert_array_equal(engine.predictions(same), batch)
    np.testing.assert_array_equal(
        [engine.predictions(row[None])[0] for row in cells[:20]], batch[:20]
    )


@every_isa
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("rows", [1, 20, 300])
def test_infinity_is_told_from_a_huge_cell_and_an_overflow(isa, rows, order):
    task = fold(*random_task([0] * 19, [2, 0], width=16, fixed_knots=True, shared_decoder=True))
    cells, engine = np.full((rows, 19), 1e300, order=order), _native.Engine(task, 0, 1, isa)
    assert difference(task, engine.predictions(cells), reference.predictions(task, cells)) < 2e-5
    with pytest.raises(OverflowError):
        huge = replace(task, linear=np.full_like(task.linear, 3e38))
        _native.Engine(huge, 0, 1, isa).predictions(cells)
    cells[rows // 2, 17] = -np.inf
    with pytest.raises(FloatingPointError):
        engine.predictions(cells)


@every_isa
def test_small_probabilities_keep_their_digits(isa):
    task = fold(*random_task([0], [40], width=16, fixed_knots=True, shared_decoder=True))
    nothing, logits = np.zeros_like(task.linear), np.linspace(0, -80, 40, dtype=np.float32)
    engine = _native.Engine(
        replace(task, linear=nothing, rectified=nothing, bias=logits), 0, 1, isa
    )
    powers = np.exp(logits.astype(float))
    np.testing.assert_allclose(
        engine.predictions(np.zeros((17, 1))), [powers / powers.sum()] * 17, 5e-7
    )


@every_isa
@given(
    rows=st.integers(0, 110),
    inputs=st.integers(1, 140),
    outputs=st.integers(1, 140),
    bias=st.floats(-3, 3),
)
def test_matmul_takes_any_shape_and_any_share_of_zeros(isa, rows, inputs, outputs, bias):
    rng = np.random.default_rng(rows)
    x = rng.normal(bias, 1, (rows, inputs)).astype(np.float32)
    weight = rng.normal(size=(inputs, outputs)).astype(np.float32)
    expected = np.maximum(x, 0).astype(np.float64) @ weight
    np.testing.assert_allclose(_native.relu_matmul(x, weight, isa), expected, atol=2e-4)


@pytest.mark.parametrize("source", ["trained", "deep"])
def test_tables_are_exact_between_their_knots(trained, source):
    task = fold(
        *(samples.widened(trained, 3) if source == "trained" else random_task([0], depth=10))
    )
    task = replace(task, knots=None)
    for number, (knots, values) in enumerate(_native.tabulate(task, PLENTY)):
        assert len(knots) > 3 and (np.diff(knots) > 0).all()
        assert (knots[0], knots[-1]) == (-2.5, 3)
        middles = reference.encode(task, number, (knots[1:].astype(float) + knots[:-1]) / 2)
        np.testing.assert_allclose(
            (values[1:] + values[:-1]) / 2, middles, atol=2e-6 * abs(values).max()
        )


def test_cells_on_knots_and_in_constant_columns():
    task = fold(*random_task([0, 0]))
    task = replace(task, column_scaling=np.array([[0, 0], [1, 1], [-3, 0], [3, 0]], dtype=float))
    knots = _native.tabulate(task, PLENTY)[0][0]
    x = np.concatenate([knots, np.nextafter(knots, 9), np.nextafter(knots, -9), [1e308, -1e308]])
    cells = np.column_stack([x, x])
    found = _native.Engine(task, PLENTY, 1, BEST).predictions(cells)
    assert difference(task, found, reference.predictions(task, cells)) < 1e-5


@every_isa
def test_every_search_finds_the_segment_of_a_cell_on_a_fixed_knot(isa):
    task = fold(*random_task([0] * 6, width=32, fixed_knots=True))
    task = replace(task, column_scaling=np.repeat([[0.0], [1], [-9], [9]], 6, axis=1))
    knots = task.knots.T
    cells = np.vstack([knots, np.nextafter(knots, 9), np.nextafter(knots, -9), 4 * knots])
    engine = _native.Engine(task, 0, 1, isa)
    assert difference(task, engine.predictions(cells), reference.predictions(task, cells)) < 1e-5
    alone = np.vstack([engine.predictions(row[None]) for row in cells])
    np.testing.assert_array_equal(alone, engine.predictions(cells))


def test_a_shared_core_lives_as_long_as_a_task_that_uses_it():
    task = fold(*random_task([0], fixed_knots=True))
    cells = probe_cells(task, 3)
    expected, last = (
        reference.predictions(task, cells),
        [samples.runner("native", task) for _ in "ab"][1],
    )
    del task
    gc.collect()
    np.testing.assert_allclose(last.predictions(cells), expected, atol=1e-5)


def test_tables_stay_within_their_budget():
    task = fold(*random_task([0] * 40))
    sizes = np.cumsum([values.nbytes for _, values in _native.tabulate(task, PLENTY)])
    assert _native.Engine(task, sizes[9] + 1_000, 1, BEST).direct_columns == 30
    assert _native.tabulate(task, sizes[-1] - 1) is None


@pytest.mark.parametrize(
    "field", ["slope", "categories", "bias", "column_sizes", "column_scaling", "target_sizes"]
)
def test_wrong_shapes_never_reach_the_kernel(field):
    task = fold(*random_task([0, 2, 0], [3, 0], width=8))
    with pytest.raises(ValueError, match="the kernel refuses"):
        _native.Engine(replace(task, **{field: getattr(task, field)[1:]}), PLENTY, 1, BEST)


@pytest.mark.parametrize(
    "cells", [np.zeros((1, 3)), np.zeros(2), np.zeros((1, 2), int), np.zeros((1, 2), ">f8")]
)
def test_wrong_cells_never_reach_the_kernel(cells):
    with pytest.raises(ValueError, match="the kernel refuses"):
        _native.Engine(fold(*random_task([0, 0], width=8)), PLENTY, 1, BEST).predictions(cells)


def test_the_instruction_set_can_be_forced(model_path, monkeypatch):
    monkeypatch.setenv("TOMRT_ISA", "plain")
    assert load_predictors(model_path, "native").backend.detail.startswith("plain")
    monkeypatch.setenv("TOMRT_ISA", "mmx")
    with pytest.raises(tomrt.TomrtError, match="TOMRT_ISA is 'mmx'"):
        tomrt.load(model_path, "native")


def test_many_threads_share_one_model_while_it_forgets_tasks(model_path, monkeypatch):
    frames = {"birds": samples.birds(900).drop(columns="species"), "meters": samples.meters(900)}
    expected = {
        name: tomrt.load(model_path, "native")[name].predict(f) for name, f in frames.items()
    }
    monkeypatch.setattr("tomrt.model.predictors.MODEL_MEMORY_BYTES", 1)
    model = tomrt.load(model_path, "native", threads=2)
    names = list(frames) * 30
    with ThreadPoolExecutor(8) as pool:
        for name, found in zip(
            names, pool.map(lambda n: model[n].predict(frames[n]), names), strict=True
        ):
            np.testing.assert_array_equal(found, expected[name])
    model["parts"].predict(np.zeros(9))
    assert [name for name, task in model.items() if predictor_of(task).runner] == ["parts"]


@needs_forks
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("backend", ["native", "onnxruntime"])
def test_a_forked_child_predicts_on_threads_of_its_own(model_path, backend):
    task = tomrt.load(model_path, backend, threads=2)["parts"]
    rows = np.random.default_rng(0).normal(size=(3_000, 9))
    expected = task.predict(rows)["length"]
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.alarm(60)
            status = int(not np.array_equal(task.predict(rows)["length"], expected))
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
