"""What a user would run in place of tomrt: the same weights in PyTorch, or in a plain export.

A task with fixed knots has two kinds of peer. Those of fixed knots compute the same function. Those
that are "as published" run the encoder on every cell, as the paper does.
"""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tomrt.backends import sessions
from tomrt.base.extras import require
from tomrt.bench.contest import Contender, Prepared
from tomrt.bench.modules import BagTask, PublishedTask, RampTask
from tomrt.bench.timing import Call, wall_clock
from tomrt.bench.workloads import Workload
from tomrt.schema.scaling import predictions_from

# A peer is up to several times faster on a large batch if it takes a cache's worth at a time.
_LEAST_VECTORS, _MOST_VECTORS = 1 << 7, 1 << 14


@contextmanager
def quiet() -> Iterator[None]:
    """Within it, PyTorch's compilers do not log or warn of things that a reader cannot act on."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def compiled(
    function: Any, example: Tensor, cuda_graphs: bool = False, any_rows: bool = False
) -> Call:
    """A function under torch.compile with frozen weights, for the example's shape or `any_rows`."""
    # Each shape is a new compilation, and past 8 PyTorch would fall back to eager unasked.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 4_096
    options: dict[str, Any] = {"triton.cudagraphs": True} if cuda_graphs else {}
    with quiet(), torch._inductor.config.patch(freezing=True):
        run: Call = torch.compile(function, dynamic=any_rows, options=options or None)
        for _ in range(3):
            run(example)
    return run


def peers_of(workload: Workload, threads: int) -> list["Peers"]:
    kinds = [RampTask, BagTask, PublishedTask] if workload.has_fixed_knots else [PublishedTask]
    return [Peers(workload, threads, kind) for kind in kinds]


class Peers:
    """Makes a contender of each way to run one module: eager, compiled and exported."""

    def __init__(self, workload: Workload, threads: int, kind: type[PublishedTask]) -> None:
        self.workload, self.threads, self.module = workload, threads, kind(workload)
        self.as_published = kind is PublishedTask
        # Its export is a loop over the rows, which is far slower than the dense form's.
        self.exports = kind is not BagTask

    def contender(self, name: str, prepare: Callable[[int], Prepared], in_part: bool) -> Contender:
        workload = self.workload
        if workload.has_fixed_knots:
            forms = {
                PublishedTask: "as published",
                RampTask: "fixed knots",
                BagTask: "fixed knots, sparse",
            }
            name = f"{name} ({forms[type(self.module)]})"
        flops = workload.unfolded_flops(encoder=self.as_published)
        return Contender(name, True, flops, prepare, in_part, self.as_published)

    @cached_property
    def export(self) -> bytes:
        require("onnxscript", "bench")
        with quiet():
            program = torch.onnx.export(
                self.module,
                (self._example(2),),
                dynamic_shapes=({0: "rows"},),
                dynamo=True,
                verbose=False,
            )
        assert program is not None
        data: bytes = program.model_proto.SerializeToString()
        return data

    def entry(self, call: Call, place: Callable[[Any], Any]) -> Prepared:
        """A call as a prepared contender. `place` puts a NumPy array where `call` wants it."""
        workload = self.workload

        def predictions(rows: Any) -> Any:
            y = torch.as_tensor(call(rows)).cpu().numpy()
            return y if workload.is_classifier else predictions_from(workload.schema.targets, y)

        return Prepared(call, lambda cells: place(workload.peers_rows(cells)), predictions)

    def on_cpu(self, may_compile: Callable[[], None]) -> list[Contender]:
        """The contenders on the CPU, each with its best chunk.

        `may_compile` raises if time is short.
        """

        @cache
        def compiled_for(size: int, any_rows: bool = False) -> Call:
            may_compile()
            return compiled(self.module, self._example(size), any_rows=any_rows)

        def eager(rows: int) -> Prepared:
            size = self.best_chunk(lambda: self.module, torch.from_numpy, rows)
            return self.entry(in_chunks(self.module, size, rows, torch.cat), torch.from_numpy)

        def inductor(rows: int) -> Prepared:
            # One compilation for any rows finds the size, and one for that size is timed.
            size = self.best_chunk(lambda: compiled_for(67, True), torch.from_numpy, rows)
            call = in_chunks(compiled_for(size), size, rows, torch.cat)
            return self.entry(call, torch.from_numpy)

        def onnx(rows: int) -> Prepared:
            size = self.best_chunk(self.onnx_session, np.asarray, rows)
            # A new session, so that its memory is counted from nothing.
            call = in_chunks(self.onnx_session(), size, rows, np.concatenate)
            return self.entry(call, np.asarray)

        ways = {"eager PyTorch": eager, "torch.compile": inductor}
        ways |= {"onnxruntime, plain export": onnx} if self.exports else {}
        return [self.contender(name, prepare, True) for name, prepare in ways.items()]

    def onnx_session(self) -> Call:
        session = sessions.start(self.export, self.threads)
        return lambda values: session.run(None, {"values": values})[0]

    def best_chunk(self, start: Callable[[], Call], place: Callable[[Any], Any], rows: int) -> int:
        """The power of two of rows that is fastest. `start` is only called if there is a choice."""
        vectors = self.module.vectors
        least = max(2, _LEAST_VECTORS // vectors)
        most = min(rows, max(2 * least, _MOST_VECTORS // vectors))
        sizes = [1 << power for power in range(most.bit_length()) if 1 << power >= least]
        if len(sizes) < 2:
            return rows
        call = start()
        parts = {size: place(self._example(size).numpy()) for size in sizes}
        with quiet():
            rounds = [[wall_clock(call, parts[size]) / size for size in sizes] for _ in range(5)]
        return sizes[int(np.min(rounds, axis=0).argmin())]

    def _example(self, rows: int) -> Tensor:
        shape = (rows, len(self.workload.schema.inputs))
        return torch.from_numpy(np.random.default_rng(0).standard_normal(shape, "f4"))


def in_chunks(call: Call, size: int, rows: int, join: Callable[[list[Any]], Any]) -> Call:
    if size >= rows:
        return call
    return lambda values: join([call(values[i : i + size]) for i in range(0, rows, size)])
