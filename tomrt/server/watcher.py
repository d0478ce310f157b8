"""Notice when a served model's file is replaced."""

from collections.abc import Callable
from pathlib import Path

from tomrt.base.display import printable
from tomrt.server.current_model import ModelFile
from tomrt.server.logs import log
from tomrt.server.metrics import Metrics

POLL_SECONDS = 0.2


class Watcher:
    """Polls a file's status. Make it before the file is first read, so that it misses no change."""

    def __init__(self, file: ModelFile) -> None:
        """Make it before the file is first read, so that it misses no change."""
        self._file = file
        self._seen = self._last = _signature(file.path)

    def has_changed(self) -> bool:
        """Whether the file is new and has stopped changing, in case it is being copied in place."""
        settled, self._last = self._last, _signature(self._file.path)
        return self._last == settled != self._seen

    def offer(self, take: Callable[[ModelFile], object], counts: Metrics) -> None:
        """Read the file and pass it to `take`. A failure is logged and counted, and not raised."""
        self._seen = self._last
        try:
            take(self._file.read())
        except Exception as error:  # Whatever a file does to a backend, serving goes on.
            counts.swaps["refused"] += 1
            log.error(printable(f"the old model is still serving: {str(error) or repr(error)}"))


def _signature(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
