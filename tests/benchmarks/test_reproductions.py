"""The reproductions' generators and metrics are the papers', and each method trains."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.papers import band_logic, domains, gaussian_process, hyperspheres, methods, uci
from benchmarks.papers.temperature import days_in_order
from benchmarks.papers.universe import Universe


def test_a_class_lies_at_its_own_distance_from_the_origin():
    tasks, places, _ = hyperspheres.generate(0)
    task = tasks[-1]
    assert (len(tasks), len(task.data.train), len(task.test)) == (90, 50, 1_000)
    radii = np.linalg.norm(task.test.cells - places[list(task.schema.inputs)], axis=1)
    np.testing.assert_allclose(radii, task.test.targets[:, 0] + 1, atol=1e-4)


def test_the_gaussian_process_has_its_kernel():
    tasks, places = gaussian_process.generate(0)
    task = tasks[-1]
    at = places[task.schema.first_variable :]
    found = np.cov(np.hstack([task.test.cells, task.test.targets]).T)
    assert len(tasks) == 100 and np.abs(found - gaussian_process.covariance(at, at)).mean() < 0.15


def test_t0_is_the_papers_rule():
    x = np.random.default_rng(0).random((200, 10))
    high = x > 0.5
    assert (domains.logic(x)[:, 0] == (high[:, 0] | high[:, 1]) & (high[:, 2] | high[:, 3])).all()


def test_the_five_metrics():
    metrics = uci.five_metrics(pd.DataFrame({"a": [90, 50], "b": [70, 50], "c": [80, 40]}))
    assert [metric["a"].mean() for metric in metrics.values()] == [50, 100, 0, 100, 70]
    assert [metric["c"].mean() for metric in metrics.values()] == [0, 0, 1.5, 25, 60]


def test_a_ring_is_in_order_and_a_shuffle_is_not():
    ring = np.column_stack([f(np.linspace(0, 5, 10)) for f in (np.cos, np.sin)])
    assert days_in_order(ring) and not days_in_order(ring[[0, 2, 1, *range(3, 10)]])


@pytest.mark.parametrize("method", ["TOM", "TOM-STL", "DR-MTL", "DR-STL", "SLO"])
def test_each_method_beats_chance_on_easy_tasks(method):
    errors, _ = methods.train(method, hyperspheres.generate(0)[0][:1], hyperspheres.RECIPE, 100, 0)
    assert errors[0] < 0.3


@pytest.mark.parametrize("method", band_logic.METHODS)
def test_each_method_beats_chance_on_logic(method):
    assert np.mean([band_logic.run(method, seed, 100, "Logic")["score"] for seed in range(3)]) > 60


def test_a_universe_learns_that_its_variables_go_together():
    rows = np.tile(np.random.default_rng(0).random((100, 1), dtype="f4"), 5)
    universe = Universe(rows, rows[:10], binary=False)
    universe.fit("learned", np.zeros((5, 2)), 0, 100)
    assert universe.score(rows)[1] < rows.var() / 4
