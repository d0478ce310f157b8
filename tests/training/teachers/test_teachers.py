from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import samples
from tests.samples import dataset
from tomrt.training import Table, fit
from tomrt.training.data.training_rows import Rows
from tomrt.training.loop.budget import Budget
from tomrt.training.teachers import kernel_ridge
from tomrt.training.teachers.boosting import Boosting
from tomrt.training.teachers.estimator import TeacherOptions
from tomrt.training.teachers.soft_labels import Teachers
from tomrt.training.teachers.teacher import Problem

RNG = np.random.default_rng


@pytest.mark.parametrize("norm", [1, 2])
def test_left_out_answers_are_those_of_a_fit_without_the_row(norm, monkeypatch):
    monkeypatch.setattr(kernel_ridge, "_SEARCHED_ROWS", 20)
    monkeypatch.setattr(kernel_ridge, "_JUDGED_ROWS", 20)
    monkeypatch.setattr(kernel_ridge, "_RIDGES", (0.1,))
    monkeypatch.setattr(kernel_ridge, "_SHARPNESS", (1.0,))
    x, schema = RNG(0).normal(size=(50, 3)).astype("f4"), samples.schema_of([0] * 3, [0])
    y, problem = np.sin(x[:, :1]), Problem(schema.columns, schema.targets[0])
    machine = kernel_ridge.KernelRidge(problem, norm, lambda x: np.eye(3))
    left_out = machine.fit(Rows(x, y), RNG(0), Budget())[:, 0]
    judged = np.flatnonzero(~np.isnan(left_out))
    distances = (np.abs(x[:, None] - x) ** norm).sum(axis=2)
    kernel = np.exp(-distances / distances[judged][:, judged].mean())
    kept = np.arange(50) != judged[0]
    weights = np.linalg.solve(kernel[kept][:, kept] + 0.1 * np.eye(49), y[kept, 0] - y.mean())
    assert len(judged) == 20
    assert left_out[judged[0]] == pytest.approx(
        kernel[judged[0], kept] @ weights + y.mean(), abs=1e-4
    )


def test_a_teacher_labels_made_up_rows_by_the_true_rule():
    data = dataset(samples.parts(), ["passed", "length"])
    (teachers := Teachers(data, TeacherOptions(), True)).fit(data.train, RNG(0), Budget())
    soft_labels = teachers.soft_labels(2_000, RNG(0), Budget())
    assert len(np.unique(soft_labels.cells, axis=0)) == 2_000
    assert (soft_labels.targets[:, :2].argmax(axis=1) == (soft_labels.cells[:, 0] > 0)).mean() > 0.9
    np.testing.assert_allclose(soft_labels.targets[:, :2].sum(axis=1), 1, atol=0.01)
    rule = 3 * soft_labels.cells[:, 1] - soft_labels.cells[:, 2]
    assert np.corrcoef(rule, soft_labels.targets[:, 2])[0, 1] > 0.99


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_trees_boost_for_as_long_as_they_gain_under_each_log_link(loss):
    x, schema = RNG(0).normal(size=(1_000, 2)).astype("f4"), samples.schema_of([0] * 2, [0])
    mean = np.exp(2 + x[:, :1].clip(-2, 2))
    rows = Rows(x, RNG(1).poisson(mean).clip(min=0.5).astype("f4"))
    trees = Boosting(Problem(schema.columns, replace(schema.targets[0], loss=loss)))
    assert np.abs(np.log(trees.fit(rows, RNG(0), Budget()) / mean)).mean() < 0.15


def test_training_in_threads_prints_nothing(capfd):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        fit([Table("birds", samples.birds(400), "species")], steps=100, width=16, progress=False)
    finally:
        torch.set_num_threads(threads)
    assert capfd.readouterr() == ("", "")
