"""`load`, and the model that it returns."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from tomrt.base.errors import listed
from tomrt.inference import loaded
from tomrt.modelfile import Contents
from tomrt.task import Task


class Model(Mapping[str, Task]):
    """Maps each task's name to the task. It is safe to share between threads and across a fork."""

    def __init__(self, predictors: loaded.Predictors) -> None:
        self._predictors = predictors
        self._tasks: dict[str, Task] = {}

    @property
    def backend(self) -> str:
        """The name of the backend in use. Under "auto", it changes when the GPU is opened."""
        return self._predictors.backend.name

    @property
    def checksum(self) -> str:
        """The SHA-256 of its weights and schema, which the server puts in each answer."""
        return self._predictors.contents.checksum

    @property
    def families(self) -> list[str]:
        """Their names. Each is a task too, for rows of any member, but iterating leaves it out."""
        return list(self._predictors.families)

    def __getitem__(self, name: str) -> Task:
        task = self._tasks.get(name)
        return task or self._tasks.setdefault(name, _LoadedTask(self._predictors[name]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._predictors)

    def __len__(self) -> int:
        return len(self._predictors)

    def __repr__(self) -> str:
        return f"<Model on {self.backend}: {listed(self)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, self._predictors.shipment(self._predictors.contents)


class _LoadedTask(Task):
    _predictor: loaded.LoadedPredictor

    def __reduce__(self) -> tuple[Any, ...]:
        return _received_task, self._predictor.shipment()


def contents_in(model: Model) -> Contents:
    """For a public function that is handed a model."""
    return model._predictors.contents  # noqa: SLF001


# Users' pickles call these two by name, so their names and arguments must stay.
def _received(data: bytes, backend: str, threads: int, precision: str) -> Model:
    return Model(loaded.received(data, backend, threads, precision))


@lru_cache(maxsize=loaded.RECEIVED_TASKS)
def _received_task(
    data: bytes, backend: str, threads: int, precision: str, name: str | None = None
) -> Task:
    return _LoadedTask(loaded.received_predictor(data, backend, threads, precision, name))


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
    return Model(loaded.load_predictors(path, backend, threads, precision))
