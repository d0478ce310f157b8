import numpy as np
import pytest

import tomrt
from tests import samples
from tests.samples import linked
from tomrt.export import to_onnx
from tomrt.schema.likelihoods import Categorical, SquaredHinge
from tomrt.training import Table, add, fit


def test_adding_a_task_leaves_every_old_answer_bit_identical(model_path, tmp_path):
    frame = linked().drop(columns="y")
    to_onnx(
        add(model_path, Table("new", frame, "side"), steps=100, progress=False),
        tmp_path / "new.onnx",
    )
    old, new = tomrt.load(model_path, "native"), tomrt.load(tmp_path / "new.onnx", "native")
    assert (new["new"].predict(frame) == frame.side).mean() > 0.9
    for table in samples.tables():
        np.testing.assert_equal(
            new[table.name].predict(table.frame), old[table.name].predict(table.frame)
        )
    np.testing.assert_array_equal(*(m["birds"].predict_proba(samples.birds()) for m in (old, new)))
    with pytest.raises(tomrt.TomrtError, match=r"--replace.*NAME=FILE:TARGET"):
        add(model_path, Table("birds", frame, "side"))


@pytest.mark.parametrize("family", [False, "f"])
def test_a_model_is_extended_with_the_loss_that_it_was_trained_with(monkeypatch, family):
    first, second = (Table(n, samples.clinic(2), "risk", family=family) for n in "ab")
    model, used = fit([first], loss="squared-hinge", steps=3, progress=False), set()
    for kind in (Categorical, SquaredHinge):

        def noted(self, *given, right=kind.gradient):
            used.add(type(self))
            return right(self, *given)

        monkeypatch.setattr(kind, "gradient", noted)
    add(model, second, steps=3, progress=False)
    assert used == {SquaredHinge}
