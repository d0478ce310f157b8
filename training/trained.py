"""What `fit` returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tomrt.backends.interface import Runner
from tomrt.base.errors import unknown_task
from tomrt.modelfile import Contents
from tomrt.task import Task
from tomrt.training.models import eager
from tomrt.training.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel(Mapping[str, Task]):
    """Maps each name to a task that predicts in plain PyTorch: slowly, and by definition rightly.

    `tomrt.export.to_onnx` writes it for the fast runtime. `print(model.summary)` shows its scores.
    """

    _contents: Contents
    summary: Summary

    def __getitem__(self, name: str) -> Task:
        for schema in self._contents.tasks:
            if schema.name == name:
                return Task(schema, self._compile)
        raise unknown_task(name, self)

    def _compile(self, task: Task) -> Runner:
        return Runner(eager.predictor(self._contents.network_of(task._schema), task._schema), 0)

    def __iter__(self) -> Iterator[str]:
        return (schema.name for schema in self._contents.tasks)

    def __len__(self) -> int:
        return len(self._contents.tasks)
