import numpy as np
import pytest
import torch

from tests import samples
from tests.samples import dataset
from tomrt.training.teachers import kernel_ridge
from tomrt.training.teachers.distillation import make_soft_labels

RNG = np.random.default_rng


@pytest.mark.parametrize("norm", [1, 2])
def test_left_out_answers_are_those_of_a_fit_without_the_row(norm, monkeypatch):
    monkeypatch.setattr(kernel_ridge, "JUDGED_ROWS", 20)
    monkeypatch.setattr(kernel_ridge, "_RIDGES", (0.1,))
    x = torch.tensor(RNG(0).normal(size=(50, 3)), dtype=torch.float32)
    y = x[:, :1].sin()
    machine = kernel_ridge.fit_kernel_ridge(x, y, norm, is_class=False)
    kernel = (-machine.sharpness * torch.cdist(x, x, p=norm) ** norm).exp()
    weights = torch.linalg.solve(kernel[:-1, :-1] + 0.1 * torch.eye(49), y[:-1] - y.mean())
    assert float(machine.left_out[-1]) == pytest.approx(
        float(kernel[-1, :-1] @ weights + y.mean()), abs=1e-4
    )


def test_a_teacher_labels_made_up_rows_by_the_true_rule():
    data = dataset(samples.parts(), ["passed", "length"])
    soft_labels = make_soft_labels(data, 2_000, RNG(0))
    assert len(np.unique(soft_labels.cells, axis=0)) == 2_000
    assert (soft_labels.answers[:, :2].argmax(axis=1) == (soft_labels.cells[:, 0] > 0)).mean() > 0.9
    np.testing.assert_allclose(soft_labels.answers[:, :2].sum(axis=1), 1, atol=0.01)
    rule = 3 * soft_labels.cells[:, 1] - soft_labels.cells[:, 2]
    assert np.corrcoef(rule, soft_labels.answers[:, 2])[0, 1] > 0.99
