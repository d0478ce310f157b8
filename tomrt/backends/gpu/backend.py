"""The `triton` and `triton-full` backends. PyTorch holds their memory, and loads only if needed."""

import os
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tomrt.backends import sessions
from tomrt.backends.gpu.driver import has_gpu, is_forked
from tomrt.backends.interface import Backend, Options, Runner
from tomrt.base.errors import TomrtError
from tomrt.base.extras import require
from tomrt.base.limits import TASK_TABLE_BYTES
from tomrt.kernels.folded import Folded
from tomrt.kernels.tables import stack_tables

if TYPE_CHECKING:
    from tomrt.kernels.gpu.launch import Launch


def interpreting() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def open_backend(name: str, options: Options, tables: bool | None = None) -> Backend:
    """The backend of this name.

    For benchmarks, `tables` forces the direct kernel on `triton-full`, and says how it gets the
    true encoder.
    """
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
    """PyTorch's device for the kernels, and its name. Raises TomrtError if there is none."""
    if is_forked() and not interpreting():
        raise TomrtError(
            "this process was forked from one that had started CUDA, so it cannot use the GPU. "
            "Use `native`, or start it with multiprocessing's spawn."
        )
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

    from tomrt.backends.gpu.transfers import CALL_CELLS, HostPipeline

    index, columns = device.index if device.type == "cuda" else -1, len(task.column_sizes)
    with torch.cuda.device(index):
        try:
            if name == "triton":
                launch = _with_onnx_tail(task, options, device)
            else:
                launch = _whole_network(task, options.precision, device, tables)
        except TomrtError:
            raise
        except ValueError as error:
            raise TomrtError(f"{error}. Use the native or onnxruntime backend.") from None
        run: Callable[[torch.Tensor], torch.Tensor] = launch.run
        from_host = HostPipeline(run, task.outputs, device, options.threads)
        # The weights were packed on the caller's stream, and other streams will read them.
        torch.get_device_module(device).synchronize()

    def on_device(rows: Any) -> torch.Tensor:
        cells = rows if isinstance(rows, torch.Tensor) else from_dlpack(rows)
        cells = cells[None] if cells.ndim == 1 else cells
        if cells.ndim != 2 or cells.shape[1] != columns or cells.device != device:
            raise TomrtError(
                f"the rows must be [rows, {columns}] on {device}, "
                f"not {list(cells.shape)} on {cells.device}."
            )
        cells = cells if cells.dtype in (torch.float32, torch.float64) else cells.double()
        if index < 0 or torch.cuda.current_device() == index:
            return run(cells)
        with torch.cuda.device(index):
            return run(cells)

    return Runner(from_host, launch.nbytes, on_device, lambda rows: CALL_CELLS)


def _with_onnx_tail(task: Folded, options: Options, device: Any) -> "Launch[Any]":
    from tomrt.backends.gpu.bound_tail import BoundTail
    from tomrt.kernels.gpu import config, launch

    choose = config.config_for if task.knots is None else config.ramp_config_for
    chosen = choose(task.width, options.precision, config.capability_of(device))
    sums = launch.sums(task, chosen, device)
    tail = BoundTail(task, sums.run, chosen.width, device, options.threads)
    return launch.Launch(tail, sums.nbytes + task.core.weight.nbytes + task.decoder.weight.nbytes)


def _whole_network(task: Folded, precision: str, device: Any, tables: bool | None) -> "Launch[Any]":
    from tomrt.kernels.gpu import config, launch

    shape = (task.width, precision, config.capability_of(device))
    may_use_ramps = task.knots is not None and tables is None
    if may_use_ramps and (ramps := launch.on_ramps(task, config.ramp_config_for(*shape), device)):
        return ramps
    chosen = config.config_for(*shape, len(task.decoder.weight))
    if tables is None:
        tables = config.prefers_tables(chosen, len(task.encoder.weight))
    needs_tables = tables or task.knots is not None
    stacked = stack_tables(task, TASK_TABLE_BYTES) if needs_tables else None
    return launch.direct(task, chosen, device, stacked)
