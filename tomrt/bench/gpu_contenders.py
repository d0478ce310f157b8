"""The contenders on a GPU: on device tensors, from host to host, and as kernels alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tomrt.backends import onnx_runtime, sessions
from tomrt.backends.gpu import backend as gpu_backend
from tomrt.backends.interface import Options
from tomrt.base.errors import TomrtError
from tomrt.bench import ours, timing
from tomrt.bench.contest import Arena, Contender, Prepared
from tomrt.bench.peers import Peers, compiled, in_chunks, quiet
from tomrt.bench.timing import Call
from tomrt.bench.workloads import Workload
from tomrt.kernels.folded import Floats
from tomrt.kernels.gpu.config import PRECISIONS, capability_of, config_for, prefers_tables
from tomrt.kernels.gpu.film_sum import partial_sums
from tomrt.kernels.gpu.packing import pack_encoder
from tomrt.kernels.ops import unfused_film_sum

# Peers hold rows x variables x width, so they take at most this many vectors at a time.
_PEER_VECTORS = 1 << 22
_LEAST_CHUNK = 2_048


def arenas(
    workload: Workload, peers: Sequence[Peers], may_compile: Callable[[], None]
) -> Iterator[tuple[Arena, list[Contender]]]:
    device, _ = gpu_backend.find_device()
    for precision in PRECISIONS:
        field = _Field(workload, peers, may_compile, device, precision)
        arena = Arena(
            "GPU, host to host",
            precision,
            peak_flops(device, precision),
            field.synchronised,
            field.peak_bytes,
        )
        yield arena, field.backends(None) + field.peers(from_host=True)
        # A tensor cannot hold labels.
        if not workload.folded.column_sizes.any():
            yield (
                replace(arena, name="GPU"),
                field.backends(field.to_device) + field.peers(from_host=False),
            )
            clock = _device_clock if device.type == "cuda" else timing.wall_clock
            yield (
                replace(arena, name="GPU, kernel alone", clock=clock, sums_only=True),
                field.kernels(),
            )


class _Field:
    """Makes the contenders at one precision."""

    def __init__(
        self,
        workload: Workload,
        peers: Sequence[Peers],
        may_compile: Callable[[], None],
        device: torch.device,
        precision: str,
    ) -> None:
        self._workload, self._peers, self._may_compile = workload, peers, may_compile
        self._device, self._precision = device, precision
        self._config = config_for(workload.folded.width, precision, capability_of(device))
        self._modules = {kind: type(kind.module)(workload).to(device) for kind in peers}
        self._api: Any = torch.get_device_module(device)
        self._compiled = cache(self._compile)
        self._built: dict[tuple[Peers, str, int], int] = {}

    def to_device(self, array: Floats) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def synchronised(self, call: Call, rows: Any) -> float:
        return timing.wall_clock(lambda given: (call(given), self._api.synchronize()), rows)

    def peak_bytes(self, work: Callable[[], Any]) -> int | None:
        """The work's peak memory in PyTorch's allocator, which onnxruntime does not use."""
        if self._device.type != "cuda":
            return timing.peak_host_bytes(work)
        work()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before

    def backends(self, convert: Callable[[Floats], Any] | None) -> list[Contender]:
        options, workload = Options.checked(precision=self._precision), self._workload
        knots = workload.has_fixed_knots
        tables = knots or prefers_tables(self._config, len(workload.folded.encoder.weight))
        forced = knots or not tables
        other = f"triton-full, forced {'tables' if forced else 'direct'}"
        with quiet():
            entries = [
                ("triton", gpu_backend.open_backend("triton", options), knots),
                ("triton-full", gpu_backend.open_backend("triton-full", options), tables),
                (other, gpu_backend.open_backend("triton-full", options, forced), forced),
            ]
        if convert is None and self._precision == "float32" and sessions.has_cuda_provider():
            entries.append(("onnxruntime", onnx_runtime.open_backend(options), True))
        return [ours.contender(workload, *entry, convert) for entry in entries]

    def _at_precision(self, function: Call) -> Call:
        def run(values: Tensor) -> Any:
            with torch.autocast(self._device.type, torch.float16):
                return function(values)

        return run if self._precision == "float16" else function

    def _example(self, rows: int) -> Tensor:
        return torch.randn(rows, len(self._workload.schema.inputs), device=self._device)

    def _compile(self, kind: Peers, size: int | None, cuda_graphs: bool) -> Call:
        """A peer under torch.compile: for this `size`, or with none for any number of rows."""
        self._may_compile()
        module = self._at_precision(self._modules[kind])
        return compiled(module, self._example(size or 67), cuda_graphs, any_rows=size is None)

    def _best_chunk(self, start: Callable[[], Call], rows: int, vectors: int) -> int:
        """A peer's fastest chunk of rows: the most that fits, or less if that stays in the
        cache.
        """
        most = _chunk(rows, vectors)
        sizes = [most >> halvings for halvings in range(6) if most >> halvings >= _LEAST_CHUNK]
        if len(sizes) < 2:
            return most
        call, example = start(), self._example(most)

        def seconds(size: int) -> float:
            chunked = in_chunks(call, size, most, torch.cat)
            return min(self.synchronised(chunked, example) for _ in range(3))

        with quiet():
            return min(sizes, key=seconds)

    def _onnx_session(self, kind: Peers) -> Call:
        if self._precision != "float32" or not sessions.has_cuda_provider():
            raise TomrtError("it needs onnxruntime-gpu, and the plain export is float32")
        session = sessions.start(kind.export, 1, {"device_id": str(self._device.index)})
        place, outputs = ("cuda", self._device.index), len(self._workload.schema.outputs)

        def run(values: Tensor) -> Tensor:
            y = values.new_empty((len(values), outputs))
            binding = session.io_binding()
            binding.bind_input("values", *place, np.float32, tuple(values.shape), values.data_ptr())
            binding.bind_output(
                session.get_outputs()[0].name, *place, np.float32, tuple(y.shape), y.data_ptr()
            )
            self._api.current_stream().synchronize()
            session.run_with_iobinding(binding)
            return y

        return run

    def peers(self, from_host: bool) -> list[Contender]:
        return [found for kind in self._peers for found in self._ways(kind, from_host)]

    def _ways(self, kind: Peers, from_host: bool) -> list[Contender]:
        def contender(
            name: str, build: Callable[[int | None], Call], reuses_output: bool = False
        ) -> Contender:
            def kept(call: Call) -> Call:
                """The call with a copy of its result, since a CUDA graph writes over the last
                chunk's.
                """
                return (lambda values: call(values).clone()) if reuses_output else call

            def prepare(rows: int) -> Prepared:
                size = self._best_chunk(lambda: kept(build(None)), rows, kind.module.vectors)
                try:
                    one, self._built[kind, name, rows] = build(size), size
                except TomrtError:  # No time is left to compile for another size than before.
                    one = build(size := self._built.get((kind, name, rows), size))
                call = in_chunks(kept(one) if size < rows else one, size, rows, torch.cat)
                if from_host:
                    return kind.entry(lambda x: call(self.to_device(x)).cpu().numpy(), np.asarray)
                return kind.entry(call, self.to_device)

            return kind.contender(name, prepare, False)

        ways = [
            contender("eager PyTorch", lambda size: self._at_precision(self._modules[kind])),
            contender("torch.compile", lambda size: self._compiled(kind, size, False)),
            contender("torch.compile, CUDA graphs", lambda n: self._compiled(kind, n, True), True),
        ]
        exported = contender("onnxruntime, plain export", lambda size: self._onnx_session(kind))
        return [*ways, exported] if kind.exports else ways

    def kernels(self) -> list[Contender]:
        """The true encoder and the sum alone, fused against unfused, with no launch cost."""
        task, workload = self._workload.folded, self._workload
        encoder = pack_encoder(task, self._config, self._device, None)
        blocks = task.encoder
        terms = [
            self.to_device(a)
            for a in (task.slope, task.intercept, blocks.weight, blocks.gain, blocks.shift)
        ]
        unfused = self._at_precision(lambda x: unfused_film_sum(x, *terms))

        def fused(cells: Tensor) -> Tensor:
            sums, _ = partial_sums(cells, encoder, self._config)
            return (sums[0] if len(sums) == 1 else sums.sum(dim=0))[:, : task.width]

        @cache
        def inductor(rows: int) -> Call:
            self._may_compile()
            size = _chunk(rows, len(task.slope))
            example = torch.zeros(size, len(task.slope), device=self._device)
            return in_chunks(compiled(unfused, example), size, rows, torch.cat)

        def contender(name: str, build: Callable[[int], Call], is_peer: bool) -> Contender:
            def convert(cells: Floats) -> Tensor:
                return self.to_device(workload.peers_rows(cells) if is_peer else cells)

            def prepare(rows: int) -> Prepared:
                call = build(rows)
                timed = _replayed(call) if self._device.type == "cuda" else call
                return Prepared(timed, convert, lambda x: call(x).float().cpu().numpy())

            flops = 2 * blocks.weight.size * len(task.slope)
            return Contender(name, is_peer, flops, prepare, as_published=True)

        return [
            contender("fused", lambda rows: fused, False),
            contender(
                "unfused",
                lambda rows: in_chunks(unfused, _chunk(rows, len(task.slope)), rows, torch.cat),
                True,
            ),
            contender("unfused, torch.compile", inductor, True),
        ]


def _chunk(rows: int, vectors: int) -> int:
    return min(rows, 1 << (_PEER_VECTORS // vectors).bit_length() >> 1)


def _replayed(call: Call) -> Call:
    """Captures the call on its first input as a CUDA graph, and from then on replays that."""
    graphs: list[Any] = []

    def replay(rows: Tensor) -> None:
        if not graphs:
            call(rows)
            graphs.append(torch.cuda.CUDAGraph())
            with torch.cuda.graph(graphs[0]):
                call(rows)
        graphs[0].replay()

    return replay


def _device_clock(call: Call, rows: Any) -> float:
    api: Any = torch.cuda
    start, end = api.Event(enable_timing=True), api.Event(enable_timing=True)
    start.record()
    call(rows)
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def peak_flops(device: torch.device, precision: str) -> float:
    """Operations per second in a large matrix product."""
    on_gpu = device.type == "cuda"
    size, clock = (8_192, _device_clock) if on_gpu else (128, timing.wall_clock)
    matrix = torch.randn(size, size, device=device, dtype=getattr(torch, precision))
    return 2 * size**3 / min(clock(lambda m: m @ m, matrix) for _ in range(5))
