"""Answer a task's request, whichever protocol brought it."""

import asyncio
import hmac
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tomrt.inference.predictor import Predictor
from tomrt.server import large_requests
from tomrt.server.batching import Batcher
from tomrt.server.current_model import CurrentModel
from tomrt.server.large_requests import LargeRequests
from tomrt.server.metrics import Metrics
from tomrt.server.protocols.messages import RefusedError, Reply, Request
from tomrt.server.served import ServedModel, ServedTask

_COMPILING_THREADS = 8
# A longer description of the model is written by the process for large requests.
_MOST_COLUMNS_DESCRIBED_HERE = 500


class Service:
    """What a worker's HTTP and gRPC routes share: the model, the token, batching and the counts."""

    def __init__(self, current: CurrentModel, token: str | None, counts: Metrics) -> None:
        self.current, self.counts = current, counts
        self.token = None if token is None else token.encode(errors="surrogateescape")
        self.batcher, self.large = Batcher(counts.note_cells), LargeRequests(current)
        self._compiling: dict[Predictor, asyncio.Future[object]] = {}
        self._threads = ThreadPoolExecutor(_COMPILING_THREADS)

    def authorise(self, header: str) -> None:
        """Refuse a request whose Authorization header lacks the server's token."""
        scheme, _, given = header.partition(" ")
        offered = given.strip().encode(errors="surrogateescape")
        if self.token and not (
            hmac.compare_digest(offered, self.token) and scheme.lower() == "bearer"
        ):
            raise RefusedError(401, "send the header `Authorization: Bearer TOKEN`.")

    async def compile(self, engine: Predictor) -> None:
        """Compile an engine in a thread: once, however many requests wait for it."""
        if engine not in self._compiling:
            loop = asyncio.get_running_loop()
            self._compiling[engine] = loop.run_in_executor(self._threads, engine.compiled)
            self._compiling[engine].add_done_callback(lambda _: self._compiling.pop(engine))
        await asyncio.shield(self._compiling[engine])

    def answer_now(self, task: ServedTask, request: Request) -> Reply:
        """The reply to a small request, computed at once and in no batch."""
        parsed = request.parsed(task, small=True)
        reply = parsed.finish(task.predictions(parsed.cells))
        self.counts.note_cells(task, parsed)
        return reply

    async def answer_large(self, task: ServedTask, request: Request) -> tuple[Reply, str]:
        """A large request's reply, and the checksum of the model that gave it.

        That model may be newer than the task's.
        """
        job = partial(large_requests.answer, task.name, request)
        reply, tally, checksum = await self.large.run(job)
        self.counts.add_cells(task.label, tally)
        return reply, checksum

    async def document(self, key: str, write: Callable[[ServedModel], bytes]) -> bytes:
        """A description of the whole model, such as its OpenAPI document.

        A long one is written once, by the process for large requests.
        """
        model = self.current.model
        if key not in model.documents:
            contents = model.predictors.contents
            schemas = (*contents.tasks, *(family.shared for family in contents.families))
            size = len(contents.names) + sum(len(schema.columns) for schema in schemas)
            if size <= _MOST_COLUMNS_DESCRIBED_HERE:
                return write(model)
            model.documents[key] = asyncio.ensure_future(self.large.run(write))
        try:
            return await asyncio.shield(model.documents[key])
        except RefusedError:
            model.documents.pop(key, None)
            raise
