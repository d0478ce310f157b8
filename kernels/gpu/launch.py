"""Choose the kernel for a task, and pack the task for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from tomrt.kernels.folded import Folded
from tomrt.kernels.gpu import packing
from tomrt.kernels.gpu.config import Config
from tomrt.kernels.gpu.film_sum import partial_sums
from tomrt.kernels.gpu.ramp_network import bind as bind_ramps
from tomrt.kernels.gpu.ramp_network import ramp_network, ramp_sums
from tomrt.kernels.gpu.ramp_packing import column_tables, pack_ramp_tail, pack_ramps
from tomrt.kernels.gpu.whole_network import bind as bind_direct
from tomrt.kernels.gpu.whole_network import whole_network
from tomrt.kernels.tables import Tables

T = TypeVar("T")


@dataclass(frozen=True)
class Launch(Generic[T]):
    """A function of [rows, columns] of cells on the device, and the memory that it holds there."""

    run: Callable[[Tensor], T]
    nbytes: int


def _launch(kernel: Callable[[Tensor], T], *packed: object) -> Launch[T]:
    """Wrap a kernel so that its weights are marked as in use on each stream that runs it.

    Otherwise PyTorch would reuse a dropped task's weights while another stream still read them.
    """
    tensors = [x for each in packed for x in vars(each).values() if isinstance(x, Tensor)]
    nbytes, streams = sum(tensor.nbytes for tensor in tensors), set[int]()

    def run(cells: Tensor) -> T:
        if (stream := torch.cuda.current_stream(cells.device)).cuda_stream not in streams:
            for tensor in tensors:
                tensor.record_stream(stream)
            streams.add(stream.cuda_stream)
        return kernel(cells)

    return Launch(run if tensors[0].is_cuda else kernel, nbytes)


def sums(task: Folded, config: Config, device: torch.device) -> Launch[tuple[Tensor, Tensor]]:
    """FiLM and the sum over variables. `config` is for ramps if the task has fixed knots."""
    if task.knots is not None:
        ramps = pack_ramps(task, column_tables(task), config, device)
        return _launch(partial(ramp_sums, encoder=ramps, config=config), ramps)
    _check_range(task)
    encoder = packing.pack_encoder(task, config, device, None)
    return _launch(partial(partial_sums, encoder=encoder, config=config), encoder)


def on_ramps(task: Folded, config: Config, device: torch.device) -> Launch[Tensor] | None:
    """The whole network of a task with fixed knots, or None if it needs `direct`."""
    tables = column_tables(task)
    encoder = pack_ramps(task, tables, config, device)
    if (tail := pack_ramp_tail(task, tables, encoder, config, device)) is None:
        return None
    kernel = bind_ramps(encoder, tail, config)
    run = partial(ramp_network, kernel=kernel, outputs=task.outputs, config=config)
    return _launch(run, encoder, tail)


def direct(
    task: Folded, config: Config, device: torch.device, tables: Tables | None
) -> Launch[Tensor]:
    """The whole network, scaled row by row. With no `tables` it runs the true encoder."""
    _check_range(task)
    encoder = packing.pack_encoder(task, config, device, tables)
    tail = packing.pack_tail(task, config, device)
    kernel = bind_direct(encoder, tail, task.scaled_sum, config)
    run = partial(whole_network, kernel=kernel, outputs=task.outputs, config=config)
    return _launch(run, encoder, tail)


def _check_range(task: Folded) -> None:
    matrices = (task.encoder.weight, task.core.weight, task.decoder.weight)
    if max(np.abs(weight).max(initial=0) for weight in matrices) > np.finfo(np.float16).max:
        raise ValueError("the weights are too large for tensor cores")
