"""Read a model file, and check all of it before any is used. See docs/format.md."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

from tomrt.base.entries import UnknownFeatureError
from tomrt.base.errors import TomrtError
from tomrt.base.limits import MAX_MODEL_BYTES
from tomrt.base.locks import Origin
from tomrt.base.paths import os_errors
from tomrt.family.members import Family
from tomrt.modelfile import metadata
from tomrt.modelfile.contents import (
    CHECKSUM_KEY,
    FORMAT_VERSION,
    ONE_TASK_KEY,
    RECORD_KEY,
    SCHEMA_KEY,
    VERSION_KEY,
    Contents,
    checksum_of,
    forecaster_weight_name,
    prefix,
)
from tomrt.modelfile.record import Record, parse_record
from tomrt.schema.network import Network
from tomrt.schema.tasks import Schema

_OUR_KEYS = VERSION_KEY, SCHEMA_KEY, CHECKSUM_KEY, RECORD_KEY


def read_model(path: str | os.PathLike[str]) -> Contents:
    """A file's contents. Writing them back is refused if another change has come between."""
    contents = parse_model(data := read_model_bytes(path), str(path))
    if not contents.record:
        return contents
    noted = replace(contents, record=replace(contents.record, origin=Origin.of(path, data)))
    vars(noted)["checksum"] = contents.checksum
    return noted


def read_model_bytes(path: str | os.PathLike[str]) -> bytes:
    """A file's bytes, unless it is over the limit for a model."""
    with os_errors(path, "read"), Path(path).open("rb") as file:
        # A pipe has no size, and may never end.
        size = os.fstat(file.fileno()).st_size
        data = file.read(size or MAX_MODEL_BYTES + 1) if size <= MAX_MODEL_BYTES else b""
    if max(size, len(data)) > MAX_MODEL_BYTES:
        raise TomrtError(f"{path} is over the limit of 1 GiB. Split its tasks across models.")
    return data


def parse_model(data: bytes, source: str) -> Contents:
    """The contents of a model file's bytes. Errors call it `source`."""
    cure = "Copy it again, or make one with `tomrt train`."
    proto = ModelProto()
    try:
        proto.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise TomrtError(f"{source} is damaged or is not an ONNX file. {cure}") from None
    properties = {entry.key: entry.value for entry in proto.metadata_props}
    if ONE_TASK_KEY in properties:
        raise TomrtError(
            f"{source} is a one-task export. Run it with onnxruntime, or load the whole model."
        )
    version = properties.get(VERSION_KEY)
    if version is None:
        raise TomrtError(f"{source} is damaged or is not a tomrt model. {cure}")
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise TomrtError(
            f"{source} has format version {version[:20]!r}, and this tomrt reads up to version "
            f"{FORMAT_VERSION}. Upgrade tomrt."
        )
    if any(tensor.data_location != TensorProto.DEFAULT for tensor in proto.graph.initializer):
        raise TomrtError(
            f"{source} was saved again with its weights in another file, as external data. "
            "MLflow's ONNX flavour does that. Log it with tomrt.mlflow instead, or join the two "
            "files with onnx.save(onnx.load(OLD), NEW)."
        )
    try:
        return _contents(proto, properties, int(version))
    except UnknownFeatureError as error:
        raise TomrtError(
            f"{source} needs {error}, which this tomrt does not know. Upgrade tomrt. If it is the "
            "latest, the file is damaged: copy it again."
        ) from None
    except TomrtError as error:
        raise TomrtError(f"{source} is damaged: {str(error).rstrip('.')}. {cure}") from None


def _contents(proto: ModelProto, properties: Mapping[str, str], version: int) -> Contents:
    schema = properties.get(SCHEMA_KEY, "")
    tensors = {tensor.name: tensor for tensor in proto.graph.initializer}

    def of_forecaster(
        task: Schema, name: str, shape: tuple[int | None, ...]
    ) -> NDArray[np.float32]:
        rows = max(
            [0, *tensors.get(name := forecaster_weight_name(task, name), TensorProto()).dims[:1]]
        )
        return _weight(tensors, name, tuple(rows if n is None else n for n in shape), has_gaps=True)

    architectures, tasks, families = metadata.parse_metadata(schema, version, of_forecaster)
    members: list[list[Schema]] = [[] for _ in architectures]
    for task in (*tasks, *(family.shared for family in families)):
        architectures[task.network].check_room(task.for_network)
        members[task.network].append(task.for_network)
    networks = []
    for index, architecture in enumerate(architectures):
        dims = tensors.get(f"{prefix(index)}embeddings", TensorProto()).dims
        variables = max([1, *dims[:1], architecture.embeddings_needed(members[index])])
        offsets = max([1, *tensors.get(f"{prefix(index)}knot_offsets", TensorProto()).dims[:1]])
        shapes = architecture.shapes(variables, next(iter(members[index]), None), offsets)
        weights = {name: _weight(tensors, prefix(index) + name, shapes[name]) for name in shapes}
        if architecture.fixed_knots:
            _check_knots(weights["knots"])
        if architecture.knot_offsets and not np.isin(weights["offset_rows"], range(offsets)).all():
            raise TomrtError("a variable names a row of offsets that is not there")
        networks.append(Network(architecture, weights))
    families = [_with_vectors(f, tensors, architectures[f.shared.network].width) for f in families]
    origin = parse_record(properties[RECORD_KEY]) if RECORD_KEY in properties else None
    if foreign := {k: v for k, v in properties.items() if k not in _OUR_KEYS}:
        origin = replace(origin or Record(), foreign=foreign)
    contents = Contents(tuple(networks), tuple(tasks), tuple(families), origin)
    if properties.get(CHECKSUM_KEY) != checksum_of(schema, contents.initializers()):
        raise TomrtError("its weights or schema changed after it was written")
    vars(contents)["checksum"] = properties[CHECKSUM_KEY]
    return contents


def _with_vectors(family: Family, tensors: Mapping[str, TensorProto], width: int) -> Family:
    """The family with its contexts and its prior, from the file's weights."""
    scope = prefix(family.shared.network)
    directions = max([1, *tensors.get(f"{scope}prior", TensorProto()).dims[:1]])
    return replace(
        family,
        contexts=_weight(tensors, f"{scope}contexts", (len(family.members), width)),
        prior=_weight(tensors, f"{scope}prior", (min(directions, 1 + width), width)),
    )


def _check_knots(knots: NDArray[np.float32]) -> None:
    if np.abs(knots).max() > metadata.MAX_SCALED or (np.diff(knots) < 0).any():
        raise TomrtError("its knots are out of range or out of order")


def _weight(
    tensors: Mapping[str, TensorProto], name: str, shape: tuple[int, ...], has_gaps: bool = False
) -> NDArray[np.float32]:
    """A float32 weight of just this shape. It may hold NaN only if it `has_gaps`."""
    if name not in tensors:
        raise TomrtError(f"it lacks the weight {name!r}")
    tensor = tensors[name]
    data = tensor.raw_data
    found = (tensor.data_type, tuple(tensor.dims), len(data))
    if found != (TensorProto.FLOAT, shape, 4 * math.prod(shape)):
        raise TomrtError(f"the weight {name!r} is not float32 of shape {shape}")
    weight = np.frombuffer(data, dtype="<f4").reshape(shape)
    if np.isinf(weight).any() if has_gaps else not np.isfinite(weight).all():
        raise TomrtError(f"the weight {name!r} holds NaN or infinity")
    return weight
