"""Hostile model files and kernel arguments. `make sanitize` runs these under the sanitizers."""

import hashlib
import json
import os
import warnings
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import ModelProto

from tests import samples
from tomrt import TomrtError, backends
from tomrt.cells.rows import RowCounts
from tomrt.compiler.fold import fold
from tomrt.compiler.probes import random_cells
from tomrt.inference.output_tables import predicted_table
from tomrt.kernels import _native
from tomrt.kernels.folded import Blocks
from tomrt.model.task import predictor_of
from tomrt.modelfile.contents import CHECKSUM_KEY, SCHEMA_KEY, Contents
from tomrt.modelfile.reader import parse_model
from tomrt.schema.network import PER_VARIABLE
from tomrt.schema.scaling import scaling

NAMES = ["format1/model", "format2/model", "format2/family/model", "format3/model"]
FILES = [(Path(__file__).parent / f"{name}.onnx").read_bytes() for name in NAMES]
each_format = pytest.mark.parametrize("file", FILES, ids=NAMES)
EXTREMES = [0.0, -1.0, 1e-45, 1e-30, 1e19, -1e30, 3e38, np.nan, np.inf]
VALUES = st.sampled_from(
    [
        None,
        True,
        False,
        "",
        "x",
        "day",
        "csmtl",
        "\ud800",
        [],
        {},
        [[]],
        [1, "a"],
        [2**70, 1],
        [np.nan, 1.0],
    ]
) | st.sampled_from([-1, 0, 1, 2, 33, 2**31, 2**70, 1e-299, 1e308, -1e6, 1e6, 7.0, *EXTREMES])


def is_refused_or_answers(data):
    try:
        contents = parse_model(data, "m.onnx")
        model = samples.model_of(contents, "native")
        for task in (model[name] for name in (*model.families, *list(model)[:3])):
            predictor, empty = predictor_of(task), [dict.fromkeys(task.columns)]
            assert len(predicted_table(predictor, empty, True, RowCounts())) == 1
            schema = predictor.schema
            sizes = np.array([len(getattr(c, "labels", ())) for c in schema.columns])
            with np.errstate(all="ignore"):
                cells = np.nan_to_num(random_cells(scaling(schema.columns), sizes, 9), nan=np.nan)
                assert np.isfinite(predictor.predictions(cells, 0)).all()
                if schema.forecaster:
                    learns(task, schema)
    except TomrtError as error:
        assert "\n" not in str(error)


def learns(task, schema):
    row = {f.name: getattr(f, "labels", [1.5])[0] for f in schema.given + schema.targets}
    with warnings.catch_warnings(action="ignore"):
        task.learn([row | {schema.time_columns[0]: day} for day in ("2025-06-02", "2025-06-09")])


def weights_of(proto):
    tensors, whole = (
        {t.name: t for t in proto.graph.initializer},
        (*PER_VARIABLE, "contexts", "prior"),
    )
    return [tensors[n] for n in sorted(tensors) if "." in n or n in whole or n.startswith("memory")]


def signed(proto, schema):
    """With a checksum that fits, as someone who edits a file on purpose would give it."""
    digest = hashlib.sha256(schema.encode())
    for tensor in weights_of(proto):
        digest.update(tensor.raw_data)
    new = {SCHEMA_KEY: schema, CHECKSUM_KEY: digest.hexdigest()}
    for entry in proto.metadata_props:
        entry.value = new.get(entry.key, entry.value)
    return proto.SerializeToString()


def opened(file):
    proto = ModelProto.FromString(file)
    return proto, next(e.value for e in proto.metadata_props if e.key == SCHEMA_KEY)


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@each_format
def test_the_fuzzer_gets_past_the_checksum(file):
    assert len(parse_model(signed(*opened(file)), "m.onnx").names) >= 2


@each_format
@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 300)))
@given(st.lists(st.tuples(st.integers(0, 10_000), VALUES), min_size=1, max_size=2))
def test_edited_metadata(file, edits):
    proto, schema = opened(file)
    document = json.loads(schema)
    everywhere = list(places(document))
    # Most places are cells of a background, which are all alike.
    everywhere = [(node, key) for node, key in everywhere if isinstance(key, str) or key < 2]
    for place, value in edits:
        node, key = everywhere[place % len(everywhere)]
        node[key] = value
    is_refused_or_answers(signed(proto, json.dumps(document)))


