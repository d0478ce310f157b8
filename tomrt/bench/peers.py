"""What a user would run in place of tomrt: the same weights in PyTorch, or in a plain export."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tomrt.backends import sessions
from tomrt.bench.contest import Contender, Entry
from tomrt.bench.timing import Call, wall_clock
from tomrt.bench.workloads import Workload
from tomrt.extras import require
from tomrt.schema import answers_from
from tomrt.training import reference

# A peer is up to several times faster on a large batch if it takes a cache's worth at a time.
_CHUNK_VECTORS = (1 << 8, 1 << 10, 1 << 12, 1 << 14)


class PlainTask(nn.Module):
    """One task with its embeddings as constants, so that compilers can fold FiLM's terms."""

    first: Tensor
    second: Tensor

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.model, self.softmax = reference.from_network(workload.network), workload.is_classifier
        first, second = reference.embeddings_of(self.model, workload.schema)
        self.register_buffer("first", first.detach().clone())
        self.register_buffer("second", second.detach().clone())
        self.eval().requires_grad_(False)

    def forward(self, values: Tensor) -> Tensor:
        y: Tensor = self.model(values, self.first, self.second).float()
        return y.softmax(dim=1) if self.softmax else y


@contextmanager
def quiet() -> Iterator[None]:
    """PyTorch's compilers log and warn about things that a benchmark's reader cannot act on."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def compiled(function: Any, example: Tensor, cuda_graphs: bool = False) -> Call:
    """For one shape, with the weights frozen."""
    # Each shape is a new compilation, and past 8 PyTorch would fall back to eager unasked.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 4_096
    options: dict[str, Any] = {"triton.cudagraphs": True} if cuda_graphs else {}
    with quiet(), torch._inductor.config.patch(freezing=True):
        run: Call = torch.compile(function, dynamic=False, options=options or None)
        for _ in range(3):
            run(example)
    return run


class Peers:
    def __init__(self, workload: Workload, threads: int) -> None:
        self.workload, self.threads = workload, threads
        self.module = PlainTask(workload)

    @cached_property
    def export(self) -> bytes:
        require("onnxscript", "bench")
        example = torch.zeros(2, len(self.workload.schema.inputs))
        with quiet():
            program = torch.onnx.export(
                self.module, (example,), dynamic_shapes=({0: "rows"},), dynamo=True, verbose=False
            )
        assert program is not None
        data: bytes = program.model_proto.SerializeToString()
        return data

    def entry(self, call: Call, place: Callable[[Any], Any]) -> Entry:
        """`place` puts a NumPy array where `call` wants it."""
        workload = self.workload

        def answers(rows: Any) -> Any:
            y = torch.as_tensor(call(rows)).cpu().numpy()
            return y if workload.is_classifier else answers_from(workload.schema.targets, y)

        return Entry(call, lambda cells: place(workload.peers_rows(cells)), answers)

    def on_cpu(self, may_compile: Callable[[], None]) -> list[Contender]:
        """`may_compile` raises if there is no time left for torch.compile."""
        chunks: dict[str, int] = {}

        def best_chunk(name: str, call: Call, place: Callable[[Any], Any], rows: int) -> int:
            if name not in chunks:
                chunks[name] = self._fastest_chunk(call, place)
            return min(rows, chunks[name])

        def eager(rows: int) -> Entry:
            size = best_chunk("torch", self.module, torch.from_numpy, rows)
            return self.entry(in_chunks(self.module, size, rows, torch.cat), torch.from_numpy)

        def inductor(rows: int) -> Entry:
            may_compile()
            size = best_chunk("torch", self.module, torch.from_numpy, rows)
            run = compiled(self.module, torch.zeros(size, len(self.workload.schema.inputs)))
            return self.entry(in_chunks(run, size, rows, torch.cat), torch.from_numpy)

        def onnx(rows: int) -> Entry:
            size = best_chunk("onnx", self.plain_export(), np.asarray, rows)
            # A new session, so that its memory is counted from nothing.
            return self.entry(
                in_chunks(self.plain_export(), size, rows, np.concatenate), np.asarray
            )

        peers = {
            "eager PyTorch": eager,
            "torch.compile": inductor,
            "onnxruntime, plain export": onnx,
        }
        flops = self.workload.plain_flops()
        return [Contender(name, True, flops, prepare, True) for name, prepare in peers.items()]

    def plain_export(self) -> Call:
        session = sessions.start(self.export, self.threads)
        return lambda values: session.run(None, {"values": values})[0]

    def _fastest_chunk(self, call: Call, place: Callable[[Any], Any]) -> int:
        schema = self.workload.schema
        variables = max(len(schema.inputs), len(schema.outputs))

        def seconds_per_row(size: int) -> float:
            values = place(
                np.random.default_rng(0).standard_normal((size, len(schema.inputs)), "f4")
            )
            return min(wall_clock(call, values) for _ in range(3)) / size

        sizes = {1 << (vectors // variables).bit_length() >> 1 or 1 for vectors in _CHUNK_VECTORS}
        return min(sorted(sizes), key=seconds_per_row)


def in_chunks(call: Call, size: int, rows: int, join: Callable[[list[Any]], Any]) -> Call:
    if size >= rows:
        return call
    return lambda values: join([call(values[i : i + size]) for i in range(0, rows, size)])
