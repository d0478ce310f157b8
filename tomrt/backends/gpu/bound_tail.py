"""The `triton` backend's second half: onnxruntime's core and decoder, on the fused kernel's
sums.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tomrt.backends import sessions
from tomrt.compiler.folded_graph import tail_graph
from tomrt.kernels.folded import Folded

# The tail holds a vector per row and output, so it gets a bounded number of floats at a time.
FLOATS_AT_ONCE = 1 << 26


class BoundTail:
    """Runs the fused kernel and then onnxruntime, on the same memory and the same stream."""

    def __init__(
        self,
        task: Folded,
        partial_sums: Callable[[Tensor], tuple[Tensor, Tensor]],
        padded_width: int,
        device: torch.device,
        threads: int,
    ) -> None:
        self._partial_sums, self._outputs = partial_sums, task.outputs
        self._rows = max(1, FLOATS_AT_ONCE // (padded_width * task.outputs))
        self._api: Any = torch.get_device_module(device)
        self._stream = self._api.Stream()
        self._lock = threading.Lock()
        self._run_options = sessions.runtime().RunOptions()
        self._tail_device, cuda = torch.device("cpu"), None
        if device.type == "cuda" and sessions.has_cuda_provider():
            self._tail_device = device
            cuda = {
                "device_id": str(device.index),
                "user_compute_stream": str(self._stream.cuda_stream),
            }
            self._run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._session = sessions.start(tail_graph(task, padded_width), threads, cuda)

    def __call__(self, cells: Tensor) -> Tensor:
        predictions = torch.empty(
            (len(cells), self._outputs), dtype=torch.float64, device=self._tail_device
        )
        caller = self._api.current_stream()
        with self._lock, self._api.stream(self._stream):
            self._stream.wait_stream(caller)
            for start in range(0, len(cells), self._rows):
                self._run(
                    cells[start : start + self._rows], predictions[start : start + self._rows]
                )
            caller.wait_stream(self._stream)
        return predictions.to(cells.device)

    def _run(self, cells: Tensor, predictions: Tensor) -> None:
        place = (self._tail_device.type, self._tail_device.index or 0)
        sums, counts = (t.to(self._tail_device) for t in self._partial_sums(cells))
        binding = self._session.io_binding()
        binding.bind_input("sums", *place, np.float32, tuple(sums.shape), sums.data_ptr())
        binding.bind_input("counts", *place, np.float32, tuple(counts.shape), counts.data_ptr())
        binding.bind_output(
            "predictions", *place, np.float64, tuple(predictions.shape), predictions.data_ptr()
        )
        self._session.run_with_iobinding(binding, self._run_options)
