"""`TrainedModel`, which `fit`, `add` and `remove` return."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tomrt.backends.interface import Runner
from tomrt.base.paths import PathLike
from tomrt.inference.predictor import Predictor
from tomrt.model.task import Task
from tomrt.modelfile.contents import Contents
from tomrt.modelfile.reader import parse_model, read_model
from tomrt.modelfile.writer import without_graph
from tomrt.training.models import eager
from tomrt.training.results.summary import Summary


@dataclass(frozen=True, eq=False, repr=False)
class TrainedModel(Mapping[str, Task]):
    """Maps each name to a task that predicts in eager PyTorch: slowly, and by definition rightly.

    `tomrt.export.to_onnx` writes it for the fast runtime. `print(model.summary)` shows its scores.
    """

    _contents: Contents
    summary: Summary

    @property
    def families(self) -> list[str]:
        """The families' names.

        Each is a task too, for rows of any member, but iterating skips it.
        """
        return [family.name for family in self._contents.families]

    def __getitem__(self, name: str) -> Task:
        return Task(Predictor(self._contents.schema(name), self._compile))

    def _compile(self, predictor: Predictor) -> Runner:
        schema = predictor.schema
        return Runner(eager.eager_predictor(self._contents.network_of(schema), schema), 0)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle it in the file's format, which is checked when it is read and outlasts our
        classes.
        """
        return _received, (without_graph(self._contents), self.summary)

    def __iter__(self) -> Iterator[str]:
        return iter(self._contents.names)

    def __len__(self) -> int:
        return len(self._contents.names)


def contents_of(model: TrainedModel) -> Contents:
    return model._contents  # noqa: SLF001


def read_contents(model: TrainedModel | PathLike) -> Contents:
    return contents_of(model) if isinstance(model, TrainedModel) else read_model(model)


# Users' pickles call it by name. Older ones name the class and its two fields.
def _received(data: bytes, summary: Summary) -> TrainedModel:
    return TrainedModel(parse_model(data, "the pickled model"), summary)
