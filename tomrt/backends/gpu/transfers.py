"""Run a device function on host arrays, with pinned buffers and copies that overlap the work."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomrt.backends.interface import refuse_overflow
from tomrt.kernels.folded import Floats

CHUNK_CELLS = 1 << 19


class HostPipeline:
    """Chunks take turns on two streams: one is copied while the other is computed."""

    def __init__(self, run: Callable[[Tensor], Tensor], outputs: int, device: torch.device) -> None:
        self._run, self._outputs, self._device = run, outputs, device
        self._api: Any = torch.get_device_module(device)
        self._streams = [self._api.Stream(), self._api.Stream()]

    def __call__(self, cells: Floats) -> NDArray[np.float64]:
        answers = np.empty((len(cells), self._outputs))
        size = max(1_024, CHUNK_CELLS // (cells.shape[1] + self._outputs))
        pending: deque[tuple[NDArray[np.float64], Tensor, Tensor, Any]] = deque()

        def collect() -> None:
            part, landed, infinite, done = pending.popleft()
            done.synchronize()
            if infinite:
                raise FloatingPointError("a cell is infinite")
            part[:] = refuse_overflow(landed.numpy())

        for turn, start in enumerate(range(0, len(cells), size)):
            stream = self._streams[turn % 2]
            pending.append(
                (answers[start : start + size], *self._send(cells[start : start + size], stream))
            )
            if len(pending) > 2:
                collect()
        while pending:
            collect()
        return answers

    def _send(self, cells: Floats, stream: Any) -> tuple[Tensor, Tensor, Any]:
        """The answers, whether a cell is infinite, and the event after which both are there."""
        # PyTorch caches pinned memory, and reuses a buffer only after its copy has finished.
        pinned = partial(torch.empty, pin_memory=self._device.type == "cuda")
        dtype = torch.float32 if cells.dtype == np.float32 else torch.float64
        # Tables are read column by column. The kernels take any strides, so the host need not
        # transpose them, which would take longer than all the rest.
        if abs(cells.strides[0]) < abs(cells.strides[1]):
            staged = pinned(cells.shape[::-1], dtype=dtype).T
        else:
            staged = pinned(cells.shape, dtype=dtype)
        landed = pinned((len(cells), self._outputs), dtype=torch.float64)
        infinite = pinned((), dtype=torch.bool)
        np.copyto(staged.numpy(), cells)
        with self._api.stream(stream):
            sent = staged.to(self._device, non_blocking=True)
            landed.copy_(self._run(sent), non_blocking=True)
            infinite.copy_(sent.isinf().any(), non_blocking=True)
            done = self._api.Event()
            done.record(stream)
        return landed, infinite, done
