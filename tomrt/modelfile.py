"""Read and check a model file. Nothing else in the runtime knows its layout. See docs/format.md."""

import hashlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

from tomrt import metadata, record
from tomrt.base.entries import UnknownFeatureError
from tomrt.base.errors import TomrtError, unknown_task
from tomrt.base.limits import MAX_MODEL_BYTES
from tomrt.base.locks import Origin
from tomrt.base.paths import os_errors
from tomrt.family import Family
from tomrt.network import Network
from tomrt.record import Record
from tomrt.schema import Schema

FORMAT_VERSION = 4
VERSION_KEY = "tomrt.format_version"
SCHEMA_KEY = "tomrt.schema"
CHECKSUM_KEY = "tomrt.sha256"
RECORD_KEY = "tomrt.record"
ONE_TASK_KEY = "tomrt.task"
_OUR_KEYS = VERSION_KEY, SCHEMA_KEY, CHECKSUM_KEY, RECORD_KEY
_BY_VARIABLE = "embeddings", "input.weight", "output.weight"
# Room after a network's variables, for a caller who overrides its embeddings with more.
_SPARE_VARIABLES = 1_000


@dataclass(frozen=True)
class Contents:
    networks: tuple[Network, ...]
    # Those that are in no family.
    tasks: tuple[Schema, ...]
    families: tuple[Family, ...] = ()
    record: Record | None = field(default=None, compare=False)

    @cached_property
    def checksum(self) -> str:
        """Of the weights and the schema. `parse` sets it to the file's."""
        return self.properties()[CHECKSUM_KEY]

    @property
    def schemas(self) -> tuple[Schema, ...]:
        """Each lone task's, and what each family shares."""
        return (*self.tasks, *(family.shared for family in self.families))

    def network_of(self, task: Schema) -> Network:
        return self.networks[task.network]

    @cached_property
    def names(self) -> dict[str, Schema | Family]:
        """Each lone task with its schema, then each member with its family."""
        found: dict[str, Schema | Family] = {task.name: task for task in self.tasks}
        for family in self.families:
            found |= dict.fromkeys(family.members, family)
        return found

    @property
    def only_task(self) -> str | None:
        """The one task, or else the one family, of a model that holds nothing more."""
        if len(self.names) == 1:
            return next(iter(self.names))
        return self.families[0].name if len(self.families) == 1 and not self.tasks else None

    def family(self, name: str) -> Family:
        return next(family for family in self.families if family.name == name)

    def schema(self, name: str) -> Schema:
        """Of a lone task, a member or a family."""
        found = self.names.get(name)
        if isinstance(found, Family):
            return found.member(found.rows[name])
        mixed = (family.mixed() for family in self.families if family.name == name)
        if (schema := found or next(mixed, None)) is None:
            raise unknown_task(name, [*(family.name for family in self.families), *self.names])
        return schema

    def initializers(self) -> dict[str, NDArray[np.float32]]:
        found = {
            prefix(index) + name: weight
            for index, network in enumerate(self.networks)
            for name, weight in network.weights.items()
        }
        for family in self.families:
            scope = prefix(family.shared.network)
            found |= {f"{scope}contexts": family.contexts, f"{scope}prior": family.prior}
        for task in self.schemas:
            own = task.forecaster.arrays() if task.forecaster else {}
            found |= {_forecaster_name(task, name): array for name, array in own.items()}
        return found

    @cached_property
    def numbering(self) -> list[metadata.Numbering]:
        """Each network's variables follow the last one's, since some runtimes hold few digits."""
        members = {family.shared.network: len(family.members) for family in self.families}
        found, start = [], 0
        for index, network in enumerate(self.networks):
            rows = sum(max(w.shape) for name, w in network.weights.items() if name in _BY_VARIABLE)
            size = (rows // _SPARE_VARIABLES + 2) * _SPARE_VARIABLES
            # A caller who names the network may give bare rows, which must lie below its start.
            start = start and max(start, size)
            end = start + size
            found.append(metadata.Numbering(start, end * (index in members)))
            start = end + members.get(index, 0)
        return found

    def properties(self) -> dict[str, str]:
        architectures = [network.architecture for network in self.networks]
        networks = list(zip(architectures, self.numbering, strict=True))
        schema = metadata.dump(networks, self.tasks, self.families)
        return {
            VERSION_KEY: str(metadata.version_of(architectures, self.tasks, self.families)),
            SCHEMA_KEY: schema,
            CHECKSUM_KEY: _checksum(schema, self.initializers()),
        } | ({**self.record.foreign, RECORD_KEY: self.record.as_json()} if self.record else {})


def prefix(network: int) -> str:
    """What stands before the names of a network's weights."""
    return f"network{network}." if network else ""


def _forecaster_name(task: Schema, name: str) -> str:
    return f"{prefix(task.network)}{name}{task.first_variable or ''}"


def without_graph(contents: Contents) -> bytes:
    """All of a file that `parse` reads, which is enough to send a model to another process."""
    proto = ModelProto()
    for key, value in contents.properties().items():
        proto.metadata_props.add(key=key, value=value)
    for name, weight in contents.initializers().items():
        data = weight.astype("<f4").tobytes()
        proto.graph.initializer.add(
            name=name, dims=weight.shape, data_type=TensorProto.FLOAT, raw_data=data
        )
    return bytes(proto.SerializeToString())


def read(path: str | os.PathLike[str]) -> Contents:
    """Writing it back is then refused if another change has come between."""
    contents = parse(data := read_bytes(path), str(path))
    if not contents.record:
        return contents
    noted = replace(contents, record=replace(contents.record, origin=Origin.of(path, data)))
    vars(noted)["checksum"] = contents.checksum
    return noted


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    with os_errors(path, "read"), Path(path).open("rb") as file:
        # A pipe has no size, and may never end.
        size = os.fstat(file.fileno()).st_size
        data = file.read(size or MAX_MODEL_BYTES + 1) if size <= MAX_MODEL_BYTES else b""
    if max(size, len(data)) > MAX_MODEL_BYTES:
        raise TomrtError(f"{path} is over the limit of 1 GiB. Split its tasks across models.")
    return data


def parse(data: bytes, source: str) -> Contents:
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
        rows = max([0, *tensors.get(name := _forecaster_name(task, name), TensorProto()).dims[:1]])
        return _weight(tensors, name, tuple(rows if n is None else n for n in shape), has_gaps=True)

    architectures, tasks, families = metadata.parse(schema, version, of_forecaster)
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
    origin = record.parse(properties[RECORD_KEY]) if RECORD_KEY in properties else None
    if foreign := {k: v for k, v in properties.items() if k not in _OUR_KEYS}:
        origin = replace(origin or Record(), foreign=foreign)
    contents = Contents(tuple(networks), tuple(tasks), tuple(families), origin)
    if properties.get(CHECKSUM_KEY) != _checksum(schema, contents.initializers()):
        raise TomrtError("its weights or schema changed after it was written")
    vars(contents)["checksum"] = properties[CHECKSUM_KEY]
    return contents


def _with_vectors(family: Family, tensors: Mapping[str, TensorProto], width: int) -> Family:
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


def _checksum(schema: str, weights: Mapping[str, NDArray[np.float32]]) -> str:
    digest = hashlib.sha256(schema.encode() if isinstance(schema, str) else schema)
    for name in sorted(weights):
        digest.update(np.ascontiguousarray(weights[name], dtype="<f4").data)
    return digest.hexdigest()
