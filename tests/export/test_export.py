import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

import tomrt
from tests import samples
from tomrt.backends import sessions
from tomrt.compiler.graph_builder import ints
from tomrt.export import model_file, task_to_onnx, to_onnx
from tomrt.export.task_graph import task_graph
from tomrt.family.schemas import FamilySchema
from tomrt.kernels import reference
from tomrt.modelfile import changes
from tomrt.modelfile.changes import assembled
from tomrt.modelfile.contents import Contents
from tomrt.modelfile.graph import inputs_for, model_graph
from tomrt.modelfile.reader import read_model
from tomrt.schema.network import EVEN_KNOTS
from tomrt.training.models import eager
from tomrt.training.results.trained import contents_of

INPUTS = ("values", "input_variables", "output_variables")


def test_the_file_is_standard_onnx_with_its_schema(model_path):
    proto = onnx.load(model_path)
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in proto.graph.node} == {""}
    properties = {entry.key: entry.value for entry in proto.metadata_props}
    assert properties["tomrt.format_version"] == "4"
    assert json.loads(properties["tomrt.schema"])["tasks"][0]["targets"][0]["labels"][0] == "auk"


@pytest.fixture(scope="module")
def one_network(trained):
    return model_graph(changes.without_tasks(contents_of(trained), {"birds", "meters"}))


def test_a_caller_overrides_the_embeddings_with_any_number_of_variables(trained, one_network):
    network, schema = samples.widened(trained, 50)
    values = np.random.default_rng(0).normal(size=(4, 50)).astype(np.float32)
    feed = {
        "values": values,
        "input_variables": ints(*schema.inputs),
        "output_variables": ints(*schema.outputs),
        **network.variables,
    }
    session = onnxruntime.InferenceSession(one_network)
    expected = eager.outputs(eager.from_network(network), schema, values)
    np.testing.assert_allclose(session.run(None, feed)[0], expected, atol=1e-4)
    assert session.run(None, {**feed, "values": values[:0]})[0].shape == (0, 3)


def test_a_caller_may_add_embeddings_without_knots(trained, one_network):
    network, schema = samples.widened(trained, 5)
    own = contents_of(trained).networks[2].weights["embeddings"]
    values = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)
    feed = {
        "values": values,
        "input_variables": len(own) + ints(*schema.inputs),
        "output_variables": len(own) + ints(*schema.outputs),
        "embeddings": np.vstack([own, network.weights["embeddings"]]),
    }
    plain = {"knots": np.tile(EVEN_KNOTS, (8, 1)), "offset_rows": np.zeros((8, 1))}
    even = network.with_variables(**network.variables | plain)
    expected = eager.outputs(eager.from_network(even), schema, values)
    found = onnxruntime.InferenceSession(one_network).run(None, feed)[0]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_variables_choose_among_networks():
    contents = samples.several_networks()
    session = onnxruntime.InferenceSession(model_graph(contents))
    assert [given.name for given in session.get_inputs()] == [*INPUTS]
    entries = json.loads(contents.properties()["tomrt.schema"])["tasks"]
    values = np.array([[0.5, 1, np.nan]], dtype=np.float32)
    for network, task, entry in zip(contents.networks, contents.tasks, entries, strict=True):
        expected = eager.outputs(eager.from_network(network), task, np.array([[0.5, 0]]))
        first = entry["first_variable"]
        given = (values, first + ints(0, 1, 2), first + ints(3, 4, 5))
        found = session.run(None, dict(zip(INPUTS, given, strict=True)))[0]
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_task_of_30_columns_exports_small(trained):
    assert len(task_graph(*samples.widened(trained, 30))) < 700_000


def test_a_file_holds_several_networks(tmp_path):
    contents = samples.several_networks()
    made = zip(contents.networks, contents.tasks, strict=True)
    model_file.write_checked_model(contents, tmp_path / "m.onnx")
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    for (network, schema), task in zip(made, tomrt.load(tmp_path / "m.onnx").values(), strict=True):
        expected = eager.eager_predictor(network, schema)(np.array([[6.0, 1]]))
        np.testing.assert_allclose(task.predict_proba([6.0, "v1"]), expected, atol=1e-4)


def test_one_task_runs_on_plain_onnxruntime(trained, model_path, tmp_path):
    task_to_onnx(model_path, "birds", tmp_path / "t.onnx")
    onnx.checker.check_model(tmp_path / "t.onnx", full_check=True)
    code = """
import json, sys
sys.modules["tomrt"] = None
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
feed = {"wing": np.array([25, np.nan]), "island": np.array(["South", "West"]),
        "mass": np.array([4e3, 3e3]), "ringed": np.array(["True", ""])}
names = ["species", "species_probabilities"]
assert len(session.run(names, {name: cells[:0] for name, cells in feed.items()})[0]) == 0
print(json.dumps([found.tolist() for found in session.run(names, feed)]))
"""
    labels, probabilities = json.loads(samples.python(code, tmp_path / "t.onnx"))
    assert labels == ["gull", "tern"]
    rows = [[25, "South", 4e3, True], [None, "West", 3e3, None]]
    np.testing.assert_allclose(probabilities, trained["birds"].predict_proba(rows), atol=1e-4)
    with pytest.raises(tomrt.TomrtError, match="one-task export"):
        tomrt.load(tmp_path / "t.onnx")


def test_users_names_never_collide_with_the_graphs(tmp_path):
    network, schema = samples.random_task([0, 0], [2, 0], width=8)
    columns = tuple(
        replace(c, name=n) for c, n in zip(schema.columns, ["_0", "t0_probabilities"], strict=True)
    )
    model_file.write_checked_model(
        Contents((network,), (replace(schema, columns=columns),)), tmp_path / "m"
    )
    task_to_onnx(tmp_path / "m", "task", tmp_path / "t")
    names = [output.name for output in onnx.load(tmp_path / "t").graph.output]
    assert names == ["t0", "t0_probabilities_", "t1"]


@pytest.mark.parametrize("kind", ["model", "task"])
def test_an_export_that_is_wrong_leaves_the_old_file(
    trained, model_path, tmp_path, monkeypatch, kind
):
    judge = eager if kind == "model" else reference
    right = judge.predictions
    monkeypatch.setattr(judge, "predictions", lambda *arguments: 1.01 * right(*arguments))
    path = tmp_path / "old.onnx"
    path.write_bytes(b"old")
    with pytest.raises(tomrt.TomrtError, match=r"differs from (PyTorch|the reference)"):
        to_onnx(trained, path) if kind == "model" else task_to_onnx(model_path, "birds", path)
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("old.onnx", b"old")]


def test_the_graphs_variables_are_small_numbers(family_path):
    lone, other = samples.several_networks(5), read_model(family_path)
    contents = assembled(
        lone.networks, lone.tasks, [(other.network_of(f.shared), f) for f in other.families]
    )
    session, stated = (
        sessions.start(model_graph(contents), 1),
        contents.properties()["tomrt.schema"],
    )
    for task in (*contents.tasks, FamilySchema.of(contents.families[0])):
        values = np.random.default_rng(0).random((3, len(task.inputs)), "f4")
        feed = inputs_for(contents, task, values)
        assert feed["input_variables"].max() < 2**16
        assert np.isfinite(session.run(None, feed)[0]).all()
    assert [t["first_variable"] for t in json.loads(stated)["tasks"]] == [
        n.start for n in contents.numbering[:5]
    ]
