"""`auto` where there is a GPU: the Triton kernel, but only once it has matched onnxruntime."""

import warnings
from dataclasses import replace

from tomrt.backends import gpu, native, onnx_runtime
from tomrt.backends.interface import Backend, Options, Runner
from tomrt.errors import TomrtError, first_line
from tomrt.kernels.folded import Folded
from tomrt.probes import TOLERANCES, difference, probe_cells

# Fewer host rows than this are done on the CPU before a launch and two copies would be.
GPU_FROM_ROWS = 16
_PROBE_ROWS = 70


def checked_gpu_backend(options: Options, first_task: Folded) -> Backend | None:
    """None if the GPU's libraries are not installed, so that `native` is the one to use."""
    exact = replace(options, precision="float32")
    try:
        kernels = gpu.open_backend("triton-full", options)
        judge = onnx_runtime.open_backend(exact, allow_gpu=False)
    except TomrtError:
        return None
    on_cpu = native.open_backend(exact)

    def checked(task: Folded) -> Runner | None:
        cells = probe_cells(task, _PROBE_ROWS)
        expected = judge.compile(task).answers(cells)
        try:
            runner = kernels.compile(task)
            gap = difference(task, runner.answers(cells), expected)
        except Exception as error:  # An untried GPU can fail in the compiler, driver or launch.
            problem = f"failed ({first_line(error)})"
        else:
            if gap <= TOLERANCES[options.precision]:
                return runner
            problem = f"differs from onnxruntime by {gap:.2g}"
        warnings.warn(f"the Triton kernel {problem}, so onnxruntime runs instead.", stacklevel=2)
        return None

    def compile_task(task: Folded) -> Runner:
        runner = checked(task)
        if runner is None:
            return _fallback(exact, task).compile(task)
        small, large = on_cpu.compile(task), runner
        return Runner(
            lambda cells: (small if len(cells) < GPU_FROM_ROWS else large).answers(cells),
            small.nbytes + large.nbytes,
            large.on_device,
        )

    return (
        replace(kernels, compile=compile_task)
        if checked(first_task)
        else _fallback(exact, first_task)
    )


def _fallback(options: Options, task: Folded) -> Backend:
    """onnxruntime, on the CPU provider if the CUDA one does not start either."""
    try:
        backend = onnx_runtime.open_backend(options)
        backend.compile(task)
    except TomrtError:
        return onnx_runtime.open_backend(options, allow_gpu=False)
    return backend
