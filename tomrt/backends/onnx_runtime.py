"""The backend `onnxruntime`: a task's folded graph, on the CUDA provider if there is one."""

import numpy as np
from numpy.typing import NDArray

from tomrt.backends import sessions
from tomrt.backends.gpu import driver
from tomrt.backends.interface import Backend, Options, Runner, refuse_infinity, refuse_overflow
from tomrt.compiler.folded_graph import whole_graph
from tomrt.kernels.folded import Floats, Folded

# The graph holds a vector per cell and output, so it gets a bounded number of floats at a time.
_FLOATS_ON_CPU = 1 << 20
_FLOATS_ON_GPU = 1 << 26


def open_backend(options: Options, allow_gpu: bool = True) -> Backend:
    options.require_precision("float32")
    allow_gpu = allow_gpu and not driver.is_withheld()
    on_gpu = allow_gpu and sessions.has_cuda_provider() and driver.has_gpu()

    def compile_task(task: Folded) -> Runner:
        graph = whole_graph(task)
        session = sessions.ProcessSession(graph, options.threads, {} if on_gpu else None)
        per_row = 2 * task.width * (len(task.column_sizes) + task.outputs)
        size = max(16, (_FLOATS_ON_GPU if on_gpu else _FLOATS_ON_CPU) // per_row)

        def predictions(cells: Floats) -> NDArray[np.float64]:
            refuse_infinity(cells)
            out = np.empty((len(cells), task.outputs))
            for start in range(0, len(cells), size):
                chunk = np.ascontiguousarray(cells[start : start + size], dtype=np.float64)
                out[start : start + size] = session.get().run(None, {"cells": chunk})[0]
            return refuse_overflow(out)

        return Runner(predictions, 2 * len(graph))

    version = sessions.runtime().__version__
    return Backend(
        "onnxruntime", f"{version}, {'CUDA' if on_gpu else 'CPU'} provider", compile_task
    )
