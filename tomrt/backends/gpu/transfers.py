"""Run a device function on host arrays, with pinned buffers and copies that overlap the work."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomrt.kernels._native import copy_checked
from tomrt.kernels.folded import Floats

# Large enough for every thread to have a share, and for the bus to outlast Python's part.
CHUNK_CELLS = 1 << 21
# What a caller should hand over at once, so that the streams stay busy.
CALL_CELLS = 1 << 26


class HostPipeline:
    """Sends chunks on two streams in turn: one is staged while the other is sent and computed.

    One thread copies at a fifth of the bus's rate, so the kernel's threads share the staging.
    """

    def __init__(
        self, run: Callable[[Tensor], Tensor], outputs: int, device: torch.device, threads: int
    ) -> None:
        self._run, self._outputs, self._device, self._threads = run, outputs, device, threads
        self._api: Any = torch.get_device_module(device)
        self._streams = [self._api.Stream(), self._api.Stream()]

    def __call__(self, cells: Floats) -> NDArray[np.float64]:
        predictions = np.empty((len(cells), self._outputs))
        size = max(1_024, CHUNK_CELLS // (cells.shape[1] + self._outputs))
        pending: deque[tuple[NDArray[np.float64], Tensor, Any]] = deque()

        def collect() -> None:
            part, landed, done = pending.popleft()
            done.synchronize()
            if any(copy_checked(landed.numpy(), part, self._threads)):
                raise OverflowError("a prediction is not finite")

        for turn, start in enumerate(range(0, len(cells), size)):
            rows = slice(start, start + size)
            pending.append((predictions[rows], *self._send(cells[rows], self._streams[turn % 2])))
            if len(pending) > 2:
                collect()
        while pending:
            collect()
        return predictions

    def _send(self, cells: Floats, stream: Any) -> tuple[Tensor, Any]:
        """Start one chunk.

        Returns its predictions' buffer, and the event after which that is filled.
        """
        # PyTorch caches pinned memory, and reuses a buffer only after its copy has finished.
        pinned = partial(torch.empty, pin_memory=self._device.type == "cuda")
        dtype = torch.float32 if cells.dtype == np.float32 else torch.float64
        # Tables are read column by column. The kernels take any strides, so the host need not
        # transpose them, which would take longer than all the rest.
        if abs(cells.strides[0]) < abs(cells.strides[1]):
            staged = pinned(cells.shape[::-1], dtype=dtype).T
        else:
            staged = pinned(cells.shape, dtype=dtype)
        has_infinity, _ = copy_checked(cells, staged.numpy(), self._threads)
        if has_infinity:
            raise FloatingPointError("a cell is infinite")
        landed = pinned((len(cells), self._outputs), dtype=torch.float64)
        with self._api.stream(stream):
            landed.copy_(self._run(staged.to(self._device, non_blocking=True)), non_blocking=True)
            done = self._api.Event()
            done.record(stream)
        return landed, done
