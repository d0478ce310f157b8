"""`tomrt.load`, and the `Model` that it returns."""

import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, cast

from tomrt.base.errors import listed
from tomrt.base.system import after_fork
from tomrt.model.predictors import (
    RECEIVED_TASKS,
    LoadedPredictor,
    Predictors,
    load_predictors,
    received,
)
from tomrt.model.task import Task
from tomrt.modelfile.contents import Contents

# One call learns at a time. A fork gets a new lock, since it could inherit this one held.
_locks = [threading.RLock()]
after_fork(lambda: _locks.__setitem__(0, threading.RLock()))


class Model(Mapping[str, Task]):
    """Maps each task's name to the task. It is safe to share between threads and across a fork."""

    def __init__(self, predictors: Predictors) -> None:
        self._predictors = predictors
        self._tasks: dict[str, Task] = {}

    @property
    def backend(self) -> str:
        """The name of the backend in use. Under "auto", it changes when the GPU is opened."""
        return self._predictors.backend.name

    @property
    def checksum(self) -> str:
        """The SHA-256 of its weights and schema, which the server puts in each response."""
        return self._predictors.contents.checksum

    @property
    def families(self) -> list[str]:
        """The families' names.

        Each is a task too, for rows of any member, but iterating skips it.
        """
        return list(self._predictors.families)

    def __getitem__(self, name: str) -> Task:
        if task := self._tasks.get(name):
            return task
        kind = _LearningTask if self._predictors[name].schema.forecaster else _LoadedTask
        return self._tasks.setdefault(name, kind(self, name))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model with all that it has learned. The file appears whole or not at all.

        It refuses to write over its own file if something else has changed that since.
        """
        from tomrt.modelfile.writer import write_model  # Predicting needs none of it.

        write_model(self._predictors.contents, path)

    def _learn(self, name: str, rows: Any) -> None:
        from tomrt.model.updating import learn  # It imports pyarrow, which takes a while.

        with _locks[0]:
            contents, learned = learn(self._predictors.contents, self._predictors[name], rows)
            # First, since a caller may have made warnings errors.
            for text in learned.warnings:
                warnings.warn(text, stacklevel=3)
            self._predictors.update(contents, learned.task.name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._predictors)

    def __len__(self) -> int:
        return len(self._predictors)

    def __repr__(self) -> str:
        return f"<Model on {self.backend}: {listed(self)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, self._predictors.shipment(self._predictors.contents)


class _LoadedTask(Task):
    """A task of a loaded model, which can learn and be pickled."""

    def __init__(self, model: Model, name: str) -> None:
        self._model, self._name = model, name
        self._predictor = model._predictors[name]  # noqa: SLF001

    def learn(self, rows: Any) -> None:
        self._model._learn(self._name, rows)  # noqa: SLF001

    def __reduce__(self) -> tuple[Any, ...]:
        return _received_task, cast(LoadedPredictor, self._predictor).shipment()


class _LearningTask(_LoadedTask):
    """A task with a forecaster.

    It looks up its predictor at each call, since `learn` replaces that.
    """

    def __init__(self, model: Model, name: str) -> None:
        self._model, self._name = model, name

    @property
    def _predictor(self) -> LoadedPredictor:  # type: ignore[override]
        return self._model._predictors[self._name]  # noqa: SLF001

    def __reduce__(self) -> tuple[Any, ...]:
        return _received_own_task, self._predictor.shipment()


def contents_in(model: Model) -> Contents:
    """A model's contents, for the public functions that are handed a model."""
    return model._predictors.contents  # noqa: SLF001


# Users' pickles call these by name, so their names and arguments must stay.
def _received(data: bytes, backend: str, threads: int, precision: str) -> Model:
    return Model(received(data, backend, threads, precision))


def _received_own_task(
    data: bytes, backend: str, threads: int, precision: str, name: str | None = None
) -> Task:
    model = _received(data, backend, threads, precision)
    return model[name or next(iter(model))]


@lru_cache(maxsize=RECEIVED_TASKS)
def _received_task(*shipment: Any) -> Task:
    """Unpickle a task. Equal pickles give one object, so that it compiles once in each process."""
    return _received_own_task(*shipment)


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
    return Model(load_predictors(path, backend, threads, precision))
