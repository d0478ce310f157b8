"""Run a device function on host arrays, with pinned buffers and copies that overlap the work."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tomrt.backends.interface import refuse_infinity
from tomrt.schema import Floats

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
        pending: deque[tuple[NDArray[np.float64], Tensor, Any]] = deque()

        def collect() -> None:
            part, landed, done = pending.popleft()
            done.synchronize()
            part[:] = landed.numpy()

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

    def _send(self, cells: Floats, stream: Any) -> tuple[Tensor, Any]:
        # PyTorch caches pinned memory, and reuses a buffer only after its copy has finished.
        pinned = self._device.type == "cuda"
        dtype = torch.float32 if cells.dtype == np.float32 else torch.float64
        staged = torch.empty(cells.shape, dtype=dtype, pin_memory=pinned)
        landed = torch.empty((len(cells), self._outputs), dtype=torch.float64, pin_memory=pinned)
        np.copyto(staged.numpy(), cells)
        refuse_infinity(staged.numpy())
        with self._api.stream(stream):
            landed.copy_(self._run(staged.to(self._device, non_blocking=True)), non_blocking=True)
            done = self._api.Event()
            done.record(stream)
        return landed, done
