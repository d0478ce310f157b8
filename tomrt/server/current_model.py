"""Hold the model that a process is serving, and swap it for a newer one."""

from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from tomrt.backends.interface import Options
from tomrt.model.predictors import Predictors
from tomrt.modelfile.reader import parse_model, read_model_bytes
from tomrt.server.served import ServedModel

# These compile before they are served, and any other lone tasks on their first request.
_READY_TASKS = 128


@dataclass(frozen=True, eq=False)
class ModelFile:
    """A model file's bytes, and how to run it.

    The bytes travel between processes, since the path may hold something else by then.
    """

    path: Path
    backend: str
    threads: int | None
    precision: str
    data: bytes = field(default=b"", repr=False)

    def read(self) -> "ModelFile":
        return replace(self, data=read_model_bytes(self.path))

    def opened(self) -> Predictors:
        contents = parse_model(self.data, str(self.path))
        return Predictors(contents, self.backend, Options.checked(self.threads, self.precision))


class CurrentModel:
    """The compiled model that new requests go to."""

    def __init__(self, file: ModelFile) -> None:
        self.file, self.model = file, _ready(file.opened(), [])

    def take(self, file: ModelFile) -> None:
        """Swap in a new model.

        It blocks while that compiles, and keeps the old one if it raises.
        """
        predictors = file.opened()
        self.model, self.file = (
            _ready(predictors, predictors.take_over(self.model.predictors)),
            file,
        )


def _ready(predictors: Predictors, in_use: list[str]) -> ServedModel:
    model = ServedModel(predictors)
    lone = islice((task.name for task in predictors.contents.tasks), _READY_TASKS)
    for name in (*predictors.families[:_READY_TASKS], *lone, *in_use):
        model.task(name).engine.compiled()
    return model
