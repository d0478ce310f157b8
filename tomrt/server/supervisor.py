"""Keep several workers running, all on the last good model. Only the supervisor reads its file."""

import multiprocessing
import signal
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tomrt.base.system import STOP_SIGNALS
from tomrt.server import heap, worker
from tomrt.server.current_model import CurrentModel, ModelFile
from tomrt.server.logs import log
from tomrt.server.metrics import Metrics
from tomrt.server.watcher import POLL_SECONDS, Watcher

# So that a worker that cannot start does not spin.
_LEAST_LIFE_SECONDS = 1.0


class _Worker:
    """A worker's process, and the thread that sends it each new model."""

    def __init__(self, endpoints: worker.Endpoints, file: ModelFile, folder: Path) -> None:
        context = multiprocessing.get_context("spawn")
        theirs, self._pipe = context.Pipe(duplex=False)
        self.process = context.Process(
            target=worker.run_supervised, args=(endpoints, theirs, folder)
        )
        with theirs:
            self.process.start()
        self.started, self._has_news = time.monotonic(), threading.Event()
        self.offer(file)
        # A thread for each, so that one that is stuck holds up no other.
        threading.Thread(target=self._send, daemon=True).start()

    def offer(self, file: ModelFile | None) -> None:
        """Have this model sent to the worker next. None ends the sending thread."""
        self._file = file
        self._has_news.set()

    def _send(self) -> None:
        with self._pipe, suppress(OSError):
            while self._has_news.wait():
                self._has_news.clear()
                if self._file is None:
                    return
                self._pipe.send(self._file)


def supervise(endpoints: worker.Endpoints, file: ModelFile, watcher: Watcher, count: int) -> None:
    """Run `count` workers until a stop signal, and replace any that dies."""
    stopping = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stopping.set())
    with tempfile.TemporaryDirectory(prefix="tomrt-metrics-") as name:
        folder = Path(name)
        counts, workers = Metrics(folder), [_Worker(endpoints, file, folder) for _ in range(count)]

        def take(new: ModelFile) -> None:
            nonlocal file
            # One that no worker could compile must not reach them. No GPU is opened here.
            CurrentModel(replace(new, backend="native", precision="float32"))
            file = new
            for each in workers:
                each.offer(new)

        while not stopping.is_set():
            time.sleep(POLL_SECONDS)
            if watcher.has_changed():
                watcher.offer(take, counts)
                counts.share()
                heap.release()
            for place, each in enumerate(workers):
                is_due = time.monotonic() > each.started + _LEAST_LIFE_SECONDS
                if not each.process.is_alive() and is_due and not stopping.is_set():
                    pid, status = each.process.pid, each.process.exitcode
                    log.error("worker %s ended with %s; starting another", pid, status)
                    each.offer(None)
                    workers[place] = _Worker(endpoints, file, folder)
        endpoints.listener.close()
        for each in workers:
            each.process.terminate()
        for each in workers:
            each.process.join()
