"""A loaded model: its tasks, each compiled on first use."""

import os
import random
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from tomrt import backends, modelfile
from tomrt.backends.interface import Backend, Options, Runner
from tomrt.base.errors import listed, unknown_task
from tomrt.base.limits import MODEL_MEMORY_BYTES
from tomrt.compiler.fold import Compiler
from tomrt.modelfile import Contents
from tomrt.task import Task

_RECEIVED_TASKS = 32


class Model(Mapping[str, Task]):
    """Maps each task's name to the task. It is safe to share between threads and across a fork."""

    def __init__(self, contents: Contents, backend: Backend, asked: tuple[str, Options]) -> None:
        self._contents = contents
        self._backend = backend
        self._asked = asked
        self._schemas = {schema.name: schema for schema in contents.tasks}
        self._tasks: dict[str, Task] = {}
        self._compilers: dict[int, Compiler] = {}
        # The compiled tasks with their sizes, and the sum of those.
        self._held: list[tuple[Task, int]] = []
        self._bytes = 0
        self._chance = random.Random(0)

    @property
    def backend(self) -> str:
        """The name of the backend in use. Under "auto", it changes when the GPU is opened."""
        return self._backend.name

    def __getitem__(self, name: str) -> Task:
        if name not in self._schemas:
            raise unknown_task(name, self)
        task = self._tasks.get(name)
        return task or self._tasks.setdefault(name, _LoadedTask(self, name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._schemas)

    def __len__(self) -> int:
        return len(self._schemas)

    def __repr__(self) -> str:
        return f"<Model on {self.backend}: {listed(self)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (modelfile.without_graph(self._contents), *self._sent_settings())

    def _sent_settings(self) -> tuple[str, int, str]:
        backend, options = self._asked
        return backend, options.threads, options.precision

    def _compile(self, task: Task) -> Runner:
        # No lock, which a fork could inherit held: two threads at worst compile the same task.
        schema = task._schema
        if schema.network not in self._compilers:
            self._compilers.setdefault(schema.network, Compiler(self._contents.network_of(schema)))
        runner = self._backend.compile(self._compilers[schema.network].fold(schema))
        self._bytes += runner.nbytes
        # At random: callers that go round their tasks would always want the oldest next.
        with suppress(IndexError, ValueError):  # The list is empty.
            while self._bytes > MODEL_MEMORY_BYTES:
                forgotten, size = self._held.pop(self._chance.randrange(len(self._held)))
                forgotten._runner = None
                self._bytes -= size
        self._held.append((task, runner.nbytes))
        return runner


class _LoadedTask(Task):
    """It travels to a worker as its network in the file's format, and is checked on arrival."""

    def __init__(self, model: Model, name: str) -> None:
        super().__init__(model._schemas[name], model._compile)
        self._model = model

    def __reduce__(self) -> tuple[Any, ...]:
        contents = self._model._contents
        alone = Contents((contents.network_of(self._schema),), (replace(self._schema, network=0),))
        return _received_task, (modelfile.without_graph(alone), *self._model._sent_settings())


# Unpickling calls these two by name, so their names and arguments must stay.
def _received(data: bytes, backend: str, threads: int, precision: str) -> Model:
    contents = modelfile.parse(data, "the model that was sent")
    return open_model(contents, backend, Options.checked(threads, precision))


@lru_cache(maxsize=_RECEIVED_TASKS)
def _received_task(data: bytes, backend: str, threads: int, precision: str) -> Task:
    """The same task, however often it is sent, so that it compiles once in each process."""
    return next(iter(_received(data, backend, threads, precision).values()))


def load(
    path: str | os.PathLike[str],
    backend: str = "auto",
    threads: int | None = None,
    *,
    precision: str = "float32",
) -> Model:
    """Open a model file.

    `backend` is "auto", "native", "onnxruntime", "triton" or "triton-full". One asked for by name
    runs or raises `TomrtError`. `threads` caps the CPU threads of one call; None means every core.
    """
    contents = modelfile.read(path)
    return open_model(contents, backend, Options.checked(threads, precision))


def open_model(contents: Contents, backend: str, options: Options) -> Model:
    return Model(contents, backends.choose(backend, options), (backend, options))
