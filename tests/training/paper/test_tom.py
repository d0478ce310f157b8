import numpy as np

import tomrt
from tests.samples import linked
from tomrt.export import to_onnx
from tomrt.training import Table, add, fit
from tomrt.training.paper import tom_training
from tomrt.training.results.trained import contents_of


def test_the_papers_preset_fine_tunes_large_tasks(monkeypatch, tmp_path):
    monkeypatch.setattr(tom_training, "LARGE_TASK_ROWS", 300)
    tables = [Table("small", linked(50), "side"), Table("large", linked(400), "side")]
    model = fit(tables, preset="paper", steps=30, width=16, progress=False)
    joint, tuned = contents_of(model).networks
    assert (joint.architecture.depth, joint.architecture.scaled_sum) == (10, False)
    assert [task.network for task in contents_of(model).tasks] == [0, 1]
    assert not np.array_equal(
        joint.weights["encoder.input.weight"], tuned.weights["encoder.input.weight"]
    )
    to_onnx(
        add(model, Table("more", linked(50), "y"), steps=2, progress=False), tmp_path / "m.onnx"
    )
    found = tomrt.load(tmp_path / "m.onnx")["large"].predict_proba(linked(9))
    np.testing.assert_allclose(found, model["large"].predict_proba(linked(9)), atol=1e-4)
