import numpy as np
import pytest

import tomrt
from tests import samples
from tests.samples import linked
from tomrt.export import to_onnx
from tomrt.training import Table, add


def test_adding_a_task_keeps_every_old_answers_bits(model_path, tmp_path):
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
