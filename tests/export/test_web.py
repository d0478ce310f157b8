"""Exports on onnxruntime-web, from Node. `make web-check` installs it and runs these."""

import json
import subprocess

import numpy as np
import pytest

from tests import samples
from tomrt.export import task_to_onnx
from tomrt.export.model_file import write_checked_model
from tomrt.modelfile.graph import inputs_for
from tomrt.modelfile.reader import read_model
from tomrt.schema.scaling import variable_values
from tomrt.training.models import eager

WEB = samples.ROOT / "tests" / "export" / "web"
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (WEB / "node_modules").exists(), reason="needs `make web-check`"),
]


def run_in_node(path, feeds):
    def tensor(array):
        kind = "string" if array.dtype.kind == "U" else array.dtype.name
        # As text, since JSON has no NaN.
        return {"type": kind, "cells": array.astype(str).ravel().tolist(), "shape": array.shape}

    given = json.dumps([{name: tensor(array) for name, array in feed.items()} for feed in feeds])
    command = ["node", WEB / "run.js", path]
    done = subprocess.run(command, input=given, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[-2_000:]
    return json.loads(done.stdout)


@pytest.mark.parametrize("source", ["random", "format2/model.onnx", "format2/csmtl.onnx"])
def test_each_task_runs_on_its_own_network(source, tmp_path):
    path = samples.ROOT / "tests" / source
    if source == "random":
        write_checked_model(samples.several_networks(), path := tmp_path / "m.onnx")
    contents, feeds, expected = read_model(path), [], []
    for task in contents.tasks:
        scaled = np.random.default_rng(0).choice([0, 1, np.nan], (5, len(task.columns)))
        feeds.append(inputs_for(contents, task, variable_values(task.columns, scaled)))
        if source != "random":  # An old graph has its own format's numbers.
            shift = task.network * 10**9 - contents.numbering[task.network].start
            feeds[-1] |= {name: own + shift for name, own in feeds[-1].items() if name != "values"}
        model = eager.from_network(contents.network_of(task))
        expected.append(eager.outputs(model, task, scaled).ravel())
    found = [answer["outputs"] for answer in run_in_node(path, feeds)]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_one_task_export(trained, model_path, tmp_path):
    task_to_onnx(model_path, "birds", tmp_path / "t.onnx")
    feed = {
        "wing": np.array([25, np.nan]),
        "island": np.array(["South", "West"]),
        "mass": np.array([4e3, 3e3]),
        "ringed": np.array(["True", ""]),
    }
    (found,) = run_in_node(tmp_path / "t.onnx", [feed])
    expected = trained["birds"].predict_proba([[25, "South", 4e3, True], [None, "West", 3e3, None]])
    assert found["species"] == ["gull", "tern"]
    np.testing.assert_allclose(found["species_probabilities"], expected.ravel(), atol=1e-4)
