"""A model's contents on a backend: a predictor for each task, which compiles on first use."""

import random
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from tomrt import backends
from tomrt.backends.interface import Backend, Options, Runner
from tomrt.base.errors import TomrtError, listed
from tomrt.base.limits import MODEL_MEMORY_BYTES
from tomrt.base.paths import PathLike
from tomrt.cells.names import columns_in, has_column, task_columns_in
from tomrt.compiler.fold import Compiler
from tomrt.family.members import Family
from tomrt.family.schemas import FamilySchema
from tomrt.inference.predictor import Predictor
from tomrt.modelfile.contents import Contents
from tomrt.modelfile.reader import parse_model, read_model
from tomrt.modelfile.writer import without_graph
from tomrt.schema.fields import source_of
from tomrt.schema.tasks import Schema

RECEIVED_TASKS = 32

# How a model travels: in the file's format, with its backend, threads and precision.
Shipment = tuple[bytes, str, int, str]
# What a compiled task is kept under: its name, its kind, and how many members it has.
Key = tuple[str, type, int]


class Predictors(Mapping[str, "LoadedPredictor"]):
    """Maps each task's name to its predictor. Iterating leaves out the families.

    It is safe to share between threads and across a fork.
    """

    def __init__(
        self, contents: Contents, name: str, options: Options, backend: Backend | None = None
    ) -> None:
        """`name` is the backend that was asked for, which another process opens for itself."""
        self.contents, self.backend = contents, backend or backends.choose(name, options)
        self._settings = (name, options.threads, options.precision)
        self.threads = options.threads
        self.families = [family.name for family in contents.families]
        self._made: dict[str, LoadedPredictor] = {}
        self._compilers: dict[int, Compiler] = {}
        # The compiled tasks, their keys to draw from, and their size. Learning changes none.
        self._engines: dict[Key, Runner] = {}
        self._held: list[Key] = []
        self._bytes = 0
        self._chance = random.Random(0)

    def __getitem__(self, name: str) -> "LoadedPredictor":
        # Read before the contents, which `update` sets first: no old task enters a new dict.
        made = self._made
        if found := made.get(name):
            return found
        return made.setdefault(name, LoadedPredictor(self, self.contents.schema(name)))

    def __contains__(self, name: object) -> bool:
        return name in self.contents

    def __iter__(self) -> Iterator[str]:
        return iter(self.contents.names)

    def __len__(self) -> int:
        return len(self.contents.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return received, self.shipment(self.contents)

    def reading(self, family: Family, task_column: str | Sequence[str]) -> "LoadedPredictor":
        """A predictor for the family that reads each row's member from this column, or these."""
        names = task_columns_in(task_column, [family.task_column] * (not family.keys))
        if len(names) == len(columns_in(family.task_columns, names)) == len(family.task_columns):
            return self[family.name]
        if family.keys or len(names) > 1:
            raise TomrtError(
                f"the tasks of {family.name!r} are named by {listed(family.task_columns)}. "
                f"Pass --task-column {shlex.quote(family.task_column)}."
            )
        if has_column(
            names[0], [source_of(f) for f in family.shared.columns + family.shared.targets]
        ):
            raise TomrtError(
                f"{names[0]!r} is one of the columns of {family.name!r}, so it cannot name its "
                "tasks. Choose another task column, or train with this one as --task-column."
            )
        return LoadedPredictor(self, FamilySchema.of(replace(family, task_column=names[0])))

    def update(self, contents: Contents, name: str) -> None:
        """Go on with these contents, in which the lone task or family of this name has learned."""
        old, self.contents = self._made.get(name), contents
        made = {n: p for n, p in self._made.copy().items() if p.schema.shared.name != name}
        if old and old.schema.columns == (schema := contents.schema(name)).columns:
            made[name] = old.with_state_of(schema)
        self._made = made

    def shipment(self, contents: Contents) -> Shipment:
        """What another process needs to open these contents as this one did."""
        return without_graph(contents), *self._settings

    def take_over(self, old: "Predictors") -> list[str]:
        """Reuse what an older model compiled of the networks that have not changed.

        Returns the names of its other tasks in use, which are yet to compile.
        """
        alike = cache(
            lambda ours, theirs: self.contents.networks[ours].equals(old.contents.networks[theirs])
        )
        changed = []
        for name, theirs in list(old._made.items()):  # noqa: SLF001
            before = theirs.schema
            runner = old._engines.get(_key(before))  # noqa: SLF001
            if runner is None or before.shared.name != name or name not in self:
                continue
            now = self[name].schema
            if now.compiles_like(before) and alike(now.network, before.network):
                self._hold(_key(now), runner)
                self[name].compiled()
            else:
                changed.append(name)
        return changed

    def compile(self, predictor: Predictor) -> Runner:
        """A predictor's task on the backend, which is kept while there is memory for it."""
        # No lock, which a fork could inherit held: two threads at worst compile the same task.
        schema = predictor.schema
        if runner := self._engines.get(_key(schema)):
            return runner
        if schema.network not in self._compilers:
            self._compilers.setdefault(schema.network, Compiler(self.contents.network_of(schema)))
        runner = self.backend.compile(self._compilers[schema.network].fold(schema))
        self._hold(_key(schema), runner)
        return runner

    def _hold(self, key: Key, runner: Runner) -> None:
        """Keep a compiled task, and drop others if they are then over the memory limit."""
        if key[2]:  # A family's engine from before some members joined.
            for old in [each for each in self._held if each[0] == key[0] and each != key]:
                self._held.remove(old)
                self._bytes -= self._engines.pop(old, runner).nbytes
        self._bytes += runner.nbytes
        # At random: callers that go round their tasks would always want the oldest next.
        with suppress(IndexError, KeyError, ValueError):  # Nothing is left.
            while self._bytes > MODEL_MEMORY_BYTES:
                evicted = self._held.pop(self._chance.randrange(len(self._held)))
                self._bytes -= self._engines.pop(evicted).nbytes
                if made := self._made.get(evicted[0]):
                    made.runner = None
        self._engines[key] = runner
        self._held.append(key)


def _key(schema: Schema) -> Key:
    return schema.name, type(schema), len(schema.members)


class LoadedPredictor(Predictor):
    """A predictor that can be pickled. It travels with its own network alone."""

    def __init__(self, owner: Predictors, schema: Schema) -> None:
        super().__init__(schema, owner.compile, owner.threads)
        self._owner = owner

    def shipment(self) -> tuple[Any, ...]:
        return *self._owner.shipment(self._owner.contents.only(self.schema)), self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return received_predictor, self.shipment()


def load_predictors(
    path: PathLike, backend: str = "auto", threads: int | None = None, precision: str = "float32"
) -> Predictors:
    return Predictors(read_model(path), backend, Options.checked(threads, precision))


def received(data: bytes, backend: str, threads: int, precision: str) -> Predictors:
    """Unpickle a whole model's predictors, and check them as a file's are."""
    contents = parse_model(data, "the model that was sent")
    return Predictors(contents, backend, Options.checked(threads, precision))


@lru_cache(maxsize=RECEIVED_TASKS)
def received_predictor(
    data: bytes, backend: str, threads: int, precision: str, name: str | None = None
) -> LoadedPredictor:
    """Unpickle one predictor. Equal pickles give one object, so that it compiles once."""
    predictors = received(data, backend, threads, precision)
    return predictors[name or next(iter(predictors))]
