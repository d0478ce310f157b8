import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import samples
from tomrt.compiler.fold import fold
from tomrt.compiler.probes import probe_cells
from tomrt.kernels import _native, reference
from tomrt.kernels.walks import walk
from tomrt.training.results.trained import contents_of


def gap(task, instruction_set, seed, table_bytes=1 << 28, threads=1):
    rng, columns = np.random.default_rng(seed), len(task.column_sizes)
    ends = probe_cells(task, 14).reshape(7, 2, columns)
    ends[:, 1] = np.where(rng.random((7, columns)) < 0.3, ends[:, 0], ends[:, 1])
    players = np.unique(rng.integers(2 * columns, size=columns), return_inverse=True)[1]
    turns = np.array([rng.permutation(players.max() + 1)[players] for _ in range(3)], np.int32)
    found = _native.Engine(task, table_bytes, threads, instruction_set).walk(ends, turns)
    expected = walk(lambda cells: reference.predictions(task, cells), ends, turns)
    assert found.shape == expected.shape
    return np.abs(found - expected).max(initial=0) / task.target_scaling[1].max()


@given(
    sizes=st.lists(st.sampled_from([0, 0, 1, 5]), min_size=1, max_size=40),
    width=st.sampled_from([1, 33, 64]),
    depth=st.integers(1, 3),
    flags=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    instruction_set=st.sampled_from(_native.instruction_sets()),
)
def test_the_kernel_walks_as_its_twin_does(sizes, width, depth, flags, instruction_set):
    shape = {"width": width, "depth": depth, "fixed_knots": flags[0], "scaled_sum": flags[1]}
    task = fold(*samples.random_task(sizes, (3, 0), **shape))
    assert gap(task, instruction_set, len(sizes), flags[2] << 28) < 1e-4


@pytest.mark.parametrize("instruction_set", _native.instruction_sets())
def test_on_trained_weights_and_several_threads(trained, instruction_set):
    contents = contents_of(trained)
    tasks = [fold(contents.network_of(schema), schema) for schema in contents.tasks]
    for task in (*tasks, fold(*samples.widened(trained, 131))):
        assert gap(task, instruction_set, 0, threads=3) < 1e-4


@pytest.mark.parametrize("turns", [[[1, 1]], [[0, 2]], [[-1, 0]], [[0]], np.zeros((0, 2))])
def test_turns_that_would_lead_it_astray_are_refused(turns):
    engine = _native.Engine(fold(*samples.random_task([0, 0], width=8)), 1 << 20, 1, "plain")
    with pytest.raises(ValueError, match="turns"):
        engine.walk(np.zeros((1, 2, 2)), np.array(turns))
