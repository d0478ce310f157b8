"""The model that is being served, which follows its file."""

import asyncio
import gc
import itertools
import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from tomrt.base.display import printable
from tomrt.base.errors import TomrtError
from tomrt.inference.loaded import Predictors, load_predictors

POLL_SECONDS = 0.2
# These compile before they are served, and any others on their first request.
_READY_TASKS = 128

log = logging.getLogger("tomrt")


@dataclass
class WatchedModel:
    path: Path
    backend: str
    threads: int | None
    precision: str

    def __post_init__(self) -> None:
        self._seen = self._signature()
        self.model = self._load()

    def _signature(self) -> object:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _load(self) -> Predictors:
        return load_predictors(self.path, self.backend, self.threads, self.precision)

    def refresh(self, in_use: Collection[str] = ()) -> bool | None:
        """Whether a new file was taken, or None if there is none. It blocks while it compiles."""
        taken = None
        if (signature := self._signature()) != self._seen:
            self._seen, taken = signature, False
            try:
                self.model, taken = _compiled(self._load(), in_use), True
                log.info(printable(f"{self.path} changed, and the new model is serving"))
            except (TomrtError, MemoryError) as error:
                log.error(printable(f"the old model is still serving: {error or 'out of memory'}"))
        return taken

    def start(self) -> None:
        """A worker may start long after the model was loaded, so look at the file again."""
        if not self.refresh():
            _compiled(self.model, ())

    async def follow(self, on_change: Callable[[bool], None]) -> None:
        last = self._seen
        while True:
            await asyncio.sleep(POLL_SECONDS)
            # Wait until it stops changing, in case it is being copied in place.
            settled, last = last, self._signature()
            if last == settled != self._seen:
                in_use = self.model.in_use()
                if (taken := await asyncio.to_thread(self.refresh, in_use)) is not None:
                    on_change(taken)
                    gc.collect()  # A model and its tasks refer to each other.


def _compiled(model: Predictors, in_use: Collection[str]) -> Predictors:
    for name in {*itertools.islice(itertools.chain(model.families, model), _READY_TASKS), *in_use}:
        if name in model:
            model[name].compiled()
    return model
