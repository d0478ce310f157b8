"""Files of format version 1 must open in every later release. Never make these again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tomrt
from tomrt import backends
from tomrt.training import Table, fit

FOLDER = Path(__file__).parent / "format1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("backend", backends.NAMES)
@pytest.mark.parametrize("file", ["model.onnx", "csmtl.onnx"])
def test_a_model_gives_the_answers_that_it_gave(file, backend):
    model = tomrt.load(FOLDER / file, backend)
    assert list(model) == list(EXPECTED[file])
    for name, answers in EXPECTED[file].items():
        found = model[name].predict(EXPECTED["rows"])
        assert found["size"].tolist() == answers["size"]
        np.testing.assert_allclose(found["price"], answers["price"], atol=1e-3)
        np.testing.assert_allclose(
            model[name].predict_proba(EXPECTED["rows"])["size"], answers["probabilities"], atol=1e-4
        )


def test_a_checkpoint_resumes(tmp_path):
    shutil.copytree(FOLDER / "checkpoint", tmp_path / "saved")
    table = Table("north", EXPECTED["table"], ["size", "price"])
    model = fit([table], checkpoint=tmp_path / "saved", progress=False, **EXPECTED["settings"])
    assert "resumed from the checkpoint" in model.summary.notes
    # It was saved one step from its end, where the learning rate is nearly zero.
    np.testing.assert_allclose(
        model["north"].predict(EXPECTED["rows"])["price"], EXPECTED["resumed"], atol=0.05
    )
