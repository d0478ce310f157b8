"""A model file on a backend: a predictor for each task, compiled on first use."""

import random
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

from tomrt import backends, modelfile
from tomrt.backends.interface import Backend, Options, Runner
from tomrt.base.errors import TomrtError
from tomrt.base.limits import MODEL_MEMORY_BYTES
from tomrt.base.paths import PathLike
from tomrt.cells.names import has_column
from tomrt.compiler.fold import Compiler
from tomrt.family import Family, Member, Mixed
from tomrt.inference.predictor import Predictor
from tomrt.modelfile import Contents
from tomrt.schema import Schema, source_of

RECEIVED_TASKS = 32

# How a model travels: in the file's format, with its backend, threads and precision.
Shipment = tuple[bytes, str, int, str]


class Predictors(Mapping[str, "LoadedPredictor"]):
    """It is safe to share between threads and across a fork. Iterating leaves out the families."""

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
        # The compiled tasks with their sizes, and the sum of those.
        self._held: list[tuple[Predictor, int]] = []
        self._bytes = 0
        self._chance = random.Random(0)

    def __getitem__(self, name: str) -> "LoadedPredictor":
        if found := self._made.get(name):
            return found
        return self._made.setdefault(name, LoadedPredictor(self, self.contents.schema(name)))

    def __contains__(self, name: object) -> bool:
        return name in self.contents.names or name in self.families

    def __iter__(self) -> Iterator[str]:
        return iter(self.contents.names)

    def __len__(self) -> int:
        return len(self.contents.names)

    def __reduce__(self) -> tuple[Any, ...]:
        return received, self.shipment(self.contents)

    def reading(self, family: Family, task_column: str) -> "LoadedPredictor":
        """The family as a task that finds its members in another column."""
        if has_column(
            task_column, [source_of(f) for f in family.shared.columns + family.shared.targets]
        ):
            raise TomrtError(
                f"{task_column!r} is one of the columns of {family.name!r}, so it cannot name its "
                "tasks. Choose another task column, or train with this one as --task-column."
            )
        return LoadedPredictor(self, replace(family, task_column=task_column).mixed())

    def shipment(self, contents: Contents) -> Shipment:
        return modelfile.without_graph(contents), *self._settings

    def take_over(self, old: "Predictors") -> list[str]:
        """Keep what an older model compiled of unchanged tasks. Gives its other tasks in use."""
        alike = cache(
            lambda ours, theirs: self.contents.networks[ours].equals(old.contents.networks[theirs])
        )
        changed = []
        for name, theirs in list(old._made.items()):  # noqa: SLF001
            runner, before = theirs.runner, theirs.schema
            if runner is None or isinstance(before, Member) or name not in self:
                continue
            now = self[name].schema
            if _same_task(now, before) and alike(now.network, before.network):
                self[name].runner = runner
                self._hold(self[name], runner)
            else:
                changed.append(name)
        return changed

    def compile(self, predictor: Predictor) -> Runner:
        # No lock, which a fork could inherit held: two threads at worst compile the same task.
        schema = predictor.schema
        if schema.network not in self._compilers:
            self._compilers.setdefault(schema.network, Compiler(self.contents.network_of(schema)))
        runner = self.backend.compile(self._compilers[schema.network].fold(schema))
        self._hold(predictor, runner)
        return runner

    def _hold(self, predictor: Predictor, runner: Runner) -> None:
        self._bytes += runner.nbytes
        # At random: callers that go round their tasks would always want the oldest next.
        with suppress(IndexError, ValueError):  # The list is empty.
            while self._bytes > MODEL_MEMORY_BYTES:
                evicted, size = self._held.pop(self._chance.randrange(len(self._held)))
                evicted.runner = None
                self._bytes -= size
        self._held.append((predictor, runner.nbytes))


def _same_task(ours: Schema, theirs: Schema) -> bool:
    if isinstance(ours, Mixed) and isinstance(theirs, Mixed):
        return ours.family.equals(theirs.family)
    return type(ours) is type(theirs) is Schema and replace(ours, network=theirs.network) == theirs


class LoadedPredictor(Predictor):
    """It travels to a worker as its own network alone, and is checked on arrival."""

    def __init__(self, owner: Predictors, schema: Schema) -> None:
        super().__init__(schema, owner.compile, owner.threads)
        self._owner = owner

    def shipment(self) -> tuple[Any, ...]:
        schema = self.schema
        networks = (self._owner.contents.network_of(schema),)
        if not isinstance(schema, Member | Mixed):
            return self._owner.shipment(Contents(networks, (replace(schema, network=0),)))
        family = schema.family.only([schema.row]) if isinstance(schema, Member) else schema.family
        family = replace(family, shared=replace(family.shared, network=0))
        return *self._owner.shipment(Contents(networks, (), (family,))), self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return received_predictor, self.shipment()


def load_predictors(
    path: PathLike, backend: str = "auto", threads: int | None = None, precision: str = "float32"
) -> Predictors:
    return Predictors(modelfile.read(path), backend, Options.checked(threads, precision))


def received(data: bytes, backend: str, threads: int, precision: str) -> Predictors:
    contents = modelfile.parse(data, "the model that was sent")
    return Predictors(contents, backend, Options.checked(threads, precision))


@lru_cache(maxsize=RECEIVED_TASKS)
def received_predictor(
    data: bytes, backend: str, threads: int, precision: str, name: str | None = None
) -> LoadedPredictor:
    """The same one, however often it is sent, so that it compiles once in each process."""
    predictors = received(data, backend, threads, precision)
    return predictors[name or next(iter(predictors))]
