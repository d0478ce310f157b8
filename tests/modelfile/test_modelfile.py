"""Model files are untrusted."""

import json
from dataclasses import fields, replace

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tomrt
from tests import samples
from tomrt.base.limits import MAX_MODEL_BYTES
from tomrt.bench.synthetic import random_network
from tomrt.modelfile import metadata
from tomrt.modelfile.contents import Contents
from tomrt.modelfile.graph import model_graph
from tomrt.modelfile.reader import parse_model
from tomrt.modelfile.writer import without_graph
from tomrt.schema.fields import Category, Number
from tomrt.schema.network import Architecture

NETWORK, SCHEMA = samples.random_task([0, 2], [2, 0], width=4, depth=2, fixed_knots=True)
CONTENTS = Contents((NETWORK,), (SCHEMA,))
GOOD = model_graph(CONTENTS)


def set_property(proto, key, value):
    next(entry for entry in proto.metadata_props if entry.key == key).value = value


def fill_first_weight(proto, value):
    tensor = proto.graph.initializer[0]
    tensor.raw_data = np.full(len(tensor.raw_data) // 4, value, np.float32).tobytes()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda p: p.ClearField("metadata_props"), "not a tomrt model"),
        (lambda p: set_property(p, "tomrt.format_version", "5"), "version '5'.*Upgrade tomrt"),
        (lambda p: set_property(p, "tomrt.schema", "[" * 100_000), "not JSON"),
        (lambda p: fill_first_weight(p, np.nan), "NaN or infinity"),
        (lambda p: fill_first_weight(p, 1), "changed after it was written"),
        (lambda p: p.graph.initializer[1].dims.append(2), "is not float32 of shape"),
        (lambda p: p.graph.initializer.pop(0), "lacks the weight 'embeddings'"),
        (lambda p: setattr(p.graph.initializer[0], "data_location", 1), "another file"),
    ],
)
def test_an_edited_file_is_refused(tmp_path, edit, message):
    proto = onnx.load_from_string(GOOD)
    edit(proto)
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(tomrt.TomrtError, match=rf"m\.onnx .*{message}"):
        tomrt.load(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    "place",
    [
        lambda document: document,
        lambda document: document["networks"][0],
        lambda document: document["tasks"][0],
        lambda document: document["tasks"][0]["columns"][0],
        lambda document: document["tasks"][0]["targets"][0],
    ],
)
def test_a_file_that_needs_something_unknown_is_refused(place):
    document = json.loads(CONTENTS.properties()["tomrt.schema"])
    place(document)["telepathy"] = 1
    proto = onnx.load_from_string(GOOD)
    set_property(proto, "tomrt.schema", json.dumps(document))
    with pytest.raises(tomrt.TomrtError, match=r"m needs 'telepathy'.*Upgrade tomrt"):
        parse_model(proto.SerializeToString(), "m")


def test_the_writer_leaves_out_no_field():
    number = Number(
        "x",
        0.0,
        1.0,
        -1.0,
        1.0,
        non_negative=True,
        conformal_factors=(0.0,),
        decimal=",",
        unit="%",
        loss="poisson",
        counts=True,
        monotone=1,
    )
    schema = replace(
        SCHEMA,
        columns=(number, Category("c", ("a",), ("A ",), 0)),
        quantiles=(0.5,),
        background=((0.0,), (0.0,)),
    )
    task = metadata.task_entry(schema)
    network = json.loads(CONTENTS.properties()["tomrt.schema"])["networks"][0]
    entries = (network, task, *task["columns"])
    for entry, source in zip(entries, (NETWORK.architecture, schema, *schema.columns), strict=True):
        names = {field.name.replace("conformal_factors", "multiples") for field in fields(source)}
        # A family has an entry of its own, and the other three are for times.
        assert set(entry) == names - {"family", "forecaster", "feature", "zone"}


@pytest.mark.parametrize("factor", [-1, 1e7])
def test_knots_out_of_order_or_range_are_refused(factor):
    variables = {**NETWORK.variables, "knots": factor * NETWORK.weights["knots"]}
    contents = Contents((NETWORK.with_variables(**variables),), (SCHEMA,))
    with pytest.raises(tomrt.TomrtError, match="knots are out of range or out of order"):
        parse_model(without_graph(contents), "m")


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "m.onnx").open("wb") as file:
        file.truncate(MAX_MODEL_BYTES + 1)
    with pytest.raises(tomrt.TomrtError, match="over the limit"):
        tomrt.load(tmp_path / "m.onnx")


@given(st.integers(0, len(GOOD) - 1))
def test_a_truncated_file_is_refused(length):
    with pytest.raises(tomrt.TomrtError, match="damaged"):
        parse_model(GOOD[:length], "m")


@settings(max_examples=400)
@given(st.integers(1, len(GOOD)), st.integers(1, 255))
def test_a_changed_byte_is_refused_or_changes_nothing_that_runs(place, flip):
    data = bytearray(GOOD)
    data[-place] ^= flip
    try:
        contents = parse_model(bytes(data), "m")
    except tomrt.TomrtError:
        return
    assert contents.properties() == CONTENTS.properties()


def test_a_small_file_cannot_ask_for_a_huge_compilation():
    schema = samples.schema_of([10_000] * 11, [2])
    network = random_network(Architecture(1, 1, 1), schema.outputs.stop)
    with pytest.raises(tomrt.TomrtError, match=r"110,002 .* the limit .* is 100,000"):
        parse_model(without_graph(Contents((network,), (schema,))), "m")