@each_format
@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.integers(0, 999), st.sampled_from(EXTREMES), st.booleans()), max_size=4)
)
def test_extreme_weights(file, edits):
    proto, schema = opened(file)
    weights = weights_of(proto)
    for place, value, whole in edits:
        tensor = weights[place % len(weights)]
        values = np.frombuffer(tensor.raw_data, "<f4").copy()
        values[slice(None) if whole else place % len(values)] = value
        tensor.raw_data = values.tobytes()
    is_refused_or_answers(signed(proto, schema))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("backend", backends.NAMES)
@pytest.mark.parametrize("default", [False, True])
def test_finite_weights_that_overflow_give_no_answer(backend, default):
    shape = {"width": 4, "fixed_knots": default, "shared_decoder": default}
    network, schema = samples.random_task([0], [2], **shape)
    huge = {
        name: 1e25 * w
        for name, w in network.weights.items()
        if name.startswith("core.blocks") and "linear" in name
    }
    contents = Contents((replace(network, weights=network.weights | huge),), (schema,))
    with pytest.raises(TomrtError, match=r"overflow|too large"):
        samples.model_of(contents, backend)["task"].predict([[7.0]])


@each_format
@settings(max_examples=200)
@given(st.floats(0, 1), st.binary(max_size=4), st.integers(0, 4))
def test_damaged_bytes(file, share, inserted, removed):
    place = int(share * len(file))
    is_refused_or_answers(file[:place] + inserted + file[place + removed :])


TASK = fold(*samples.random_task([0, 3, 0], [2, 0], width=9, fixed_knots=True))
ARRAYS = [(None, f.name) for f in fields(TASK) if isinstance(getattr(TASK, f.name), np.ndarray)]
ARRAYS += [(part, f.name) for part in ("encoder", "core", "decoder") for f in fields(Blocks)]


@settings(max_examples=400)
@given(
    st.sampled_from(ARRAYS),
    st.sampled_from(["cut", "empty", "flatten", "double", "one", "all"]),
    st.sampled_from([*EXTREMES, 2**31 - 1]),
    st.lists(st.floats() | st.sampled_from([0, 2, 3, -1]), min_size=3, max_size=3),
    st.sampled_from(_native.instruction_sets()),
    st.booleans(),
)
def test_the_kernels_entry_points(where, change, value, row, instruction_set, fixed_knots):
    part, name = where
    owner = getattr(TASK, part) if part else TASK
    array = getattr(owner, name).copy()
    with np.errstate(all="ignore"):
        if change in ("one", "all"):
            array.flat[slice(None) if change == "all" else -1] = np.array(value).astype(array.dtype)
    shapes = {
        "cut": array[..., :-1],
        "empty": array[:0],
        "flatten": array.ravel(),
        "double": np.concatenate([array] * 2),
    }
    changed = replace(owner, **{name: shapes.get(change, array)})
    task = replace(TASK, **{part: changed}) if part else changed
    task = task if fixed_knots else replace(task, knots=None)
    try:
        _native.tabulate(task, 1 << 20)
        engine = _native.Engine(task, 1 << 20, 2, instruction_set)
        assert engine.predictions(np.tile(np.array(row, float), (70, 1))).shape == (70, 3)
        assert engine.predictions(np.array([row], float)).shape == (1, 3)
    except (ValueError, ArithmeticError) as error:
        assert str(error).startswith(("the kernel refuses", "a cell is", "a prediction is"))


@pytest.mark.parametrize(
    "cells", [np.zeros(3), np.zeros((1, 4)), np.zeros((1, 3), int), np.zeros((1, 3), ">f8")]
)
def test_cells_of_another_shape_or_type(cells):
    with pytest.raises(ValueError, match="the kernel refuses"):
        _native.Engine(TASK, 1 << 20, 1, _native.instruction_sets()[0]).predictions(cells)
