"""The `triton` and `triton-full` backends. PyTorch holds their memory, and loads only if needed."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tomrt.backends import sessions
from tomrt.backends.cuda import has_gpu
from tomrt.backends.interface import Backend, Options, Runner
from tomrt.errors import TomrtError
from tomrt.extras import require
from tomrt.kernels.folded import Folded
from tomrt.kernels.tables import stack_tables
from tomrt.limits import TASK_TABLE_BYTES


def interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def open_backend(name: str, options: Options, tables: bool | None = None) -> Backend:
    """`tables` overrides the choice of `triton-full`'s encoder, so that both can be measured."""
    options.require_precision("float32", "float16")
    device, detail = find_device()
    if name == "triton" and not sessions.has_cuda_provider():
        detail += ", with the core and decoder on the CPU"
        if not interpreting():
            warnings.warn(
                "onnxruntime has no CUDA provider, so `triton` runs its core on the CPU. "
                "Use `triton-full`, or install onnxruntime-gpu in place of onnxruntime.",
                stacklevel=2,
            )
    return Backend(name, detail, lambda task: _compile(task, name, options, device, tables))


def find_device() -> tuple[Any, str]:
    if not interpreting() and not has_gpu():
        raise TomrtError(
            "no NVIDIA GPU or driver was found. Use `native`, or set TRITON_INTERPRET=1 to run "
            "the kernels slowly on the CPU."
        )
    require("triton", "gpu")  # First, since PyTorch takes seconds to import.
    torch = require("torch", "gpu")
    if interpreting():
        return torch.device("cpu"), "Triton's interpreter"
    if not torch.cuda.is_available():
        raise TomrtError("this PyTorch cannot use the GPU. Install its CUDA build.")
    if torch.cuda.get_device_capability() < (8, 0):
        raise TomrtError("the kernels need compute capability 8.0 or more. Use `onnxruntime`.")
    return torch.device("cuda", torch.cuda.current_device()), torch.cuda.get_device_name()


def _compile(task: Folded, name: str, options: Options, device: Any, tables: bool | None) -> Runner:
    import torch
    from torch.utils.dlpack import from_dlpack

    from tomrt.backends.bound_tail import BoundTail
    from tomrt.backends.transfers import HostPipeline
    from tomrt.kernels.gpu import packing
    from tomrt.kernels.gpu.config import capability_of, config_for, prefers_tables
    from tomrt.kernels.gpu.whole_network import whole_network

    decoder_blocks = len(task.decoder.weight) if name == "triton-full" else 0
    try:
        config = config_for(task.width, options.precision, capability_of(device), decoder_blocks)
    except ValueError as error:
        raise TomrtError(f"{error}. Use the native or onnxruntime backend.") from None
    matrices = (task.encoder.weight, task.core.weight, task.decoder.weight)
    if max(np.abs(weight).max(initial=0) for weight in matrices) > np.finfo(np.float16).max:
        raise TomrtError("the weights are too large for tensor cores. Use the native backend.")
    if tables is None:
        tables = name == "triton-full" and prefers_tables(config, len(task.encoder.weight))
    stacked = stack_tables(task, TASK_TABLE_BYTES) if tables else None
    encoder = packing.pack_encoder(task, config, device, stacked)
    tail = packing.pack_tail(task, config, device)
    index = device.index if device.type == "cuda" else -1
    run: Callable[[torch.Tensor], torch.Tensor]
    with torch.cuda.device(index):
        if name == "triton":
            run = BoundTail(task, encoder, config, device, options.threads)
        else:

            def run(cells: torch.Tensor) -> torch.Tensor:
                return whole_network(cells, encoder, tail, task.scaled_sum, config)

        from_host = HostPipeline(run, task.outputs, device)
        # The weights were packed on the caller's stream, and other streams will read them.
        torch.get_device_module(device).synchronize()

    def on_device(rows: Any) -> torch.Tensor:
        cells = rows.detach() if isinstance(rows, torch.Tensor) else from_dlpack(rows)
        cells = cells[None] if cells.ndim == 1 else cells
        if cells.ndim != 2 or cells.shape[1] != encoder.columns or cells.device != device:
            raise TomrtError(
                f"the rows must be [rows, {encoder.columns}] on {device}, "
                f"not {list(cells.shape)} on {cells.device}."
            )
        with torch.cuda.device(index):
            return run(cells if cells.dtype in (torch.float32, torch.float64) else cells.double())

    return Runner(from_host, packing.nbytes(encoder) + packing.nbytes(tail), on_device)
