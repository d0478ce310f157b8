"""What a model file holds, in memory: its networks, lone tasks, families and record."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tomrt.base.errors import unknown_task
from tomrt.family.members import Family
from tomrt.family.schemas import FamilySchema, MemberSchema
from tomrt.modelfile import metadata
from tomrt.modelfile.record import Record
from tomrt.schema.network import Network
from tomrt.schema.tasks import Schema

FORMAT_VERSION = 4
VERSION_KEY = "tomrt.format_version"
SCHEMA_KEY = "tomrt.schema"
CHECKSUM_KEY = "tomrt.sha256"
RECORD_KEY = "tomrt.record"
ONE_TASK_KEY = "tomrt.task"
_BY_VARIABLE = "embeddings", "input.weight", "output.weight"
# Room after a network's variables, for a caller who overrides its embeddings with more.
_SPARE_VARIABLES = 1_000


@dataclass(frozen=True)
class Contents:
    """A whole model. It never changes: modelfile/changes.py and learning make new ones."""

    networks: tuple[Network, ...]
    # Those that are in no family.
    tasks: tuple[Schema, ...]
    families: tuple[Family, ...] = ()
    record: Record | None = field(default=None, compare=False)

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of the weights and the schema. Reading sets it to the file's."""
        return self.properties()[CHECKSUM_KEY]

    @property
    def schemas(self) -> tuple[Schema, ...]:
        """The schema of each lone task, and the shared one of each family."""
        return (*self.tasks, *(family.shared for family in self.families))

    def network_of(self, task: Schema) -> Network:
        return self.networks[task.network]

    @cached_property
    def names(self) -> dict[str, Family | None]:
        """Each lone task, and then each member with its family."""
        found: dict[str, Family | None] = dict.fromkeys(task.name for task in self.tasks)
        for family in self.families:
            found |= dict.fromkeys(family.members, family)
        return found

    @cached_property
    def _lone_tasks(self) -> dict[str, Schema]:
        return {task.name: task for task in self.tasks}

    def __contains__(self, name: object) -> bool:
        """Whether a lone task, a member or a family has this name."""
        return name in self.names or any(family.name == name for family in self.families)

    @property
    def only_task(self) -> str | None:
        """The name of the one task or the one family, or None if the model holds more."""
        if len(self.names) == 1:
            return next(iter(self.names))
        return self.families[0].name if len(self.families) == 1 and not self.tasks else None

    @property
    def stated_loss(self) -> object:
        """The `--loss` that it was trained with, if the user stated one."""
        return self.record.settings.get("loss") if self.record else None

    def family(self, name: str) -> Family:
        return next(family for family in self.families if family.name == name)

    def schema(self, name: str) -> Schema:
        """The schema of the lone task, member or family of this name."""
        if name not in self:
            raise unknown_task(name, [*(family.name for family in self.families), *self.names])
        if family := self.names.get(name):
            return MemberSchema.of(family, family.rows[name])
        return self._lone_tasks.get(name) or FamilySchema.of(self.family(name))

    def only(self, task: Schema) -> "Contents":
        """The least that still predicts for this task: its network, and no other task."""
        networks = (self.network_of(task),)
        if not task.family:
            return Contents(networks, (replace(task, network=0),))
        family = task.family.only(task.series.tolist())
        return Contents(networks, (), (replace(family, shared=replace(family.shared, network=0)),))

    def replacing(self, task: Schema) -> "Contents":
        """A copy with this lone task, or whole family, in place of the one of its name."""
        if family := task.family:
            families = (family if each.name == family.name else each for each in self.families)
            return replace(self, families=tuple(families))
        return replace(self, tasks=tuple(task if t.name == task.name else t for t in self.tasks))

    def initializers(self) -> dict[str, NDArray[np.float32]]:
        """Every array that the file stores, by its name there."""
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
            found |= {forecaster_weight_name(task, name): array for name, array in own.items()}
        return found

    @cached_property
    def numbering(self) -> list[metadata.Numbering]:
        """Where each network's variables start in the graph.

        They follow the last network's closely, since some runtimes hold few digits.
        """
        members = {family.shared.network: len(family.members) for family in self.families}
        found, start = [], 0
        for index, network in enumerate(self.networks):
            rows = sum(max(w.shape) for name, w in network.weights.items() if name in _BY_VARIABLE)
            size = (rows // _SPARE_VARIABLES + 2) * _SPARE_VARIABLES
            # Format 3 fixed these numbers, which callers of the graph rely on.
            start = start and max(start, size)
            end = start + size
            found.append(metadata.Numbering(start, end * (index in members)))
            start = end + members.get(index, 0)
        return found

    def properties(self) -> dict[str, str]:
        """The file's metadata, by key."""
        architectures = [network.architecture for network in self.networks]
        networks = list(zip(architectures, self.numbering, strict=True))
        schema = metadata.dump_metadata(networks, self.tasks, self.families)
        return {
            VERSION_KEY: str(metadata.version_of(architectures, self.tasks, self.families)),
            SCHEMA_KEY: schema,
            CHECKSUM_KEY: checksum_of(schema, self.initializers()),
        } | ({**self.record.foreign, RECORD_KEY: self.record.as_json()} if self.record else {})


def prefix(network: int) -> str:
    """What stands before the names of a network's weights."""
    return f"network{network}." if network else ""


def forecaster_weight_name(task: Schema, name: str) -> str:
    return f"{prefix(task.network)}{name}{task.first_variable or ''}"


def checksum_of(schema: str, weights: Mapping[str, NDArray[np.float32]]) -> str:
    digest = hashlib.sha256(schema.encode() if isinstance(schema, str) else schema)
    for name in sorted(weights):
        digest.update(np.ascontiguousarray(weights[name], dtype="<f4").data)
    return digest.hexdigest()
